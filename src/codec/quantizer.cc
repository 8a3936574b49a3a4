#include "rotaq/quantizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/bytes.h"
#include "base/check.h"
#include "base/parallel.h"
#include "codec/code_format.h"
#include "codec/intake.h"
#include "codec/scorer.h"
#include "rotaq/tiny.h"
#include "simd/floats.h"

namespace rotaq {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::array<char, 8> kMagic = {'R', 'O', 'T', 'A', 'Q', 'Q', 'N', 'T'};
constexpr uint32_t kFormatVersion = 1;

void check_size(size_t size, size_t rows, size_t columns, std::string_view operation) {
  require(size == rows * columns, operation, ": the result needs room for ", rows, " x ", columns,
          " values, got ", size);
}

// Calls use(first, count, rotated rows, their lengths, scratch) on all threads.
template <class Use>
void for_rotated(const Codec& codec, const Rows& rows, const Wording& wording, const Use& use) {
  parallel_ranges(
      rows.count, kEncodeRows,
      [&] { return std::pair(Intake(codec.rotator(), rows, wording), CodecScratch()); },
      [&](size_t first, size_t count, auto& state) {
        const Strided<float> rotated = state.first.rotate(first, count);
        use(first, count, rotated, state.first.lengths(), state.second);
      });
}

// Calls use(first, batch, rotated estimates) on all threads.
template <class Use>
void for_decoded(const CodeFormat& format, Bytes codes, std::string_view operation,
                 const Use& use) {
  const size_t stride = round_up(format.codec().rotated_dim(), 16);
  parallel_ranges(
      format.count(codes, operation), kEncodeRows,
      [] { return std::pair<Buffer<float>, CodecScratch>(); },
      [&](size_t first, size_t count, auto& state) {
        const CodeBatch batch(format, codes, first, count, operation);
        const Strided<float> rotated{at_least(state.first, count * stride), stride};
        batch.decode(rotated, state.second);
        use(first, batch, rotated);
      });
}

using Scorers = std::vector<std::unique_ptr<Scorer>>;

// Each task runs some queries over codes that stay in the cache meanwhile.
void score_all(const CodeFormat& format, const Scorers& scorers, Bytes codes,
               std::string_view operation, float* scores) {
  constexpr size_t kQueries = 96;
  const size_t count = format.count(codes, operation);
  const size_t batches = ceil_div(count, CodeBatch::kMaxRows);
  parallel_for(batches * ceil_div(scorers.size(), kQueries), [&](size_t task) {
    const size_t first = task % batches * CodeBatch::kMaxRows;
    const CodeBatch batch(format, codes, first, std::min(CodeBatch::kMaxRows, count - first),
                          operation);
    const size_t begin = task / batches * kQueries;
    Scorer::score(std::span(scorers).subspan(begin, std::min(kQueries, scorers.size() - begin)),
                  batch, {scores + begin * count + first, count});
  });
}

template <class Codes>
void score_in_batches(const Scorer& scorer, Codes codes, std::span<float> scores) {
  for (size_t first = 0; first < scores.size(); first += CodeBatch::kMaxRows) {
    const size_t count = std::min(CodeBatch::kMaxRows, scores.size() - first);
    scorer.score(CodeBatch(scorer.format(), codes, first, count, "PreparedQuery.score"),
                 &scores[first]);
  }
}

}  // namespace

PreparedQuery::PreparedQuery(std::shared_ptr<const Scorer> scorer) : scorer_(std::move(scorer)) {}

void PreparedQuery::score(std::span<const uint8_t> codes, std::span<float> scores) const {
  check_size(scores.size(), scorer_->format().count(codes, "PreparedQuery.score"), 1,
             "PreparedQuery.score");
  score_in_batches(*scorer_, codes, scores);
}

void PreparedQuery::score(std::span<const uint8_t* const> codes, std::span<float> scores) const {
  check_size(scores.size(), codes.size(), 1, "PreparedQuery.score");
  score_in_batches(*scorer_, codes, scores);
}

Quantizer::Quantizer(size_t dim, const CodecOptions& options, std::span<const float> center)
    : Quantizer(std::make_shared<CodeFormat>(std::make_shared<Codec>(dim, options, "Quantizer"),
                                             center)) {}

