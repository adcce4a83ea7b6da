// Sums down the middle axis of a dense [outer, len, inner] array, and instance norm, which is
// built on them. There are no atomics, so the order of the additions is fixed.

// The most packs of a row that one block takes. Eight packs of four fill a cache line.
constexpr int MAX_LANES = 8;
// The rows that a thread has on their way at once.
constexpr int BURST = 4;

// blockIdx.x names a matrix and a tile of `lanes` packs of its columns. blockIdx.y names one of
// the `parts` among which the rows are dealt.
struct Columns {
    u64 len, inner;
    unsigned lanes, tiles, parts, wide;
};

// One thread's share: a pack of columns in some rows.
template <int N> struct Partition {
    Columns all;
    u64 matrix, column;
    unsigned row, rows;

    DEVICE Partition(Columns columns) : all(columns) {
        matrix = blockIdx.x / all.tiles;
        column = ((u64)(blockIdx.x % all.tiles) * all.lanes + threadIdx.x % all.lanes) * N;
        row = threadIdx.x / all.lanes;
        rows = THREADS / all.lanes;
    }

    DEVICE bool exists() const { return column < all.inner; }

    // Whether this is the thread that writes its columns' result for the block.
    DEVICE bool leads() const { return row == 0 && exists(); }

    // Where the pack lies in one row of an [outer, len, inner] array.
    DEVICE u64 place(u64 len, u64 at) const { return (matrix * len + at) * all.inner + column; }

    // Calls visit(place, fetch(place)) for each row. Several rows are fetched before any is visited,
    // so that their loads travel together: the compiler moves no load past a store or a branch.
    template <typename Fetch, typename Visit>
    DEVICE void for_each_place(Fetch fetch, Visit visit) const {
        if (!exists()) return;
        u64 leap = (u64)all.parts * rows;
#pragma unroll 1
        for (u64 at = blockIdx.y * rows + row; at < all.len; at += BURST * leap) {
            decltype(fetch(at)) held[BURST] = {};
#pragma unroll
            for (int i = 0; i < BURST; i++) {
                if (at + i * leap < all.len) held[i] = fetch(place(all.len, at + i * leap));
            }
#pragma unroll
            for (int i = 0; i < BURST; i++) {
                if (at + i * leap < all.len) visit(place(all.len, at + i * leap), held[i]);
            }
        }
    }

    template <typename Visit> DEVICE void for_each_pack(Floats array, Visit visit) const {
        for_each_place([&](u64 at) { return array.fetch<N>(at); },
                       [&](u64 at, Pack<N> stored) { visit(at, array.widen(stored)); });
    }

    template <typename Visit> DEVICE void for_each_pair(Floats a, Floats b, Visit visit) const {
        struct Both {
            Pack<N> a, b;
        };
        for_each_place([&](u64 at) { return Both{a.fetch<N>(at), b.fetch<N>(at)}; },
                       [&](u64 at, Both both) { visit(at, a.widen(both.a), b.widen(both.b)); });
    }

    // The sum over the block's rows, in every thread. All threads must call it.
    DEVICE Pack<N> total(Pack<N> own) const {
        __shared__ Pack<N> warps[THREADS / WARP][MAX_LANES];
        for (unsigned away = WARP / 2; away >= all.lanes; away /= 2) {
            own = own + pack_of<N>([&](int i) { return __shfl_xor_sync(~0u, own.at[i], away); });
        }
        if (threadIdx.x % WARP < all.lanes) warps[threadIdx.x / WARP][threadIdx.x % WARP] = own;
        __syncthreads();
        Pack<N> sum = {};
#pragma unroll
        for (int warp = 0; warp < THREADS / WARP; warp++) {
            sum = sum + warps[warp][threadIdx.x % all.lanes];
        }
        __syncthreads();
        return sum;
    }

    // Writes the block's total as quantity `which` of an [outer, parts, 2, inner] array.
    DEVICE void write_partial(float* partials, int which, Pack<N> own) const {
        Pack<N> sum = total(own);
        if (leads()) store(partials + place(2 * all.parts, 2 * blockIdx.y + which), sum);
    }

    // That quantity's sum over all rows, once every block has written it.
    DEVICE Pack<N> sum_of(const float* partials, int which) const {
        Pack<N> own = {};
        for (unsigned part = row; exists() && part < all.parts; part += rows) {
            own = own + load<N>(partials + place(2 * all.parts, 2 * part + which));
        }
        return total(own);
    }

    DEVICE Pack<N> mean_of(const float* partials, int which) const {
        Pack<N> sum = sum_of(partials, which);
        return pack_of<N>([&](int i) { return sum.at[i] / (float)all.len; });
    }

    // Row `at` of an [outer, len, inner] array, or zeros past the last column.
    DEVICE Pack<N> read(const float* array, u64 len, u64 at) const {
        return exists() ? load<N>(array + place(len, at)) : Pack<N>{};
    }

    // A value near the columns' means. Squares taken about it do not cancel.
    DEVICE Pack<N> pivot(Floats x) const {
        Pack<N> sum = {};
        if (!exists()) return sum;
#pragma unroll
        for (int ninths = 1; ninths < 9; ninths += 2) {
            Pack<N> values = x.read<N>(place(all.len, ninths * all.len / 9));
            sum = sum + pack_of<N>([&](int i) { return values.at[i] / 4.0f; });
        }
        return sum;
    }
};

template <int N>
DEVICE void sum_part(Partition<N> partition, double scale, Floats x, float* out) {
    Pack<N> own = {};
    partition.for_each_pack(x, [&](u64, Pack<N> values) { own = own + values; });
    Pack<N> sum = partition.total(own);
    if (!partition.leads()) return;
    sum = pack_of<N>([&](int i) { return (float)(sum.at[i] * scale); });
    store(out + partition.place(partition.all.parts, blockIdx.y), sum);
}

