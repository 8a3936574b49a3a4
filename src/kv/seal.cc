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

using TokenSet = std::bitset<kPageTokens>;

void mean_of(Strided<const float> rows, TokenSet tokens, size_t dim, float* mean) {
  std::fill_n(mean, dim, 0.0F);
  const float share = 1 / static_cast<float>(tokens.count());
  for (size_t token = 0; token < kPageTokens; ++token) {
    if (tokens[token]) combine(1, mean, share, rows[token], dim, mean);
  }
}

// The tokens within four times the median distance from `mean`. One huge key would otherwise drag
// the mean with it, and spoil the other 63.
TokenSet typical_tokens(Strided<const float> rows, size_t dim, const float* mean, float* work) {
  std::array<float, kPageTokens> squares{};
  for (size_t token = 0; token < kPageTokens; ++token) {
    combine(1, rows[token], -1, mean, dim, work);
    squares[token] = dot(work, work, dim);
  }
  auto sorted = squares;
  std::ranges::nth_element(sorted, sorted.begin() + kPageTokens / 2);
  TokenSet typical;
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
void choose_factors(Strided<const float> keys, TokenSet tokens, size_t dim,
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

// One head of a page on its way from exact to coded. The values are done at once.
class HeadSealer {
 public:
  HeadSealer(const PageFormat& format, const Page& exact, size_t head, Page& coded)
      : format_(format), head_(head), coded_(coded), dim_(format.keys.dim()), keys_{nullptr, dim_} {
    thread_local Buffer<float> buffer;
    keys_.data = at_least(buffer, (kPageTokens + 2) * (dim_ + format.values.dim()));
    const Strided<float> values{keys_[kPageTokens + 2], format.values.dim()};
    format.read(exact, head, keys_, values);
    format.values.encode(values, coded.head(head) + format.values_at());
  }

  // Fills in this head's factors of `renewed`, if there is one; it is then the page's balance.
  void fit(Balance* renewed, std::span<const float> query_energy) {
    TokenSet typical = TokenSet().set();
    if (format_.options.center || renewed != nullptr) {
      mean_of(keys_, typical, dim_, vector());
      typical = typical_tokens(keys_, dim_, vector(), vector() + dim_);
    }
    if (format_.options.center) {
      if (!typical.all()) mean_of(keys_, typical, dim_, vector());
      std::transform(vector(), vector() + dim_, mean(), Bfloat::nearest);
      subtract_mean();
    }
    if (renewed == nullptr) return;
    choose_factors(keys_, typical, dim_,
                   query_energy.empty() ? query_energy : query_energy.subspan(head_ * dim_, dim_),
                   &renewed->factors[head_ * dim_]);
  }

  void take_mean(const Bfloat* given) {
    std::copy_n(given, dim_, mean());
    subtract_mean();
  }

  void encode_keys() {
    if (coded_.balance) {
      to_floats(&coded_.balance->factors[head_ * dim_], Scalar::bfloat16, dim_, vector());
      for (size_t token = 0; token < kPageTokens; ++token) {
        multiply(keys_[token], vector(), dim_, keys_[token]);
      }
    }
    format_.keys.encode(keys_, coded_.head(head_));
  }

 private:
  [[nodiscard]] float* vector() const { return keys_[kPageTokens]; }  // Room for two.
  [[nodiscard]] Bfloat* mean() const {
    return reinterpret_cast<Bfloat*>(coded_.head(head_) + format_.mean_at());
  }

  void subtract_mean() {
    to_floats(mean(), Scalar::bfloat16, dim_, vector());
    for (size_t token = 0; token < kPageTokens; ++token) {
      combine(1, keys_[token], -1, vector(), dim_, keys_[token]);
    }
  }

  const PageFormat& format_;
  size_t head_;
  Page& coded_;
  size_t dim_;
  Strided<float> keys_;
};

}  // namespace

void observe_queries(const PageFormat& format, const Input& queries,
                     std::vector<float>& query_energy) {
  if (!format.options.balance || queries.tokens() == 0) return;
  const size_t dim = format.keys.dim();
  const size_t group = queries.array.heads / format.heads;
  const float rate = kEnergyRate / static_cast<float>(group);
  std::vector<float> updated = query_energy;
  updated.resize(format.heads * dim);
  std::array<float, kMaxHeadDim> squares;  // NOLINT(*-member-init): written before it is read.
  for (size_t token = 0; token < queries.tokens(); ++token) {
    for (size_t head = 0; head < queries.array.heads; ++head) {
      float* energy = &updated[head / group * dim];
      queries.read(head, token, squares.data());
      multiply(squares.data(), squares.data(), dim, squares.data());
      combine(1 - rate, energy, rate, squares.data(), dim, energy);
    }
  }
  query_energy = std::move(updated);
}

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
    HeadSealer sealer(format, *exact.page, head, *coded);
    sealer.fit(renewed.get(), query_energy);
    sealer.encode_keys();
  });
  return coded;
}

std::shared_ptr<Page> reseal(const PageFormat& format, const Page& exact,
                             std::span<const Bfloat> means,
                             std::shared_ptr<const Balance> balance) {
  auto coded = format.new_coded_page();
  coded->balance = std::move(balance);
  parallel_for(format.heads, [&](size_t head) {
    HeadSealer sealer(format, exact, head, *coded);
    sealer.take_mean(&means[head * format.keys.dim()]);
    sealer.encode_keys();
  });
  return coded;
}

}  // namespace rotaq::detail
