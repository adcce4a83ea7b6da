// The launch before a convolution and the one after it. Either can also make sums for a bias's
// gradient, in its first thread blocks, which spares those a launch of their own.

struct ColumnSums {
    Columns columns;
    Floats x;
    float* out;
    unsigned thread_blocks, adds;

    // Makes this thread block's part of them, if it has one.
    DEVICE bool take_block() const {
        if (blockIdx.x >= thread_blocks) return false;
        if (columns.wide) sum_part(Partition<4>(columns), 1.0, adds, x, out);
        else sum_part(Partition<1>(columns), 1.0, adds, x, out);
        return true;
    }

    DEVICE unsigned other_thread() const { return (blockIdx.x - thread_blocks) * THREADS + threadIdx.x; }
};

// cuDNN pads only with zeros, so a reflected image is written out for it.
template <int N> DEVICE void pad(const Conv& conv, unsigned at, Floats x, Floats padded) {
    unsigned pixel = at, channel = conv.in_channels.split(pixel), line = pixel / conv.x.padded_size();
    unsigned column = conv.x.shown_at(pixel % conv.x.padded_size());
    unsigned row = conv.y.shown_at(line % conv.y.padded_size());
    unsigned sample = line / conv.y.padded_size();
    unsigned source = (sample * conv.y.in.size + row) * conv.x.in.size + column;
    padded.write(at, x.read<N>(source * conv.in_channels.size + channel));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
conv_prepare(ColumnSums sums, Conv conv, unsigned count, unsigned wide, Floats x, Floats padded) {
    if (sums.take_block()) return;
    unsigned at = sums.other_thread() * (wide ? 4 : 1);
    if (at >= count) return;
    if (wide) pad<4>(conv, at, x, padded);
    else pad<1>(conv, at, x, padded);
}

// The gradient of that padding.
template <int N> DEVICE Pack<N> fold(const Conv& conv, unsigned at, Floats padded) {
    unsigned channel = conv.in_channels.split(at);
    int own_column = conv.x.in.split(at), own_row = conv.y.in.split(at);
    Pack<N> sum = {};
    conv.y.for_each_showing(own_row, [&](unsigned row) {
        conv.x.for_each_showing(own_column, [&](unsigned column) {
            unsigned source = (at * conv.y.padded_size() + row) * conv.x.padded_size() + column;
            sum = sum + padded.read<N>(source * conv.in_channels.size + channel);
        });
    });
    return sum;
}

// The bias and the addend may be null. What was `made`, or the addend, may be `out` itself.
struct Finish {
    Floats made, addend, out;
    const float* bias;
    Divisor channels;
    unsigned count, wide, folds;
    float slope;
};

template <int N> DEVICE void finish(const Conv& conv, const Finish& it, unsigned at) {
    Pack<N> sums = it.folds ? fold<N>(conv, at, it.made) : it.made.read<N>(at);
    unsigned pixel = at;
    if (it.bias) sums = sums + load<N>(it.bias + it.channels.split(pixel));
    if (it.addend.data) sums = sums + it.addend.read<N>(at);
    it.out.write(at, pack_of<N>([&](int i) { return leaky_relu(sums.at[i], it.slope); }));
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) conv_finish(ColumnSums sums, Conv conv, Finish it) {
    if (sums.take_block()) return;
    unsigned at = sums.other_thread() * (it.wide ? 4 : 1);
    if (at >= it.count) return;
    if (it.wide) finish<4>(conv, it, at);
    else finish<1>(conv, it, at);
}
