// The matrix products within one head of attention, forward and backward.
#pragma once

#include "kernels/cpu/products/batch.h"
#include "kernels/cpu/products/pack.h"

namespace dy2st::kernels::cpu {

constexpr int64_t kQueryBlock = 48;

// Its right operand is read in place, or packed once for each head. A call may take any multiple
// of kQueryBlock rows, and then the last ones or not.
class HeadProduct {
 public:
  HeadProduct(Multiply spec, int64_t rows, const Matrices& right, bool packs);

  // What to ask the kernel for, to get `count` columns from `first`.
  int64_t tiled(int64_t first, int64_t count) const {
    return std::min(round_up(count, column_tile_), columns_ - first);
  }

  int64_t panel_bytes() const {
    return format_.bytes(panel_stride_ * ceil_div(right_.columns, column_tile_));
  }

  // Returns the matrix that at() takes.
  const std::byte* prepare(const void* operand, int64_t head, std::byte* panels) const;

  const std::byte* at(const std::byte* matrix, int64_t row, int64_t column) const {
    return matrix + format_.bytes(pack_ ? column / column_tile_ * panel_stride_ + row * pitch_
                                        : right_.offset(0, row, column));
  }

  Kernel<Multiply> multiply;

 private:
  Format format_;
  Matrices right_;
  Kernel<Pack> pack_;
  int64_t column_tile_, columns_, pitch_ = 0, panel_stride_ = 0;
};

// An operand times the transpose of another.
HeadProduct scoring(Format format, const Matrices& q, const Matrices& keys);
// A block of scores, or its transpose, times an operand.
HeadProduct weighting(Format format, int64_t rows, Strides scores, const Matrices& v);

}  // namespace dy2st::kernels::cpu
