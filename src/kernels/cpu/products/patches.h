// An image as the right operand of a matrix product: a row for each channel and kernel position,
// and a column for each output position. Only the block being multiplied is ever written out.
#pragma once

#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/window.h"

namespace dy2st::kernels::cpu {

// Each axis's tap_step counts rows of the matrix. Columns past the image's own are those of the
// next images, which lie `image_stride` apart.
ImplicitMatrix patches(const Window& window, int64_t image_stride);

}  // namespace dy2st::kernels::cpu
