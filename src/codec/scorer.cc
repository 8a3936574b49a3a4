#include "codec/scorer.h"

#include <algorithm>
#include <utility>

#include "codec/intake.h"
#include "simd/floats.h"

namespace rotaq::detail {

Scorer::Scorer(std::shared_ptr<const CodeFormat> format, float* rotated, double length,
               Metric metric)
    : format_(std::move(format)), metric_(metric), length_(static_cast<float>(length)) {
  name(metric);  // Throws if it is none.
  scale(unit_gain(length), rotated, format_->codec().rotated_dim(), rotated);
  format_->codec().prepare(rotated, query_);
  along_centre_ = dot(rotated, format_->direction().data(), format_->direction().size());
}

void Scorer::score(const CodeBatch& batch, float* scores) const {
  std::array<float, kMaxScales * CodeBatch::kMaxRows> storage;
  const Strided<float> dots{storage.data(), CodeBatch::kMaxRows};
  format_->codec().dots(query_, batch.refs(), dots);
  finish(batch, dots, scores);
}

void Scorer::score(std::span<const std::unique_ptr<Scorer>> scorers, const CodeBatch& batch,
                   Strided<float> scores) {
  if (scorers.size() == 1) return scorers[0]->score(batch, scores[0]);
  std::vector<const CodecQuery*> queries(scorers.size());
  for (size_t q = 0; q < scorers.size(); ++q) queries[q] = &scorers[q]->query_;
  thread_local Buffer<float> storage;
  const Strided<float> dots{at_least(storage, scorers.size() * kMaxScales * CodeBatch::kMaxRows),
                            CodeBatch::kMaxRows};
  scorers[0]->format_->codec().dots(queries, batch.refs(), dots);
  for (size_t q = 0; q < scorers.size(); ++q)
    scorers[q]->finish(batch, dots.rows_from(q * kMaxScales), scores[q]);
}

void Scorer::finish(const CodeBatch& batch, Strided<const float> dots, float* scores) const {
  const size_t scales = format_->codec().scale_count();
  for (size_t r = 0; r < batch.size(); ++r) {
    float product = batch.along(r) * along_centre_;
    for (size_t s = 0; s < scales; ++s) product += batch.scales(r)[s] * dots[s][r];
    const float length = batch.length(r);
    switch (metric_) {
      case Metric::ip:
        scores[r] = product * length_;
        break;
      case Metric::cosine:
        scores[r] = length > 0 ? std::clamp(product / length, -1.0F, 1.0F) : 0;
        break;
      case Metric::l2:
        scores[r] = std::max(0.0F, length * length + length_ * (length_ - 2 * product));
        break;
    }
  }
}

}  // namespace rotaq::detail
