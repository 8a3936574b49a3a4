#pragma once

#include "cuda/kernels/plan.h"
#include "cuda/kernels/views.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

// An index's live rows, in tiles of 64. A tile's planes lie as a page's keys do, run after run,
// with each run padded to whole units of 128 coordinates.
struct IndexPlan {
  // How far ahead of its loads a scan asks for the planes. That many bytes follow the last tile.
  static constexpr int kLookAhead = 8192;

  static constexpr PlaneLayout padded(const RunPlan& run) {
    return {static_cast<size_t>(run.width), static_cast<size_t>(run.units()) * 128};
  }
  static constexpr size_t run_bytes(const RunPlan& run) {
    return padded(run).key_word(padded(run).key_words(), 0);
  }
  [[nodiscard]] constexpr size_t tile_bytes() const {
    return run_bytes(codec.runs[0]) + run_bytes(codec.runs[1]);
  }
  [[nodiscard]] constexpr size_t tiles() const { return (rows + kPageTokens - 1) / kPageTokens; }
  [[nodiscard]] constexpr int units() const {
    return codec.runs[0].units() + codec.runs[1].units();
  }

  CodecPlan codec;
  Metric metric;
  size_t rows;
  const uint8_t* planes;
  // RowFactors, for whole tiles.
  const float* scales;
  const float* terms;
  const uint16_t* row_centres;
  const int64_t* ids;

  // See Centres. Here centre 0 has values too, which are zero.
  int centres;
  const int16_t* centre_values;
  const float* centre_gains;
  const float* anchor;
};

// `queries` are the tensor's tokens. `scores` and `ids` get k for each.
void search(const Queue& queue, const IndexPlan& index, const cuda::Input& queries, int k,
            float* scores, int64_t* ids);

}  // namespace rotaq::detail::gpu
