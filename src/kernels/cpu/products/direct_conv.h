// Convolution straight from the image, for groups of so few filters that copying the patches would
// cost more than multiplying them. Depthwise convolution is the usual case.
#pragma once

#include <memory>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/kernel.h"
#include "kernels/cpu/products/window.h"

namespace dy2st::kernels::cpu {

constexpr int kMostDirectFilters = 8;

// What each group does. The window's tap_step counts elements of the weight.
struct FilterGroup {
  Format format;
  Window window;
  int filters;
  int64_t filter_stride;

  auto operator<=>(const FilterGroup&) const = default;
};

std::unique_ptr<Product> make_direct_conv(const FilterGroup& group, int64_t images,
                                          int64_t image_stride, int64_t groups);

}  // namespace dy2st::kernels::cpu
