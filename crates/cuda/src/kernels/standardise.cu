// The two passes of which group norm and its gradient are made, on the column sums of reduce.cu
// and the pixels of resample.cu.

// Images are [samples, pixels, channels], and tables [samples, channels]. Without a gradient, `g`
// is `x` again.
struct Centred {
    Floats x, g;
    const float *centres, *gains, *offsets, *factors;
    unsigned has_gradient;
};

template <int N> DEVICE void centred_sums_part(Partition<N> partition, Centred in, float* sums, float* along) {
    Pack<N> centre = partition.read(in.centres), sum = {}, products = {};
    partition.for_each_pair(in.x, in.g, [&](u64, Pack<N> x, Pack<N> g) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            float deviation = x.at[i] - centre.at[i], term = in.has_gradient ? g.at[i] : deviation;
            sum.at[i] += term;
            products.at[i] = fmaf(term, deviation, products.at[i]);
        }
    });
    partition.write(sums, partition.total(sum));
    partition.write(along, partition.total(products));
}

extern "C" __global__ void __launch_bounds__(THREADS)
centred_sums(Columns columns, Centred in, float* sums, float* along) {
    if (columns.wide) centred_sums_part(Partition<4>(columns), in, sums, along);
    else centred_sums_part(Partition<1>(columns), in, sums, along);
}

template <int N> DEVICE void centred_line_pack(Pixels all, Centred in, Floats out) {
    Pixel pixel(all, N);
    u64 at = thread_number() * N, entry = pixel.at(0, 0, 1, 1);
    Pack<N> x = in.x.read<N>(at), centre = load<N>(in.centres + entry);
    Pack<N> gain = load<N>(in.gains + entry), offset = load<N>(in.offsets + entry);
    Pack<N> sum = pack_of<N>([&](int i) { return (x.at[i] - centre.at[i]) * gain.at[i]; }) + offset;
    if (in.has_gradient) {
        Pack<N> g = in.g.read<N>(at), factor = load<N>(in.factors + entry);
        sum = sum + pack_of<N>([&](int i) { return g.at[i] * factor.at[i]; });
    }
    out.write(at, sum);
}

extern "C" __global__ void __launch_bounds__(THREADS)
centred_line(Pixels all, Centred in, Floats out) {
    if (thread_number() >= all.count) return;
    if (all.wide) centred_line_pack<4>(all, in, out);
    else centred_line_pack<1>(all, in, out);
}
