#include "cuda/runtime.h"

#include <cuda_runtime.h>

#include <limits>
#include <map>
#include <mutex>
#include <new>

#include "base/check.h"

#ifndef ROTAQ_DLPACK_DEVICE
#define ROTAQ_DLPACK_DEVICE 2  // kDLCUDA
#endif

namespace rotaq::detail::gpu {
namespace {

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check_status(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
  return value;
}

// Setting up is not part of a graph, even if the first call is made while one is captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// A pool of our own, since the default one gives its memory back whenever a stream is waited for.
cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (pool != nullptr) return pool;
  const RelaxedCapture relaxed;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  check_status(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
  uint64_t kept = std::numeric_limits<uint64_t>::max();
  check_status(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
               "cudaMemPoolSetAttribute");
  return pool;
}

}  // namespace

int dlpack_device_type() { return ROTAQ_DLPACK_DEVICE; }

void check_status(int status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the host's next check would find it.
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  fail<cuda::Error>(what, " failed: ", cudaGetErrorString(static_cast<cudaError_t>(status)));
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check_status(cudaGetDevice(&before_), "cudaGetDevice");
  if (before_ != device) check_status(cudaSetDevice(device), "cudaSetDevice");
}

DeviceScope::~DeviceScope() {
  if (before_ != device_) cudaSetDevice(before_);
}

int checked_device(int device, std::string_view owner) {
  int count = 0;
  check_status(cudaGetDeviceCount(&count), concat(owner, ": finding a GPU"));
  require(device >= 0 && device < count, owner, ": there is no device ", device, " among ", count);
  const int major = attribute(cudaDevAttrComputeCapabilityMajor, device);
  require(major >= 8, owner, ": needs compute capability 8.0 (Ampere) or later, and device ",
          device, " has ", major, ".x");
  return device;
}

size_t Queue::multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount, device); }

bool Queue::capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_status(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

void Queue::wait() const { check_status(cudaStreamSynchronize(stream), "cudaStreamSynchronize"); }

void Queue::follow(Stream earlier) const {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  cudaError_t status = cudaEventRecord(event, earlier);
  if (status == cudaSuccess) status = cudaStreamWaitEvent(stream, event, 0);
  cudaEventDestroy(event);
  check_status(status, "making one stream wait for another");
}

void Queue::zero(void* to, size_t bytes) const {
  check_status(cudaMemsetAsync(to, 0, bytes, stream), "cudaMemsetAsync");
}

// CUDA has read the host's pageable memory by the time it returns.
void Queue::copy(const void* from, void* to, size_t bytes) const {
  if (bytes == 0) return;
  check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
}

void Queue::copy_now(const void* from, void* to, size_t bytes) const {
  copy(from, to, bytes);
  wait();
}

void allow_shared_memory(const void* kernel, int device, size_t bytes) {
  if (bytes <= 48 << 10) return;
  static std::mutex mutex;
  static std::map<std::pair<const void*, int>, size_t> allowed;
  const std::lock_guard lock(mutex);
  size_t& most = allowed[{kernel, device}];
  if (bytes <= most) return;
  check_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    static_cast<int>(bytes)),
               "cudaFuncSetAttribute");
  most = bytes;
}

Memory::Memory(size_t bytes) : size_(bytes) {
  if (bytes > 0) check_status(cudaMalloc(&data_, bytes), "cudaMalloc");
}

Memory::Memory(std::shared_ptr<const Queue> queue, size_t bytes)
    : queue_(std::move(queue)), size_(bytes) {
  if (bytes == 0) return;
  check_status(cudaMallocFromPoolAsync(&data_, bytes, pool_of(queue_->device), queue_->stream),
               "cudaMallocFromPoolAsync");
}

// Errors have nowhere to go, and are expected once the process is ending.
Memory::~Memory() {
  if (data_ == nullptr) return;
  const RelaxedCapture relaxed;
  if (!queue_) {
    cudaFree(data_);
    return;
  }
  int before = queue_->device;
  cudaGetDevice(&before);
  if (before != queue_->device) cudaSetDevice(queue_->device);
  cudaFreeAsync(data_, queue_->stream);
  if (before != queue_->device) cudaSetDevice(before);
}

}  // namespace rotaq::detail::gpu

namespace rotaq::cuda {

int device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void release_memory(int device) {
  using detail::gpu::check_status;
  const detail::gpu::DeviceScope scope(detail::gpu::checked_device(device, "release_memory"));
  check_status(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  check_status(cudaMemPoolTrimTo(detail::gpu::pool_of(device), 0), "cudaMemPoolTrimTo");
}

}  // namespace rotaq::cuda
