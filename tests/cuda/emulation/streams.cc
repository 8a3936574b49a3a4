// The emulated device's memory, streams and graphs. Its limits are the least of any Ampere.

#include <map>
#include <memory>
#include <vector>

#include "blocks.h"
#include "cuda_runtime.h"

struct CUgraph_st {
  std::vector<std::function<void()>> steps;
  std::vector<void*> owned;
};

struct CUstream_st {
  cudaGraph_t capture = nullptr;
};

namespace emulation {
namespace {

constexpr int kMultiprocessors = 3;
constexpr size_t kPlainSharedBytes = 48 << 10;
constexpr int kMostSharedBytes = 99 << 10;

struct Device {
  std::map<void*, std::unique_ptr<Guarded>> allocations;
  std::map<const void*, size_t> shared_limits;
  int successes_left = -1;
};

// It outlives whatever frees memory while the process ends.
Device& device() {
  static auto* instance = new Device;
  return *instance;
}

bool capturing(cudaStream_t stream) { return stream != nullptr && stream->capture != nullptr; }

cudaError_t queue(cudaStream_t stream, const std::function<void()>& step) {
  capturing(stream) ? stream->capture->steps.push_back(step) : step();
  return cudaSuccess;
}

template <class T>
cudaError_t give(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t launch(const void* kernel, dim3 blocks, dim3 threads, size_t shared_bytes,
                   cudaStream_t stream, const std::function<void()>& body) {
  if (blocks.x == 0 || threads.x == 0 || threads.x > 1024 || threads.x % 32 != 0 ||
      shared_bytes > std::max(kPlainSharedBytes, device().shared_limits[kernel])) {
    return cudaErrorInvalidValue;
  }
  return queue(stream, [=] { run_grid(blocks, threads, shared_bytes, body); });
}

void fail_allocation_after(int successes) { device().successes_left = successes; }

}  // namespace emulation

using namespace emulation;  // NOLINT(google-build-using-namespace)

const char* cudaGetErrorString(cudaError_t /*error*/) { return "the emulated device refuses"; }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  return give(value, which == cudaDevAttrMultiProcessorCount ? kMultiprocessors : 8);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, int /*which*/, int value) {
  if (value > kMostSharedBytes) return cudaErrorInvalidValue;
  return give<size_t>(&device().shared_limits[kernel], value);
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  int& left = device().successes_left;
  const bool fails = left == 0;
  if (left >= 0) --left;
  if (fails) return cudaErrorMemoryAllocation;
  auto memory = std::make_unique<Guarded>(bytes);
  *data = memory->data();
  device().allocations[*data] = std::move(memory);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  return device().allocations.erase(data) == 1 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return cudaMalloc(data, bytes);
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  if (!capturing(stream)) return cudaFree(data);
  stream->capture->owned.push_back(data);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return queue(stream, [=] { std::memset(to, byte, bytes); });
}

// A captured copy would read the host's memory when it is long gone.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/,
                            cudaStream_t stream) {
  if (capturing(stream)) return cudaErrorInvalidValue;
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  return give(stream, new CUstream_st);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return capturing(stream) ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return give(status,
              capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return give(&stream->capture, new CUgraph_st);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture;
  return give<cudaGraph_t>(&stream->capture, nullptr);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, int /*flags*/) {
  return give(runnable, graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t /*stream*/) {
  for (const auto& step : runnable->steps) step();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  for (void* data : graph->owned) cudaFree(data);
  delete graph;
  return cudaSuccess;
}
