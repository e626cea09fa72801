#include "frameworks/numpy/float_errors.h"

#include <cmath>
#include <limits>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// NaN for what is not a constant, so that every comparison of it is false.
double known_magnitude(Value x) {
  const std::optional<graph::Scalar> known = as_constant(x);
  return known ? std::fabs(known->as_float()) : NAN;
}

// True where there is no reported error. Nothing if no kind is reported.
std::optional<Value> soundness(Reported reported, Value result,
                               std::initializer_list<Value> operands,
                               std::optional<Value> is_pole) {
  if (!is_pole) reported.divide = reported.overflow;
  if (!reported.divide && !reported.overflow && !reported.invalid) return std::nullopt;
  // The largest finite number if all the operands are finite, and else an infinity or NaN.
  Value worst = scalar_like(*operands.begin(), largest_finite(operands.begin()->dtype()));
  for (const Value x : operands) {
    if (!(known_magnitude(x) < kInfinity)) worst = maximum(worst, abs(x));
  }
  const Value size = abs(cast(result, worst.dtype()));
  if (reported.divide && reported.overflow && reported.invalid) {
    return (size <= worst) | is_nan(worst);
  }
  Value is_error = worst < size;
  if (reported.divide != reported.overflow) {
    is_error = is_error & (reported.divide ? *is_pole : ~*is_pole);
  } else if (!reported.divide) {
    is_error = scalar_like(is_error, 0);
  }
  return ~(reported.invalid ? is_error | (is_nan(result) & ~is_nan(worst)) : is_error);
}

void watch_or_demand(Value result, Value condition) {
  if (as_constant(result) || as_constant(condition)) {
    return demand(condition, "it meets a floating-point error");
  }
  watch(result, condition);
}

// Whether a constant operand rules every error out but underflow.
bool is_harmless(Op op, Value x, Value y) {
  const double a = known_magnitude(x), b = known_magnitude(y);
  const double negligible = negligible_term(x.dtype());
  switch (op) {
    case Op::Add:
    case Op::Sub: return a < negligible || b < negligible;
    case Op::Mul: return (a > 0 && a <= 1) || (b > 0 && b <= 1);
    case Op::Div: return b >= 1 && b < kInfinity;
    default: return op == Op::Atan2;
  }
}

Value watched_complex(Recording& recording, Op op, Value x, Value y) {
  const auto part = [&](Op how, Value a, Value b) { return watched(recording, how, a, b); };
  const Value a = real_part(x), b = imaginary_part(x), c = real_part(y), d = imaginary_part(y);
  if (op != Op::Mul) return make_complex(part(op, a, c), part(op, b, d));
  const Value ac = part(op, a, c), bd = part(op, b, d), ad = part(op, a, d), bc = part(op, b, c);
  const Value real = part(Op::Sub, ac, bd);
  return make_complex(real, part(Op::Add, ad, bc));
}

Value truncated(Recording& recording, Value x, DType dtype) {
  if (x.dtype() == DType::Float16) x = cast(x, DType::Float32);
  if (dtype == DType::UInt32 || dtype == DType::UInt64) {
    // What NumPy makes of the rest depends on which instructions its compiler chose.
    demand((x > -1) & (x < std::ldexp(1, 8 * static_cast<int>(item_size(dtype)))),
           "a number is out of the dtype's range");
    return cast(x, dtype);
  }
  const DType wide = widened(dtype);
  if (recording.errors.reported().invalid) {
    demand(abs(x) < (wide == DType::Int32 ? 0x1p31 : 0x1p63), "a number is too large to cast");
  }
  return cast(cast(x, wide), dtype);
}

// Whether every number of the one dtype is finite in the other, which is a float.
bool is_in_range(DType from, DType to) {
  if (is_float(from)) return item_size(from) <= item_size(to);
  return to != DType::Float16 || item_size(from) == 1 || from == DType::Int16;
}

}  // namespace

