// Chooses where each node runs: before the loops that do not change it, and inside the branch that
// alone needs it.
#pragma once

#include <vector>

#include "kernels/flow/outline.h"

namespace dy2st::kernels::flow {

// The nodes of each region in the graph's order, without markers and carries.
std::vector<std::vector<NodeId>> place_nodes(const Outline& outline);

}  // namespace dy2st::kernels::flow
