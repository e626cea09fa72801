// Chooses a matrix product's kernel, and the blocks in which it goes through the caches.
#pragma once

#include "kernels/cpu/products/batch.h"
#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

constexpr int64_t kEpilogueBytes = 8 << 10;  // Of one finished block.

constexpr int64_t kCopiedDepth = 32;  // A copy of a is made in pieces of this many columns.

struct Blocking {
  Multiply kernel;

  // The loops, from the outside in. One call of the kernel takes a strip of rows.
  int64_t rows = 0, columns = 0, depth = 0, strip = 0;

  int stray_columns = 0;  // See stray_columns.h.
  bool copies_a = false;  // Each strip of a is copied, to the strides that the kernel reads.

  bool packs_b() const { return kernel.reads_panels(); }

  // The epilogue should get whole vectors, and the Dot form's tiles are narrower.
  int64_t column_unit() const { return std::max(kernel.columns.tile, kernel.format.lanes()); }
};

// `implicit_unit` is 0 if b is in memory. Otherwise b can only be packed, in multiples of that
// depth.
Blocking choose_blocking(Format format, const Matrices& a, const Matrices& b,
                         int64_t implicit_unit);

}  // namespace dy2st::kernels::cpu
