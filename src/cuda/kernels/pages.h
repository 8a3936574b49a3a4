#pragma once

// A KV cache as the kernels see it, and those that fill it. kv/layout.h describes a page.

#include "cuda/kernels/plan.h"
#include "cuda/kernels/views.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

// The most sequences, and pages to seal, that one kernel is told about.
inline constexpr size_t kMaxBatch = 64;
inline constexpr size_t kMaxSealed = 32;

// See PageFormat.
struct PagePlan {
  CodecPlan keys;
  CodecPlan values;
  int heads;
  int planes_at;  // From the start of the keys or the values.
  int values_at;
  int mean_at;
  int coded_head_bytes;
  int exact_token_bytes;
  bool center;
};

// A page in a sequence. It holds the positions from `first` to before `end`, or to the sequence's
// size if that is less. For an exact page, end - first is its capacity.
struct alignas(8) Entry {
  uint8_t* page;
  const Bfloat* factors;  // Of its Balance, if any.
  int first;
  int end;
};

// What stays at one address for a sequence's whole life, so that a graph sees it as it is now.
struct alignas(8) Table {
  const Entry* entries;
  int count;
  int first_coded;
  int first_recent;
  int size;
};

// Stores each sequence's tokens from `position` on, in exact pages that its table lists from
// `entry` on, and sets the table's size.
struct StageJob {
  struct Place {
    Table* table;
    int entry;
    int position;
  };

  PagePlan plan;
  cuda::Input keys;
  cuda::Input values;
  Place sequences[kMaxBatch];
};
void stage(const Queue& queue, const StageJob& job);

// Sequence::observe.
struct ObserveJob {
  cuda::Input queries;
  int heads;
  float* energies[kMaxBatch];
};
void observe(const Queue& queue, const ObserveJob& job);

// Encodes full exact pages that share a balance, as kv/seal.h does.
struct SealJob {
  PagePlan plan;
  Bfloat* factors;            // Null without a balance.
  bool renew;                 // Whether to choose the factors, from the only page.
  const float* query_energy;  // May be null.
  int count;
  const uint8_t* exact[kMaxSealed];
  uint8_t* coded[kMaxSealed];
};
void seal(const Queue& queue, const SealJob& job);

}  // namespace rotaq::detail::gpu
