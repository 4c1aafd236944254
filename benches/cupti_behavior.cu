// Checks the behavior of CUPTI on which the kernel tracer relies, with no stepscope code.
// Each check runs in a process of its own. The exit status is the number that failed.
#include <cuda.h>
#include <cupti.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

constexpr long LONG_KERNEL_MS = 600;
constexpr size_t BUFFER_BYTES = 1 << 19;

static cudaStream_t capture_stream, work_stream;
static std::atomic<int> lent_buffer_count, timed_record_count;
static std::atomic<bool> is_finalize_requested;

__global__ void spin(long duration_ns) {
  long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < duration_ns);
}

static void launch(cudaStream_t stream, long milliseconds = 0) { spin<<<1, 1, 0, stream>>>(milliseconds * 1000000); }

// Returns whether `action` took long enough to have waited for a long kernel.
template <class Action> static bool blocks(Action action) {
  auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::steady_clock::now() - start > std::chrono::milliseconds(LONG_KERNEL_MS / 3);
}

static void on_driver_call(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* data) {
  bool is_exit = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_EXIT;
  if (is_exit && is_finalize_requested.exchange(false)) cuptiFinalize();
}

static void on_buffer_requested(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(malloc(BUFFER_BYTES));
  *size = BUFFER_BYTES;
  *max_records = 0;
  lent_buffer_count++;
}

static void on_buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_size) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, valid_size, &record) == CUPTI_SUCCESS)
    timed_record_count += reinterpret_cast<CUpti_ActivityKernel9*>(record)->end != 0;
  lent_buffer_count--;
}

static void enable_records() { cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }
static void disable_records() { cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }

static void attach() {
  CUpti_SubscriberHandle subscriber;
  cuptiSubscribe(&subscriber, on_driver_call, nullptr);
  cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuDriverGetVersion);
  cuptiActivityRegisterCallbacks(on_buffer_requested, on_buffer_completed);
  enable_records();
}

static void detach() {
  is_finalize_requested = true;
  int version;
  cuDriverGetVersion(&version);
}

// Returns whether a graph capture is still valid after another thread has run `action` during it.
static bool capture_survives(void (*action)()) {
  cudaStreamBeginCapture(capture_stream, cudaStreamCaptureModeGlobal);
  launch(capture_stream);
  std::thread(action).join();
  launch(capture_stream);
  cudaGraph_t graph;
  return cudaStreamEndCapture(capture_stream, &graph) == cudaSuccess;
}

// Returns whether `action` waits for a long kernel, and blocks another thread's launch while it does.
static bool waits_and_blocks_launches(void (*action)()) {
  launch(work_stream, LONG_KERNEL_MS);
  bool has_waited = false;
  std::thread thread([&] { has_waited = blocks(action); });
  std::this_thread::sleep_for(std::chrono::milliseconds(LONG_KERNEL_MS / 3));
  bool is_launch_blocked = blocks([] { launch(capture_stream); });
  thread.join();
  return has_waited && is_launch_blocked;
}

static bool flush_returns_a_buffer_once_its_kernel_has_finished() {
  attach();
  launch(work_stream, LONG_KERNEL_MS);
  disable_records();
  bool is_early = blocks([] { cuptiActivityFlushAll(0); }) || lent_buffer_count == 0;
  cudaStreamSynchronize(work_stream);
  cuptiActivityFlushAll(0);
  return !is_early && lent_buffer_count == 0 && timed_record_count == 1;
}

static const struct {
  const char* claim;
  bool (*check)();
} CHECKS[] = {
    {"a context sync invalidates a capture", [] { return !capture_survives([] { cudaDeviceSynchronize(); }); }},
    {"attaching leaves a capture valid", [] { return capture_survives(attach); }},
    {"detaching leaves a capture valid", [] { return attach(), capture_survives(detach); }},
    {"attaching waits for the GPU, and blocks launches", [] { return waits_and_blocks_launches(attach); }},
    {"detaching waits for the GPU, and blocks launches", [] { return attach(), waits_and_blocks_launches(detach); }},
    {"disabling and enabling records does not wait",
     [] { return attach(), launch(work_stream, LONG_KERNEL_MS), !blocks(disable_records) && !blocks(enable_records); }},
    {"a flush returns a buffer once its kernel has finished", flush_returns_a_buffer_once_its_kernel_has_finished},
};

int main() {
  int failure_count = 0;
  for (auto [claim, check] : CHECKS) {
    if (fork() == 0) {
      cudaStreamCreateWithFlags(&capture_stream, cudaStreamNonBlocking);
      cudaStreamCreateWithFlags(&work_stream, cudaStreamNonBlocking);
      launch(work_stream);
      _exit(cudaDeviceSynchronize() == cudaSuccess && check() ? 0 : 1);
    }
    int status;
    wait(&status);
    failure_count += status != 0;
    printf("%-6s %s\n", status == 0 ? "ok" : "FAILED", claim);
    fflush(stdout);
  }
  return failure_count;
}
