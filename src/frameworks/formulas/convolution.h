// Convolutions of [N, C, spatial...], in any dtype that has a product.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// As graph::conv. No operand is empty.
Value convolve(Value x, Value weight, const graph::ConvOptions& options);

// The transpose of the convolution with these options whose input ends in `sizes`. The weight is
// [C, O / groups, kernel...].
Value convolve_transposed(Value x, Value weight, const graph::ConvOptions& options,
                          const Shape& sizes);

}  // namespace dy2st::frameworks::formulas
