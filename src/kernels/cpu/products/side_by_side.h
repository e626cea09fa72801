// Convolves a batch of small images as one matrix product, whose columns are the positions of all
// of them. That fills the lanes, and reads the filters once.
#pragma once

#include <memory>

#include "kernels/cpu/product.h"

namespace dy2st::kernels::cpu {

// `wide` gives [filters, images * positions], which this turns into [images, filters, positions].
std::unique_ptr<Product> split_into_images(std::unique_ptr<Product> wide, int64_t filters,
                                           int64_t positions);

}  // namespace dy2st::kernels::cpu
