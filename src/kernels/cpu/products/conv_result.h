// Where the finished blocks of a convolution go: to the epilogue, or else into the result.
#pragma once

#include <algorithm>

#include "kernels/cpu/product.h"

namespace dy2st::kernels::cpu {

struct ConvResult {
  void take(const Block& block) const {
    if (values == nullptr) return epilogue.function(epilogue.buffers, &block);
    const int64_t first_row = block.batch * filters + block.first_row;
    for (int64_t r = 0; r < block.rows; ++r) {
      std::copy_n(static_cast<const float*>(block.values) + r * block.row_stride, block.columns,
                  values + (first_row + r) * positions + block.first_column);
    }
  }

  float* values;
  Epilogue epilogue;
  int64_t filters, positions;
};

}  // namespace dy2st::kernels::cpu
