// What the stand-ins for cuBLAS, cuDNN and NCCL share.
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
    size_t alignment = alignof(float);
};

inline bool overlap(Buffer one, Buffer other) {
    return overlap(CUdeviceptr(one.start), one.bytes, CUdeviceptr(other.start), other.bytes);
}

// Complains with `status` unless the buffers are on the current card, and nothing that is written
// overlaps anything else.
inline void check_buffers(std::initializer_list<Buffer> inputs, Buffer output, Buffer workspace, int status) {
    auto check = [&](Buffer buffer, int rights) {
        require(uintptr_t(buffer.start) % buffer.alignment == 0, "a pointer is misaligned", status);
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

enum class Element { F32, BF16, F16 };

inline size_t size_of(Element element) { return element == Element::F32 ? 4 : 2; }

// Elements on the card.
struct Array {
    const void* start;
    Element element;

    Buffer buffer(size_t count) const { return {start, count * size_of(element), size_of(element)}; }

    float get(size_t at) const {
        if (element == Element::F32) return static_cast<const float*>(start)[at];
        if (element == Element::F16) return static_cast<const _Float16*>(start)[at];
        return std::bit_cast<float>(uint32_t(static_cast<const uint16_t*>(start)[at]) << 16);
    }

    // With a beta of zero the output is not read, so it may hold anything.
    void blend(size_t at, float alpha, float result, float beta) const {
        float value = beta == 0 ? alpha * result : alpha * result + beta * get(at);
        void* to = const_cast<void*>(start);
        if (element == Element::F32) {
            static_cast<float*>(to)[at] = value;
        } else if (element == Element::F16) {
            static_cast<_Float16*>(to)[at] = _Float16(value);
        } else {
            uint32_t bits = std::bit_cast<uint32_t>(value);
            static_cast<uint16_t*>(to)[at] = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
        }
    }
};

inline bool has_bf16() { return architecture() >= 80; }

}  // namespace stand_in
