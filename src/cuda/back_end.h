#pragma once

#include "rotaq/cuda.h"

namespace rotaq::detail {

// What the public classes hold.
struct BackEnd {
  static const CodeFormat& format(const Quantizer& quantizer) { return *quantizer.format_; }
  static Sequence sequence(const KVCache& cache);
  static KVCache cache(Sequence sequence);
  static gpu::Sequence& sequence(const cuda::KVCache& cache) { return *cache.sequence_; }
};

}  // namespace rotaq::detail
