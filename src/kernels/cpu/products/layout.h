// An operand as a run finds it, in plain numbers.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace dy2st::kernels::cpu {

using Numbers = std::vector<int64_t>;

inline int64_t product_of(std::span<const int64_t> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), int64_t{1}, std::multiplies());
}

inline Numbers dense_strides(const Numbers& shape) {
  Numbers strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

// Strides count elements, and may be zero or negative.
//
// A number is *open* if other runs of the plan may find another. Code is generated for only a few
// properties of such a number, such as whether it is 1, and is given its value when it is called.
struct Layout {
  bool size_is_open(size_t axis) const { return (open_sizes >> axis & 1) != 0; }
  bool stride_is_open(size_t axis) const { return (open_strides >> axis & 1) != 0; }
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

  // Without the last `count` axes.
  Layout leading(size_t count) const {
    return {{shape.begin(), shape.end() - count},
            {strides.begin(), strides.end() - count},
            open_sizes,
            open_strides};
  }

  Numbers shape, strides;
  uint64_t open_sizes = 0, open_strides = 0;  // A bit for each axis.
};

inline Layout dense(const Numbers& shape) { return {shape, dense_strides(shape)}; }

}  // namespace dy2st::kernels::cpu
