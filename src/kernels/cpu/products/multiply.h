// The kernel under every product: c = a @ b, or c += a @ b, for blocks that fit in cache.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/products/batch.h"
#include "kernels/cpu/products/kernel.h"

namespace dy2st::kernels::cpu {

enum class Form : uint8_t {
  Outer,  // Lanes are columns: each element of a is broadcast against a row of b.
  Dot,    // Lanes are depth, and are summed at the end. It reads a Linear's weight as it lies.
};

// Memory to fetch while multiplying, so that a later block finds it in cache: runs of `run` bytes
// that start `stride` bytes apart, at up to `lines` cache lines for each step of the inner loop.
struct Lookahead {
  Number run, stride;
  int lines = 0;
  bool has_gaps = false;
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

  // The same, for a function that has the multiplication as one of its parts.
  struct Arguments {
    loop::Value a, b, c, c_stride, rows, columns, depth, accumulate;
  };

  // More rows than this, a power of two apart, would evict each other from a set of the L1 cache.
  static constexpr int kMostRows = 12;

  // Picks the tiles for a product of these sizes. b is read where it lies.
  Multiply(Format format, Form form, int64_t rows, Number columns, Number depth, Strides a,
           Strides b);

  // Cuts that many columns into tiles of at most `limit`.
  void tile_columns(Number count, int limit);

  // Reads b from panels of up to `depth` rows, laid out as pack.h describes.
  void read_panels(Number depth);
  bool reads_panels() const { return panel_stride != 0; }

  // How many times the inner loop runs in a call of these sizes.
  int64_t steps(int64_t row_count, int64_t column_count, int64_t depth) const;

  static constexpr const char* kName = "multiply";
  void emit(loop::Builder& builder) const;
  void emit(const Arguments& arguments) const;  // Without a lookahead.
  auto operator<=>(const Multiply&) const = default;

  Format format;
  Form form;
  int lanes;  // Those of the format, or half as many.
  Tiling rows, columns;
  int chains = 1;           // Copies of a tile that take turns, if it has too few sums of its own.
  int64_t fixed_depth = 0;  // If every call has this depth, which saves some tests.
  int64_t sum_depth;  // The registers sum this much depth, from zero, and are then added to c.
  Strides a, b;
  Number panel_stride;  // From one tile of columns to the next, if b is packed.
  Lookahead lookahead;
  bool prefetches_a = false;  // The next tile's rows, for an `a` that comes from memory.
};

// The cheaper form for a product of these sizes and strides.
Form choose_form(Format format, int64_t rows, int64_t columns, int64_t depth, Strides a, Strides b);

}  // namespace dy2st::kernels::cpu