Quantizer::Quantizer(std::shared_ptr<const CodeFormat> format) : format_(std::move(format)) {}

size_t Quantizer::dim() const { return format_->codec().dim(); }
size_t Quantizer::rotated_dim() const { return format_->codec().rotated_dim(); }
const CodecOptions& Quantizer::options() const { return format_->codec().options(); }
std::span<const float> Quantizer::center() const { return format_->center(); }
size_t Quantizer::code_size() const { return format_->size(); }

size_t Quantizer::nbytes() const {
  return format_->codec().bytes() + center().size_bytes() + format_->direction().size_bytes();
}

std::vector<float> Quantizer::codebook() const {
  const Codebook& book = *format_->codec().runs().front().codebook;
  std::vector<float> levels(book.integers.size());
  const auto count = static_cast<float>(format_->codec().first_group_dim());
  scale(book.step / std::sqrt(count), book.integers.data(), levels.size(), levels.data());
  return levels;
}

void Quantizer::encode(const Rows& rows, std::span<uint8_t> codes) const {
  const Wording wording{"Quantizer.encode"};
  check_shape(rows, dim(), wording);
  check_size(codes.size(), rows.count, code_size(), wording.operation);
  for_rotated(format_->codec(), rows, wording,
              [&](size_t first, size_t count, Strided<float> rotated, const double* lengths,
                  CodecScratch& scratch) {
                format_->encode(rotated, lengths, count, &codes[first * code_size()], scratch);
              });
}

void Quantizer::decode(std::span<const uint8_t> codes, std::span<float> rows) const {
  constexpr std::string_view kOperation = "Quantizer.decode";
  check_size(rows.size(), format_->count(codes, kOperation), dim(), kOperation);
  for_decoded(
      *format_, codes, kOperation,
      [&](size_t first, const CodeBatch& batch, Strided<float> rotated) {
        format_->codec().rotator().inverse(rotated, batch.size(), {&rows[first * dim()], dim()});
      });
}

void Quantizer::rotate(const Rows& rows, std::span<float> rotated) const {
  const Wording wording{"Quantizer.rotate"};
  check_shape(rows, dim(), wording);
  check_size(rotated.size(), rows.count, rotated_dim(), wording.operation);
  parallel_ranges(
      rows.count, kEncodeRows, [&] { return Intake(format_->codec().rotator(), rows, wording); },
      [&](size_t first, size_t count, Intake& intake) {
        intake.rotate(first, count, {&rotated[first * rotated_dim()], rotated_dim()});
      });
}

void Quantizer::inner_products(const Rows& queries, std::span<const uint8_t> codes,
                               std::span<float> products) const {
  const Wording wording{"Quantizer.inner_products", "query"};
  check_shape(queries, dim(), wording);
  check_size(products.size(), queries.count, format_->count(codes, wording.operation),
             wording.operation);
  Scorers scorers(queries.count);
  for_rotated(format_->codec(), queries, wording,
              [&](size_t first, size_t count, Strided<float> rotated, const double* lengths,
                  CodecScratch& /*scratch*/) {
                for (size_t r = 0; r < count; ++r) {
                  scorers[first + r] =
                      std::make_unique<Scorer>(format_, rotated[r], lengths[r], Metric::ip);
                }
              });
  score_all(*format_, scorers, codes, wording.operation, products.data());
}

PreparedQuery Quantizer::prepare(const Rows& query, Metric metric) const {
  const Wording wording{"Quantizer.prepare", "query"};
  check_shape(query, dim(), wording);
  require(query.count == 1, wording.operation, ": takes one query, got ", query.count);
  Intake intake(format_->codec().rotator(), query, wording);
  float* rotated = intake.rotate(0, 1)[0];
  return PreparedQuery(std::make_shared<Scorer>(format_, rotated, intake.length(0), metric));
}

void Quantizer::score_codes(std::span<const uint8_t> a, std::span<const uint8_t> b, Metric metric,
                            std::span<float> scores) const {
  constexpr std::string_view kOperation = "Quantizer.score_codes";
  Scorers scorers(format_->count(a, kOperation));
  check_size(scores.size(), scorers.size(), format_->count(b, kOperation), kOperation);
  for_decoded(*format_, a, kOperation,
              [&](size_t first, const CodeBatch& batch, Strided<float> rotated) {
                for (size_t r = 0; r < batch.size(); ++r) {
                  scorers[first + r] =
                      std::make_unique<Scorer>(format_, rotated[r], batch.length(r), metric);
                }
              });
  score_all(*format_, scorers, b, kOperation, scores.data());
}

