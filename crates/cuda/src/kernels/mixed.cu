// Elementwise functions of up to three strided inputs of any format, computed in float or in whole numbers.

// An array of any format.
struct Values : Floats {
    DEVICE bool is_float() const { return format < I64; }

    // Of an array that is not floating-point.
    DEVICE i64 whole(u64 at) const {
        return format == I64 ? ((const i64*)data)[at] : ((const unsigned char*)data)[at];
    }

    DEVICE float real(u64 at) const { return is_float() ? (*this)[at] : (float)whole(at); }

    DEVICE void set(u64 at, i64 value) const {
        if (format == I64) ((i64*)data)[at] = value;
        else if (format == BOOL) ((unsigned char*)data)[at] = value != 0;
        else write(at, Pack<1>{{(float)value}});
    }

    // What is too large for a whole number saturates, and NaN becomes 0.
    DEVICE void set(u64 at, float value) const {
        constexpr i64 MOST = 0x7fffffffffffffff;
        if (is_float()) write(at, Pack<1>{{value}});
        else if (format == BOOL) ((unsigned char*)data)[at] = value != 0.0f;
        else if (fabsf(value) < 0x1p63f) ((i64*)data)[at] = (i64)value;
        else ((i64*)data)[at] = value > 0.0f ? MOST : value < 0.0f ? -MOST - 1 : 0;
    }
};

#define CASE(code, value) case code: return value;
DEVICE i64 in_whole(Formula f, i64 a, i64 b, i64 c) {
    switch (f.code) { EXACT_FORMULAS(CASE) }
    return a;
}

DEVICE float in_float(Formula f, float a, float b, float c) {
    switch (f.code) { VECTORISED_FORMULAS(CASE) OTHER_FORMULAS(CASE) }
    return a;
}
#undef CASE

// Finds this thread's element in each operand, unless it has none.
template <int OPERANDS> DEVICE bool locate(const Axes<OPERANDS>& axes, u64 (&offsets)[OPERANDS]) {
    unsigned rest = (unsigned)thread_number();
    if (rest >= axes.count) return false;
#pragma unroll
    for (unsigned axis = 0; axis < MAX_RANK; axis++) {
        if (axis == axes.rank) break;
        unsigned index = axes.sizes[axis].split(rest);
#pragma unroll
        for (int i = 0; i < OPERANDS; i++) offsets[i] += index * axes.strides[axis][i];
    }
    return true;
}

// An absent input is null.
extern "C" __global__ void __launch_bounds__(THREADS)
evaluate_formula(Formula formula, unsigned is_whole, Axes<4> axes, Values a, Values b, Values c, Values out) {
    u64 at[4] = {};
    if (!locate(axes, at)) return;
    if (is_whole) {
        i64 y = b.data ? b.whole(at[1]) : 0, z = c.data ? c.whole(at[2]) : 0;
        out.set(at[3], in_whole(formula, a.whole(at[0]), y, z));
    } else {
        float y = b.data ? b.real(at[1]) : 0.0f, z = c.data ? c.real(at[2]) : 0.0f;
        out.set(at[3], in_float(formula, a.real(at[0]), y, z));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
count_up(i64 start, i64 step, u64 count, Values out) {
    u64 at = thread_number();
    if (at < count) out.set(at, plus(start, times(step, (i64)at)));
}
