// Functions of up to three strided inputs of any format, computed in float or in whole numbers.

typedef long long i64;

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

// Whole numbers wrap.
DEVICE i64 plus(i64 a, i64 b) { return (u64)a + (u64)b; }
DEVICE i64 times(i64 a, i64 b) { return (u64)a * (u64)b; }
DEVICE float plus(float a, float b) { return a + b; }
DEVICE float times(float a, float b) { return a * b; }

// Keep in step with `Formula` in the CPU's formula.rs.
enum class Formula : unsigned {
    Copy, Choose, Eq, Ne, Lt, Le, And, Or, Xor, Minimum, Maximum, Clamp, Add, Mul, Sub, Abs,
    FloorDiv, Remainder, Pow, Div, Rsqrt, Sin, Cos, Tan, Atan2, Erf, Log1p, Log2, Log10, Expm1,
    Floor, Ceil, Round, Trunc,
};

template <typename T> DEVICE T in_any(Formula formula, T a, T b, T c) {
    auto lesser = [](T a, T b) { return a < b || a != a ? a : b; };
    auto greater = [](T a, T b) { return a > b || a != a ? a : b; };
    switch (formula) {
        case Formula::Choose: return a != 0 ? b : c;
        case Formula::Eq: return a == b;
        case Formula::Ne: return a != b;
        case Formula::Lt: return a < b;
        case Formula::Le: return a <= b;
        case Formula::And: return a != 0 && b != 0;
        case Formula::Or: return a != 0 || b != 0;
        case Formula::Xor: return (a != 0) != (b != 0);
        case Formula::Minimum: return lesser(a, b);
        case Formula::Maximum: return greater(a, b);
        case Formula::Clamp: return lesser(greater(a, b), c);
        case Formula::Add: return plus(a, b);
        case Formula::Mul: return times(a, b);
        case Formula::Sub: return plus(a, times(b, T(-1)));
        default: return a;
    }
}

DEVICE i64 in_whole(Formula formula, i64 a, i64 b, i64 c) {
    switch (formula) {
        case Formula::Abs: return a < 0 ? times(a, -1LL) : a;
        case Formula::FloorDiv:
        case Formula::Remainder: {
            i64 quotient = b == 0 || b == -1 ? times(a, b) : a / b;
            i64 rest = (u64)a - (u64)times(quotient, b);
            bool is_over = b != 0 && rest != 0 && (rest < 0) != (b < 0);
            return formula == Formula::FloorDiv ? quotient - is_over : rest + (is_over ? b : 0);
        }
        case Formula::Pow: {
            i64 power = b >= 0 || a == 1 || a == -1;
            for (u64 bits = b < 0 ? -(u64)b : b; bits > 0; bits >>= 1, a = times(a, a)) {
                if (bits & 1) power = times(power, a);
            }
            return power;
        }
        default: return in_any(formula, a, b, c);
    }
}

DEVICE float in_float(Formula formula, float a, float b, float c) {
    switch (formula) {
        case Formula::Abs: return fabsf(a);
        case Formula::FloorDiv:
        case Formula::Remainder: {
            float rest = fmodf(a, b), quotient = rintf((b == 0.0f ? a : a - rest) / b);
            bool is_over = b != 0.0f && rest != 0.0f && (rest < 0.0f) != (b < 0.0f);
            return formula == Formula::FloorDiv ? quotient - is_over : is_over ? rest + b : rest;
        }
        case Formula::Pow: return powf(a, b);
        case Formula::Div: return a / b;
        case Formula::Rsqrt: return 1.0f / sqrtf(a);
        case Formula::Sin: return sinf(a);
        case Formula::Cos: return cosf(a);
        case Formula::Tan: return tanf(a);
        case Formula::Atan2: return atan2f(a, b);
        case Formula::Erf: return erff(a);
        case Formula::Log1p: return log1pf(a);
        case Formula::Log2: return log2f(a);
        // In single precision a power of ten may come out just short.
        case Formula::Log10: return (float)log10((double)a);
        case Formula::Expm1: return expm1f(a);
        case Formula::Floor: return floorf(a);
        case Formula::Ceil: return ceilf(a);
        case Formula::Round: return rintf(a);
        case Formula::Trunc: return truncf(a);
        default: return in_any(formula, a, b, c);
    }
}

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
