#include "masks.h"

#include "base/parallel.h"

namespace rotaq::llama {

using detail::Cell;
using detail::CellSet;

std::span<const CellSet> Masks::seen_by(const AttentionNode& node) {
  const auto tokens = static_cast<size_t>(node.queries.ne[1]);
  const size_t count = tokens * node.queries.ne[3];
  std::vector<CellSet>& sets = read_[{node.mask, node.cells}];
  if (sets.size() == count) return sets;
  sets.resize(count);
  const ggml_tensor& mask = *node.mask;
  detail::parallel_for(count, [&](size_t query) {
    const size_t slice = query / tokens;
    const Rows rows(static_cast<const char*>(mask.data) + slice % mask.ne[3] * mask.nb[3],
                    Scalar::float16, tokens, mask.ne[0], static_cast<ptrdiff_t>(mask.nb[1]));
    sets[query] = CellSet::of_mask(rows, query % tokens);
    if (node.cells == nullptr) return;
    const auto* listed = static_cast<const Cell*>(node.cells->data) + slice * rows.dim;
    std::vector<Cell> cells;
    for (Cell column = 0; column < rows.dim; ++column) {
      if (sets[query].has(column)) cells.push_back(listed[column]);
    }
    sets[query] = CellSet(cells);
  });
  return sets;
}

}  // namespace rotaq::llama
