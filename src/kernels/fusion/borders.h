// A stencil that is written over the grid which it reads would need a copy of that grid first. It
// is cheaper to make the result afresh, from the new part and the border that the Update keeps.
#pragma once

#include "graph/builder.h"

namespace dy2st::kernels::fusion {

// Whether the node is such an Update, or one that leaves little of a constant.
bool is_made_afresh(const graph::Graph& graph, graph::NodeId id);

// Whether it or one of the Updates under it is. It then gains nothing from its base's memory.
bool starts_afresh(const graph::Graph& graph, graph::NodeId id);

// That Update as Concats.
graph::Value within_border(graph::Value update);

}  // namespace dy2st::kernels::fusion
