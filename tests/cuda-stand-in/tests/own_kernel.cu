// A kernel as a user would write it.
extern "C" __global__ void blend_of_user(float* out, const float* a, const float* b, float*, unsigned long long count,
                                         float share) {
    unsigned long long at = blockIdx.x * 256ull + threadIdx.x;
    if (at < count) out[at] += a[at] + share * (b[at] - a[at]);
}
