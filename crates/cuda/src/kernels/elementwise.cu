// Elementwise functions of up to two strided inputs, all floating-point. The choice of function is
// the same in all threads and the kernel waits on memory, so one kernel serves them all.

using function::leaky_relu;
using function::leaky_relu_gradient;

constexpr int MAX_RANK = 8;

struct Formula {
    unsigned code;
    float settings[2];
};

// Innermost first. Strides are those of the inputs, then the output.
template <int OPERANDS> struct Axes {
    u64 strides[MAX_RANK][OPERANDS];
    Divisor sizes[MAX_RANK];
    unsigned rank, count;
};

template <int N> DEVICE Pack<N> evaluate(Formula f, Pack<N> as, Pack<N> bs) {
#define CASE(code, value) \
    case code: return pack_of<N>([&](int i) { [[maybe_unused]] float a = as.at[i], b = bs.at[i]; return value; });
    switch (f.code) { VECTORISED_FORMULAS(CASE) }
#undef CASE
    return as;
}

// An absent input is null, and one whose innermost stride is zero repeats.
template <int N> DEVICE Pack<N> fetch_operand(Floats input, u64 offset, u64 stride) {
    if (input.data == nullptr) return Pack<N>{};
    if (stride != 0) return input.fetch<N>(offset);
    unsigned bits = __float_as_int(input.fetch<1>(offset).at[0]);
    float word = __int_as_float(input.format == F32 ? bits : bits << 16 | bits);
    return pack_of<N>([&](int) { return word; });
}

template <int N> DEVICE void combine(Formula f, const Axes<3>& axes, Floats a, Floats b, Floats out) {
    unsigned rest = (unsigned)thread_number() * N;
    if (rest >= axes.count) return;
    u64 offsets[3] = {};
#pragma unroll
    for (unsigned axis = 0; axis < MAX_RANK; axis++) {
        if (axis == axes.rank) break;
        unsigned index = axes.sizes[axis].split(rest);
#pragma unroll
        for (int i = 0; i < 3; i++) offsets[i] += index * axes.strides[axis][i];
    }
    Pack<N> as = fetch_operand<N>(a, offsets[0], axes.strides[0][0]);
    Pack<N> bs = fetch_operand<N>(b, offsets[1], axes.strides[0][1]);
    out.write(offsets[2], evaluate(f, a.widen(as), b.widen(bs)));
}

// The output may be one of the inputs.
extern "C" __global__ void __launch_bounds__(THREADS)
elementwise(Formula f, Axes<3> axes, unsigned wide, Floats a, Floats b, Floats out) {
    if (wide) combine<4>(f, axes, a, b, out);
    else combine<1>(f, axes, a, b, out);
}

// Moves `packs` packs of four to a lower address that overlaps them, which the driver's copy
// cannot. It runs as one block, whose barrier keeps each stretch's reads ahead of its writes.
extern "C" __global__ void __launch_bounds__(THREADS)
slide_down(const float* from, float* to, unsigned packs) {
    constexpr int HELD = 8;
    for (unsigned start = 0; start < packs; start += HELD * THREADS) {
        Pack<4> held[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            unsigned pack = start + i * THREADS + threadIdx.x;
            held[i] = pack < packs ? load<4>(from + 4 * pack) : Pack<4>{};
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            unsigned pack = start + i * THREADS + threadIdx.x;
            if (pack < packs) store(to + 4 * pack, held[i]);
        }
    }
}
