// Each kernel adds its result to `*total`, so that a call is one launch. The block size must be a multiple of 32.

typedef unsigned long long u64;

__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    return value;
}

template <typename Term> __device__ void reduce(const float* values, u64 len, float* total, Term term) {
    u64 first = (u64)blockIdx.x * blockDim.x + threadIdx.x, threads = (u64)gridDim.x * blockDim.x;
    float sum = 0.0f;
    for (u64 i = first; i < len / 4; i += threads) {
        float4 four = ((const float4*)values)[i];
        sum += term(four.x) + term(four.y) + term(four.z) + term(four.w);
    }
    if (first < len % 4) sum += term(values[len - 1 - first]);

    __shared__ float warps[32];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    sum = warp_sum(threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0.0f);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

extern "C" __global__ void sum(const float* values, u64 len, float* total) {
    reduce(values, len, total, [](float value) { return value; });
}

extern "C" __global__ void squares(const float* values, u64 len, float* total) {
    reduce(values, len, total, [](float value) { return value * value; });
}
