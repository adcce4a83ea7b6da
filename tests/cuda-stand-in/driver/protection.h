// Keeps each card's memory from the host and from other cards, and turns crashes into statuses.
#pragma once

#include <cuda.h>

#include <functional>

namespace stand_in {

// Sets aside addresses that are never handed out again, with inaccessible ones on both sides.
CUdeviceptr reserve_addresses(size_t bytes, size_t alignment);
bool is_device_address(CUdeviceptr address);

// Gives work on `card` the `PROT_*` rights to a range. Where the processor has protection keys,
// nothing else can touch it.
void grant(int card, CUdeviceptr start, size_t bytes, int rights);

// Makes a range inaccessible, and frees the host memory behind it.
void revoke(CUdeviceptr start, size_t bytes);

// Runs work with access to a card's memory. A bad access is misuse, with the status of a real card.
void run_on_card(int card, const std::function<void()>& work);

// Ends the running work as misuse, from any depth and any fiber.
[[noreturn]] void abandon_work(int status, const char* complaint);

// What is running, for complaints.
extern const char* running_work;

}  // namespace stand_in
