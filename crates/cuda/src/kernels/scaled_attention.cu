// Attention, one tile of scores at a time. A block owns a tile of rows of one head's result and
// sweeps the other side: the keys if it owns queries, and the queries if it owns keys.

// Lines of numbers, as the tiled product reads them.
struct Plane {
    Values data;
    u64 start, line_stride, stride;

    DEVICE u64 place(u64 line, u64 at) const { return start + line * line_stride + at * stride; }
    DEVICE float operator()(unsigned line, unsigned at) const { return data[place(line, at)]; }
    DEVICE Plane from(unsigned line) const { return {data, place(line, 0), line_stride, stride}; }
    DEVICE Plane transposed() const { return {data, start, stride, line_stride}; }
};

// [batch, heads, length, width].
struct Heads {
    Values data;
    u64 strides[4];

    DEVICE Plane plane(u64 sample, u64 head) const {
        return {data, sample * strides[0] + head * strides[1], strides[2], strides[3]};
    }
};

// The mask may be null, and so are `y`, `dy` and `alongs` in the forward pass. `alongs` has, for
// each query, the dot product of its result and that result's gradient. With a window, a query
// sees so many keys up to the one that is `shift` after its own number.
struct Attention {
    Heads q, k, v, mask, y, dy;
    float *statistics, *alongs;
    u64 key, offset;
    unsigned heads, queries, keys, width, value_width, group, first_in_group, shift, window;
    float scale, dropout;
};

// Keep in step with ops/attention/mod.rs. The queries' pass writes the `alongs` for the keys' pass.
enum AttentionPass : unsigned { ATTEND, TO_QUERIES, TO_KEYS, TO_VALUES };

// A `Fetcher` would hold the next panel and its addresses in registers, which attention cannot spare.
DEVICE void stage(Panel& panel, Plane plane, unsigned lines, unsigned k, unsigned end) {
    bool along_depth = plane.stride == 1;
    unsigned line = along_depth ? threadIdx.x / TILE_DEPTH : threadIdx.x % TILE;
    unsigned depth = along_depth ? threadIdx.x % TILE_DEPTH : threadIdx.x / TILE;
#if __CUDA_ARCH__ >= 700
#pragma unroll 2
#else
#pragma unroll 1
#endif
    for (int i = 0; i < OWNED; i++) {
        panel.at[depth][line] = line < lines && k + depth < end ? plane(line, k + depth) : 0.0f;
        if (along_depth) line += THREADS / TILE_DEPTH;
        else depth += THREADS / TILE;
    }
}

// Adds the dot products of the first tile of lines of `a` with those of `b`.
DEVICE void add_dots(
    float (&sums)[OWNED][OWNED], Plane a, unsigned a_lines, Plane b, unsigned b_lines, unsigned depth) {
    __shared__ Panel a_panel, b_panel;
#pragma unroll 1
    for (unsigned k = 0; k < depth; k += TILE_DEPTH) {
        stage(a_panel, a, a_lines, k, depth);
        stage(b_panel, b, b_lines, k, depth);
        __syncthreads();
#pragma unroll 4
        for (int step = 0; step < TILE_DEPTH; step++) add_step(sums, a_panel, b_panel, step);
        __syncthreads();
    }
}

