#include "frameworks/formulas/reductions.h"

#include <cmath>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {
namespace {

// The largest element becomes 0, so that no exponential overflows.
Value below_maximum(Value x, const Axes& axes) {
  return surely(count_along(x, axes) == 0) ? x : x - reduced(Op::Amax, x, axes);
}

}  // namespace

Size count_along(Value x, const Axes& axes) {
  Size count = 1;
  for (size_t axis : axes) count *= x.shape()[axis];
  return count;
}

Value reduced(Op op, Value x, const Axes& axes) {
  if (axes.empty()) return x;
  if (x.dtype() == DType::Bool) return truth(reduce(op, cast(x, DType::Int32), axes));
  return reduce(op, x, axes);
}

Value mean(Value x, const Axes& axes) { return sum(x, axes) / size_like(x, count_along(x, axes)); }

Value all(Value x, const Axes& axes) { return ~any(~truth(x), axes); }

Value any(Value x, const Axes& axes) {
  if (surely(count_along(x, axes) > 0)) return reduced(Op::Amax, truth(x), axes);
  return truth(count_nonzero(x, axes));
}

Value count_nonzero(Value x, const Axes& axes) { return sum(cast(truth(x), DType::Int64), axes); }

Value overall(Value (*formula)(Value, const Axes&), Value x) {
  return reshape(formula(x, axis_range(0, x.rank())), {});
}

Value position_of(Op extreme, Value x, const Axes& axes) {
  const Size count = count_along(x, axes);
  // Narrow positions fill as many vector lanes as 32-bit elements do.
  const bool is_narrow = item_size(x.dtype()) <= 4 && expect(count < INT32_MAX);
  const DType dtype = is_narrow ? DType::Int32 : DType::Int64;
  Value position = constant(*x.graph, {DType::Int64, 0});
  for (size_t axis : axes) {
    position = position * size_like(position, x.shape()[axis]) + iota(*x.graph, shape_of(x), axis);
  }
  Value is_extreme = equal(x, reduced(extreme, x, axes));
  if (is_float(x.dtype())) is_extreme = is_extreme | is_nan(x);
  position = cast(position, dtype);
  const Value candidates = where(is_extreme, position, size_like(position, count));
  return cast(reduced(Op::Amin, candidates, axes), DType::Int64);
}

Value variance(Value x, const Axes& axes, double correction) {
  const Value wide = cast(x, DType::Float64);
  const Value deviation = wide - mean(wide, axes);
  return sum(deviation * deviation, axes) / (size_like(wide, count_along(x, axes)) - correction);
}

Value norm(Value x, const Axes& axes, double order) {
  if (order == 0) return sum(cast(truth(x), x.dtype()), axes);
  const Size count = count_along(x, axes);
  if (surely(count == 1)) return sum(abs(x), axes);
  if (std::isinf(order)) return reduced(order > 0 ? Op::Amax : Op::Amin, abs(x), axes);
  const Value root = power(sum(power(order == 2 ? x : abs(x), order), axes), 1 / order);
  // A lone element is not raised to the power, which could overflow.
  return surely(count != 1) ? root : where(as_value(*x.graph, count == 1), sum(abs(x), axes), root);
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Size count = count_along(x, axes);
  if (surely(count == 0)) return log(sum(x, axes));
  const Value largest = reduced(Op::Amax, x, axes);
  Value shift = select(is_infinite(largest), 0, largest);
  if (possibly(count == 0)) shift = select(as_value(*x.graph, count == 0), 0, shift);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value softmax(Value x, const Axes& axes) {
  const Value weight = exp(below_maximum(x, axes));
  return weight * (1 / sum(weight, axes));
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = below_maximum(x, axes);
  return shifted - log(sum(exp(shifted), axes));
}

Value standardize(Value x, const Axes& axes, double epsilon) {
  const Value deviation = x - mean(x, axes);
  // The mean's rounding error, which a small variance would magnify: equal elements must give 0.
  const Value residue = mean(deviation, axes);
  const Value spread = at_least(mean(deviation * deviation, axes) - residue * residue, 0);
  return (deviation - residue) * rsqrt(spread + epsilon);
}

Value divide_by_rms(Value x, const Axes& axes, double epsilon) {
  return x * rsqrt(mean(x * x, axes) + epsilon);
}

}  // namespace dy2st::frameworks::formulas
