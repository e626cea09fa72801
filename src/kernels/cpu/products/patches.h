// An image as the right operand of a matrix product: a row for each channel and kernel position,
// and a column for each output position. Only the block being multiplied is ever written out.
#pragma once

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/window.h"

namespace dy2st::kernels::cpu {

// Each axis's tap_step counts rows of the matrix.
ImplicitMatrix patches(const Window& window);

}  // namespace dy2st::kernels::cpu
