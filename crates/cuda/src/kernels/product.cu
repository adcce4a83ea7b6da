// Matrix products and convolutions without cuBLAS or cuDNN. One tiled product serves them all: a
// convolution is a product whose operands are gathered from the images as they are read.

constexpr int TILE = 64;
constexpr int TILE_DEPTH = 16;
// Each thread sums a square of this side, and fetches this many elements of each operand.
constexpr int OWNED = 4;

// Padding the rows spreads a column over the banks, and keeps packs aligned.
struct alignas(16) Panel {
    float at[TILE_DEPTH][TILE + 4];
};

// Fetches value(line, k), for the lines of one tile, on its way to shared memory. Neighbouring
// threads take the direction in which the operand's elements are neighbours.
template <typename Value> struct Fetcher {
    Value value;
    bool along_depth;
    unsigned first, lines;
    float held[OWNED];

    DEVICE unsigned line(int i) const {
        return along_depth ? threadIdx.x / TILE_DEPTH + i * (THREADS / TILE_DEPTH)
                           : threadIdx.x % TILE;
    }

    DEVICE unsigned depth(int i) const {
        return along_depth ? threadIdx.x % TILE_DEPTH : threadIdx.x / TILE + i * (THREADS / TILE);
    }

    DEVICE void fetch(unsigned k, unsigned end) {
#pragma unroll
        for (int i = 0; i < OWNED; i++) {
            bool inside = first + line(i) < lines && k + depth(i) < end;
            held[i] = inside ? value(first + line(i), k + depth(i)) : 0.0f;
        }
    }

    DEVICE void publish(Panel& panel) const {
#pragma unroll
        for (int i = 0; i < OWNED; i++) panel.at[depth(i)][line(i)] = held[i];
    }
};

// The result is [parts, rows, columns]: blockIdx.x names a tile, and blockIdx.y a part, which sums
// `part_depth` of the terms. The bias, one value a column, may be null.
struct Product {
    Floats out;
    const float* bias;
    unsigned rows, columns, depth, part_depth, adds;
};

// Adds one term of a tile's product to each thread's square of it.
DEVICE void add_step(float (&sums)[OWNED][OWNED], const Panel& a, const Panel& b, int step) {
    unsigned top = threadIdx.x / (TILE / OWNED) * OWNED, left = threadIdx.x % (TILE / OWNED) * OWNED;
    Pack<OWNED> as = load<OWNED>(&a.at[step][top]), bs = load<OWNED>(&b.at[step][left]);
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
#pragma unroll
        for (int j = 0; j < OWNED; j++) sums[i][j] = fmaf(as.at[i], bs.at[j], sums[i][j]);
    }
}

// The same for terms `start` to `end`.
template <typename A, typename B>
DEVICE void add_products(float (&sums)[OWNED][OWNED], Fetcher<A>& a, Fetcher<B>& b, unsigned start, unsigned end) {
    __shared__ Panel a_panel, b_panel;
    a.fetch(start, end);
    b.fetch(start, end);
    for (unsigned k = start; k < end; k += TILE_DEPTH) {
        a.publish(a_panel);
        b.publish(b_panel);
        __syncthreads();
        // The next panels travel while these are multiplied.
        a.fetch(k + TILE_DEPTH, end);
        b.fetch(k + TILE_DEPTH, end);
#pragma unroll
        for (int step = 0; step < TILE_DEPTH; step++) add_step(sums, a_panel, b_panel, step);
        __syncthreads();
    }
}

template <typename A, typename B>
DEVICE void multiply(Product p, bool a_along_depth, A a_value, bool b_along_depth, B b_value) {
    unsigned across = (p.columns + TILE - 1) / TILE;
    Fetcher<A> a = {a_value, a_along_depth, blockIdx.x / across * TILE, p.rows, {}};
    Fetcher<B> b = {b_value, b_along_depth, blockIdx.x % across * TILE, p.columns, {}};
    unsigned top = threadIdx.x / (TILE / OWNED) * OWNED, left = threadIdx.x % (TILE / OWNED) * OWNED;
    unsigned start = blockIdx.y * p.part_depth;
    unsigned end = p.depth - start < p.part_depth ? p.depth : start + p.part_depth;

    float sums[OWNED][OWNED] = {};
    add_products(sums, a, b, start, end);

#pragma unroll
    for (int i = 0; i < OWNED; i++) {
#pragma unroll
        for (int j = 0; j < OWNED; j++) {
            unsigned row = a.first + top + i, column = b.first + left + j;
            if (row >= p.rows || column >= p.columns) continue;
            u64 at = ((u64)blockIdx.y * p.rows + row) * p.columns + column;
            float sum = p.bias ? sums[i][j] + p.bias[column] : sums[i][j];
            p.out.write(at, Pack<1>{p.adds ? p.out[at] + sum : sum});
        }
    }
}

struct Matrices {
    Floats data;
    u64 outer_stride, inner_stride, row_stride, column_stride;
};

