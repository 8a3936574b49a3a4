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
  const Codec& codec = format_->codec();
  std::array<float, kMaxScales * CodeBatch::kMaxRows> storage;
  const Strided<float> dots{storage.data(), CodeBatch::kMaxRows};
  codec.dots(query_, batch.refs(), dots);
  const size_t scales = codec.scale_count();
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
