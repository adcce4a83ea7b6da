// What every entry point of the driver and the libraries shares: one lock, counting and failing.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <string>

namespace stand_in {

// Thrown to make the entry point return `status`.
struct Refusal {
    int status;
};

// Runs the body of the entry point `name`, unless a test has arranged for it to fail.
int enter(const char* name, const std::function<void()>& body);

// Throws the status that a test has arranged for `name`, if it is due.
void fail_if_arranged(const std::string& name);

// Reports a bug in the caller. The process then fails at exit, even if the status is ignored.
[[noreturn]] void misuse(int status, const std::string& complaint);

inline void require(bool holds, const char* complaint, int status = CUDA_ERROR_INVALID_VALUE) {
    if (!holds) misuse(status, complaint);
}

// A named figure that tests can read. Each entry point has one for its calls.
uint64_t& counter(const std::string& name);

// The number in the environment variable `name`.
long setting(const char* name, long otherwise);

}  // namespace stand_in

#define ENTER_AS(Status, ...) return Status(stand_in::enter(__func__, [&] __VA_ARGS__))
#define ENTER(...) ENTER_AS(CUresult, __VA_ARGS__)

// The controls for tests.
extern "C" {
// After `skip` more calls of `name`, makes the next `times` answer `status`. The name "work"
// stands for queued work as it executes, whose failure only a later call can report.
void stand_in_fail(const char* name, uint64_t skip, uint64_t times, int status);
uint64_t stand_in_count(const char* name);
// Has another process take or give back memory, until a card has at most `free` bytes free.
void stand_in_neighbour_leaves(int card, uint64_t free);
}