// blockIdx.x names a head and a tile of its rows, and blockIdx.y a tile of the result's columns.
// The result is [batch, length, heads, width]. Two blocks share a multiprocessor, and hide each other's loads.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
attention(Attention a, AttentionPass pass, u64 first_block, Floats result) {
    constexpr int LANES = TILE / OWNED;
    __shared__ float weights[TILE][TILE + 1];
    bool owns_keys = pass >= TO_KEYS, needs_slopes = pass == TO_QUERIES || pass == TO_KEYS;
    unsigned owned = owns_keys ? a.keys : a.queries, others = owns_keys ? a.queries : a.keys;
    unsigned tiles = (owned + TILE - 1) / TILE, columns = needs_slopes ? a.width : a.value_width;
    u64 number = (first_block + blockIdx.x) / tiles, sample = number / a.heads, head = number % a.heads;
    unsigned first = (first_block + blockIdx.x) % tiles * TILE, first_column = blockIdx.y * TILE;
    unsigned top = threadIdx.x / LANES * OWNED, left = threadIdx.x % LANES * OWNED;
    u64 shared_head = (head + a.first_in_group) / a.group;
    Plane q = a.q.plane(sample, head), k = a.k.plane(sample, shared_head), v = a.v.plane(sample, shared_head);
    Plane dy = a.dy.plane(sample, head), mask = a.mask.plane(sample, head);
    Plane mixed = pass == ATTEND ? v : pass == TO_QUERIES ? k : pass == TO_KEYS ? q : dy;
    u64 first_query = number * a.queries;

    float sums[OWNED][OWNED] = {}, most[OWNED], total[OWNED] = {};
    // No pass needs both.
    float(&along)[OWNED] = total;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
        // It starts finite, so that a query that sees nothing makes no NaN.
        most[i] = -3.402823466e38f;
        if (pass != TO_QUERIES) continue;
        unsigned query = first + top + i;
#pragma unroll 1
        for (unsigned at = threadIdx.x % LANES; at < a.value_width && query < owned; at += LANES) {
            along[i] += a.y.plane(sample, head)(query, at) * dy(query, at);
        }
        along[i] = across_lanes(along[i], LANES, false);
        if (query < owned && left == 0 && blockIdx.y == 0) a.alongs[first_query + query] = along[i];
    }

    // Those on the other side that any of the block's rows meet.
    i64 least = owns_keys ? (i64)first - a.shift : (i64)first + a.shift + 1 - a.window;
    i64 past = least + a.window + TILE - 1;
    unsigned end = !a.window || past >= others ? others : past < 0 ? 0 : past;
    for (unsigned at = a.window && least > 0 ? least : 0; at < end; at += TILE) {
        float scores[OWNED][OWNED] = {}, slopes[OWNED][OWNED] = {};
        unsigned rows = owned - first, count = end - at < TILE ? end - at : TILE;
        add_dots(scores, (owns_keys ? k : q).from(first), rows, (owns_keys ? q : k).from(at), count, a.width);
        if (needs_slopes) {
            Plane own = owns_keys ? v : dy, other = owns_keys ? dy : v;
            add_dots(slopes, own.from(first), rows, other.from(at), count, a.value_width);
        }
#pragma unroll
        for (int i = 0; i < OWNED; i++) {
            auto query = [&](int j) { return owns_keys ? at + left + j : first + top + i; };
            auto key = [&](int j) { return owns_keys ? first + top + i : at + left + j; };
            auto exists = [&](int j) { return top + i < rows && left + j < count; };
            float largest = most[i], added = 0.0f;
#pragma unroll
            for (int j = 0; j < OWNED; j++) {
                bool is_seen = exists(j) && (!a.window || (u64)query(j) + a.shift - key(j) < a.window);
                float score = scores[i][j] * a.scale;
                if (is_seen && mask.data.data) {
                    if (mask.data.is_float()) score += mask(query(j), key(j));
                    else is_seen = mask.data.whole(mask.place(query(j), key(j))) != 0;
                }
                weights[top + i][left + j] = score = is_seen ? score : minus_infinity();
                largest = fmaxf(largest, score);
            }
            if (pass == ATTEND) largest = across_lanes(largest, LANES, true);
#pragma unroll 1
            for (int j = 0; j < OWNED; j++) {
                float& weight = weights[top + i][left + j];
                if (!exists(j)) continue;
                const float* known = a.statistics + 2 * (first_query + query(j));
                float probability = pass == ATTEND ? expf(weight - largest) : expf(weight - known[0]) * known[1];
                // Constant indices keep the array in registers.
                const float(&of)[OWNED] = slopes[i];
                float kept = 1.0f, slope = j < 2 ? (j == 0 ? of[0] : of[1]) : (j == 2 ? of[2] : of[3]);
                if (a.dropout > 0.0f) {
                    u64 counter = a.offset + (number * a.keys + key(j)) * a.queries + query(j);
                    bool is_dropped = unit(random_bits(a.key, counter) >> 40) < a.dropout;
                    kept = is_dropped ? 0.0f : 1.0f / (1.0f - a.dropout);
                }
                float mean = pass == TO_KEYS ? a.alongs[first_query + query(j)] : along[i];
                weight = needs_slopes ? probability * (slope * kept - mean) * a.scale : probability * kept;
                added += probability;
            }
            if (pass != ATTEND) continue;
            float shrink = expf(most[i] - largest);
            total[i] = total[i] * shrink + across_lanes(added, LANES, false);
            most[i] = largest;
#pragma unroll
            for (int j = 0; j < OWNED; j++) sums[i][j] *= shrink;
        }
        __syncthreads();
        Plane tile = {{{weights, F32}}, 0, TILE + 1, 1};
        add_dots(sums, tile, rows, mixed.from(at).transposed().from(first_column), columns - first_column, count);
    }

#pragma unroll
    for (int i = 0; i < OWNED; i++) {
        unsigned row = first + top + i;
        if (row >= owned) continue;
        float factor = pass != ATTEND ? 1.0f : total[i] == 0.0f ? 0.0f : 1.0f / total[i];
        if (pass == ATTEND && left == 0 && blockIdx.y == 0) {
            a.statistics[2 * (first_query + row)] = most[i];
            a.statistics[2 * (first_query + row) + 1] = factor;
        }
        u64 start = ((sample * owned + row) * a.heads + head) * columns;
#pragma unroll
        for (int j = 0; j < OWNED; j++) {
            unsigned column = first_column + left + j;
            if (column < columns) result.write(start + column, Pack<1>{sums[i][j] * factor});
        }
    }
}