void Quantizer::codes_from_signs(std::span<const uint8_t> signs, std::span<uint8_t> codes) const {
  constexpr std::string_view kOperation = "Quantizer.codes_from_signs";
  const CodecOptions& set = options();
  const bool unbiased = set.method == Method::unbiased;
  require(set.bits == 1 && (unbiased || set.method == Method::mse) &&
              set.rotation == Rotation::padded_hadamard && center().empty(),
          kOperation,
          ": needs bits=1, method mse or unbiased, rotation padded_hadamard and no center");
  const size_t bytes = tiny::code_size(dim());
  require(signs.size() % bytes == 0, kOperation, ": each vector has ", bytes,
          " bytes of signs, got ", signs.size(), " in all");
  check_size(codes.size(), signs.size() / bytes, code_size(), kOperation);
  // A device sends no scale, so the unbiased one is that of an average vector.
  const float shrink = unbiased ? format_->codec().runs().front().codebook->mean_square : 1;
  const std::array tail = {1 / (std::sqrt(static_cast<float>(rotated_dim())) * shrink), 1.0F};
  for (size_t r = 0; r < signs.size() / bytes; ++r) {
    store_unaligned(std::copy_n(&signs[r * bytes], bytes, &codes[r * code_size()]), tail);
  }
}

std::vector<uint8_t> Quantizer::to_bytes() const {
  ByteWriter writer;
  writer.put(kMagic);
  writer.put(kFormatVersion);
  format_->codec().write(writer);
  writer.put_array(center());
  writer.put(checksum(writer.bytes()));
  return writer.take();
}

Quantizer Quantizer::from_bytes(std::span<const uint8_t> bytes) {
  ByteReader reader(bytes, "Quantizer.from_bytes: the data");
  require<FormatError>(reader.get<std::array<char, 8>>() == kMagic, reader.source(),
                       " is not a rotaq quantizer");
  const Bytes covered = bytes.first(bytes.size() - sizeof(uint64_t));
  reader.expect(checksum(covered) == load_unaligned<uint64_t>(&bytes[covered.size()]), "checksum");
  const auto version = reader.get<uint32_t>();
  require<FormatError>(version == kFormatVersion, reader.source(), " has format ", version,
                       ", which needs a newer rotaq");
  auto codec = Codec::read(reader);
  const auto center = reader.get_array<std::vector<float>>();
  reader.expect(reader.remaining() == sizeof(uint64_t), "its length");
  reader.expect(center.empty() || (center.size() == codec->dim() &&
                                   norm(center.data(), center.size()) <= kMaxNorm),
                "its center");
  return Quantizer(std::make_shared<CodeFormat>(std::move(codec), center));
}

std::vector<uint32_t> outlier_channels(const Rows& sample, double bits) {
  const Wording wording{"outlier_channels"};
  require(bits >= 1 && bits <= 8, wording.operation, ": bits must be from 1 to 8, got ", bits);
  require(sample.count > 0 && sample.dim > 0, wording.operation, ": the sample is empty");
  check_shape(sample, sample.dim, wording);
  std::vector<double> energy(sample.dim);
  std::vector<float> row(sample.dim);
  for (size_t r = 0; r < sample.count; ++r) {
    to_floats(sample.row(r), sample.type, row.size(), row.data());
    if (!(norm(row.data(), row.size()) <= kMaxNorm)) reject_row(sample, r, wording);
    for (size_t i = 0; i < row.size(); ++i) energy[i] += double{row[i]} * row[i];
  }
  std::vector<uint32_t> channels(sample.dim);
  std::iota(channels.begin(), channels.end(), 0);
  std::ranges::stable_sort(channels, [&](uint32_t a, uint32_t b) { return energy[a] > energy[b]; });
  channels.resize(outlier_count(sample.dim, bits));
  std::ranges::sort(channels);
  return channels;
}

}  // namespace rotaq
