// The mean and the biased variance of columns, on the sums of reduce.cu.

struct Moments {
    float *mean, *variance;
};

// Takes each thread's sums of deviations from the pivot and of their squares, over `count` in all.
template <int N>
DEVICE void write_moments(Partition<N> partition, Pack<N> pivot, Pack<N> sum, Pack<N> squares, float count,
                          Moments out) {
    sum = partition.total(sum), squares = partition.total(squares);
    Pack<N> shift = pack_of<N>([&](int i) { return sum.at[i] / count; });
    partition.write(out.mean, pivot + shift);
    partition.write(out.variance, pack_of<N>([&](int i) {
        float spread = fmaf(-shift.at[i], shift.at[i], squares.at[i] / count);
        return spread < 0.0f ? 0.0f : spread;
    }));
}

template <int N> DEVICE void moments_part(Partition<N> partition, Floats x, Moments out) {
    Pack<N> pivot = partition.pivot(x), sum = {}, squares = {};
    partition.for_each_pack(x, [&](u64, Pack<N> values) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            float deviation = values.at[i] - pivot.at[i];
            sum.at[i] += deviation;
            squares.at[i] = fmaf(deviation, deviation, squares.at[i]);
        }
    });
    write_moments(partition, pivot, sum, squares, (float)(partition.end - partition.start), out);
}

extern "C" __global__ void __launch_bounds__(THREADS) norm_moments(Columns columns, Floats x, Moments out) {
    if (columns.wide) moments_part(Partition<4>(columns), x, out);
    else moments_part(Partition<1>(columns), x, out);
}

// Each row holds the moments of a block. The last block counts for only `last` of the others.
extern "C" __global__ void __launch_bounds__(THREADS)
pool_moments(Columns columns, float last, Floats means, Floats variances, Moments out) {
    Partition<1> partition(columns);
    Pack<1> pivot = partition.pivot(means), sum = {}, squares = {};
    u64 last_place = partition.place(columns.len, columns.len - 1);
    partition.for_each_pair(means, variances, [&](u64 at, Pack<1> mean, Pack<1> variance) {
        float weight = at == last_place ? last : 1.0f, distance = mean.at[0] - pivot.at[0];
        sum.at[0] += weight * distance;
        squares.at[0] += weight * fmaf(distance, distance, variance.at[0]);
    });
    write_moments(partition, pivot, sum, squares, (float)(columns.len - 1) + last, out);
}

struct MomentBlend {
    float fraction, variance, distance;
};

constexpr int BLENDS = 60;

struct Blends {
    struct {
        Moments first, second, out;
        MomentBlend blend;
        unsigned count;
    } at[BLENDS];
};

// blockIdx.y names the blend.
extern "C" __global__ void __launch_bounds__(THREADS) blend_moments(Blends all) {
    auto [first, second, out, blend, count] = all.at[blockIdx.y];
    u64 at = thread_number();
    if (at >= count) return;
    float distance = second.mean[at] - first.mean[at];
    out.mean[at] = first.mean[at] + blend.fraction * distance;
    out.variance[at] = (1.0f - blend.fraction) * first.variance[at] +
                       blend.variance * second.variance[at] + blend.distance * distance * distance;
}
