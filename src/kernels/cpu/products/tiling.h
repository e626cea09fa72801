// How an axis is cut into tiles, blocks and workers' shares.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "kernels/cpu/products/number.h"

namespace dy2st::kernels::cpu {

constexpr int64_t ceil_div(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }
constexpr int64_t round_up(int64_t n, int64_t unit) { return ceil_div(n, unit) * unit; }

// The size that cuts `total` into the fewest, and then the most even, pieces of about `limit` at
// most. It is a multiple of `unit`.
constexpr int64_t even_piece(int64_t total, int64_t limit, int64_t unit = 1) {
  const int64_t largest = std::max(limit / unit, int64_t{1}) * unit;
  return round_up(ceil_div(total, ceil_div(total, largest)), unit);
}

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  // The piece of at most `limit` that starts at `at`.
  Range piece(int64_t at, int64_t limit) const { return {at, std::min(at + limit, end)}; }
};

// Whole tiles, then a smaller one of `rest` unless that is 0. Generated code has a body for each
// of the two sizes, so a call may cover any run of whole tiles, and then the rest or not.
struct Tiling {
  Tiling() = default;
  Tiling(int64_t total, int64_t limit) : tile(std::min(total, limit)), rest(total % tile) {}
  auto operator<=>(const Tiling&) const = default;

  // For an axis that lies along the lanes. An open one is ragged: its rest is rounded up to whole
  // vectors, and the last of them is masked at run time.
  static Tiling of_vectors(Number total, int64_t limit, int lanes) {
    if (!total.is_open) return {total, limit};
    Tiling tiling(round_up(total, lanes), limit);
    tiling.rest = static_cast<int>(round_up(total % tiling.tile, lanes));
    tiling.is_ragged = tiling.rest != 0;
    return tiling;
  }

  int tile = 1, rest = 0;
  bool is_ragged = false;
};

}  // namespace dy2st::kernels::cpu
