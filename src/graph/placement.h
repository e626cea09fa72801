// Finds how a strided tensor lies along the axes of its base.
#pragma once

#include <span>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

struct Placement {
  std::vector<size_t> run_lengths;  // So many adjacent axes of the source are merged into each one.
  IndexMap map;                     // Onto the merged axes.
};

// Merges as few axes as it can prove enough, and assumes nothing. The layout must lie inside.
Placement locate(std::span<const Size> source, const Layout& layout);

bool is_row_major(const Layout& layout);

}  // namespace dy2st::graph
