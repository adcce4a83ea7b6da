// Copies between attention's arrays and the dense, padded ones that cuDNN takes.

constexpr int HEADS_COPIES = 5;
// The elements of a row that one thread takes.
constexpr int COPIED = 8;

// `own` is [batch, heads / group, rows, width], and `copy` is [heads, padded_rows, width].
struct HeadsCopy {
    Floats own;
    u64 strides[4];
    Floats copy;
    unsigned rows, padded_rows, width, group, first_in_group;
};

// The statistics may be null. cuDNN has one number for a query, where we have two.
struct HeadsCopies {
    HeadsCopy arrays[HEADS_COPIES];
    float *statistics, *log_sums;
    u64 first;
    unsigned count, padded_count, heads, is_outward;
};

// blockIdx.y names the array.
extern "C" __global__ void __launch_bounds__(THREADS) copy_heads(HeadsCopies all) {
    HeadsCopy one = all.arrays[blockIdx.y];
    unsigned at = (unsigned)thread_number() * COPIED, line = at / one.width, column = at % one.width;
    unsigned place = line / one.padded_rows, row = line % one.padded_rows;
    bool is_padding = place >= all.count || row >= one.rows;
    if (place >= all.padded_count || (is_padding && all.is_outward)) return;
    u64 head = all.first + place, shared = (head % all.heads + one.first_in_group) / one.group;
    u64 start = head / all.heads * one.strides[0] + shared * one.strides[1] + row * one.strides[2];
#pragma unroll
    for (int part = 0; part < COPIED; part += 4) {
        auto own_at = [&](int i) { return start + (column + part + i) * one.strides[3]; };
        if (all.is_outward) {
            Pack<4> values = one.copy.read<4>(at + part);
#pragma unroll
            for (int i = 0; i < 4; i++) one.own.write(own_at(i), Pack<1>{values.at[i]});
        } else {
            one.copy.write(at + part, pack_of<4>([&](int i) { return is_padding ? 0.0f : one.own[own_at(i)]; }));
        }
    }
    if (!all.statistics || blockIdx.y > 0 || column > 0) return;
    float* pair = all.statistics + 2 * (head * one.rows + row);
    if (all.is_outward) pair[0] = all.log_sums[line], pair[1] = 1.0f;
    else all.log_sums[line] = is_padding ? 0.0f : pair[0] - logf(pair[1]);
}
