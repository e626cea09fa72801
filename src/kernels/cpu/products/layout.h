// An operand as a run finds it, in plain numbers.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/products/number.h"

namespace dy2st::kernels::cpu {

using Numbers = std::vector<int64_t>;

inline int64_t product_of(std::span<const int64_t> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), int64_t{1}, std::multiplies());
}

inline Numbers dense_strides(const Numbers& shape) {
  Numbers strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

// Strides count elements, and may be zero or negative.
struct Layout {
  Number size(size_t axis) const { return {shape[axis], has(open_sizes, axis)}; }
  Number stride(size_t axis) const {
    return Number::stride(strides[axis], has(open_strides, axis));
  }
  bool is_open() const { return (open_sizes | open_strides) != 0; }

  // The offset of the element with this row-major index.
  int64_t offset_of(int64_t item) const {
    if (item == 0) return 0;
    int64_t offset = 0;
    for (size_t a = shape.size() - 1; a > 0; item /= shape[a--]) {
      offset += item % shape[a] * strides[a];
    }
    return offset + item * strides[0];
  }

  void drop_last() {
    shape.pop_back();
    strides.pop_back();
  }

  // Axes 64 apart share a bit, which at worst opens a number without need.
  static uint64_t bit(size_t axis) { return uint64_t{1} << axis % 64; }
  static bool has(uint64_t axes, size_t axis) { return (axes & bit(axis)) != 0; }

  Numbers shape, strides;
  uint64_t open_sizes = 0, open_strides = 0;  // A bit for each axis.
};

inline Layout dense(const Numbers& shape) { return {shape, dense_strides(shape)}; }

}  // namespace dy2st::kernels::cpu
