#pragma once

#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>

// ggml's CPU back end, and how rotaq comes to run on its threads.

namespace rotaq::llama {

ggml_backend_dev_t cpu_device();

// Room for a few tensors with `bytes` of data in all, and for a small graph.
ggml_context_ptr small_context(size_t bytes = 0);

class Cpu {
 public:
  explicit Cpu(int threads);

  void set_threads(int threads);
  void set_abort_callback(ggml_abort_callback callback, void* data);
  ggml_status compute(ggml_cgraph* graph);
  // Computes one tensor of a small context.
  void compute(ggml_context* context, ggml_tensor* result);
  // Runs a job with a Crew, and passes its exception on.
  void run(const std::function<void()>& job);

 private:
  ggml_backend_ptr backend_;
};

// The threads that ggml sends into one custom node. The first runs the job, and the others do their
// share of each of its parallel loops.
class Crew {
 public:
  // Makes rotaq's loops run on the calling thread's Crew, or else on that thread alone.
  static void install();

  // Each thread calls this once. It keeps the job's exception in `failure`, and skips the job if
  // one is there already.
  void join(int thread, const std::function<void()>& job, std::exception_ptr& failure) noexcept;

 private:
  void share(size_t threads, const std::function<void()>& work);
  void help();

  const std::function<void()>* work_ = nullptr;
  std::atomic<ptrdiff_t> seats_ = 0;
  std::atomic<size_t> working_ = 0;
  std::atomic<bool> done_ = false;
};

}  // namespace rotaq::llama
