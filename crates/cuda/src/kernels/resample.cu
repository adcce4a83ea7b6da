// Max pooling and nearest-neighbour upsampling of dense channels-last images. Each thread makes
// one pack of channels of one pixel, so no two add to the same place.

// The array that a kernel writes. Its channels are counted in packs.
struct Pixels {
    unsigned count, wide;
    Divisor packs, width, height;
};

struct Pixel {
    int sample, row, column, channel, channels;

    DEVICE Pixel(Pixels all, int pack) {
        unsigned rest = thread_number();
        channel = all.packs.split(rest) * pack;
        column = all.width.split(rest);
        row = all.height.split(rest);
        sample = rest;
        channels = all.packs.size * pack;
    }

    // Where this sample's and pack's elements lie at some pixel, in images of that size.
    DEVICE u64 at(int y, int x, int height, int width) const {
        return (((u64)sample * height + y) * width + x) * channels + channel;
    }
};

struct PoolingAxis {
    int kernel, stride, padding, len, windows;

    // The windows, from `first_over` to before `end_over`, that hold this place.
    DEVICE int first_over(int at) const {
        return at + padding < kernel ? 0 : (at + padding - kernel) / stride + 1;
    }

    DEVICE int end_over(int at) const {
        int end = (at + padding) / stride + 1;
        return end < windows ? end : windows;
    }
};

struct Pooling {
    PoolingAxis y, x;
};

// A window's largest values, and the first pixel that has each. NaN always wins.
template <int N> struct Maxima {
    Pack<N> values;
    int pixels[N];

    DEVICE Maxima(Pooling pool, Pixel pixel, int row, int column, Floats x) : values(), pixels() {
        int top = row * pool.y.stride - pool.y.padding, left = column * pool.x.stride - pool.x.padding;
        bool is_first = true;
        for (int y = top < 0 ? 0 : top; y < top + pool.y.kernel && y < pool.y.len; y++) {
            for (int z = left < 0 ? 0 : left; z < left + pool.x.kernel && z < pool.x.len; z++) {
                Pack<N> next = x.read<N>(pixel.at(y, z, pool.y.len, pool.x.len));
#pragma unroll
                for (int i = 0; i < N; i++) {
                    if (is_first || next.at[i] > values.at[i] || next.at[i] != next.at[i]) {
                        values.at[i] = next.at[i];
                        pixels[i] = y * pool.x.len + z;
                    }
                }
                is_first = false;
            }
        }
    }
};

template <int N> DEVICE void max_pool_pack(Pixels all, Pooling pool, Floats x, Floats y) {
    Pixel pixel(all, N);
    y.write(thread_number() * N, Maxima<N>(pool, pixel, pixel.row, pixel.column, x).values);
}

extern "C" __global__ void __launch_bounds__(THREADS)
max_pool(Pixels all, Pooling pool, Floats x, Floats y) {
    if (thread_number() >= all.count) return;
    if (all.wide) max_pool_pack<4>(all, pool, x, y);
    else max_pool_pack<1>(all, pool, x, y);
}

template <int N>
DEVICE void route_pack(Pixels all, Pooling pool, Floats x, Floats dy, Floats dx) {
    Pixel pixel(all, N);
    Pack<N> sum = {};
    int own = pixel.row * pool.x.len + pixel.column;
    int bottom = pool.y.end_over(pixel.row);
    int right = pool.x.end_over(pixel.column);
    for (int row = pool.y.first_over(pixel.row); row < bottom; row++) {
        for (int column = pool.x.first_over(pixel.column); column < right; column++) {
            Maxima<N> maxima(pool, pixel, row, column, x);
            Pack<N> sent = dy.read<N>(pixel.at(row, column, pool.y.windows, pool.x.windows));
            sum = sum + pack_of<N>([&](int i) { return maxima.pixels[i] == own ? sent.at[i] : 0.0f; });
        }
    }
    dx.write(thread_number() * N, sum);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
max_pool_gradient(Pixels all, Pooling pool, Floats x, Floats dy, Floats dx) {
    if (thread_number() >= all.count) return;
    if (all.wide) route_pack<4>(all, pool, x, dy, dx);
    else route_pack<1>(all, pool, x, dy, dx);
}

template <int N>
DEVICE void upsample_pack(Pixels all, int scale, Floats x, Floats addend, Floats y) {
    Pixel pixel(all, N);
    int height = all.height.size / scale, width = all.width.size / scale;
    Pack<N> values = x.read<N>(pixel.at(pixel.row / scale, pixel.column / scale, height, width));
    u64 at = thread_number() * N;
    y.write(at, addend.data ? values + addend.read<N>(at) : values);
}

// The addend may be null.
extern "C" __global__ void __launch_bounds__(THREADS)
upsample(Pixels all, int scale, Floats x, Floats addend, Floats y) {
    if (thread_number() >= all.count) return;
    if (all.wide) upsample_pack<4>(all, scale, x, addend, y);
    else upsample_pack<1>(all, scale, x, addend, y);
}

template <int N> DEVICE void sum_square(Pixels all, int scale, Floats dy, Floats dx) {
    Pixel pixel(all, N);
    int height = all.height.size * scale, width = all.width.size * scale;
    Pack<N> sum = {};
    for (int row = pixel.row * scale; row < (pixel.row + 1) * scale; row++) {
        for (int column = pixel.column * scale; column < (pixel.column + 1) * scale; column++) {
            sum = sum + dy.read<N>(pixel.at(row, column, height, width));
        }
    }
    dx.write(thread_number() * N, sum);
}

extern "C" __global__ void __launch_bounds__(THREADS)
upsample_gradient(Pixels all, int scale, Floats dy, Floats dx) {
    if (thread_number() >= all.count) return;
    if (all.wide) sum_square<4>(all, scale, dy, dx);
    else sum_square<1>(all, scale, dy, dx);
}