double largest_finite(DType dtype) {
  return dtype == DType::Float32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

// Under half the spacing of the largest numbers.
double negligible_term(DType dtype) { return dtype == DType::Float32 ? 0x1p102 : 0x1p969; }

void demand(Value condition, const char* exception) {
  if (possibly(graph::element_count(condition.shape()) > 0))
    cover_at_run_time(condition, exception);
}

void demand_finite(Value x) {
  if (is_float(x.dtype())) demand(is_finite(x), "a number is not finite");
  if (!is_complex(x.dtype())) return;
  const Value is_real_finite = is_finite(real_part(x));
  demand(is_real_finite & is_finite(imaginary_part(x)), "a number is not finite");
}

void cover_underflow(Recording& recording) {
  cover(!recording.errors.reported().underflow, "NumPy is set to report underflow");
}

Value watched(Recording& recording, Op op, Value x) {
  const Value result = apply(op, x);
  const bool is_logarithm = op == Op::Log || op == Op::Log2 || op == Op::Log10;
  if (op != Op::Sqrt && !is_logarithm) cover_underflow(recording);
  if (op == Op::Tanh) return result;
  // Neither overflows, so each of their infinities is a pole.
  if (!is_logarithm && op != Op::Log1p) return watched_result(recording, result, {x});
  return watched_result(recording, result, {x}, constant(*x.graph, {DType::Bool, 1}));
}

Value watched(Recording& recording, Op op, Value x, Value y) {
  if (is_complex(x.dtype())) return watched_complex(recording, op, x, y);
  const Value result = apply(op, x, y);
  if (!is_float(x.dtype())) return result;
  if (op != Op::Add && op != Op::Sub) cover_underflow(recording);
  if (is_harmless(op, x, y)) return result;
  const Reported reported = recording.errors.reported();
  std::optional<Value> is_pole;
  if (reported.divide != reported.overflow && (op == Op::Div || op == Op::Pow)) {
    is_pole = equal(op == Op::Div ? y : x, 0);
  }
  return watched_result(recording, result, {x, y}, is_pole);
}

Value watched_result(Recording& recording, Value result, std::initializer_list<Value> operands,
                     std::optional<Value> is_pole) {
  if (const auto condition = soundness(recording.errors.reported(), result, operands, is_pole)) {
    watch_or_demand(result, *condition);
  }
  return result;
}

Value checked_result(Recording& recording, Value result, std::initializer_list<Value> operands,
                     std::optional<Value> is_pole) {
  cover_underflow(recording);
  if (const auto condition = soundness(recording.errors.reported(), result, operands, is_pole)) {
    demand(*condition, "it meets a floating-point error");
  }
  return result;
}

Value watched_sum(Recording& recording, Value x, const Axes& axes) {
  if (is_complex(x.dtype())) {
    const Value real = watched_sum(recording, real_part(x), axes);
    return make_complex(real, watched_sum(recording, imaginary_part(x), axes));
  }
  const Value total = reduce(Op::Sum, x, axes);
  if (!is_float(x.dtype()) || surely(count_along(x, axes) <= 1)) return total;
  const Reported reported = recording.errors.reported();
  if (!reported.overflow && !reported.invalid) return total;
  // A NaN or an infinity among the terms is no error, but it may hide one.
  const Value may_overflow = is_infinite(sum(select(~is_finite(x), 0, abs(x)), axes));
  const Value may_cancel = is_nan(sum(select(~is_infinite(x), 0, x), axes));
  watch_or_demand(total, is_finite(total) | ~(may_overflow | may_cancel));
  return total;
}

Value watched_total(Recording& recording, Value result) {
  if (!is_float(result.dtype())) return result;
  const Reported reported = recording.errors.reported();
  if (reported.overflow || reported.invalid) watch_or_demand(result, is_finite(result));
  return result;
}

Value checked_cast(Recording& recording, Value x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype || dtype == DType::Bool) return cast(x, dtype);
  if (is_complex(dtype)) {
    const auto part = [&](Value wide) { return checked_cast(recording, wide, widened(dtype)); };
    const Value real = part(real_part(x));
    return make_complex(real, part(imaginary_part(x)));
  }
  cover(!is_complex(from), "an imaginary part is dropped");
  if (is_integer(dtype)) return is_float(from) ? truncated(recording, x, dtype) : cast(x, dtype);
  const Value result = cast(x, dtype);
  if (is_in_range(from, dtype)) return result;
  if (is_float(from)) cover_underflow(recording);
  if (!recording.errors.reported().overflow) return result;
  const Value fits = is_finite(result) | ~is_finite(x);
  if (dtype == DType::Float16) {
    demand(fits, "a number is too large to cast");
  } else {
    watch_or_demand(result, fits);
  }
  return result;
}

}  // namespace dy2st::frameworks::numpy
