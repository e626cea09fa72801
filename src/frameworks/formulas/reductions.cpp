#include "frameworks/formulas/reductions.h"

#include <array>
#include <cmath>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {
namespace {

// The largest element becomes 0, so that no exponential overflows.
Value below_maximum(Value x, const Axes& axes) {
  return surely(count_along(x, axes) == 0) ? x : x - reduced(Op::Amax, x, axes);
}

Value plain_norm(Value x, const Axes& axes, double order) {
  const Size count = count_along(x, axes);
  if (surely(count == 1)) return sum(abs(x), axes);
  if (std::isinf(order)) return reduced(order > 0 ? Op::Amax : Op::Amin, abs(x), axes);
  const Value root = power(sum(power(order == 2 ? x : abs(x), order), axes), 1 / order);
  // A lone element is not raised to the power, which could overflow.
  return surely(count != 1) ? root : where(as_value(*x.graph, count == 1), sum(abs(x), axes), root);
}

// Where a norm has a kink, this is the least of its slopes.
Value norm_gradient(Value x, const Axes& axes, double order, Value g, Value length) {
  if (order == 1) return sign(x) * g;
  if (std::isinf(order)) {
    const Value is_extreme = cast(equal(abs(x), length) | is_nan(x), x.dtype());
    return sign(x) * (g / sum(is_extreme, axes) * is_extreme);
  }
  if (order == 2) return g * select(equal(length, 0), 0, x / length);
  const Value part = order < 2 ? sign(x) * power(abs(x), order - 1) : x * power(abs(x), order - 2);
  if (order < 1) return select(equal(x, 0), 0, part) * g * power(length, 1 - order);
  return part * select(equal(length, 0), 0, g / power(length, order - 1));
}

// Whether a value that broadcasts against one of this rank is the same all along an axis of that.
bool is_uniform(std::optional<Value> x, size_t rank, size_t axis) {
  return !x || axis + x->rank() < rank || surely(x->shape()[axis + x->rank() - rank] == 1);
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

Value shared_among_ties(Value chosen, Value x, const Axes& axes) {
  return with_gradient(chosen, x, [&](Value g, Value) {
    const Value is_tied = equal(x, chosen) | (is_nan(x) & is_nan(chosen));
    return select(~is_tied, 0, g / sum(cast(is_tied, x.dtype()), axes));
  });
}

Value variance(Value x, const Axes& axes, double correction) {
  const Value wide = cast(x, DType::Float64), centre = mean(wide, axes), deviation = wide - centre;
  const Value squares = sum(deviation * deviation, axes);
  const Value freedom = size_like(wide, count_along(x, axes)) - correction;
  return with_gradient(squares / freedom, x, [&](Value g, Value) {
    return cast(g * 2 / freedom, x.dtype()) * cast(deviation, x.dtype());
  });
}

Value standard_deviation(Value x, const Axes& axes, double correction) {
  const Value square = variance(x, axes, correction);
  return with_gradient(sqrt(square), square,
                       [](Value g, Value y) { return select(equal(y, 0), 0, g / (2 * y)); });
}

Value norm(Value x, const Axes& axes, double order) {
  if (order == 0) return sum(cast(truth(x), x.dtype()), axes);
  return with_gradient(plain_norm(x, axes, order), x,
                       [&](Value g, Value y) { return norm_gradient(x, axes, order, g, y); });
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Size count = count_along(x, axes);
  if (surely(count == 0)) return log(sum(x, axes));
  const Value largest = reduced(Op::Amax, x, axes);
  Value shift = select(is_infinite(largest), 0, largest);
  if (possibly(count == 0)) shift = select(as_value(*x.graph, count == 0), 0, shift);
  return with_gradient(log(sum(exp(x - shift), axes)) + shift, x,
                       [&](Value g, Value y) { return g * exp(x - y); });
}

Value softmax(Value x, const Axes& axes, bool zeroes_hidden_rows) {
  const Value weight = exp(below_maximum(x, axes));
  Value shares = weight * (1 / sum(weight, axes));
  if (zeroes_hidden_rows) shares = select(equal(reduced(Op::Amax, x, axes), -kInfinity), 0, shares);
  return with_gradient(shares, x, [&](Value g, Value y) { return y * (g - sum(g * y, axes)); });
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = below_maximum(x, axes);
  return with_gradient(shifted - log(sum(exp(shifted), axes)), x,
                       [&](Value g, Value y) { return g - exp(y) * sum(g, axes); });
}

Value standardize(Value x, const Axes& axes, double epsilon, std::optional<Value> weight,
                  std::optional<Value> bias) {
  const Value deviation = x - mean(x, axes);
  // The mean's rounding error, which a small variance would magnify: equal elements must give 0.
  const Value residue = mean(deviation, axes);
  const Value spread = at_least(mean(deviation * deviation, axes) - residue * residue, 0);
  const Value scale = rsqrt(spread + epsilon), normal = (deviation - residue) * scale;
  // Eager adds a bias of zero in place of none, which turns -0.0 into +0.0.
  const std::array inputs{x, weight.value_or(scalar_like(x, 1)), bias.value_or(scalar_like(x, 0))};
  return with_gradient(normal * inputs[1] + inputs[2], inputs, [&](Value g, Value) {
    // The sums along which the parameters do not vary serve all three gradients.
    Axes shared, others;
    for (size_t axis : axes) {
      const bool is_shared = is_uniform(weight, x.rank(), axis) && is_uniform(bias, x.rank(), axis);
      (is_shared ? shared : others).push_back(axis);
    }
    const Value plain = sum(g, shared), aligned = sum(g * normal, shared);
    const auto average = [&](Value sums) {
      return sum(sums * inputs[1], others) / size_like(x, count_along(x, axes));
    };
    const Value centred = g * inputs[1] - average(plain);
    return std::vector{(centred - normal * average(aligned)) * scale, aligned, plain};
  });
}

Value divide_by_rms(Value x, const Axes& axes, double epsilon) {
  return x * rsqrt(mean(x * x, axes) + epsilon);
}

}  // namespace dy2st::frameworks::formulas
