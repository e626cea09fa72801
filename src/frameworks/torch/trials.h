// What differs between versions and builds of torch, found by trying it once on small tensors.
#pragma once

#include "frameworks/torch/library.h"

namespace dy2st::frameworks::torch {

// Whether clamp, fmin and fmax have the least slope at a kink. In older versions of torch, the
// input gets all of the gradient there.
bool has_least_slopes(const Library& library);
// Whether oneDNN, which has to be enabled, makes NaN of gelu's +inf.
bool gelu_spoils_infinity(const Library& library, graph::DType dtype);
// Whether attention's fused kernel, which has to be enabled, takes operands with three axes.
bool fuses_unbatched_attention(const Library& library);

}  // namespace dy2st::frameworks::torch
