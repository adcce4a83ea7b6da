// Rotary position embeddings of [batch, length, heads, 2 * half]. A thread turns one pair. The table has
// a row for each position: its cosines, and then its sines.
extern "C" __global__ void __launch_bounds__(THREADS)
rotate_pairs(u64 pairs, u64 length, u64 heads, u64 half, float sign, Values x, Values table, Values out) {
    u64 pair = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (pair >= pairs) return;
    u64 head = pair / half, at = pair + head * half, angle = head / heads % length * 2 * half + pair % half;
    float a = x[at], b = x[at + half], cosine = table[angle], sine = sign * table[angle + half];
    out.set(at, a * cosine - b * sine);
    out.set(at + half, b * cosine + a * sine);
}
