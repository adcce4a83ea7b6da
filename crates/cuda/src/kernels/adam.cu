// The Adam update of many parameters in one launch.

constexpr int ADAM_PARAMETERS = 64;
constexpr int ADAM_BLOCK_ELEMENTS = 4096;

struct AdamStep {
    float step_size, one_minus_beta1, one_minus_beta2, beta2, correction, epsilon, weight_decay;
};

struct AdamParameter {
    const float* gradient;
    float *weight, *mean, *square;
    u64 count;
    // Rises from each parameter to the next, unused places included.
    u64 first_block;
};

struct AdamParameters {
    AdamParameter at[ADAM_PARAMETERS];
};

// The CPU flushes tiny values for speed. Doing the same keeps the two in step.
DEVICE float flushed(float x, float least) { return fabsf(x) < least ? 0.0f : x; }

template <int N> DEVICE void adam_block(AdamStep step, AdamParameter parameter) {
    u64 start = (blockIdx.x - parameter.first_block) * ADAM_BLOCK_ELEMENTS;
    for (int place = threadIdx.x * N; place < ADAM_BLOCK_ELEMENTS; place += THREADS * N) {
        u64 at = start + place;
        if (at >= parameter.count) break;
        Pack<N> gradient = load<N>(parameter.gradient + at), weight = load<N>(parameter.weight + at);
        Pack<N> mean = load<N>(parameter.mean + at), square = load<N>(parameter.square + at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float g = flushed(gradient.at[i] + step.weight_decay * weight.at[i], 1e-16f);
            float m = flushed(mean.at[i] + step.one_minus_beta1 * (g - mean.at[i]), 1e-24f);
            float v = flushed(step.beta2 * square.at[i] + step.one_minus_beta2 * g * g, 1e-37f);
            weight.at[i] -= step.step_size * (m / (sqrtf(v) * step.correction + step.epsilon));
            mean.at[i] = m;
            square.at[i] = v;
        }
        store(parameter.weight + at, weight);
        store(parameter.mean + at, mean);
        store(parameter.square + at, square);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) adam(AdamStep step, AdamParameters all) {
    int which = 0;
    for (int leap = ADAM_PARAMETERS / 2; leap > 0; leap /= 2) {
        if (all.at[which + leap].first_block <= blockIdx.x) which += leap;
    }
    AdamParameter one = all.at[which];
    u64 low_bits = (u64)one.gradient | (u64)one.weight | (u64)one.mean | (u64)one.square;
    if (low_bits % 16 == 0 && one.count % 4 == 0) adam_block<4>(step, one);
    else adam_block<1>(step, one);
}
