// The leading axes of an operand, over which a product repeats.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

// The offset in elements of the item with this row-major index.
inline int64_t offset_of(const Strided& axes, int64_t item) {
  if (item == 0) return 0;
  int64_t offset = 0;
  for (size_t a = axes.shape.size() - 1; a > 0; item /= axes.shape[a--]) {
    offset += item % axes.shape[a] * axes.strides[a];
  }
  return offset + item * axes.strides[0];
}

// A batch of matrices.
struct Matrices {
  Matrices() = default;
  explicit Matrices(const Strided& operand)
      : batch{{operand.shape.begin(), operand.shape.end() - 2},
              {operand.strides.begin(), operand.strides.end() - 2}},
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
    return offset_of(batch, item) + row * strides.row + column * strides.column;
  }

  Strided batch;
  int64_t rows = 1, columns = 1;
  Strides strides{1, 1};
};

}  // namespace dy2st::kernels::cpu
