// Random graphs whose results are exact, in whatever order their sums are taken.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/arguments.h"

namespace dy2st::testing {

struct RandomGraph {
  graph::Graph graph;
  std::vector<Values> runs;  // Values for its symbols: the least, the largest, and some between.
};

// Its tensors have up to about `elements` elements. It has symbolic sizes if there is a current
// table of Symbols, which must be empty.
RandomGraph random_graph(unsigned seed, int64_t elements);

}  // namespace dy2st::testing
