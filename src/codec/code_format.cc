#include "codec/code_format.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "codec/intake.h"
#include "simd/floats.h"

namespace rotaq::detail {

CodeFormat::CodeFormat(std::shared_ptr<const Codec> codec, std::span<const float> center)
    : codec_(std::move(codec)),
      center_(center.begin(), center.end()),
      size_(codec_->plane_bytes() +
            sizeof(float) * (codec_->scale_count() + (center.empty() ? 1 : 2))) {
  if (center.empty()) return;
  const Wording wording{"Quantizer", "center"};
  check_shape(Rows(center), codec_->dim(), wording);
  Intake intake(codec_->rotator(), Rows(center), wording);
  direction_.resize(codec_->rotated_dim());
  const float* rotated = intake.rotate(0, 1)[0];
  scale(unit_gain(intake.length(0)), rotated, direction_.size(), direction_.data());
}

size_t CodeFormat::count(Bytes bytes, std::string_view operation) const {
  require(bytes.size() % size_ == 0, operation, ": each code has ", size_, " bytes, got ",
          bytes.size(), " in all");
  return bytes.size() / size_;
}

// With a unit centre m, the planes hold r = x - <x, m> m. The centre's weight also makes up for
// the error of r's estimate along m, so that a query's part along m meets no noise at all.
void CodeFormat::encode(Strided<float> rows, const double* lengths, size_t count, uint8_t* codes,
                        CodecScratch& scratch) const {
  constexpr size_t kTail = kMaxScales + 2;
  std::array<float, kEncodeRows * kTail> values{};
  const Strided<float> tails{values.data(), kTail};
  const size_t length = codec_->scale_count();
  const size_t along = length + 1;
  const float* m = direction_.data();
  const size_t dims = direction_.size();
  for (size_t r = 0; r < count && dims > 0; ++r) {
    tails[r][along] = dot(rows[r], m, dims);
    combine(1, rows[r], -tails[r][along], m, dims, rows[r]);
  }
  codec_->encode(rows, count, {codes, size_}, tails, dims > 0, scratch);
  const size_t planes = codec_->plane_bytes();
  for (size_t r = 0; r < count; ++r) {
    tails[r][length] = static_cast<float>(lengths[r]);
    if (dims > 0) tails[r][along] -= dot(rows[r], m, dims);
    std::memcpy(codes + r * size_ + planes, tails[r], size_ - planes);
  }
}

CodeBatch::CodeBatch(const CodeFormat& format, Bytes codes, size_t first, size_t count,
                     std::string_view operation)
    : format_(format), count_(count), scale_count_(format.codec().scale_count()) {
  for (size_t r = 0; r < count; ++r) refs_[r] = {nullptr, &codes[(first + r) * format.size()]};
  upcoming_ = codes.first(std::min(codes.size(), (first + 2 * count) * format.size()))
                  .last(count * format.size());
  // Every code but the last has a whole one after it.
  finish(first, (first + count) * format.size() == codes.size() ? count - 1 : count, operation);
}

CodeBatch::CodeBatch(const CodeFormat& format, std::span<const uint8_t* const> codes, size_t first,
                     size_t count, std::string_view operation)
    : format_(format), count_(count), scale_count_(format.codec().scale_count()) {
  for (size_t r = 0; r < count; ++r) refs_[r] = {nullptr, codes[first + r]};
  finish(first, 0, operation);
}

// Rows from `unguarded` on may end where the caller's memory does.
void CodeBatch::finish(size_t first, size_t unguarded, std::string_view operation) {
  const size_t size = format_.size();
  const size_t planes = format_.codec().plane_bytes();
  const size_t stored = (size - planes) / sizeof(float);
  for (size_t r = 0; r < count_; ++r) {
    tails_[r][scale_count_ + 1] = 0;
    bool sound = true;
    for (size_t i = 0; i < stored; ++i) {
      const auto value = load_unaligned<float>(refs_[r].rest + planes + i * sizeof(float));
      sound &= std::abs(value) <= kMaxStored && (value >= 0 || i > scale_count_);
      tails_[r][i] = value;
    }
    require(sound, operation, ": code ", first + r, " holds an impossible scale; it is damaged, ",
            "or comes from a quantizer with other settings");
  }

  const bool reads_past_end = std::ranges::any_of(format_.codec().runs(), [&](const Run& run) {
    return run.offset + run.bytes() - run.plane_bytes() + run.units() * kUnitBytes > size;
  });
  if (!reads_past_end) return;
  thread_local Buffer<uint8_t> copies;
  uint8_t* copy = at_least(copies, kMaxRows * size + kUnitBytes);
  for (size_t r = unguarded; r < count_; ++r, copy += size) {
    refs_[r].rest = static_cast<const uint8_t*>(std::memcpy(copy, refs_[r].rest, size));
  }
}

void CodeBatch::decode(Strided<float> rows, CodecScratch& scratch) const {
  const Codec& codec = format_.codec();
  codec.decode(refs(), {scales(0), kMaxScales + 2}, codec.rotated_dim(), rows, scratch);
  const std::span<const float> m = format_.direction();
  for (size_t r = 0; r < count_ && !m.empty(); ++r) {
    combine(1, rows[r], along(r), m.data(), m.size(), rows[r]);
  }
}

}  // namespace rotaq::detail
