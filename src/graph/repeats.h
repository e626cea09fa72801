// Gathers whose result is better made again than kept.
#pragma once

#include "graph/graph.h"

namespace dy2st::graph {

// Whether the node picks whole rows of a tensor, and seems to pick more than that has, as one for
// each edge of a graph does.
inline bool repeats_rows(const Graph& graph, NodeId id) {
  if (graph.op(id) != Op::Gather) return false;
  const std::span<const NodeId> inputs = graph.inputs(id);
  const std::span<const Size> source = graph.shape(inputs[0]), result = graph.shape(id);
  if (source.size() != result.size() || result[0].hint() < source[0].hint()) return false;
  for (size_t axis = 1; axis < source.size(); ++axis) {
    if (!identical(source[axis], 1) && graph.op(inputs[1 + axis]) != Op::Iota) return false;
  }
  return true;
}

}  // namespace dy2st::graph
