// Random graphs whose results are exact, in whatever order their sums are taken.
#pragma once

#include "graph/graph.h"

namespace dy2st::testing {

// Its tensors have up to about `elements` elements.
graph::Graph random_graph(unsigned seed, graph::Size elements);

}  // namespace dy2st::testing
