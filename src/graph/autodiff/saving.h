// Chooses which values of the forward pass are saved for a backward pass that runs on its own.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace dy2st::graph {

// The backward pass starts at the node `first`, and gives `outputs`. A value that `is_at_hand`
// costs nothing to save. If it also `may_change` unnoticed, no operator's result is made from it
// again. The answer is in order, and has a Bind for each inner symbol to be saved.
std::vector<NodeId> values_to_save(const Graph& graph, NodeId first,
                                   std::span<const NodeId> outputs,
                                   const std::function<bool(NodeId)>& is_at_hand,
                                   const std::function<bool(NodeId)>& may_change);

}  // namespace dy2st::graph
