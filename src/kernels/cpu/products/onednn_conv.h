// Convolution by oneDNN, whose lanes are channels and not positions. Its operands and its result
// are reordered on every run, since nothing computed from a weight may be kept.
#pragma once

#include <memory>

#include "kernels/cpu/products/makers.h"

namespace dy2st::kernels::cpu {

// For row-major operands. Null if the build leaves oneDNN out, or it has no kernel for this case.
std::unique_ptr<Product> make_onednn_conv(Isa isa, const Numbers& input, const Numbers& weight,
                                          const Numbers& result, const ConvSteps& options);

}  // namespace dy2st::kernels::cpu
