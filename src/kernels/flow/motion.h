// Chooses where each node runs: before the loops that do not change it, and inside the branch that
// alone needs it.
#pragma once

#include <vector>

#include "kernels/flow/outline.h"

namespace dy2st::kernels::flow {

struct Placed {
  NodeId node;

  // A Cheap node is listed where it can first be inlined, and again where it is stored, if it is.
  bool is_only_inlined = false;
};

// The nodes of each region in the graph's order, without markers and carries.
std::vector<std::vector<Placed>> place_nodes(const Outline& outline);

}  // namespace dy2st::kernels::flow
