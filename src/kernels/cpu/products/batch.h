// The leading axes of an operand, over which a product repeats.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels/cpu/products/layout.h"

namespace dy2st::kernels::cpu {

// A matrix's strides, in elements.
struct Strides {
  Number row, column;
  auto operator<=>(const Strides&) const = default;
};

// A batch of matrices.
struct Matrices {
  Matrices() = default;
  explicit Matrices(Layout operand) : batch(std::move(operand)) {
    take_axis(columns, strides.column);
    take_axis(rows, strides.row);
  }

  Matrices transposed() const {
    Matrices result = *this;
    std::swap(result.rows, result.columns);
    std::swap(result.strides.row, result.strides.column);
    return result;
  }

  bool is_open() const {
    return rows.is_open || columns.is_open || strides.row.is_open || strides.column.is_open;
  }

  int64_t offset(int64_t item, int64_t row, int64_t column) const {
    return batch.offset_of(item) + row * strides.row + column * strides.column;
  }

  Layout batch;
  Number rows = 1, columns = 1;
  Strides strides{1, 1};

 private:
  void take_axis(Number& size, Number& stride) {
    size = batch.size(batch.shape.size() - 1);
    // The stride of an axis of size 1 is never used, so call it adjacent.
    stride = size == 1 ? Number(1) : batch.stride(batch.shape.size() - 1);
    batch.drop_last();
  }
};

}  // namespace dy2st::kernels::cpu
