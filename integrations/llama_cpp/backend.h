#pragma once

#include <exception>
#include <unordered_set>

#include "cpu.h"
#include "masks.h"
#include "rotaq/kv_cache.h"
#include "tables.h"

namespace rotaq::llama {

// Runs the graphs of one llama.cpp context on ggml's CPU back end. For the time of a run, the nodes
// that touch the cache are custom nodes that call its Layer.
class Backend {
 public:
  // Reads the widths from the environment.
  Backend();

  [[nodiscard]] Cpu& cpu() { return cpu_; }

  // Makes the graph's layers, or throws the reason why it cannot be served. llama.cpp shows its
  // graphs while it creates the context, which then fails.
  void preview(ggml_cgraph* graph);
  ggml_status compute(ggml_cgraph* graph) noexcept;

 private:
  struct Step;

  static void enter(ggml_tensor* node, int thread, int threads, void* backend);
  void run(const ggml_tensor& node);

  KVOptions options_;
  Cpu cpu_{1};
  ggml_context_ptr context_ = small_context();
  const ggml_tensor* custom_;  // A custom node that calls `enter`.
  std::unordered_set<const ggml_tensor*> layers_;
  bool announced_ = false;
  Masks masks_;
  std::exception_ptr failure_;
};

}  // namespace rotaq::llama