// Each part is the product of one pair of matrices, counted from `first`, of a batch whose inner
// axis is `inner` long.
extern "C" __global__ void __launch_bounds__(THREADS)
matmul(Product product, u64 first, u64 inner, Matrices a, Matrices b) {
    u64 number = first + blockIdx.y;
    auto element = [&](const Matrices& x) {
        u64 start = number / inner * x.outer_stride + number % inner * x.inner_stride;
        return [&x, start](u64 row, u64 column) {
            return x.data[start + row * x.row_stride + column * x.column_stride];
        };
    };
    auto of_a = element(a), of_b = element(b);
    unsigned earlier = blockIdx.y * product.part_depth;
    multiply(
        product, a.column_stride == 1, [&](unsigned row, unsigned k) { return of_a(row, k - earlier); },
        b.row_stride == 1, [&](unsigned column, unsigned k) { return of_b(k - earlier, column); });
}

// One axis of a convolution. Every array of a launch has fewer than 2^31 elements.
struct Side {
    Divisor in, out, kernel, stride;
    int padding;
    unsigned reflects, dilation;

    // The pixel shown at a position counted from the start of the padding, or -1 for zero.
    DEVICE int shown_at(unsigned padded) const {
        int at = (int)padded - padding, last = in.size - 1;
        if (at < 0) return reflects ? -at : -1;
        if (at > last) return reflects ? last - (at - last) : -1;
        return at;
    }

    // Visits the positions, counted from the start of the padding, that show a pixel.
    template <typename Visit> DEVICE void for_each_showing(int at, Visit visit) const {
        int from_end = in.size - 1 - at;
        visit(padding + at);
        if (!reflects) return;
        if (at > 0 && at <= padding) visit(padding - at);
        if (from_end > 0 && from_end <= padding) visit(padding + at + 2 * from_end);
    }

    // The window that has `tap` at a position, or -1 if there is none.
    DEVICE int window_with(unsigned tap, unsigned padded) const {
        if (padded < tap * dilation) return -1;
        unsigned window = padded - tap * dilation;
        return stride.split(window) == 0 && window < out.size ? (int)window : -1;
    }

    DEVICE unsigned padded_size() const { return in.size + 2 * padding; }
};

struct Conv {
    Side y, x;
    Divisor in_channels, out_channels;

    // What a tap reads of a channel, in the window that makes output `pixel`.
    DEVICE float under_tap(Floats image, unsigned pixel, unsigned tap, unsigned channel) const {
        unsigned tap_x = x.kernel.split(tap), tap_y = tap;
        int column = x.shown_at(x.out.split(pixel) * x.stride.size + tap_x * x.dilation);
        int row = y.shown_at(y.out.split(pixel) * y.stride.size + tap_y * y.dilation);
        if (row < 0 || column < 0) return 0.0f;
        return image[((pixel * y.in.size + row) * x.in.size + column) * in_channels.size + channel];
    }

    // Element `k` of that window, in the order of a row of an ungrouped weight.
    DEVICE float window_element(Floats image, unsigned pixel, unsigned k) const {
        unsigned channel = in_channels.split(k);
        return under_tap(image, pixel, k, channel);
    }

    // A channel of `dy`, summed over the windows in which a tap reads input `pixel`.
    DEVICE float through_tap(Floats dy, unsigned pixel, unsigned tap, unsigned channel) const {
        unsigned tap_x = x.kernel.split(tap), tap_y = tap;
        int own_column = x.in.split(pixel), own_row = y.in.split(pixel);
        float sum = 0.0f;
        y.for_each_showing(own_row, [&](unsigned padded_row) {
            int row = y.window_with(tap_y, padded_row);
            if (row < 0) return;
            x.for_each_showing(own_column, [&](unsigned padded_column) {
                int column = x.window_with(tap_x, padded_column);
                unsigned window = (pixel * y.out.size + row) * x.out.size + column;
                if (column >= 0) sum += dy[window * out_channels.size + channel];
            });
        });
        return sum;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
conv_forward(Product product, Conv conv, Floats x, Floats weight) {
    multiply(
        product, true, [&](unsigned pixel, unsigned k) { return conv.window_element(x, pixel, k); },
        true, [&](unsigned channel, unsigned k) { return weight[channel * product.depth + k]; });
}

extern "C" __global__ void __launch_bounds__(THREADS)
conv_weight_gradient(Product product, Conv conv, Floats x, Floats dy) {
    multiply(
        product, false,
        [&](unsigned channel, unsigned pixel) { return dy[pixel * product.rows + channel]; },
        false, [&](unsigned k, unsigned pixel) { return conv.window_element(x, pixel, k); });
}

// Terms run over taps, then output channels.
extern "C" __global__ void __launch_bounds__(THREADS)
conv_input_gradient(Product product, Conv conv, Floats dy, Floats weight) {
    const Side &y = conv.y, &x = conv.x;
    auto gradient = [&](unsigned pixel, unsigned k) {
        unsigned channel = conv.out_channels.split(k);
        return conv.through_tap(dy, pixel, k, channel);
    };
    multiply(product, true, gradient, false, [&](unsigned in_channel, unsigned k) {
        unsigned channel = conv.out_channels.split(k), taps = y.kernel.size * x.kernel.size;
        return weight[(channel * taps + k) * product.columns + in_channel];
    });
}
