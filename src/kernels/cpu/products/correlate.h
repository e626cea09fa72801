// The gradient of a convolution's weight straight from the image, for groups of so few filters that
// copying the patches would cost more than multiplying them. Depthwise is the usual case.
#pragma once

#include <memory>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/window.h"

namespace dy2st::kernels::cpu {

// The window's taps are row-major, and `g` is the gradient of the convolution's result.
std::unique_ptr<Product> make_correlation(Format format, const Window& window, Number image_stride,
                                          const Layout& g, int64_t groups);

}  // namespace dy2st::kernels::cpu
