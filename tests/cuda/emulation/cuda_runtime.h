#pragma once

// As much of CUDA as the back end uses, on the CPU, so that the kernels' own source runs in tests.
//
// A block's threads are fibers. Each runs until it must wait for others, forwards in some blocks
// and backwards in others, so a missing barrier reads what is not yet written. Memory starts as
// NaN, and ends at a page that faults. Streams run at once, unless they are captured.
//
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
  constexpr dim3(size_t x = 1) noexcept : x(static_cast<unsigned>(x)) {}
  unsigned x;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrMultiProcessorCount };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum {
  cudaEventDisableTiming,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaMemAllocationTypePinned,
  cudaMemcpyDefault,
  cudaMemLocationTypeDevice,
  cudaMemPoolAttrReleaseThreshold,
  cudaStreamNonBlocking,
};
struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};
using cudaStream_t = struct CUstream_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = cudaGraph_t;
using cudaEvent_t = void*;
using cudaMemPool_t = void*;

namespace emulation {

inline constexpr size_t kSlotBytes = 32;
using Slots = uint8_t[32][kSlotBytes];

cudaError_t launch(const void* kernel, dim3 blocks, dim3 threads, size_t shared_bytes,
                   cudaStream_t stream, const std::function<void()>& body);
uint8_t* shared_memory();
void wait_for_block();
// Waits for the warp, and returns what each lane brought. It lasts until this lane's next call.
const Slots& meet(const void* data, size_t bytes);
// An asynchronous copy spoils its target at once, and fills it only when it is waited for.
void start_copy(const void* from, void* to);
void end_copy_group();
void wait_for_copies(size_t pending);
// Makes the allocation after this many fail, once. A negative number makes none fail.
void fail_allocation_after(int successes);

// What all lanes of a warp bring to one call.
template <class T>
class Lanes {
 public:
  explicit Lanes(const T& mine) : slots_(meet(&mine, sizeof mine)) {
    static_assert(sizeof mine <= kSlotBytes);
  }
  T operator[](unsigned lane) const {
    T value;
    std::memcpy(&value, slots_[lane % 32], sizeof value);
    return value;
  }

 private:
  const Slots& slots_;
};

template <class T, class Combine>
T reduce(T mine, const Combine& combine) {
  const Lanes lanes(mine);
  T all = lanes[0];
  for (unsigned lane = 1; lane < 32; ++lane) all = combine(all, lanes[lane]);
  return all;
}

// NaN gives zero, and what is out of range the nearest int.
inline int saturated(double whole) {
  return std::isnan(whole) ? 0 : static_cast<int>(std::fmin(std::fmax(whole, -0x1p31), 0x1p31 - 1));
}

}  // namespace emulation

inline void __syncthreads() { emulation::wait_for_block(); }
inline void __syncwarp() { emulation::meet("", 0); }

template <class T>
T __shfl_sync(unsigned /*all*/, T value, int lane) {
  return emulation::Lanes(value)[lane];
}
template <class T>
T __shfl_xor_sync(unsigned /*all*/, T value, int bits) {
  return emulation::Lanes(value)[threadIdx.x ^ bits];
}
inline uint32_t __ballot_sync(unsigned /*all*/, bool vote) {
  return emulation::reduce(uint32_t{vote} << threadIdx.x % 32, std::bit_or());
}
inline int __reduce_add_sync(unsigned /*all*/, int value) {
  return emulation::reduce(value, std::plus());
}

// Mixed signs would mean something else to CUDA, and do not compile.
template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
T max(T a, T b) {
  return a > b ? a : b;
}
inline uint32_t __reduce_max_sync(unsigned /*all*/, uint32_t value) {
  return emulation::reduce(value, [](uint32_t a, uint32_t b) { return max(a, b); });
}

inline int atomicAdd(int* at, int value) { return (*at += value) - value; }
inline void atomicMax(unsigned long long* at, unsigned long long value) { *at = max(*at, value); }

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __float2int_rd(float value) { return emulation::saturated(std::floor(value)); }
inline int __float2int_rn(float value) { return emulation::saturated(std::nearbyint(value)); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __ffs(uint32_t bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }
inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) << shift % 32 >> 32);
}

template <class Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 blocks, dim3 threads, void** pointers,
                             size_t shared_bytes, cudaStream_t stream) {
  static_assert(sizeof(Arguments) <= 4096);
  return emulation::launch(
      reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes, stream,
      [kernel, arguments = *static_cast<const Arguments*>(pointers[0])] { kernel(arguments); });
}

// One device, with nothing to wait for and no pool.
template <class... Ignored>
cudaError_t succeed(Ignored... /*ignored*/) {
  return cudaSuccess;
}
#define cudaDeviceSynchronize succeed
#define cudaEventCreateWithFlags succeed
#define cudaEventDestroy succeed
#define cudaEventRecord succeed
#define cudaGetLastError succeed
#define cudaGraphExecDestroy succeed
#define cudaMemPoolCreate succeed
#define cudaMemPoolSetAttribute succeed
#define cudaMemPoolTrimTo succeed
#define cudaSetDevice succeed
#define cudaStreamWaitEvent succeed
#define cudaThreadExchangeStreamCaptureMode succeed

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device);
cudaError_t cudaFuncSetAttribute(const void* kernel, int which, int value);

cudaError_t cudaMalloc(void** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaFreeAsync(void* data, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind,
                            cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, int flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);

// NOLINTEND(bugprone-reserved-identifier)
