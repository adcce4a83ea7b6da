// The part of CUDA C++ that our kernels use, for the host's compiler.
#pragma once

#include <math.h>
#include <string.h>

#include <bit>
#include <type_traits>
#include <utility>

#include "kernel.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one at a time, so they can all use the same bytes.
#define __shared__ static

#define threadIdx (std::as_const(stand_in::place).thread)
#define blockIdx (std::as_const(stand_in::place).block)
#define blockDim (std::as_const(stand_in::place).block_size)
#define gridDim (std::as_const(stand_in::place).grid_size)

struct alignas(16) float4 {
    float x, y, z, w;
};

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

// These two stand for the kernels' inline PTX.
inline float f16_to_float(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
inline unsigned short float_to_f16(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }

inline void __syncthreads(int line = __builtin_LINE()) { stand_in::barrier(line); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int line = __builtin_LINE()) {
    unsigned lane = ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 32;
    return std::bit_cast<T>(stand_in::shuffle(mask, std::bit_cast<uint32_t>(value), lane ^ flipped, line));
}

// The library's only variables are its kernels' shared memory, which the linker puts between these.
extern "C" [[gnu::visibility("hidden")]] char __bss_start[], _end[];

namespace stand_in {

inline void poison_shared_memory() {
#ifndef __SANITIZE_ADDRESS__  // The sanitizer keeps its own things there.
    memset(__bss_start, 0xff, _end - __bss_start);
#endif
}

template <auto kernel, class... Arguments>
struct Signature {
    static constexpr Parameter PARAMETERS[] = {{sizeof(Arguments), std::is_pointer_v<Arguments>}...};

    static void run_thread(void* const* arguments) {
        [&]<size_t... index>(std::index_sequence<index...>) {
            kernel(*static_cast<const Arguments*>(arguments[index])...);
        }(std::index_sequence_for<Arguments...>{});
    }
};

template <auto kernel, class... Arguments>
constexpr Kernel describe(void (*)(Arguments...)) {
    using Of = Signature<kernel, Arguments...>;
    return {Of::run_thread, poison_shared_memory, Of::PARAMETERS, sizeof...(Arguments)};
}

}  // namespace stand_in

#define EXPORT_KERNEL(name)                                                                   \
    extern "C" [[gnu::visibility("default")]] constexpr stand_in::Kernel stand_in_kernel_##name = \
        stand_in::describe<name>(name);
