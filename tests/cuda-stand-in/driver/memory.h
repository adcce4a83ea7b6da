// Which addresses have memory behind them.
#pragma once

#include <cuda.h>

#include <map>

namespace stand_in {

// Fills memory that nobody has written. As a float it is a NaN.
constexpr int POISON = 0xff;

// One allocation, or one mapping of virtual memory.
struct Region {
    size_t bytes;
    int card;
    // `PROT_*` flags. A mapping has none until `cuMemSetAccess`.
    int rights;
    bool is_mapping;
};

std::map<CUdeviceptr, Region>& regions();

// Complains unless the current card has `rights` to the whole range.
void require_access(CUdeviceptr start, size_t bytes, int rights, int status = CUDA_ERROR_INVALID_VALUE);

bool is_pinned(const void* start, size_t bytes);

// Takes memory from a card for the caller's own use, which tests can see in the counters.
void allocate(int card, size_t bytes);
void deallocate(int card, size_t bytes);

inline bool overlap(CUdeviceptr one, size_t one_bytes, CUdeviceptr other, size_t other_bytes) {
    return one_bytes > 0 && other_bytes > 0 && one < other + other_bytes && other < one + one_bytes;
}

}  // namespace stand_in
