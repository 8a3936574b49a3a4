#pragma once

// Attention has two passes. In the first, each block takes some queries of one KV head and one
// split of its pages, and leaves a partial softmax for each query. The second merges the splits.
//
// A head's rows are its queries, by token and then by query head, as on the CPU.

#include "cuda/kernels/pages.h"

namespace rotaq::detail::gpu {

// A partial softmax is a peak, a total and a sum of values; see Softmax in kv/span.h. The sums of
// coded splits are still rotated.
inline constexpr int kPartialHeader = 2;

struct AttentionJob {
  PagePlan plan;
  const Table* tables[kMaxBatch];
  cuda::Input queries;
  cuda::Output out;
  bool logits;  // Whether `out` takes the logits. There is then no second pass.
  int later;    // How many of the call's query tokens come after these.
  int group;

  // See AttentionOptions.
  float scale;
  float softcap;  // Zero for none.
  bool causal;
  int window;
  const float* sinks;
  const uint8_t* mask;
  ptrdiff_t mask_stride;
  int mask_columns;  // -1 for no mask.

  int coded_splits;
  int exact_splits;
  float* partials;  // By sequence, head, row and split, the coded ones first.

  [[nodiscard]] constexpr int rows() const { return group * static_cast<int>(queries.tokens); }
  [[nodiscard]] constexpr int splits() const { return coded_splits + exact_splits; }
  [[nodiscard]] constexpr int partial_size() const { return kPartialHeader + plan.values.dim(); }
};

// One of the first pass's kernels, set up for a format.
struct FirstPass {
  int rows;                  // Of a block.
  int least_pages;           // Fewer do not keep a block busy.
  int blocks_per_processor;  // That run at once on an H100.
  // Runs the splits from `first` to before `end`.
  void (*run)(const Queue& queue, const AttentionJob& job, int first, int end);
};

// Expands pages of any kind into shared memory, for many rows at once.
FirstPass attention_on_tiles(const PagePlan& plan);
// For coded pages and a few rows. It serves only formats for which the next function is true.
FirstPass attention_on_codes(const PagePlan& plan);
bool attends_on_codes(const PagePlan& plan);

void merge_splits(const Queue& queue, const AttentionJob& job);

}  // namespace rotaq::detail::gpu
