// Drops the checks and choices whose conditions follow from what is known of integer scalars.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace dy2st::kernels::flow {

// Gives nothing if there are none.
std::optional<graph::Graph> fold_by_ranges(const graph::Graph& graph);

}  // namespace dy2st::kernels::flow
