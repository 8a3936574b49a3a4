#include "index/cells.h"

#include <algorithm>
#include <cmath>

#include "simd/floats.h"

namespace rotaq::detail {

void Cells::write(ByteWriter& writer) const {
  writer.put_array(starts);
  writer.put_array(radii);
  space.write(writer);
  centroids.write(writer);
}

Cells Cells::read(ByteReader& reader, size_t rows, size_t rotated_dim) {
  Cells cells;
  cells.starts = reader.get_array<std::vector<uint32_t>>();
  cells.radii = reader.get_array<std::vector<float>>();
  reader.expect(cells.size() > 0 && cells.size() % kPanelRows == 0 &&
                    cells.starts.size() == cells.size() + 1 && cells.starts.front() == 0 &&
                    cells.starts.back() == rows && std::ranges::is_sorted(cells.starts) &&
                    std::isfinite(norm(cells.radii.data(), cells.size())),
                "the bounds of its partitions");
  cells.space = Subspace::read(reader, rotated_dim);
  cells.centroids = Router::read(reader, cells.size(), cells.space.size());
  return cells;
}

}  // namespace rotaq::detail
