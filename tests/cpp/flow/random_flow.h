// Random programs of nested branches and loops, shaped as the recorder shapes them.
#pragma once

#include "plan/random_graph.h"

namespace dy2st::testing {

// Its matrices have about that many rows and columns. There must be a current table of Symbols,
// which is empty.
RandomGraph random_flow(unsigned seed, int64_t height, int64_t width, bool is_symbolic);

}  // namespace dy2st::testing
