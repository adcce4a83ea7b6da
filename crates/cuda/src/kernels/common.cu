// What all kernels share. The files are joined into one program that includes no headers, so
// NVRTC alone can compile it. It is compiled with --fmad=false: arithmetic rounds as it does on
// the CPU, and a product is fused only where it says fmaf.

typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__

// Every block has this many threads.
constexpr int THREADS = 256;
constexpr int WARP = 32;

// N neighbouring elements, moved by one instruction. Kernels that take `wide` use packs of four,
// for which the caller has checked alignment.
template <int N> struct alignas(4 * N) Pack {
    float at[N];
};

template <int N> DEVICE Pack<N> load(const float* from) {
    return *reinterpret_cast<const Pack<N>*>(from);
}

template <int N> DEVICE void store(float* to, Pack<N> pack) {
    *reinterpret_cast<Pack<N>*>(to) = pack;
}

#ifdef __CUDA_ARCH__
// Left to itself, NVRTC splits some packs into four stores. `to` must be in global memory.
template <> DEVICE void store(float* to, Pack<4> pack) {
    asm("st.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
        "f"(pack.at[0]), "f"(pack.at[1]), "f"(pack.at[2]), "f"(pack.at[3])
        : "memory");
}
#endif

// The pack whose element i is value(i).
template <int N, typename Value> DEVICE Pack<N> pack_of(Value value) {
    Pack<N> pack;
#pragma unroll
    for (int i = 0; i < N; i++) pack.at[i] = value(i);
    return pack;
}

template <int N> DEVICE Pack<N> operator+(Pack<N> a, Pack<N> b) {
    return pack_of<N>([&](int i) { return a.at[i] + b.at[i]; });
}

// Division by multiplication, exact for numbers below 2^31.
struct Divisor {
    unsigned size, magic, shift;

    // Divides `number` and returns the remainder.
    DEVICE unsigned split(unsigned& number) const {
        unsigned quotient = (__umulhi(number, magic) + number) >> shift;
        unsigned remainder = number - quotient * size;
        number = quotient;
        return remainder;
    }
};

DEVICE u64 thread_number() { return (u64)blockIdx.x * THREADS + threadIdx.x; }

// NaN stays NaN, and a slope of zero turns even minus infinity into zero.
DEVICE float leaky_relu(float x, float slope) {
    return x < 0.0f ? (slope == 0.0f ? 0.0f : x * slope) : x;
}

DEVICE float leaky_relu_gradient(float dy, float side, float slope) {
    return side > 0.0f ? dy : dy * slope;
}
