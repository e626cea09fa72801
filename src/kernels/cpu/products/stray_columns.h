// The few columns past the last whole vector of a packed product, such as the 49th of a 7x7 image.
// The Outer form would spend a whole vector on them, so they are turned and take the Dot form.
#pragma once

#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

class StrayColumns {
 public:
  // How many of a product's columns are worth treating so, when its blocks are this deep.
  static int count(Format format, int64_t columns, int64_t depth, Strides a);

  // `others` is the kernel of the other columns.
  StrayColumns(const Multiply& others, int count, Number depth);

  int64_t scratch_bytes() const { return format_.bytes(count_ * turned_stride_); }

  // Both take the call for the other columns of a block that ends with the strays.
  void turn(const Multiply::Call& others, std::byte* scratch) const;
  void multiply(Multiply::Call others, const std::byte* scratch) const;

 private:
  Format format_;
  int count_;
  int64_t tile_, pitch_, panel_stride_, turned_stride_;
  Kernel<Multiply> multiply_;
};

}  // namespace dy2st::kernels::cpu
