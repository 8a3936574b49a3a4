#include "codec/codec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/check.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

void check_options(size_t dim, const CodecOptions& options, std::string_view owner) {
  require(dim >= 1 && dim <= kMaxDim, owner, ": dim must be from 1 to ", kMaxDim, ", got ", dim);
  require(options.bits >= 1 && options.bits <= 8, owner, ": bits must be from 1 to 8, got ",
          options.bits);
  const std::string_view method = name(options.method);
  const std::string_view rotation = name(options.rotation);
  require(
      dim <= kMaxDenseDim || (method != "prod" && rotation != "dense"), owner,
      ": the dense rotation and the prod method hold a dim x dim matrix, so dim must be at most ",
      kMaxDenseDim, ", got ", dim);
  const auto& outliers = options.outliers;
  if (outliers.empty()) return;
  require(outliers.size() == outlier_count(dim, options.bits), owner, ": ", options.bits,
          " bits at dim ", dim, " leave room for ", outlier_count(dim, options.bits),
          " outlier channels, got ", outliers.size());
  require(outliers.back() < dim, owner, ": outlier channel ", outliers.back(), " is not below dim ",
          dim);
  const auto twice = std::ranges::adjacent_find(outliers);
  if (twice != outliers.end()) fail(owner, ": outlier channel ", *twice, " is named twice");
}

template <class T>
Strided<T> matrix_in(Buffer<T>& buffer, size_t rows, size_t stride) {
  return {at_least(buffer, rows * stride), stride};
}

// The rows' lengths over `dims` coordinates, and the gains that bring those to variance 1.
struct Lengths {
  Lengths(Strided<const float> rows, size_t count, size_t dims) {
    for (size_t r = 0; r < count; ++r) {
      const double length = norm(rows[r], dims);
      if (length < kMinNorm) continue;
      of[r] = length;
      gains[r] = static_cast<float>(std::sqrt(static_cast<double>(dims)) / length);
    }
  }
  std::array<double, kEncodeRows> of{};
  std::array<float, kEncodeRows> gains{};
};

}  // namespace

size_t outlier_count(size_t dim, double bits) {
  const double share = bits - std::floor(bits);
  return std::min(dim - 1, static_cast<size_t>(std::round(share * static_cast<double>(dim))));
}

Codec::Codec(size_t dim, CodecOptions options, std::string_view owner)
    : options_(std::move(options)) {
  std::ranges::sort(options_.outliers);
  check_options(dim, options_, owner);
  const int width = static_cast<int>(options_.bits);
  const size_t outliers = options_.outliers.size();
  if (outliers == 0) {
    rotator_ = make_rotator(options_.rotation, dim, options_.seed, 0);
    // The margin is for widths such as 2.3, which binary fractions hold a little low.
    const double share = (options_.bits - width) * static_cast<double>(rotated_dim()) + 1e-6;
    add_group(rotated_dim(), width, static_cast<size_t>(share) / 8 * 8);
    return;
  }
  auto first = make_rotator(options_.rotation, outliers, options_.seed, 0);
  auto second = make_rotator(options_.rotation, dim - outliers, options_.seed, 1);
  add_group(first->rotated_dim(), width + 1, 0);
  add_group(second->rotated_dim(), width, 0);
  rotator_ = make_split(options_.outliers, std::move(first), std::move(second));
}

// The first `finer` of the group's coordinates get one bit more than `width`.
void Codec::add_group(size_t count, int width, size_t finer) {
  Group group;
  group.first = groups_.empty() ? 0 : groups_.back().count;
  group.count = count;
  const bool sketched = options_.method == Method::prod;
  const bool trellis = options_.method == Method::trellis;
  if (sketched) --width;
  const size_t scale = runs_.empty() ? 0 : scale_count();
  if (finer > 0)
    group.runs.push_back(add_run({width + 1, trellis}, count, group.first, finer, scale));
  if (width > 0 && finer < count) {
    group.runs.push_back(
        add_run({width, trellis}, count, group.first + finer, count - finer, scale));
  }
  if (sketched) {
    group.sketch = make_gaussian(count, options_.seed, 2 + static_cast<uint32_t>(groups_.size()));
    group.sketch_run =
        add_run({1, false}, count, group.first, count, scale + (group.runs.empty() ? 0 : 1));
  }
  groups_.push_back(std::move(group));
}

