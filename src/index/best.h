#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "index/snapshot.h"

namespace rotaq::detail {

struct Hit {
  float score;
  Place place;
};

// The best hits so far. Of equal scores the earlier place wins, so the order in which they are
// offered does not matter.
class Best {
 public:
  // Keeps up to `capacity` hits that score `floor` or more. It reuses its memory.
  void reset(size_t capacity, float floor) {
    capacity_ = capacity;
    threshold_ = floor;
    hits_.clear();
  }

  // No hit with a lower score can enter.
  [[nodiscard]] float threshold() const { return threshold_; }
  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] bool full() const { return hits_.size() == capacity_; }
  [[nodiscard]] const std::vector<Hit>& hits() const { return hits_; }

  // Says that enough hits of this score are known elsewhere.
  void raise(float threshold) { threshold_ = std::max(threshold_, threshold); }

  void offer(const Hit& hit) {
    if (!(hit.score >= threshold_)) return;
    if (!full()) {
      hits_.push_back(hit);
      if (!full()) return;
      std::ranges::make_heap(hits_, better);
    } else if (better(hit, hits_.front())) {
      replace_worst(hit);
    }
    raise(hits_.front().score);
  }

  // Moves the hits of `other` here. Both go on with the higher threshold.
  void absorb(Best& other) {
    for (const Hit& hit : other.hits_) offer(hit);
    other.hits_.clear();
    other.raise(threshold_);
  }

  // Best first. Nothing may be offered afterwards.
  const std::vector<Hit>& sorted() {
    std::ranges::sort(hits_, better);
    return hits_;
  }

 private:
  static constexpr auto better = [](const Hit& a, const Hit& b) {
    if (a.score == b.score) [[unlikely]]
      return a.place < b.place;
    return a.score > b.score;
  };

  void replace_worst(const Hit& hit) {
    size_t hole = 0;
    for (size_t child = 1; child < capacity_; hole = child, child = 2 * child + 1) {
      if (child + 1 < capacity_) child += better(hits_[child], hits_[child + 1]) ? 1 : 0;
      if (!better(hit, hits_[child])) break;
      hits_[hole] = hits_[child];
    }
    hits_[hole] = hit;
  }

  size_t capacity_ = 0;
  float threshold_ = 0;
  std::vector<Hit> hits_;  // Once full, a heap with the worst first.
};

}  // namespace rotaq::detail
