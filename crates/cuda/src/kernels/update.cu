// The optimizer's update of many parameters in one launch.

constexpr int UPDATE_PARAMETERS = 64;
constexpr int UPDATE_BLOCK_ELEMENTS = 4096;

struct UpdateStep {
    float gradient_scale, weight_decay, step_size;
    // Adam's.
    float weight_scale, one_minus_beta1, one_minus_beta2, beta2, correction, epsilon;
    // Stochastic gradient descent's.
    float momentum, is_nesterov;
};

struct UpdateParameter {
    const float* gradient;
    // Only Adam has a square, and plain descent has no mean either.
    float *weight, *mean, *square;
    u64 count;
    // Rises from each parameter to the next, unused places included.
    u64 first_block;
};

struct UpdateParameters {
    UpdateParameter at[UPDATE_PARAMETERS];
};

// The CPU flushes tiny values for speed. Doing the same keeps the two in step.
DEVICE float flushed(float x, float least) { return fabsf(x) < least ? 0.0f : x; }

template <int N> DEVICE void update_block(UpdateStep step, UpdateParameter parameter) {
    u64 start = (blockIdx.x - parameter.first_block) * UPDATE_BLOCK_ELEMENTS;
    for (int place = threadIdx.x * N; place < UPDATE_BLOCK_ELEMENTS; place += THREADS * N) {
        u64 at = start + place;
        if (at >= parameter.count) break;
        Pack<N> gradient = load<N>(parameter.gradient + at), weight = load<N>(parameter.weight + at);
        Pack<N> mean = {}, square = {};
        if (parameter.mean) mean = load<N>(parameter.mean + at);
        if (parameter.square) square = load<N>(parameter.square + at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            float g = step.gradient_scale * gradient.at[i] + step.weight_decay * weight.at[i];
            if (parameter.square) {
                g = flushed(g, 1e-16f);
                mean.at[i] = flushed(mean.at[i] + step.one_minus_beta1 * (g - mean.at[i]), 1e-24f);
                square.at[i] = flushed(step.beta2 * square.at[i] + step.one_minus_beta2 * g * g, 1e-37f);
                g = mean.at[i] / (sqrtf(square.at[i]) * step.correction + step.epsilon);
            } else if (parameter.mean) {
                mean.at[i] = flushed(step.momentum * mean.at[i] + g, 1e-24f);
                g = step.is_nesterov ? g + step.momentum * mean.at[i] : mean.at[i];
            }
            weight.at[i] = step.weight_scale * weight.at[i] - step.step_size * g;
        }
        store(parameter.weight + at, weight);
        if (parameter.mean) store(parameter.mean + at, mean);
        if (parameter.square) store(parameter.square + at, square);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) update(UpdateStep step, UpdateParameters all) {
    int which = 0;
    for (int leap = UPDATE_PARAMETERS / 2; leap > 0; leap /= 2) {
        if (all.at[which + leap].first_block <= blockIdx.x) which += leap;
    }
    UpdateParameter one = all.at[which];
    u64 low_bits = (u64)one.gradient | (u64)one.weight | (u64)one.mean | (u64)one.square;
    if (low_bits % 16 == 0 && one.count % 4 == 0) update_block<4>(step, one);
    else update_block<1>(step, one);
}
