#include "protection.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "card.h"
#include "entry.h"

namespace stand_in {

const char* running_work;

namespace {

constexpr size_t ADDRESS_SPACE = size_t(1) << 43;
constexpr size_t GUARD_BYTES = 2 * MIB;
constexpr int NO_MEMORY = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

const auto first_address = CUdeviceptr(mmap(nullptr, ADDRESS_SPACE, PROT_NONE, NO_MEMORY, -1, 0));
CUdeviceptr next_address = first_address;

[[gnu::tls_model("initial-exec")]] thread_local bool is_on_card;
sigjmp_buf way_out;
const char* reason;
struct sigaction earlier_handlers[NSIG];

// Negative where the processor has no protection keys.
int key_of(int card) {
    static int keys[MOST_CARDS];
    if (keys[card] == 0) keys[card] = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return keys[card];
}

void set_access(int card, unsigned denied) {
    if (key_of(card) > 0) pkey_set(key_of(card), denied);
}

void on_signal(int number, siginfo_t* info, void*) {
    // Kernels are built to trap on a misaligned access.
    if (is_on_card && number == SIGILL) abandon_work(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access");
    if (is_on_card) abandon_work(CUDA_ERROR_ILLEGAL_ADDRESS, "an access to an illegal address");
    if (is_device_address(CUdeviceptr(info->si_addr))) {
        std::string_view message = "stand-in: host code touched device memory\n";
        [[maybe_unused]] auto written = write(STDERR_FILENO, message.data(), message.size());
    }
    // The instruction faults again, and gets what it would have got without us.
    sigaction(number, &earlier_handlers[number], nullptr);
}

[[gnu::constructor]] void catch_signals() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int number : {SIGSEGV, SIGILL}) sigaction(number, &action, &earlier_handlers[number]);
}

}  // namespace

CUdeviceptr reserve_addresses(size_t bytes, size_t alignment) {
    CUdeviceptr start = (next_address + GUARD_BYTES + alignment - 1) / alignment * alignment;
    if (bytes > ADDRESS_SPACE || !is_device_address(start + bytes + GUARD_BYTES)) {
        throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
    next_address = start + bytes;
    return start;
}

bool is_device_address(CUdeviceptr address) { return address - first_address < ADDRESS_SPACE; }

void grant(int card, CUdeviceptr start, size_t bytes, int rights) {
    bool has_key = key_of(card) > 0;
    counter("has protection keys") = has_key;
    require(pkey_mprotect((void*)start, bytes, rights, has_key ? key_of(card) : -1) == 0, "the host refused mprotect");
}

void revoke(CUdeviceptr start, size_t bytes) { mmap((void*)start, bytes, PROT_NONE, NO_MEMORY | MAP_FIXED, -1, 0); }

void run_on_card(int card, const std::function<void()>& work) {
    running_work = "a copy or a library call";
    set_access(card, 0);
    is_on_card = true;
    int status = sigsetjmp(way_out, false);
    if (status == 0) work();
    is_on_card = false;
    set_access(card, PKEY_DISABLE_ACCESS);
    if (status != 0) misuse(status, std::string(running_work) + " made " + reason);
}

void abandon_work(int status, const char* complaint) {
    reason = complaint;
    siglongjmp(way_out, status);
}

}  // namespace stand_in
