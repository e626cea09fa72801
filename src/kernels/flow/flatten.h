// Speeds up the innermost loops that work on single elements. One whose trips are independent
// becomes work on vectors. In any other, small branches that the data decide become choices.
#pragma once

#include <optional>

#include "kernels/flow/outline.h"

namespace dy2st::kernels::flow {

// Gives nothing if no loop suits.
std::optional<graph::Graph> flatten_loops(const Outline& outline);

}  // namespace dy2st::kernels::flow
