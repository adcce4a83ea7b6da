// Counter-based random numbers. Each step repeats the CPU's, so both draw the same bits.

DEVICE u64 mix(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

DEVICE u64 random_bits(u64 key, u64 counter) {
    constexpr u64 GOLDEN = 0x9e3779b97f4a7c15ull;
    key = mix(key + GOLDEN);
    return mix(mix(counter * GOLDEN + key) ^ key);
}

// Most draws have no gaps, and are spared the division.
DEVICE u64 counter_of(u64 element, u64 offset, u64 run, u64 skip) {
    return offset + element + (skip ? element / run * skip : 0);
}

// The low 24 bits as a number from 0 to just under 1.
DEVICE float unit(u64 bits) { return (float)(int)(bits & 0xffffff) * (1.0f / (1 << 24)); }

// The polynomial whose coefficients, in rising order of power, are the reciprocals of these.
template <typename... Rest> DEVICE float series(float x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return 1.0f / first;
    else return series(x, rest...) * x + 1.0f / first;
}

// The logarithm of a positive, normal number.
DEVICE float portable_log(float x) {
    constexpr int SQRT_HALF_BITS = 0x3f3504f3;
    int exponent = (__float_as_int(x) - SQRT_HALF_BITS) >> 23;
    float rest = __int_as_float(__float_as_int(x) - exponent * (1 << 23)) - 1.0f;
    float s = rest / (2.0f + rest);
    float near = 2.0f * s * series(s * s, 1.0f, 3.0f, 5.0f, 7.0f, 9.0f, 11.0f, 13.0f);
    return (float)exponent * 0.693147180559945f + near;
}

DEVICE float sine_near_zero(float x) {
    return x * series(x * x, 1.0f, -6.0f, 120.0f, -5040.0f, 362880.0f, -39916800.0f);
}

extern "C" __global__ void __launch_bounds__(THREADS) random_uniform(
    float low, float high, u64 key, u64 offset, u64 run, u64 skip, u64 count, float* out) {
    u64 at = thread_number();
    if (at >= count) return;
    float value = low + (high - low) * unit(random_bits(key, counter_of(at, offset, run, skip)) >> 40);
    out[at] = value == high ? low : value;
}

extern "C" __global__ void __launch_bounds__(THREADS) random_normal(
    float mean, float deviation, u64 key, u64 offset, u64 run, u64 skip, u64 count, float* out) {
    u64 at = thread_number();
    if (at >= count) return;
    u64 bits = random_bits(key, counter_of(at, offset, run, skip));
    float radius = sqrtf(-2.0f * portable_log(1.0f - unit(bits >> 40)));
    float angle = 3.14159265358979f * (unit(bits) - 0.5f);
    out[at] = mean + deviation * (radius * sine_near_zero(angle));
}

template <int N>
DEVICE void drop_out(
    float probability, u64 key, u64 offset, u64 run, u64 skip, u64 count, Floats x, Floats out) {
    u64 at = thread_number() * N;
    if (at >= count) return;
    float scale = 1.0f / (1.0f - probability);
    Pack<N> values = x.read<N>(at);
    out.write(at, pack_of<N>([&](int i) {
        bool dropped = unit(random_bits(key, counter_of(at + i, offset, run, skip)) >> 40) < probability;
        return values.at[i] * (dropped ? 0.0f : scale);
    }));
}

extern "C" __global__ void __launch_bounds__(THREADS) dropout(
    float probability, u64 key, u64 offset, u64 run, u64 skip, u64 count, unsigned wide,
    Floats x, Floats out) {
    if (wide) drop_out<4>(probability, key, offset, run, skip, count, x, out);
    else drop_out<1>(probability, key, offset, run, skip, count, x, out);
}

extern "C" __global__ void __launch_bounds__(THREADS)
random_whole(i64 low, u64 choices, u64 key, u64 offset, u64 run, u64 skip, u64 count, i64* out) {
    u64 at = thread_number();
    if (at < count) out[at] = (u64)low + random_bits(key, counter_of(at, offset, run, skip)) % choices;
}
