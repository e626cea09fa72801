// Functions of each element. Operands have one dtype, and broadcast.
#pragma once

#include <limits>

#include "frameworks/layout.h"
#include "graph/autodiff/marks.h"

namespace dy2st::frameworks::formulas {

using graph::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A number of rank 0 with x's dtype.
inline Value scalar_like(Value x, double number) {
  return constant(*x.graph, graph::Scalar::of_float(x.dtype(), number));
}
inline Value size_like(Value x, Size size) { return cast(as_value(*x.graph, size), x.dtype()); }

inline Value abs(Value x) { return apply(Op::Abs, x); }
inline Value sqrt(Value x) { return apply(Op::Sqrt, x); }
inline Value exp(Value x) { return apply(Op::Exp, x); }
inline Value expm1(Value x) { return apply(Op::Expm1, x); }
inline Value log(Value x) { return apply(Op::Log, x); }
inline Value log1p(Value x) { return apply(Op::Log1p, x); }
inline Value tanh(Value x) { return apply(Op::Tanh, x); }
inline Value erf(Value x) { return apply(Op::Erf, x); }
inline Value erfc(Value x) { return apply(Op::Erfc, x); }
inline Value log2(Value x) { return apply(Op::Log2, x); }
inline Value log10(Value x) { return apply(Op::Log10, x); }
inline Value atan2(Value y, Value x) { return apply(Op::Atan2, y, x); }
inline Value sin(Value x) { return apply(Op::Sin, x); }
inline Value cos(Value x) { return apply(Op::Cos, x); }
inline Value equal(Value x, Value y) { return apply(Op::Eq, x, y); }
inline Value equal(Value x, double y) { return equal(x, scalar_like(x, y)); }
inline Value not_equal(Value x, Value y) { return apply(Op::Ne, x, y); }
inline Value truth(Value x) { return cast(x, DType::Bool); }
inline Value select(Value condition, double x, Value y) {
  return where(condition, scalar_like(y, x), y);
}

// The value, with the gradient that another formula for it has.
inline Value differentiated_as(Value value, Value other) {
  return with_gradient(value, other, [](Value g, Value) { return g; });
}

// A step function, whose gradient is zero. A `detached` result would not require grad at all.
inline Value flat(Value value) {
  return with_gradient(value, std::span<const Value>(),
                       [](Value, Value) { return std::vector<Value>(); });
}

// These take Bool as well, ordered false before true.
Value add(Value x, Value y);
Value multiply(Value x, Value y);
Value less(Value x, Value y);
Value less_equal(Value x, Value y);
Value minimum(Value x, Value y);
Value maximum(Value x, Value y);

// Of equals, these keep x, and so the sign of its zero.
inline Value at_least(Value x, double low) { return maximum(scalar_like(x, low), x); }
inline Value at_most(Value x, double high) { return minimum(scalar_like(x, high), x); }

Value is_nan(Value x);
Value is_infinite(Value x);
Value is_finite(Value x);
Value sign(Value x);
Value heaviside(Value x, Value at_zero);  // 0 for a NaN.
// Floor, Ceil, Round or Trunc, which leave integers as they are.
Value rounded(Op op, Value x);

// A zero integer divisor fails a check.
Value truncating_divide(Value x, Value y);
Value floor_divide(Value x, Value y);
Value truncating_remainder(Value x, Value y);
Value floor_remainder(Value x, Value y);

Value reciprocal(Value x);
Value rsqrt(Value x);
Value power(Value x, double exponent);           // For floats.
Value power(Value x, Value exponent);            // The same, for a scalar that may not be constant.
Value integer_power(Value x, int64_t exponent);  // The exponent is not negative.
Value log_add_exp(Value x, Value y);
// A weight of zero hides an infinite logarithm, but not a NaN.
Value times_log(Value weight, Value x);
Value times_log1p(Value weight, Value x);
Value lerp(Value start, Value end, Value weight);
Value is_close(Value x, Value y, Value relative, Value absolute);  // Tolerances, for floats.

}  // namespace dy2st::frameworks::formulas
