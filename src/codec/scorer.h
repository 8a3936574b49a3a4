#pragma once

#include <memory>
#include <span>

#include "codec/code_format.h"

namespace rotaq::detail {

// Scores Quantizer's codes against one query.
class Scorer {
 public:
  // `rotated` is the query, which it spoils, and `length` that query's true length.
  Scorer(std::shared_ptr<const CodeFormat> format, float* rotated, double length, Metric metric);

  [[nodiscard]] const CodeFormat& format() const { return *format_; }
  void score(const CodeBatch& batch, float* scores) const;
  // scores[q] gets what scorers[q]->score would give. They have one format.
  static void score(std::span<const std::unique_ptr<Scorer>> scorers, const CodeBatch& batch,
                    Strided<float> scores);

 private:
  void finish(const CodeBatch& batch, Strided<const float> dots, float* scores) const;

  std::shared_ptr<const CodeFormat> format_;
  Metric metric_;
  float length_;
  CodecQuery query_;        // At length 1.
  float along_centre_ = 0;  // Likewise.
};

}  // namespace rotaq::detail
