// Small kernels, most of which have a bug when `bug` is set.

extern "C" __global__ void fill(float* out, float value) { out[threadIdx.x] = value; }

extern "C" __global__ void copy_wide(float* out, const float* in) {
    reinterpret_cast<float4*>(out)[threadIdx.x] = reinterpret_cast<const float4*>(in)[threadIdx.x];
}

// Every thread ends with the first thread's value.
extern "C" __global__ void broadcast(float* out, int bug) {
    __shared__ float first;
    if (threadIdx.x == 0) first = 1;
    if (!bug) __syncthreads();
    out[threadIdx.x] = first;
}

extern "C" __global__ void diverge(float* out, int bug) {
    if (!bug || threadIdx.x < 32) __syncthreads();
    out[threadIdx.x] = 1;
}

extern "C" __global__ void sum_warp(float* out, int bug) {
    float sum = 1.0f / 32;
    for (int step = 16; step > 0; step /= 2) {
        if (!bug || threadIdx.x % 32 < 16) sum += __shfl_xor_sync(0xffffffff, sum, step);
    }
    __syncthreads();
    out[threadIdx.x] = sum;
}

// Only the sanitizer sees this bug, which leaves the result right.
extern "C" __global__ void overrun_shared(float* out, int bug) {
    __shared__ volatile float tile[64];
    tile[threadIdx.x + bug] = 1;
    out[threadIdx.x] = 1;
}
