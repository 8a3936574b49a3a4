#pragma once

#include <memory>

#include "rotaq/cuda.h"

namespace rotaq::detail {

struct Snapshot;

// What the public classes hold.
struct BackEnd {
  static const CodeFormat& format(const Quantizer& quantizer) { return *quantizer.format_; }
  static std::shared_ptr<const Snapshot> snapshot(const Index& index);
  static Sequence sequence(const KVCache& cache);
  static KVCache cache(Sequence sequence);
  static gpu::Sequence& sequence(const cuda::KVCache& cache) { return *cache.sequence_; }
};

}  // namespace rotaq::detail
