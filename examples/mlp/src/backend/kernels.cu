// The trainer's own kernels, compiled by NVRTC at start-up. Each mirrors a method of `cpu.rs`.
// None uses atomics, so a run's losses are bitwise reproducible.

typedef unsigned char u8;
typedef unsigned long long u64;

__device__ u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

// One block per row.
extern "C" __global__ void gather(const u8* pixels, const u8* all_labels, u64 count, u64 features, u64 first,
                                  u64 stride, float* x, u8* labels) {
    u64 row = blockIdx.x, example = (first + row * stride) % count;
    for (u64 i = threadIdx.x; i < features; i += blockDim.x)
        x[row * features + i] = pixels[example * features + i] / 127.5f - 1.0f;
    if (threadIdx.x == 0) labels[row] = all_labels[example];
}

// A block processes 8 rows of 256 columns, so that each thread has 8 loads in flight.
extern "C" __global__ void add_bias(float* y, const float* bias, u64 rows, u64 columns, int relu) {
    u64 column = (u64)blockIdx.y * blockDim.x + threadIdx.x, first = (u64)blockIdx.x * 8;
    if (column >= columns) return;
    float b = bias[column], values[8];
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (first + i < rows) values[i] = y[(first + i) * columns + column] + b;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (first + i < rows) y[(first + i) * columns + column] = relu && values[i] < 0.0f ? 0.0f : values[i];
}

// A block of 16 by 64 threads processes every row of 16 columns. `relu_output` is null in the last layer.
extern "C" __global__ void __launch_bounds__(1024)
add_bias_backward(float* gradient, const float* relu_output, float* bias_gradient, u64 rows, u64 columns) {
    __shared__ float sums[64][16];
    u64 column = (u64)blockIdx.x * 16 + threadIdx.x;
    float sum = 0.0f;
    for (u64 first = threadIdx.y; column < columns && first < rows; first += 64 * 4) {
        float g[4], y[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            u64 row = first + 64 * i;
            g[i] = row < rows ? gradient[row * columns + column] : 0.0f;
            y[i] = row < rows && relu_output ? relu_output[row * columns + column] : 1.0f;
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (y[i] > 0.0f) sum += g[i];
            else gradient[(first + 64 * i) * columns + column] = 0.0f;
        }
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    for (int half = 32; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.y < half) sums[threadIdx.y][threadIdx.x] += sums[threadIdx.y + half][threadIdx.x];
    }
    if (threadIdx.y == 0 && column < columns) bias_gradient[column] = sums[0][threadIdx.x];
}

// One thread per row, because there are few classes.
extern "C" __global__ void cross_entropy(const float* all_logits, const u8* labels, u64 rows, u64 classes,
                                         float* gradient, float* score_sums) {
    u64 row = thread_index();
    if (row >= rows) return;
    const float* logits = all_logits + row * classes;
    u64 label = labels[row], predicted = 0;
    for (u64 c = 1; c < classes; c++)
        if (logits[c] > logits[predicted]) predicted = c;
    float total = 0.0f;
    for (u64 c = 0; c < classes; c++) total += expf(logits[c] - logits[predicted]);
    float log_sum_exp = logits[predicted] + logf(total);
    for (u64 c = 0; c < classes; c++)
        gradient[row * classes + c] = (expf(logits[c] - log_sum_exp) - (c == label)) / rows;
    score_sums[2 * row] += log_sum_exp - logits[label];
    score_sums[2 * row + 1] += predicted == label;
}

extern "C" __global__ void sgd(float* values, const float* gradient, float* velocity, u64 len, float rate,
                               float momentum) {
    u64 i = thread_index();
    if (i >= len) return;
    float value = values[i], v = momentum * velocity[i] + gradient[i];
    velocity[i] = v;
    values[i] = value - rate * v;
}

struct AdamConfig {
    float rate, mean_decay, square_decay, epsilon;
};

// Launched with a single thread.
extern "C" __global__ void decay(float* decay_powers, AdamConfig config) {
    decay_powers[0] *= config.mean_decay;
    decay_powers[1] *= config.square_decay;
}

extern "C" __global__ void adam(float* values, const float* gradient, float* mean, float* square, u64 len,
                                const float* decay_powers, AdamConfig config) {
    u64 i = thread_index();
    if (i >= len) return;
    float value = values[i], g = gradient[i];
    float m = config.mean_decay * mean[i] + (1.0f - config.mean_decay) * g;
    float s = config.square_decay * square[i] + (1.0f - config.square_decay) * g * g;
    mean[i] = m;
    square[i] = s;
    values[i] = value - config.rate / (1.0f - decay_powers[0]) * m /
                            (sqrtf(s / (1.0f - decay_powers[1])) + config.epsilon);
}
