// Writing by index. Indices are Int64 and in range, and writes to one place happen in their order.
#pragma once

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

using graph::Combine;

// x with source[i, j] combined into x[i, index[i, j]], for axis 1. The index has the source's
// shape, which but for that axis is no larger than x's.
Value scatter_along(Value x, size_t axis, Value index, Value source,
                    Combine combine = Combine::Replace);
// The same into x[i, index[j]], for a vector of indices.
Value scatter_slices(Value x, size_t axis, Value index, Value source,
                     Combine combine = Combine::Replace);

// The same along the first axis, for indices whose grouping is known.
Value scatter_grouped(Value x, Value index, const graph::Grouping& grouping, Value source,
                      Combine combine);

// For each of `count` bins, the sum of the weights that a vector sends there. Here an index that is
// out of range is skipped. The weights broadcast.
Value sums_by_bin(Value bins, Value weights, Size count);

}  // namespace dy2st::frameworks::formulas
