#include "kv/seal.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

using Tokens = std::bitset<kPageTokens>;

void mean_of(Strided<const float> rows, Tokens tokens, size_t dim, float* mean) {
  std::fill_n(mean, dim, 0.0F);
  const float share = 1 / static_cast<float>(tokens.count());
  for (size_t token = 0; token < kPageTokens; ++token) {
    if (tokens[token]) combine(1, mean, share, rows[token], dim, mean);
  }
}

// The tokens within four times the median distance from `mean`. One huge key would otherwise drag
// the mean with it, and spoil the other 63.
Tokens typical_tokens(Strided<const float> rows, size_t dim, const float* mean, float* work) {
  std::array<float, kPageTokens> squares{};
  for (size_t token = 0; token < kPageTokens; ++token) {
    combine(1, rows[token], -1, mean, dim, work);
    squares[token] = dot(work, work, dim);
  }
  auto sorted = squares;
  std::ranges::nth_element(sorted, sorted.begin() + kPageTokens / 2);
  Tokens typical;
  for (size_t token = 0; token < kPageTokens; ++token) {
    typical[token] = squares[token] <= kTypicalSquare * sorted[kPageTokens / 2];
  }
  return typical;
}

// Each channel's energy over the channels' mean, with a floor, since the future may differ.
template <class Energy>
std::vector<double> relative(const Energy& energy, size_t dim) {
  std::vector<double> shares(dim, 1.0);
  const double total = std::accumulate(energy.begin(), energy.end(), 0.0);
  for (size_t i = 0; i < dim && total > 0; ++i) {
    shares[i] = energy[i] / total * static_cast<double>(dim) + kEnergyFloor;
  }
  return shares;
}

// A rotation spreads the error evenly, so a logit's error is |query / factors| * |key * factors|
// times a constant. That is least for factors of (query energy / key energy)^(1/4).
void choose_factors(Strided<const float> keys, Tokens tokens, size_t dim,
                    std::span<const float> query_energy, Bfloat* factors) {
  std::vector<double> key_energy(dim);
  for (size_t token = 0; token < kPageTokens; ++token) {
    for (size_t i = 0; i < dim && tokens[token]; ++i) {
      key_energy[i] += double{keys[token][i]} * keys[token][i];
    }
  }
  const std::vector<double> of_keys = relative(key_energy, dim);
  const std::vector<double> of_queries = relative(query_energy, dim);
  for (size_t i = 0; i < dim; ++i) {
    // The floors keep this within kMaxFactor for every head size.
    factors[i] =
        Bfloat::nearest(static_cast<float>(std::sqrt(std::sqrt(of_queries[i] / of_keys[i]))));
  }
}

// Fills in this head's factors of `renewed`, if there is one; it is then the page's balance.
void seal_head(const PageFormat& format, const Page& exact, size_t head, Balance* renewed,
               std::span<const float> query_energy, Page& coded) {
  thread_local Buffer<float> buffer;
  const size_t dim = format.keys.dim();
  const Strided<float> keys{at_least(buffer, (kPageTokens + 2) * (dim + format.values.dim())), dim};
  float* vector = keys[kPageTokens];
  const Strided<float> values{keys[kPageTokens + 2], format.values.dim()};
  format.read(exact, head, keys, values);
  format.values.encode(values, coded.head(head) + format.values_at());

  Tokens typical = Tokens().set();
  if (format.options.center || renewed != nullptr) {
    mean_of(keys, typical, dim, vector);
    typical = typical_tokens(keys, dim, vector, vector + dim);
  }
  if (format.options.center) {
    if (!typical.all()) mean_of(keys, typical, dim, vector);
    auto* mean = reinterpret_cast<Bfloat*>(coded.head(head) + format.mean_at());
    std::transform(vector, vector + dim, mean, Bfloat::nearest);
    to_floats(mean, Scalar::bfloat16, dim, vector);
    for (size_t token = 0; token < kPageTokens; ++token) {
      combine(1, keys[token], -1, vector, dim, keys[token]);
    }
  }
  if (renewed != nullptr) {
    choose_factors(keys, typical, dim,
                   query_energy.empty() ? query_energy : query_energy.subspan(head * dim, dim),
                   &renewed->factors[head * dim]);
  }
  if (coded.balance) {
    to_floats(&coded.balance->factors[head * dim], Scalar::bfloat16, dim, vector);
    for (size_t token = 0; token < kPageTokens; ++token) {
      multiply(keys[token], vector, dim, keys[token]);
    }
  }
  format.keys.encode(keys, coded.head(head));
}

}  // namespace

std::shared_ptr<Page> seal(const PageFormat& format, const Slot& exact,
                           std::shared_ptr<const Balance> earlier,
                           std::span<const float> query_energy) {
  std::shared_ptr<Balance> renewed;
  if (format.options.balance && (!earlier || is_old(earlier->first, exact.first))) {
    renewed = std::make_shared<Balance>(
        Balance{exact.first, std::vector<Bfloat>(format.heads * format.keys.dim())});
  }
  auto coded = format.new_coded_page();
  coded->balance = renewed ? renewed : std::move(earlier);
  parallel_for(format.heads, [&](size_t head) {
    seal_head(format, *exact.page, head, renewed.get(), query_energy, *coded);
  });
  return coded;
}

}  // namespace rotaq::detail
