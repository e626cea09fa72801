// A batch of matrix products of any size: shares the work out, blocks it for the caches, packs b
// when that pays, and hands finished blocks to the epilogue.
#pragma once

#include <functional>
#include <memory>

#include "kernels/cpu/product.h"
#include "kernels/cpu/products/batch.h"
#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

// Fills panels (see pack.h) with a block of the b that starts at `item`.
using Packer =
    std::function<void(const std::byte* item, Range depth, Range columns, std::byte* panels)>;

// A b that is nowhere in memory as a matrix, such as the patches of an image.
struct ImplicitMatrix {
  int64_t depth_unit;  // It is packed in whole multiples of this many rows.
  std::function<Packer(const Multiply& reader)> make_packer;
};

struct Gemm {
  // Gives the epilogue a finished part, in one block for each of its items. `rows` are counted
  // through the whole batch.
  void finish(const Epilogue& epilogue, const std::byte* values, int64_t row_stride, Range rows,
              Range columns) const;

  Format format;
  Matrices a, b;

  // The rows of the results are counted through the whole batch, and cut into the epilogue's own
  // items of this many rows.
  int64_t epilogue_rows;

  int a_operand = 0;           // Which of the two operands a is.
  bool is_transposed = false;  // Each result is one row, which the epilogue sees as a column.
};

std::unique_ptr<Product> make_gemm(const Gemm& gemm, const ImplicitMatrix* implicit_b = nullptr);

}  // namespace dy2st::kernels::cpu
