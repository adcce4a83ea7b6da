// Batch norm of a dense [rows, channels] array, on the column sums of reduce.cu.

struct BatchNormInputs {
    Floats x;
    const float *mean, *variance, *weight, *bias;
    float epsilon, slope;
};

// What one thread's pack of columns is normalised by.
template <int N> struct Channels {
    Pack<N> mean, scale, weight, bias;

    DEVICE Channels(Partition<N> partition, BatchNormInputs inputs) {
        Pack<N> variance = partition.read(inputs.variance, 1, 0);
        mean = partition.read(inputs.mean, 1, 0);
        scale = pack_of<N>([&](int i) { return 1.0f / sqrtf(variance.at[i] + inputs.epsilon); });
        weight = partition.read(inputs.weight, 1, 0);
        bias = partition.read(inputs.bias, 1, 0);
    }

    DEVICE float normal(Pack<N> x, int i) const { return (x.at[i] - mean.at[i]) * scale.at[i]; }

    // Before the leaky ReLU.
    DEVICE float result(Pack<N> x, int i) const { return normal(x, i) * weight.at[i] + bias.at[i]; }
};

template <int N>
DEVICE void batch_moments_part(Partition<N> partition, Floats x, const float* partials, float* mean,
                                float* variance) {
    Pack<N> shift = partition.mean_of(partials, 0), square = partition.mean_of(partials, 1);
    if (!partition.leads()) return;
    store(mean + partition.column, partition.pivot(x) + shift);
    store(variance + partition.column, pack_of<N>([&](int i) {
        float spread = fmaf(-shift.at[i], shift.at[i], square.at[i]);
        return spread < 0.0f ? 0.0f : spread;
    }));
}

// Follows norm_moments, with one block for each tile.
extern "C" __global__ void __launch_bounds__(THREADS)
batch_moments(Columns columns, Floats x, const float* partials, float* mean, float* variance) {
    if (columns.wide) batch_moments_part(Partition<4>(columns), x, partials, mean, variance);
    else batch_moments_part(Partition<1>(columns), x, partials, mean, variance);
}

template <int N>
DEVICE void batch_norm_part(Partition<N> partition, BatchNormInputs inputs, Floats y) {
    Channels<N> channels(partition, inputs);
    partition.for_each_pack(inputs.x, [&](u64 at, Pack<N> x) {
        y.write(at,
                pack_of<N>([&](int i) { return leaky_relu(channels.result(x, i), inputs.slope); }));
    });
}

extern "C" __global__ void __launch_bounds__(THREADS)
batch_norm(Columns columns, BatchNormInputs inputs, Floats y) {
    if (columns.wide) batch_norm_part(Partition<4>(columns), inputs, y);
    else batch_norm_part(Partition<1>(columns), inputs, y);
}

// Visits each place with its normalised values, and the gradient that reaches their results.
template <int N, typename Visit>
DEVICE void for_each_term(Partition<N> partition, Channels<N> channels, BatchNormInputs inputs,
                          Floats dy, Visit visit) {
    partition.for_each_pair(inputs.x, dy, [&](u64 at, Pack<N> xs, Pack<N> dys) {
        Pack<N> normal = pack_of<N>([&](int i) { return channels.normal(xs, i); });
        visit(at, normal, pack_of<N>([&](int i) {
            return leaky_relu_gradient(dys.at[i], channels.result(xs, i), inputs.slope);
        }));
    });
}

template <int N>
DEVICE void batch_terms_part(Partition<N> partition, BatchNormInputs inputs, Floats dy,
                              float* partials) {
    Pack<N> along = {}, sum = {};
    Channels<N> channels(partition, inputs);
    for_each_term(partition, channels, inputs, dy, [&](u64, Pack<N> normal, Pack<N> gradient) {
        along = pack_of<N>([&](int i) { return fmaf(gradient.at[i], normal.at[i], along.at[i]); });
        sum = sum + gradient;
    });
    partition.write_partial(partials, 0, along);
    partition.write_partial(partials, 1, sum);
}

extern "C" __global__ void __launch_bounds__(THREADS)
batch_norm_terms(Columns columns, BatchNormInputs inputs, Floats dy, float* partials) {
    if (columns.wide) batch_terms_part(Partition<4>(columns), inputs, dy, partials);
    else batch_terms_part(Partition<1>(columns), inputs, dy, partials);
}

template <int N>
DEVICE void batch_totals_part(Partition<N> partition, const float* partials, float* by_weight,
                               float* by_bias) {
    Pack<N> along = partition.sum_of(partials, 0), sum = partition.sum_of(partials, 1);
    if (!partition.leads()) return;
    store(by_weight + partition.column, along);
    store(by_bias + partition.column, sum);
}

// Follows batch_norm_terms, with one block for each tile.
extern "C" __global__ void __launch_bounds__(THREADS)
batch_norm_totals(Columns columns, const float* partials, float* by_weight, float* by_bias) {
    if (columns.wide) batch_totals_part(Partition<4>(columns), partials, by_weight, by_bias);
    else batch_totals_part(Partition<1>(columns), partials, by_weight, by_bias);
}

template <int N>
DEVICE void batch_project_part(Partition<N> partition, BatchNormInputs inputs, Floats dy,
                                const float* by_weight, const float* by_bias, Floats dx) {
    Channels<N> channels(partition, inputs);
    Pack<N> along = by_weight ? partition.read(by_weight, 1, 0) : Pack<N>{};
    Pack<N> sum = by_bias ? partition.read(by_bias, 1, 0) : Pack<N>{};
    float each = 1.0f / (float)partition.all.len;
    for_each_term(partition, channels, inputs, dy, [&](u64 at, Pack<N> normal, Pack<N> gradient) {
        dx.write(at, pack_of<N>([&](int i) {
            float rest = gradient.at[i] - sum.at[i] * each - normal.at[i] * (along.at[i] * each);
            return rest * (channels.scale.at[i] * channels.weight.at[i]);
        }));
    });
}

// The parameters' gradients are null where the moments do not depend on x.
extern "C" __global__ void __launch_bounds__(THREADS)
batch_norm_gradient(Columns columns, BatchNormInputs inputs, Floats dy,
                    const float* by_weight, const float* by_bias, Floats dx) {
    if (columns.wide) batch_project_part(Partition<4>(columns), inputs, dy, by_weight, by_bias, dx);
    else batch_project_part(Partition<1>(columns), inputs, dy, by_weight, by_bias, dx);
}

struct MomentBlend {
    float fraction, variance, distance;
};

struct Moments {
    float *mean, *variance;
};

extern "C" __global__ void __launch_bounds__(THREADS)
blend_moments(MomentBlend blend, u64 count, Moments first, Moments second, Moments out) {
    u64 at = thread_number();
    if (at >= count) return;
    float distance = second.mean[at] - first.mean[at];
    out.mean[at] = first.mean[at] + blend.fraction * distance;
    out.variance[at] = (1.0f - blend.fraction) * first.variance[at] +
                       blend.variance * second.variance[at] + blend.distance * distance * distance;
}
