// Batch and instance norm by given moments, on the columns of reduce.cu.

// The addend, the weight and the bias may be null.
struct NormInputs {
    Floats x, addend;
    float *mean, *variance;
    const float *weight, *bias;
    float epsilon, slope, ceiling;

    template <int N> DEVICE Pack<N> with_addend(u64 at, Pack<N> made) const {
        return addend.data ? made + addend.read<N>(at) : made;
    }

    DEVICE float activate(float x) const { return x > ceiling ? ceiling : leaky_relu(x, slope); }

    DEVICE float through_activation(float dy, float x) const {
        return x >= ceiling ? 0.0f : leaky_relu_gradient(dy, x, slope);
    }
};

// What one thread's pack of columns is normalised by.
template <int N> struct Channels {
    Pack<N> mean, scale, weight, bias;

    DEVICE Channels(Partition<N> partition, NormInputs inputs) {
        Pack<N> variance = partition.read(inputs.variance);
        mean = partition.read(inputs.mean);
        scale = pack_of<N>([&](int i) { return 1.0f / sqrtf(variance.at[i] + inputs.epsilon); });
        bool is_affine = inputs.weight && partition.exists();
        weight = is_affine ? load<N>(inputs.weight + partition.column) : pack_of<N>([](int) { return 1.0f; });
        bias = is_affine ? load<N>(inputs.bias + partition.column) : Pack<N>{};
    }

    DEVICE float normal(Pack<N> x, int i) const { return (x.at[i] - mean.at[i]) * scale.at[i]; }

    // Before the leaky ReLU.
    DEVICE float result(Pack<N> x, int i) const { return normal(x, i) * weight.at[i] + bias.at[i]; }
};

template <int N>
DEVICE void norm_part(Partition<N> partition, NormInputs inputs, Floats y) {
    Channels<N> channels(partition, inputs);
    partition.for_each_pack(inputs.x, [&](u64 at, Pack<N> x) {
        Pack<N> made = pack_of<N>([&](int i) { return inputs.activate(channels.result(x, i)); });
        y.write(at, inputs.with_addend(at, made));
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
norm_apply(Columns columns, NormInputs inputs, Floats y) {
    if (columns.wide) norm_part(Partition<4>(columns), inputs, y);
    else norm_part(Partition<1>(columns), inputs, y);
}

// Visits each place with its normalised values, and the gradient that reaches their results.
template <int N, typename Visit>
DEVICE void for_each_term(Partition<N> partition, Channels<N> channels, NormInputs inputs,
                          Floats dy, Visit visit) {
    partition.for_each_pair(inputs.x, dy, [&](u64 at, Pack<N> xs, Pack<N> dys) {
        Pack<N> normal = pack_of<N>([&](int i) { return channels.normal(xs, i); });
        visit(at, normal, pack_of<N>([&](int i) {
            return inputs.through_activation(dys.at[i], channels.result(xs, i));
        }));
    });
}

template <int N>
DEVICE void sums_part(Partition<N> partition, NormInputs inputs, Floats dy,
                      float* by_weight, float* by_bias) {
    Pack<N> along = {}, sum = {};
    Channels<N> channels(partition, inputs);
    for_each_term(partition, channels, inputs, dy, [&](u64, Pack<N> normal, Pack<N> gradient) {
        along = pack_of<N>([&](int i) { return fmaf(gradient.at[i], normal.at[i], along.at[i]); });
        sum = sum + gradient;
    });
    partition.write(by_weight, partition.total(along));
    partition.write(by_bias, partition.total(sum));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
norm_sums(Columns columns, NormInputs inputs, Floats dy, float* by_weight, float* by_bias) {
    if (columns.wide) sums_part(Partition<4>(columns), inputs, dy, by_weight, by_bias);
    else sums_part(Partition<1>(columns), inputs, dy, by_weight, by_bias);
}

template <int N>
DEVICE void project_part(Partition<N> partition, NormInputs inputs, Floats dy, float each,
                         const float* by_weight, const float* by_bias, Floats dx) {
    Channels<N> channels(partition, inputs);
    Pack<N> along = by_weight ? partition.read(by_weight) : Pack<N>{};
    Pack<N> sum = by_bias ? partition.read(by_bias) : Pack<N>{};
    for_each_term(partition, channels, inputs, dy, [&](u64 at, Pack<N> normal, Pack<N> gradient) {
        dx.write(at, inputs.with_addend(at, pack_of<N>([&](int i) {
            float rest = gradient.at[i] - sum.at[i] * each - normal.at[i] * (along.at[i] * each);
            return rest * (channels.scale.at[i] * channels.weight.at[i]);
        })));
    });
}

// The sums are null where the moments do not depend on x. `each` is a row's fraction of them.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
norm_gradient(Columns columns, NormInputs inputs, Floats dy, float each,
              const float* by_weight, const float* by_bias, Floats dx) {
    if (columns.wide) project_part(Partition<4>(columns), inputs, dy, each, by_weight, by_bias, dx);
    else project_part(Partition<1>(columns), inputs, dy, each, by_weight, by_bias, dx);
}

// Where a matrix is one block, a thread block has whole columns. It can then write their moments, or
// their sums, and go on to use them.
template <int N> DEVICE void whole_norm(Partition<N> partition, NormInputs inputs, Floats y) {
    moments_part(partition, inputs.x, Moments{inputs.mean, inputs.variance});
    __syncthreads();
    norm_part(partition, inputs, y);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) norm_whole(Columns columns, NormInputs inputs, Floats y) {
    if (columns.wide) whole_norm(Partition<4>(columns), inputs, y);
    else whole_norm(Partition<1>(columns), inputs, y);
}

template <int N>
DEVICE void whole_gradient(Partition<N> partition, NormInputs inputs, Floats dy, float each,
                           float* by_weight, float* by_bias, Floats dx) {
    sums_part(partition, inputs, dy, by_weight, by_bias);
    __syncthreads();
    project_part(partition, inputs, dy, each, by_weight, by_bias, dx);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
norm_whole_gradient(Columns columns, NormInputs inputs, Floats dy, float each,
                    float* by_weight, float* by_bias, Floats dx) {
    if (columns.wide) whole_gradient(Partition<4>(columns), inputs, dy, each, by_weight, by_bias, dx);
    else whole_gradient(Partition<1>(columns), inputs, dy, each, by_weight, by_bias, dx);
}
