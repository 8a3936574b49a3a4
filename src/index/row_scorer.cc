#include "index/row_scorer.h"

#include <bit>

namespace rotaq::detail {

void RowScorer::add(Place place) {
  const BlockLayout& layout = snapshot_.layout();
  const uint8_t* block = layout.block(snapshot_.segments[place.segment].blocks->read(), place.row);
  layout.prefetch_factors(block, place.row % kBlockRows);
  refs_[count_] = layout.code(block, place.row % kBlockRows);
  blocks_[count_] = block;
  places_[count_++] = place;
}

void RowScorer::add(const BlockRef& block) {
  const BlockLayout layout = snapshot_.layout();
  const BlockRef from = block;
  size_t at = count_;
  for (uint64_t rows = from.mask; rows != 0; rows &= rows - 1, ++at) {
    const auto row = static_cast<uint32_t>(std::countr_zero(rows));
    refs_[at] = layout.code(from.data, row % kBlockRows);
    blocks_[at] = from.data;
    places_[at].segment = from.first.segment;
    places_[at].row = from.first.row + row;
  }
  count_ = at;
}

void RowScorer::score(const Target& target, Best& best) const {
  if (count_ == 0) return;
  const BlockLayout& layout = snapshot_.layout();
  std::array<float, kMaxScales * kLot> storage;
  const Strided<float> dots{storage.data(), kLot};
  snapshot_.codec().dots(target.digits(), codes(), dots);
  const bool affine = snapshot_.centres->affine();
  for (size_t i = 0; i < count_; ++i) {
    const size_t row = places_[i].row % kBlockRows;
    const float term = layout.terms(blocks_[i])[row];
    const float entry = target.centres()[layout.centres(blocks_[i])[row]];
    float score = affine ? term + entry : term * entry;
    for (size_t s = 0; s < layout.scale_count(); ++s) {
      score += BlockLayout::scales(blocks_[i], s)[row] * dots[s][i];
    }
    if (score >= best.threshold() &&
        snapshot_.segments[places_[i].segment].is_live(places_[i].row)) {
      best.offer({score, places_[i]});
    }
  }
}

}  // namespace rotaq::detail