// Makes an [outer, parts, inner] array.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_parts(Columns columns, double scale, Floats x, float* out) {
    if (columns.wide) sum_part(Partition<4>(columns), scale, x, out);
    else sum_part(Partition<1>(columns), scale, x, out);
}

// For few rows: each thread makes one of the `count` results, and may add it to what is there.
extern "C" __global__ void __launch_bounds__(THREADS) sum_short(
    u64 count, u64 len, u64 inner, double scale, unsigned adds, Floats x, float* out) {
    u64 at = thread_number();
    if (at >= count) return;
    u64 first = at / inner * len * inner + at % inner;
    float sum = 0.0f;
    for (u64 row = 0; row < len; row++) sum += x[first + row * inner];
    out[at] = (float)(adds ? out[at] + sum * scale : sum * scale);
}

template <int N>
DEVICE void moments_part(Partition<N> partition, Floats x, float* partials) {
    Pack<N> pivot = partition.pivot(x), sum = {}, squares = {};
    partition.for_each_pack(x, [&](u64, Pack<N> values) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            float deviation = values.at[i] - pivot.at[i];
            sum.at[i] += deviation;
            squares.at[i] = fmaf(deviation, deviation, squares.at[i]);
        }
    });
    partition.write_partial(partials, 0, sum);
    partition.write_partial(partials, 1, squares);
}

extern "C" __global__ void __launch_bounds__(THREADS)
norm_moments(Columns columns, Floats x, float* partials) {
    if (columns.wide) moments_part(Partition<4>(columns), x, partials);
    else moments_part(Partition<1>(columns), x, partials);
}

// Every block finishes the moments for itself, which is cheaper than a launch between the two.
template <int N>
DEVICE void normalise_part(Partition<N> partition, float epsilon, float slope, Floats x,
                            const float* partials, Floats y, float* stats) {
    Pack<N> shift = partition.mean_of(partials, 0), square = partition.mean_of(partials, 1);
    Pack<N> mean = partition.pivot(x) + shift;
    Pack<N> scale = pack_of<N>([&](int i) {
        float variance = fmaf(-shift.at[i], shift.at[i], square.at[i]);
        return 1.0f / sqrtf((variance < 0.0f ? 0.0f : variance) + epsilon);
    });
    if (partition.leads() && blockIdx.y == 0) {
        store(stats + partition.place(2, 0), mean);
        store(stats + partition.place(2, 1), scale);
    }
    partition.for_each_pack(x, [&](u64 at, Pack<N> values) {
        y.write(at, pack_of<N>([&](int i) {
            return leaky_relu((values.at[i] - mean.at[i]) * scale.at[i], slope);
        }));
    });
}

extern "C" __global__ void __launch_bounds__(THREADS)
norm_apply(Columns columns, float epsilon, float slope, Floats x, const float* partials,
           Floats y, float* stats) {
    if (columns.wide) normalise_part(Partition<4>(columns), epsilon, slope, x, partials, y, stats);
    else normalise_part(Partition<1>(columns), epsilon, slope, x, partials, y, stats);
}

struct NormInputs {
    Floats x, dy;
    const float* stats;
    float slope;
};

// Visits each place with its normalised values, and the gradient that reaches them.
template <int N, typename Visit>
DEVICE void for_each_gradient(Partition<N> partition, NormInputs inputs, Visit visit) {
    Pack<N> mean = partition.read(inputs.stats, 2, 0), scale = partition.read(inputs.stats, 2, 1);
    partition.for_each_pair(inputs.x, inputs.dy, [&](u64 at, Pack<N> x, Pack<N> dy) {
        Pack<N> normal = pack_of<N>([&](int i) { return (x.at[i] - mean.at[i]) * scale.at[i]; });
        visit(at, normal, pack_of<N>([&](int i) {
            return leaky_relu_gradient(dy.at[i], normal.at[i], inputs.slope);
        }));
    });
}

template <int N> DEVICE void terms_part(Partition<N> partition, NormInputs inputs, float* partials) {
    Pack<N> sum = {}, along = {};
    for_each_gradient(partition, inputs, [&](u64, Pack<N> normal, Pack<N> gradient) {
        sum = sum + gradient;
        along = pack_of<N>([&](int i) { return fmaf(gradient.at[i], normal.at[i], along.at[i]); });
    });
    partition.write_partial(partials, 0, sum);
    partition.write_partial(partials, 1, along);
}

extern "C" __global__ void __launch_bounds__(THREADS)
norm_gradient_terms(Columns columns, NormInputs inputs, float* partials) {
    if (columns.wide) terms_part(Partition<4>(columns), inputs, partials);
    else terms_part(Partition<1>(columns), inputs, partials);
}

// Takes out of the gradient its mean and its component along the normalised value.
template <int N>
DEVICE void project_part(Partition<N> partition, NormInputs inputs, const float* partials, Floats dx) {
    Pack<N> mean = partition.mean_of(partials, 0), along = partition.mean_of(partials, 1);
    Pack<N> scale = partition.read(inputs.stats, 2, 1);
    for_each_gradient(partition, inputs, [&](u64 at, Pack<N> normal, Pack<N> gradient) {
        dx.write(at, pack_of<N>([&](int i) {
            return (gradient.at[i] - mean.at[i] - normal.at[i] * along.at[i]) * scale.at[i];
        }));
    });
}

extern "C" __global__ void __launch_bounds__(THREADS)
norm_gradient_apply(Columns columns, NormInputs inputs, const float* partials, Floats dx) {
    if (columns.wide) project_part(Partition<4>(columns), inputs, partials, dx);
    else project_part(Partition<1>(columns), inputs, partials, dx);
}