size_t Codec::add_run(Format format, size_t density_dim, size_t first, size_t count, size_t scale) {
  const size_t offset = runs_.empty() ? 0 : plane_bytes();
  runs_.push_back({Codebook::make(format, density_dim), first, count, offset, scale});
  return runs_.size() - 1;
}

void Codec::write(ByteWriter& writer) const {
  writer.put(static_cast<uint32_t>(dim()));
  writer.put(options_.bits);
  writer.put(options_.method);
  writer.put(options_.rotation);
  writer.put(options_.seed);
  writer.put_array(options_.outliers);
}

std::shared_ptr<const Codec> Codec::read(ByteReader& reader) {
  const auto dim = reader.get<uint32_t>();
  CodecOptions options{reader.get<double>(), reader.get<Method>(), reader.get<Rotation>(),
                       reader.get<uint64_t>(), reader.get_array<std::vector<uint32_t>>()};
  try {
    return std::make_shared<const Codec>(dim, std::move(options), "its settings");
  } catch (const std::invalid_argument& error) {
    reader.expect(false, error.what());
    throw;
  }
}

size_t Codec::bytes() const {
  size_t total = rotator_->bytes() + runs_.size() * sizeof(Codebook);
  for (const Group& group : groups_) total += group.sketch ? group.sketch->bytes() : 0;
  return total;
}

const Rotator* Codec::sketch_of(const Run& run) const {
  for (const Group& group : groups_) {
    if (&run == &runs_[group.sketch_run]) return group.sketch.get();
  }
  return nullptr;
}

void Codec::encode(Strided<float> rows, size_t count, Strided<uint8_t> planes,
                   Strided<float> scales, bool estimate, CodecScratch& scratch) const {
  for (const Group& group : groups_) {
    if (!group.sketch) {
      encode_levels(group, rows, count, planes, scales, estimate, scratch);
      continue;
    }
    const auto residuals = matrix_in(scratch.residuals, count, group.count);
    for (size_t r = 0; r < count; ++r)
      std::copy_n(rows[r] + group.first, group.count, residuals[r]);
    encode_levels(group, rows, count, planes, scales, true, scratch);
    for (size_t r = 0; r < count; ++r) {
      combine(1, residuals[r], -1, rows[r] + group.first, group.count, residuals[r]);
    }
    encode_sketch(group, rows, count, planes, scales, estimate, scratch);
  }
}

void Codec::encode_levels(const Group& group, Strided<float> rows, size_t count,
                          Strided<uint8_t> planes, Strided<float> scales, bool estimate,
                          CodecScratch& scratch) const {
  const Lengths lengths(rows.columns_from(group.first), count, group.count);
  const auto levels = matrix_in(scratch.levels, count, 2 * level_stride(group.count));
  const auto levels_of = [&](size_t index) {
    return levels.columns_from(index == group.runs.front() ? 0 : level_stride(group.count));
  };
  for (const size_t index : group.runs) {
    encode_run(runs_[index], rows, lengths.gains.data(), count, planes, levels_of(index),
               scratch.work);
  }

  const bool unbiased = options_.method == Method::trellis || options_.method == Method::unbiased;
  for (size_t r = 0; r < count; ++r) {
    // The unbiased scale makes <row, estimate> = |row|^2. The paper's keeps the levels as they are.
    const double length = lengths.of[r];
    double overlap = length * std::sqrt(static_cast<double>(group.count));
    if (unbiased) {
      overlap = 0;
      for (const size_t index : group.runs) {
        const Run& run = runs_[index];
        overlap +=
            double{run.codebook->step} * dot(rows[r] + run.first, levels_of(index)[r], run.count);
      }
    }
    const auto row_scale = static_cast<float>(overlap > 0 ? length * length / overlap : 0);
    size_t covered = 0;
    for (const size_t index : group.runs) {
      const Run& run = runs_[index];
      scales[r][run.scale] = row_scale;
      covered += run.count;
      if (!estimate) continue;
      scale(row_scale * run.codebook->step, levels_of(index)[r], run.count, rows[r] + run.first);
    }
    std::fill(rows[r] + group.first + covered, rows[r] + group.first + group.count, 0.0F);
  }
}

