// Softmax, layer and RMS norm, cross-entropy, and the curves that go between them.

DEVICE float minus_infinity() { return __int_as_float(0xff800000); }

// The sum or the largest of `value` over aligned groups of up to a warp, in each of their threads.
DEVICE float across_lanes(float value, unsigned lanes, bool is_largest) {
    for (unsigned distance = lanes / 2; distance > 0; distance /= 2) {
        float other = __shfl_xor_sync(0xffffffff, value, distance);
        value = is_largest ? fmaxf(value, other) : value + other;
    }
    return value;
}

// A dense [rows, len] array. A group of threads takes each row: part of a warp, a warp or a block.
struct Groups {
    u64 rows, len;
    unsigned size;

    DEVICE u64 row() const { return thread_number() / size; }

    template <typename Visit> DEVICE void for_each_column(Visit visit) const {
        if (row() >= rows) return;
#pragma unroll 1
        for (u64 column = threadIdx.x % size; column < len; column += size) visit(column);
    }

    // All the block's threads must call it.
    template <typename Term> DEVICE float fold(bool is_largest, Term term) const {
        __shared__ float of_warp[THREADS / WARP];
        float value = is_largest ? minus_infinity() : 0.0f;
        for_each_column([&](u64 column) {
            float next = term(column);
            value = is_largest ? fmaxf(value, next) : value + next;
        });
        value = across_lanes(value, size < WARP ? size : WARP, is_largest);
        if (size <= WARP) return value;
        __syncthreads();
        if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        return across_lanes(of_warp[threadIdx.x % (THREADS / WARP)], THREADS / WARP, is_largest);
    }
};

// Its pitch is the length of a row, or zero where one row serves for all.
struct RowInput {
    Floats data;
    u64 pitch;
};

// Keep in step with ops/rows.rs.
enum RowFunction : unsigned {
    SOFTMAX, LOG_SOFTMAX, SOFTMAX_GRADIENT, LOG_SOFTMAX_GRADIENT,
    ROW_NORM, ROW_NORM_GRADIENT, ROW_NORM_WEIGHT_TERMS
};

extern "C" __global__ void __launch_bounds__(THREADS) rowwise(
    RowFunction function, unsigned centres, float epsilon, Groups groups,
    RowInput first, RowInput second, RowInput third, Floats out) {
    u64 row = groups.row();
    auto x = [&](u64 at) { return first.data[row * first.pitch + at]; };
    auto b = [&](u64 at) { return second.data[row * second.pitch + at]; };
    auto c = [&](u64 at) { return third.data[row * third.pitch + at]; };
    float len = (float)groups.len, shift = 0.0f, scale = 1.0f, mean = 0.0f, along = 0.0f;
    auto normal = [&](u64 at) { return (x(at) - shift) * scale; };
    if (function <= LOG_SOFTMAX) {
        shift = groups.fold(true, x);
        scale = groups.fold(false, [&](u64 at) { return expf(x(at) - shift); });
    } else if (function <= LOG_SOFTMAX_GRADIENT) {
        bool is_log = function == LOG_SOFTMAX_GRADIENT;
        along = groups.fold(false, [&](u64 at) { return is_log ? b(at) : b(at) * x(at); });
    } else {
        if (centres) shift = row < groups.rows ? x(0) : 0.0f;
        if (centres) shift += groups.fold(false, normal) / len;
        float squares = groups.fold(false, [&](u64 at) { return normal(at) * normal(at); });
        scale = 1.0f / sqrtf(squares / len + epsilon);
    }
    if (function == ROW_NORM_GRADIENT) {
        along = groups.fold(false, [&](u64 at) { return normal(at) * (b(at) * c(at)); }) / len;
        if (centres) mean = groups.fold(false, [&](u64 at) { return b(at) * c(at); }) / len;
    }
    float log_sum = function == LOG_SOFTMAX ? logf(scale) : 0.0f;
    groups.for_each_column([&](u64 at) {
        float centred = x(at) - shift, other = b(at), value;
        switch (function) {
        case SOFTMAX: value = expf(centred) / scale; break;
        case LOG_SOFTMAX: value = centred - log_sum; break;
        case SOFTMAX_GRADIENT: value = centred * (other - along); break;
        case LOG_SOFTMAX_GRADIENT: value = other - expf(centred) * along; break;
        case ROW_NORM: value = centred * scale * other + c(at); break;
        case ROW_NORM_GRADIENT: value = (other * c(at) - mean - centred * scale * along) * scale; break;
        default: value = centred * scale * other;
        }
        out.write(row * groups.len + at, Pack<1>{value});
    });
}

// With no `dy` it writes the losses to `out`, and the log sums. Otherwise it reads the log sums
// and writes the gradient, which may take the place of the logits.
extern "C" __global__ void __launch_bounds__(THREADS) cross_entropy(
    Groups groups, float smoothing, u64 ignored, Floats logits, const u64* classes,
    float* log_sums, const float* dy, Floats out) {
    u64 row = groups.row(), start = row * groups.len;
    u64 own = row < groups.rows ? classes[row] : ignored;
    bool counts = own < groups.len && own != ignored;
    float most = groups.fold(true, [&](u64 at) { return logits[start + at]; });
    auto gap = [&](u64 at) { return most - logits[start + at]; };
    if (dy) {
        float spread = smoothing / (float)groups.len;
        return groups.for_each_column([&](u64 at) {
            float excess = expf(-gap(at) - log_sums[row]) - spread;
            if (at == own) excess -= 1.0f - smoothing;
            out.write(start + at, Pack<1>{counts ? excess * dy[row] : 0.0f});
        });
    }
    float log_sum = logf(groups.fold(false, [&](u64 at) { return expf(-gap(at)); }));
    float mean_gap = smoothing > 0.0f ? groups.fold(false, gap) / (float)groups.len : 0.0f;
    if (row >= groups.rows || threadIdx.x % groups.size != 0) return;
    log_sums[row] = log_sum;
    float loss = counts ? gap(own) * (1.0f - smoothing) + mean_gap * smoothing + log_sum : 0.0f;
    out.write(row, Pack<1>{loss});
}
