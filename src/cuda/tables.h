#pragma once

#include <string_view>
#include <vector>

#include "codec/codec.h"
#include "cuda/kernels/plan.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

// Arrays on the current device that never change.
class Tables {
 public:
  template <class Values>
  auto add(const Values& values) {
    using Value = typename Values::value_type;
    return static_cast<const Value*>(
        held_.emplace_back(Memory::of<Value>(values)).template data<Value>());
  }
  // Room for the caller to fill.
  uint8_t* reserve(size_t bytes) { return held_.emplace_back(bytes).data(); }
  // Throws if the device does not serve the codec's options.
  CodecPlan add_codec(const Codec& codec, std::string_view owner);

  [[nodiscard]] size_t bytes() const;

 private:
  RunPlan add_run(const Run& run);

  std::vector<Memory> held_;
};

}  // namespace rotaq::detail::gpu