// QJL of scratch.residuals: the signs of S r, which stand for sqrt(pi / 2) / d * |r| * S^T signs.
void Codec::encode_sketch(const Group& group, Strided<float> rows, size_t count,
                          Strided<uint8_t> planes, Strided<float> scales, bool estimate,
                          CodecScratch& scratch) const {
  Run run = runs_[group.sketch_run];
  run.first = 0;
  const auto residuals = matrix_in(scratch.residuals, count, group.count);
  const auto sketches = matrix_in(scratch.sketches, count, group.count);
  const auto signs = matrix_in(scratch.levels, count, level_stride(group.count));
  const Lengths lengths(residuals, count, group.count);
  group.sketch->forward(residuals, count, sketches);
  encode_run(run, sketches, lengths.gains.data(), count, planes, signs, scratch.work);
  const double level = double{run.codebook->step} * run.codebook->integers.back();
  const double gain = std::sqrt(std::numbers::pi / 2) / static_cast<double>(group.count) / level;
  for (size_t r = 0; r < count; ++r)
    scales[r][run.scale] = static_cast<float>(gain * lengths.of[r]);
  if (estimate) add_sketch_estimate(group, signs, count, scales, rows, scratch);
}

void Codec::add_sketch_estimate(const Group& group, Strided<const int16_t> signs, size_t count,
                                Strided<const float> scales, Strided<float> rows,
                                CodecScratch& scratch) const {
  const Run& run = runs_[group.sketch_run];
  const auto sketches = matrix_in(scratch.sketches, count, group.count);
  const auto residuals = matrix_in(scratch.residuals, count, group.count);
  for (size_t r = 0; r < count; ++r) {
    scale(scales[r][run.scale] * run.codebook->step, signs[r], run.count, sketches[r]);
  }
  group.sketch->inverse(sketches, count, residuals);
  for (size_t r = 0; r < count; ++r) {
    combine(1, rows[r] + group.first, 1, residuals[r], group.count, rows[r] + group.first);
  }
}

void Codec::decode(const CodeRefs& codes, Strided<const float> scales, size_t dims,
                   Strided<float> rows, CodecScratch& scratch) const {
  const size_t count = codes.rows.size();
  for (const Group& group : groups_) {
    if (group.first >= dims) break;
    const size_t end = group.sketch ? group.first + group.count : dims;
    const auto levels = matrix_in(scratch.levels, count, round_up(group.count, kUnit));
    for (size_t r = 0; group.sketch && r < count; ++r) {
      std::fill_n(rows[r] + group.first, group.count, 0.0F);
    }
    for (const size_t index : group.runs) {
      const Run& run = runs_[index];
      if (run.first >= end) break;
      const size_t wanted = std::min(run.count, end - run.first);
      unpack_levels(run, codes, ceil_div(wanted, kUnit), levels);
      for (size_t r = 0; r < count; ++r) {
        scale(scales[r][run.scale] * run.codebook->step, levels[r], wanted, rows[r] + run.first);
      }
    }
    if (!group.sketch) continue;
    const Run& run = runs_[group.sketch_run];
    unpack_levels(run, codes, run.units(), levels);
    add_sketch_estimate(group, levels, count, scales, rows, scratch);
  }
}

void Codec::prepare(const float* rotated, CodecQuery& query) const {
  query.resize(runs_.size());
  for (const Group& group : groups_) {
    for (const size_t index : group.runs) {
      query[index].assign(runs_[index], rotated + runs_[index].first);
    }
    if (!group.sketch) continue;
    Buffer<float> sketch(group.count);
    group.sketch->forward({rotated + group.first, 0}, 1, {sketch.data(), 0});
    query[group.sketch_run].assign(runs_[group.sketch_run], sketch.data());
  }
}

void Codec::dots(const CodecQuery& query, const CodeRefs& codes, Strided<float> dots) const {
  for (size_t s = 0; s < scale_count(); ++s) {
    std::fill_n(dots[s], round_up(codes.rows.size(), 16), 0.0F);
  }
  for (size_t index = 0; index < runs_.size(); ++index) {
    add_dots(runs_[index], query[index], codes, dots[runs_[index].scale]);
  }
}

void Codec::dots(std::span<const CodecQuery* const> queries, const CodeRefs& codes,
                 Strided<float> dots) const {
  std::vector<const RunQuery*> parts(queries.size());
  for (size_t q = 0; q < queries.size(); ++q)
    std::fill_n(dots[q * kMaxScales], scale_count() * dots.stride, 0.0F);
  for (size_t index = 0; index < runs_.size(); ++index) {
    for (size_t q = 0; q < queries.size(); ++q) parts[q] = &(*queries[q])[index];
    add_dots(runs_[index], parts, codes, {dots[runs_[index].scale], kMaxScales * dots.stride});
  }
}

}  // namespace rotaq::detail
