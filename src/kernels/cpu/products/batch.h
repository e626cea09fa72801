// The leading axes of an operand, over which a product repeats.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/cpu/products/layout.h"
#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

// A batch of matrices.
struct Matrices {
  Matrices() = default;
  explicit Matrices(const Layout& operand)
      : batch(operand.leading(2)),
        rows(operand.shape.end()[-2]),
        columns(operand.shape.back()),
        // The stride of an axis of size 1 is never used, so call it adjacent.
        strides{rows == 1 ? 1 : operand.strides.end()[-2],
                columns == 1 ? 1 : operand.strides.back()} {}

  Matrices transposed() const {
    Matrices result = *this;
    std::swap(result.rows, result.columns);
    std::swap(result.strides.row, result.strides.column);
    return result;
  }

  int64_t offset(int64_t item, int64_t row, int64_t column) const {
    return batch.offset_of(item) + row * strides.row + column * strides.column;
  }

  Layout batch;
  int64_t rows = 1, columns = 1;
  Strides strides{1, 1};
};

}  // namespace dy2st::kernels::cpu
