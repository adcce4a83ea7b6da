// What the stand-ins for cuBLAS and cuDNN share.
#pragma once

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <initializer_list>

#include "../driver/card.h"
#include "../driver/handles.h"
#include "../driver/memory.h"
#include "../driver/stream.h"

namespace stand_in {

// What a library's handle takes from the card, outside the caller's allocator.
constexpr size_t HANDLE_BYTES = 8 * MIB;

struct Buffer {
    const void* start;
    size_t bytes;
};

inline bool overlap(Buffer one, Buffer other) {
    return overlap(CUdeviceptr(one.start), one.bytes, CUdeviceptr(other.start), other.bytes);
}

// Complains with `status` unless the buffers are on the current card, and nothing that is written
// overlaps anything else.
inline void check_buffers(std::initializer_list<Buffer> inputs, Buffer output, Buffer workspace, int status) {
    auto check = [&](Buffer buffer, int rights) {
        require(uintptr_t(buffer.start) % alignof(float) == 0, "a pointer is misaligned", status);
        require_access(CUdeviceptr(buffer.start), buffer.bytes, rights, status);
    };
    for (Buffer input : inputs) {
        check(input, PROT_READ);
        require(!overlap(input, output) && !overlap(input, workspace), "an input overlaps what is written", status);
    }
    check(output, PROT_WRITE);
    check(workspace, PROT_WRITE);
    require(!overlap(output, workspace), "the output overlaps the workspace", status);
}

// A library hides a fault in the context behind a status of its own.
inline void require_context(const Context* owner, int status_after_fault) {
    if (owner->fault) throw Refusal{status_after_fault};
    require_current(owner);
}

inline void scribble_on(Buffer workspace) {
    if (workspace.bytes > 0) std::memset(const_cast<void*>(workspace.start), POISON, workspace.bytes);
}

inline bool has_tf32() { return architecture() >= 80; }

// Rounds to the ten bits of fraction that tensor cores multiply.
inline float to_tf32(float value) {
    return value == value ? std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu) : value;
}

// With a beta of zero the output is not read, so it may hold anything.
inline void blend(float& output, float alpha, float result, float beta) {
    output = beta == 0 ? alpha * result : alpha * result + beta * output;
}

}  // namespace stand_in
