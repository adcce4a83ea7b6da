// Sums down blocks of the middle axis of a dense [outer, len, inner] array. There are no atomics, so
// the order of the additions is fixed.

// The most packs of a row that one thread block takes. Eight packs of four fill a cache line.
constexpr int MAX_LANES = 8;
// The rows that a thread has on their way at once.
constexpr int BURST = 4;

// blockIdx.x names a matrix, one of its `blocks` of rows, and a tile of `lanes` packs of its columns.
struct Columns {
    u64 len, inner, block;
    unsigned lanes, tiles, blocks, wide;
};

// One thread's share: a pack of columns in some rows.
template <int N> struct Partition {
    Columns all;
    u64 matrix, column, start, end;
    unsigned block, row, rows;

    DEVICE Partition(Columns columns) : all(columns) {
        matrix = blockIdx.x / all.tiles / all.blocks;
        block = blockIdx.x / all.tiles % all.blocks;
        start = block * all.block;
        end = start + all.block < all.len ? start + all.block : all.len;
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
#pragma unroll 1
        for (u64 at = start + row; at < end; at += BURST * rows) {
            decltype(fetch(at)) held[BURST] = {};
#pragma unroll
            for (int i = 0; i < BURST; i++) {
                if (at + i * rows < end) held[i] = fetch(place(all.len, at + i * rows));
            }
#pragma unroll
            for (int i = 0; i < BURST; i++) {
                if (at + i * rows < end) visit(place(all.len, at + i * rows), held[i]);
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

    // Writes the block's row of an [outer, blocks, inner] array.
    DEVICE void write(float* results, Pack<N> values) const {
        if (leads()) store(results + place(all.blocks, block), values);
    }

    // The matrix's row of an [outer, inner] array, or zeros past the last column.
    DEVICE Pack<N> read(const float* table) const {
        return exists() ? load<N>(table + place(1, 0)) : Pack<N>{};
    }

    // A value near the columns' means. Squares taken about it do not cancel.
    DEVICE Pack<N> pivot(Floats x) const {
        Pack<N> sum = {};
        if (!exists() || start == end) return sum;
#pragma unroll
        for (int ninths = 1; ninths < 9; ninths += 2) {
            Pack<N> values = x.read<N>(place(all.len, start + ninths * (end - start) / 9));
            sum = sum + pack_of<N>([&](int i) { return values.at[i] / 4.0f; });
        }
        return sum;
    }
};

// Where it `adds`, the rows are one block.
template <int N>
DEVICE void sum_part(Partition<N> partition, double scale, bool adds, Floats x, float* out) {
    Pack<N> own = {};
    partition.for_each_pack(x, [&](u64, Pack<N> values) { own = own + values; });
    Pack<N> sum = partition.total(own);
    sum = pack_of<N>([&](int i) { return (float)(sum.at[i] * scale); });
    partition.write(out, adds && partition.leads() ? sum + partition.read(out) : sum);
}

struct SummedPair {
    Floats x[2];
    float* out[2];
};

// blockIdx.y names the array.
extern "C" __global__ void __launch_bounds__(THREADS) sum_parts(Columns columns, double scale, SummedPair pair) {
    Floats x = blockIdx.y ? pair.x[1] : pair.x[0];
    float* out = blockIdx.y ? pair.out[1] : pair.out[0];
    if (columns.wide) sum_part(Partition<4>(columns), scale, false, x, out);
    else sum_part(Partition<1>(columns), scale, false, x, out);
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
