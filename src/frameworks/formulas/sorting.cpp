#include "frameworks/formulas/sorting.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/formulas/scatters.h"

namespace dy2st::frameworks::formulas {
namespace {

// x moved one place along an axis, after a zero.
Value after_zero(Value x, size_t axis) {
  Shape low(x.rank());
  low[axis] = 1;
  return pad(x, low, Shape(x.rank()), graph::Scalar::of_int(x.dtype(), 0));
}

// Whether each element along the last axis differs from the one before it. The first does.
Value starts_run(Value x) {
  const size_t axis = x.rank() - 1;
  const Value previous = slice(after_zero(x, axis), axis, 0, x.shape()[axis]);
  return not_equal(x, previous) | equal(iota(*x.graph, shape_of(x), axis), 0);
}

Value running_count(Value mask) { return cumsum(cast(mask, DType::Int64), 0); }

}  // namespace

Value nonzero_positions(Value x) {
  const Size most = graph::element_count(x.shape());
  const Size count =
      as_size(overall(count_nonzero, x), std::max<int64_t>(most.hint() / 2, 2), 0, most);
  return nonzero(flattened(truth(x)), count);
}

std::vector<Value> coordinates_of(Value positions, std::span<const Size> shape) {
  std::vector<Value> coordinates(shape.size(), positions);
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Value size = size_like(positions, shape[axis]);
    coordinates[axis - 1] = coordinates[axis] / size;
    coordinates[axis] = coordinates[axis] - coordinates[axis - 1] * size;
  }
  return coordinates;
}

std::vector<Value> nonzero_coordinates(Value x) {
  return coordinates_of(nonzero_positions(x), x.shape());
}

Value has_no_ties(Value sorted) {
  const Value is_tied = ~starts_run(sorted) | (is_nan(sorted) & ~starts_run(is_nan(sorted)));
  return ~overall(any, is_tied);
}

Value has_settled_zeros(Value x, Value chosen) {
  if (!is_float(x.dtype())) return constant(*x.graph, {DType::Bool, 1});
  const Axes row{x.rank() - 1};
  const auto has_zero = [&](double sign) { return any(equal(x, 0) & (sign / x > 0), row); };
  return ~overall(any, any(equal(chosen, 0), row) & has_zero(1) & has_zero(-1));
}

Runs runs_of(Value x) {
  const Value is_start = starts_run(x), starts = nonzero_positions(is_start);
  const Value next = iota(*x.graph, shape_of(starts), 0) + 1;
  const Value ends = where(next < size_like(next, starts.shape()[0]), take(starts, 0, next),
                           size_like(next, x.shape()[0]));
  return {take(x, 0, starts), ends - starts, running_count(is_start) - 1};
}

Value repeated_positions(Value counts) {
  constexpr int64_t kMost = int64_t{1} << 31;
  const Value wide = cast(counts, DType::Int64), total = overall(sum, wide);
  check(overall(all, (wide >= 0) & (wide < kMost)) & (total < kMost));
  const Size length =
      as_size(at_most(at_least(total, 0), kMost), 2 * counts.shape()[0].hint() + 2, 0, kMost);
  // An element's position is the number of runs that have ended by then.
  return cumsum(sums_by_bin(cumsum(wide, 0), scalar_like(wide, 1), length), 0);
}

Value is_among(Value x, Value candidates) {
  const Value matches = equal(with_unit_axes(x, 0, 1), flattened(candidates));
  return reshape(any(matches, {x.rank()}), shape_of(x));
}

}  // namespace dy2st::frameworks::formulas
