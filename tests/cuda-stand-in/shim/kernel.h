// What the driver and a library of host-built kernels know of each other.
#pragma once

#include <cstddef>
#include <cstdint>

namespace stand_in {

struct Dim3 {
    unsigned x, y, z;
};

// Where the running thread is in its grid.
struct Place {
    Dim3 thread, block, block_size, grid_size;
};
extern Place place;

// Waits for the block's other threads, which must come to the same `site`.
void barrier(int site);

// Gives `value` to the lanes in `mask`, and returns the one that the lane `source` gave.
uint32_t shuffle(uint32_t mask, uint32_t value, unsigned source, int site);

struct Parameter {
    size_t bytes;
    bool is_pointer;
};

// A library exports one of these for each kernel, as `stand_in_kernel_<name>`.
struct Kernel {
    void (*run_thread)(void* const* arguments);
    void (*poison_shared_memory)();
    const Parameter* parameters;
    size_t parameter_count;
};

}  // namespace stand_in
