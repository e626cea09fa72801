// The kernel under every product: c = a @ b, or c += a @ b, for blocks that fit in cache.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/products/kernel.h"

namespace dy2st::kernels::cpu {

enum class Form : uint8_t {
  Outer,  // Lanes are columns: each element of a is broadcast against a row of b.
  Dot,    // Lanes are depth, and are summed at the end. It reads a Linear's weight as it lies.
};

// A matrix's strides, in elements.
struct Strides {
  int64_t row, column;
  auto operator<=>(const Strides&) const = default;
};

// Memory to fetch while multiplying, so that a later block finds it in cache: runs of `run` bytes
// that start `stride` bytes apart, at up to `lines` cache lines for each step of the inner loop.
struct Lookahead {
  int64_t run = 0, stride = 0;
  int lines = 0;
  auto operator<=>(const Lookahead&) const = default;
};

struct Multiply {
  struct Call {
    const std::byte *a, *b;
    std::byte* c;
    int64_t c_stride;  // Between rows, in elements. Columns are adjacent.
    int64_t rows, columns, depth;
    int64_t accumulate;

    // Where the lookahead has got to, which the kernel updates, and its bytes for each step.
    const std::byte* ahead_run;
    int64_t ahead_offset, ahead_step;
  };

  // Picks the tiles for a product of these sizes. b is read where it lies.
  Multiply(Format format, Form form, int64_t rows, int64_t columns, int64_t depth, Strides a,
           Strides b);

  // Reads b from panels of up to `depth` rows, laid out as pack.h describes.
  void read_panels(int64_t depth);

  // How many times the inner loop runs in a call of these sizes.
  int64_t steps(int64_t row_count, int64_t column_count, int64_t depth) const;

  static constexpr const char* kName = "multiply";
  void emit(loop::Builder& builder) const;
  auto operator<=>(const Multiply&) const = default;

  Format format;
  Form form;
  Tiling rows, columns;
  int64_t fixed_depth = 0;  // If every call has this depth, which saves a tiny product some tests.
  int64_t sum_depth;  // The registers sum this much depth, from zero, and are then added to c.
  Strides a, b;
  int64_t panel_stride = 0;  // From one tile of columns to the next, if b is packed.
  Lookahead lookahead;
  bool prefetches_a = false;  // The next tile's rows, for an `a` that comes from memory.
};

// The cheaper form for a product of these sizes and strides.
Form choose_form(Format format, int64_t rows, int64_t columns, int64_t depth, Strides a, Strides b);

}  // namespace dy2st::kernels::cpu
