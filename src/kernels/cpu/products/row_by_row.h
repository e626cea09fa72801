// A step that turns each row of one operand into a row of Int64 positions.
#pragma once

#include <utility>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/layout.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {

// Workers share the rows. It takes no epilogue.
template <class Element>
class RowByRow : public Product {
 public:
  RowByRow(Layout operand, int64_t count)
      : length_(operand.shape.back()),
        stride_(operand.strides.back()),
        count_(count),
        rows_(std::move(operand)) {
    rows_.drop_last();
  }

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const final {
    const Range mine = share(product_of(rows_.shape), worker);
    for (int64_t row = mine.begin; row < mine.end; ++row) {
      fill(static_cast<const Element*>(operands[0]) + rows_.offset_of(row),
           static_cast<int64_t*>(result) + row * count_, worker.own);
    }
  }

  size_t shared_bytes() const final { return 0; }
  size_t own_bytes() const override { return 0; }

 protected:
  virtual void fill(const Element* row, int64_t* positions, std::byte* scratch) const = 0;

  const int64_t length_, stride_;  // Of a row of the operand, which may be empty.
  const int64_t count_;            // Of a row of the result.

 private:
  Layout rows_;
};

}  // namespace dy2st::kernels::cpu
