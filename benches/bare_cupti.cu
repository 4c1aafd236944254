// Measures CUPTI's cost without any stepscope code, which is the lower bound on a kernel window's time and memory.
//
// As a program, it prints the time that tracing adds to a launch and the memory that each attachment retains. As a
// library named by CUDA_INJECTION64_PATH, it makes CUPTI record another program's kernels, and discards the records.

#include <cupti.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                     \
  if (int code = (call)) {                              \
    std::fprintf(stderr, "%s gave %d\n", #call, code);  \
    std::exit(1);                                       \
  }

constexpr size_t BUFFER_BYTES = 1 << 19;
constexpr int LAUNCHES_PER_ROUND = 40, ROUND_COUNT = 2001;
// The driver allocates device memory in blocks, so a stable mean needs many attachments.
constexpr int ATTACHMENT_COUNT = 400;

static void allocate_buffer(uint8_t** buffer, size_t* size, size_t* max_record_count) {
  *buffer = static_cast<uint8_t*>(std::malloc(BUFFER_BYTES));
  *size = BUFFER_BYTES;
  *max_record_count = 0;
}

static void discard_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t) { std::free(buffer); }

static void ignore_callback(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

extern "C" int InitializeInjection() {
  CHECK(cuptiActivityRegisterCallbacks(allocate_buffer, discard_buffer));
  CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  return 1;
}

__global__ void empty_kernel() {}

// Prints the median host time per launch, labelled with CUPTI's `state`.
static void time_launches(const char* state) {
  std::vector<double> rounds(ROUND_COUNT);
  for (double& round : rounds) {
    auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < LAUNCHES_PER_ROUND; launch++) empty_kernel<<<1, 1>>>();
    round = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    CHECK(cudaDeviceSynchronize());
  }
  std::sort(rounds.begin(), rounds.end());
  std::printf("a launch, %s: %.2f us\n", state, rounds[ROUND_COUNT / 2] / LAUNCHES_PER_ROUND);
}

static double get_used_device_bytes() {
  size_t free_bytes, total;
  CHECK(cudaMemGetInfo(&free_bytes, &total));
  return total - free_bytes;
}

int main() {
  time_launches("before CUPTI");
  InitializeInjection();
  time_launches("with kernel records");
  CHECK(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  time_launches("disabled but attached");
  CHECK(cuptiFinalize());
  time_launches("detached");

  double host = mallinfo2().uordblks, device = get_used_device_bytes();
  for (int attachment = 0; attachment < ATTACHMENT_COUNT; attachment++) {
    CUpti_SubscriberHandle subscriber;
    CHECK(cuptiSubscribe(&subscriber, ignore_callback, nullptr));
    empty_kernel<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
    CHECK(cuptiFinalize());
  }
  std::printf("attaching and detaching, with nothing enabled, keeps %.0f kB on the host and %.0f kB on the device\n",
              (mallinfo2().uordblks - host) / ATTACHMENT_COUNT / 1e3,
              (get_used_device_bytes() - device) / ATTACHMENT_COUNT / 1e3);
}
