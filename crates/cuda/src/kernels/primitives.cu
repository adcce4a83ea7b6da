// What the table of elementwise functions calls, for floats and for whole numbers, which wrap.

typedef long long i64;

DEVICE i64 plus(i64 a, i64 b) { return (u64)a + (u64)b; }
DEVICE i64 minus(i64 a, i64 b) { return (u64)a - (u64)b; }
DEVICE i64 times(i64 a, i64 b) { return (u64)a * (u64)b; }
DEVICE i64 magnitude(i64 x) { return x < 0 ? minus(0LL, x) : x; }
DEVICE i64 rounded(i64 x, float) { return x; }
DEVICE float plus(float a, float b) { return a + b; }
DEVICE float minus(float a, float b) { return a - b; }
DEVICE float times(float a, float b) { return a * b; }
DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE float rounded(float, float whole) { return whole; }
DEVICE float power(float base, float exponent) { return powf(base, exponent); }

DEVICE i64 power(i64 base, i64 exponent) {
    i64 power = exponent >= 0 || base == 1 || base == -1;
    for (u64 bits = magnitude(exponent); bits > 0; bits >>= 1, base = times(base, base)) {
        if (bits & 1) power = times(power, base);
    }
    return power;
}

template <typename T> struct Division {
    T quotient, rest;

    // From a quotient that was rounded towards zero.
    DEVICE Division rounded_down(T divisor) const {
        bool is_over = divisor != 0 && rest != 0 && (rest < 0) != (divisor < 0);
        return is_over ? Division{quotient - 1, rest + divisor} : *this;
    }
};

DEVICE Division<i64> divide(i64 a, i64 b) {
    i64 quotient = b == 0 || b == -1 ? times(a, b) : a / b;
    return Division<i64>{quotient, minus(a, times(quotient, b))}.rounded_down(b);
}

DEVICE Division<float> divide(float a, float b) {
    float rest = fmodf(a, b);
    return Division<float>{rintf((b == 0.0f ? a : a - rest) / b), rest}.rounded_down(b);
}
