// Convolution by oneDNN, whose lanes are channels and not positions. Its operands and its result
// are reordered on every run, since nothing computed from a weight may be kept.
#pragma once

#include <memory>

#include "kernels/cpu/product.h"

namespace dy2st::kernels::cpu {

// For row-major operands. Null if the build leaves oneDNN out, or it has no kernel for this case.
std::unique_ptr<Product> make_onednn_conv(Isa isa, const graph::Shape& input,
                                          const graph::Shape& weight, const graph::Shape& result,
                                          const graph::ConvOptions& options);

}  // namespace dy2st::kernels::cpu
