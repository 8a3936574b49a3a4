#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "kv/cell_set.h"
#include "tensors.h"

namespace rotaq::llama {

// The masks of one run of a graph. Many layers share one, and it is read once.
class Masks {
 public:
  // The cells that each query sees, by slice and token.
  std::span<const detail::CellSet> seen_by(const AttentionNode& node);

 private:
  std::map<std::pair<const ggml_tensor*, const ggml_tensor*>, std::vector<detail::CellSet>> read_;
};

}  // namespace rotaq::llama
