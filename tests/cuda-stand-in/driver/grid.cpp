// Each warp runs as far as it can before the next starts, and each thread as far as it can within
// its warp, so a missing barrier gives a wrong result in one order of threads or the other.
//
// A thread that ends hands its fiber to the next, so a kernel that never synchronises is a plain loop.
#include "grid.h"

#include <algorithm>

#include "entry.h"
#include "fiber.h"
#include "protection.h"

namespace stand_in {

Place place;

namespace {

constexpr unsigned WARP = 32;
constexpr uint32_t UNDEFINED = 0xffffffff;

enum class State { Unstarted, Ready, AtShuffle, AtBarrier, Ended };

struct Thread {
    Dim3 index;
    State state;
    Fiber fiber;
    int site;
    uint32_t mask, source, given, received;
};

const bool is_reversed = setting("STAND_IN_REVERSE", 0);

const Kernel* kernel;
void* const* arguments;
Thread threads[MOST_FIBERS];
unsigned thread_count, fibers_used;
Fiber scheduler;

// The warp that is running, how many of its lanes have had their turn, and the last of those.
Thread* warp;
unsigned lanes, turns;
Thread* running;

unsigned in_order(unsigned turn, unsigned count) { return is_reversed ? count - 1 - turn : turn; }

// Moves on to the next lane that can run, if there is one.
bool advance() {
    while (turns < lanes) {
        running = &warp[in_order(turns++, lanes)];
        if (running->state == State::Unstarted || running->state == State::Ready) {
            place.thread = running->index;
            return true;
        }
    }
    return false;
}

void run_threads() {
    bool has_next;
    do {
        kernel->run_thread(arguments);
        running->state = State::Ended;
        has_next = advance();
    } while (has_next && running->state == State::Unstarted);
    Fiber finished;
    switch_fiber(&finished, has_next ? running->fiber : scheduler);
}

Fiber next_fiber() {
    if (!advance()) return scheduler;
    return running->state == State::Ready ? running->fiber : new_fiber(fibers_used++, run_threads);
}

void suspend(State state, int site) {
    running->state = state;
    running->site = site;
    Fiber* own = &running->fiber;
    switch_fiber(own, next_fiber());
}

// Completes the shuffle that the warp has come to, if any.
bool exchange() {
    auto is_shuffling = [](const Thread& lane) { return lane.state == State::AtShuffle; };
    const Thread* first = std::find_if(warp, warp + lanes, is_shuffling);
    if (first == warp + lanes) return false;
    auto takes_part = [&](unsigned lane) {
        return lane < lanes && (first->mask >> lane & 1) && warp[lane].state != State::Ended;
    };
    if (!takes_part(first - warp)) abandon_work(CUDA_ERROR_LAUNCH_FAILED, "a shuffle whose mask omits the caller");
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (!takes_part(lane)) continue;
        Thread& thread = warp[lane];
        if (!is_shuffling(thread) || thread.site != first->site || thread.mask != first->mask) {
            abandon_work(CUDA_ERROR_LAUNCH_FAILED, "a shuffle that some of its lanes do not reach");
        }
        thread.received = takes_part(thread.source) ? warp[thread.source].given : UNDEFINED;
        thread.state = State::Ready;
    }
    return true;
}

void run_warp(unsigned number) {
    warp = threads + number * WARP;
    lanes = std::min(WARP, thread_count - number * WARP);
    do {
        turns = 0;
        if (Fiber first = next_fiber(); first != scheduler) switch_fiber(&scheduler, first);
    } while (exchange());
}

// Lets the block past the barrier that it has come to, if any.
bool open_barrier() {
    auto is_waiting = [](const Thread& thread) { return thread.state == State::AtBarrier; };
    const Thread* first = std::find_if(threads, threads + thread_count, is_waiting);
    if (first == threads + thread_count) return false;
    for (Thread* thread = threads; thread < threads + thread_count; ++thread) {
        if (!is_waiting(*thread) || thread->site != first->site) {
            abandon_work(CUDA_ERROR_LAUNCH_FAILED, "a barrier that some threads do not reach");
        }
        thread->state = State::Ready;
    }
    return true;
}

void run_block() {
    for (unsigned number = 0; number < thread_count; ++number) threads[number].state = State::Unstarted;
    fibers_used = 0;
    unsigned warps = (thread_count + WARP - 1) / WARP;
    do {
        for (unsigned turn = 0; turn < warps; ++turn) run_warp(in_order(turn, warps));
    } while (open_barrier());
}

Dim3 unflatten(uint64_t number, Dim3 size) {
    return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}

}  // namespace

void barrier(int site) { suspend(State::AtBarrier, site); }

uint32_t shuffle(uint32_t mask, uint32_t value, unsigned source, int site) {
    running->mask = mask;
    running->given = value;
    running->source = source;
    suspend(State::AtShuffle, site);
    return running->received;
}

void run_grid(const Kernel& launched, Dim3 grid_size, Dim3 block_size, void* const* values) {
    kernel = &launched;
    arguments = values;
    place.grid_size = grid_size;
    place.block_size = block_size;
    thread_count = block_size.x * block_size.y * block_size.z;
    for (unsigned number = 0; number < thread_count; ++number) threads[number].index = unflatten(number, block_size);
    kernel->poison_shared_memory();
    uint64_t blocks = uint64_t(grid_size.x) * grid_size.y * grid_size.z;
    for (uint64_t turn = 0; turn < blocks; ++turn) {
        place.block = unflatten(is_reversed ? blocks - 1 - turn : turn, grid_size);
        run_block();
    }
}

}  // namespace stand_in
