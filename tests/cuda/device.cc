#include "device.h"

#include <cuda_runtime.h>

#include <memory>

namespace rotaq::test {

using detail::gpu::check_status;

#ifdef ROTAQ_EMULATED
bool emulated() { return true; }
void fail_allocation_after(int successes) { emulation::fail_allocation_after(successes); }
#else
bool emulated() { return false; }
void fail_allocation_after(int /*successes*/) {}
#endif

Recorder::Recorder() {
  check_status(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

Recorder::~Recorder() { cudaStreamDestroy(stream_); }

std::function<void()> Recorder::capture(const std::function<void()>& calls) const {
  check_status(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "starting a capture");
  calls();
  cudaGraph_t graph = nullptr;
  check_status(cudaStreamEndCapture(stream_, &graph), "ending a capture");
  cudaGraphExec_t runnable = nullptr;
  check_status(cudaGraphInstantiate(&runnable, graph, 0), "instantiating a graph");
  const std::shared_ptr<void> owner(graph, [=](void* /*graph*/) {
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  });
  return [owner, runnable, stream = stream_] {
    check_status(cudaGraphLaunch(runnable, stream), "replaying a graph");
    check_status(cudaStreamSynchronize(stream), "waiting for a graph");
  };
}

}  // namespace rotaq::test
