// What other rows need of random draws.
#pragma once

#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// What dropout multiplies by: 0 with a probability p under 1, and otherwise 1 / (1 - p). The draws
// are those that eager makes for a tensor with this layout.
Value dropout_factors(const Args& args, const Layout& layout, DType dtype, double p);

}  // namespace dy2st::frameworks::torch
