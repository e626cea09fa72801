// Where the single elements lie that the driver reads and writes by itself.
#pragma once

#include "graph/builder.h"

namespace dy2st::kernels::flow {

// Of a View or an Update: its place among the row-major elements of its first operand.
graph::Layout layout_of(const graph::Graph& graph, graph::NodeId id);

// With another size in place of a symbol. Throws SizeOverflow.
graph::Size substituted(graph::Size size, graph::Size symbol, graph::Size value);

}  // namespace dy2st::kernels::flow
