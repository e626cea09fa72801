// Windows that move over the trailing axes: pooling, and what convolutions are made of.
#pragma once

#include <optional>
#include <vector>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// How a window moves along one axis.
struct Window {
  Size size, stride, padding, dilation;
  Size count;     // Of its positions.
  Size overhang;  // The last position reaches no further than this past the padding.

  Size span() const { return (size - 1) * dilation + 1; }
};
using Windows = std::vector<Window>;

// x as [leading..., counts..., sizes...], with `fill` in the padding.
Value under_windows(Value x, const Windows& windows, graph::Scalar fill);

// The reverse: each element of a result that ends in `sizes` is the sum of those that lie on it.
// The parts are [leading..., sizes of the windows..., counts...].
Value overlap_add(Value parts, const Windows& windows, const Shape& sizes);

Value max_pool(Value x, const Windows& windows);
// Integers are divided with truncation.
Value average_pool(Value x, const Windows& windows, bool counts_padding,
                   std::optional<Size> divisor = {});

// For each trailing axis, the Int64 position of each element of each window, as [leading...,
// counts..., sizes...] or what broadcasts to that. One that is not `inside` stands for nothing.
struct Taps {
  std::vector<Value> positions;
  Value inside;
};
Taps taps_of(Value x, const Windows& windows);
// Windows that cut each axis into so many parts, which overlap where that does not come out even.
Taps adaptive_taps(Value x, const Shape& counts);
// Windows of these sizes. `starts` are [leading..., count], for each axis.
Taps taps_from(const std::vector<Value>& starts, const Shape& sizes);

// Under the windows of adaptive_taps, along the axes from `first`.
Value adaptive_average(Value x, size_t first, const Shape& counts);
Value largest_of(Value x, const Taps& taps);
// The row-major position among the trailing axes of the first that is largest, or of the last NaN.
Value position_of_largest(Value x, const Taps& taps);

}  // namespace dy2st::frameworks::formulas
