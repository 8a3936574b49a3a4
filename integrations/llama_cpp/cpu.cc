#include "cpu.h"

#include <thread>

#include "base/check.h"
#include "rotaq/runtime.h"

namespace rotaq::llama {
namespace {

using detail::require;

constexpr size_t kSmallGraph = 8;

thread_local Crew* own_crew = nullptr;

template <class Function>
Function cpu_function(const char* name) {
  void* found = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu_device()), name);
  require<std::runtime_error>(found != nullptr, "ggml's CPU back end has no ", name);
  return reinterpret_cast<Function>(found);
}

// Waits are a few microseconds, unless the other thread has lost its processor.
template <class Ready>
void wait_until(const Ready& ready) {
  constexpr size_t kSpins = 20000;
  for (size_t spins = 0; !ready(); ++spins) {
    if (spins > kSpins) std::this_thread::yield();
  }
}

}  // namespace

ggml_backend_dev_t cpu_device() {
  static ggml_backend_device* const device = [] {
    ggml_backend_dev_t found = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    require<std::runtime_error>(found != nullptr, "ggml's CPU back end is not loaded");
    return found;
  }();
  return device;
}

ggml_context_ptr small_context(size_t bytes) {
  const size_t overhead = kSmallGraph * (ggml_tensor_overhead() + GGML_MEM_ALIGN) +
                          ggml_graph_overhead_custom(kSmallGraph, false);
  return ggml_context_ptr(ggml_init({bytes + overhead, nullptr, false}));
}

Cpu::Cpu(int threads) : backend_(ggml_backend_dev_init(cpu_device(), nullptr)) {
  if (!backend_) throw std::bad_alloc();
  set_threads(threads);
}

void Cpu::set_threads(int threads) {
  static const auto set = cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads");
  set(backend_.get(), threads);
}

void Cpu::set_abort_callback(ggml_abort_callback callback, void* data) {
  cpu_function<ggml_backend_set_abort_callback_t>("ggml_backend_set_abort_callback")(
      backend_.get(), callback, data);
}

ggml_status Cpu::compute(ggml_cgraph* graph) {
  return ggml_backend_graph_compute(backend_.get(), graph);
}

void Cpu::compute(ggml_context* context, ggml_tensor* result) {
  ggml_cgraph* graph = ggml_new_graph_custom(context, kSmallGraph, false);
  ggml_build_forward_expand(graph, result);
  const ggml_status status = compute(graph);
  require<std::runtime_error>(status == GGML_STATUS_SUCCESS, ggml_status_to_string(status));
}

void Cpu::run(const std::function<void()>& job) {
  struct Call {
    const std::function<void()>& job;
    Crew crew{};
    std::exception_ptr failure{};
  } call{job};
  const auto enter = [](ggml_tensor* /*node*/, int thread, int /*threads*/, void* data) {
    auto& entered = *static_cast<Call*>(data);
    entered.crew.join(thread, entered.job, entered.failure);
  };
  const ggml_context_ptr context = small_context();
  compute(context.get(), ggml_custom_4d(context.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, enter,
                                        GGML_N_TASKS_MAX, &call));
  if (call.failure) std::rethrow_exception(call.failure);
}

void Crew::install() {
  set_num_threads(GGML_MAX_N_THREADS);
  set_executor([](size_t threads, const std::function<void()>& work) {
    if (own_crew == nullptr) return work();
    own_crew->share(threads, work);
  });
}

void Crew::join(int thread, const std::function<void()>& job,
                std::exception_ptr& failure) noexcept {
  if (thread > 0) return help();
  own_crew = this;
  try {
    if (!failure) job();
  } catch (...) {
    failure = std::current_exception();
  }
  own_crew = nullptr;
  done_ = true;
}

void Crew::share(size_t threads, const std::function<void()>& work) {
  own_crew = nullptr;  // A loop within this one finds everyone busy.
  work_ = &work;
  seats_ = static_cast<ptrdiff_t>(threads - 1);
  work();
  seats_ = 0;
  wait_until([this] { return working_ == 0; });
  own_crew = this;
}

void Crew::help() {
  while (true) {
    wait_until([this] { return seats_ > 0 || done_; });
    if (done_) return;
    ++working_;
    if (seats_.fetch_sub(1) > 0) (*work_)();
    --working_;
  }
}

}  // namespace rotaq::llama
