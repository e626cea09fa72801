#include "frameworks/numpy/operators/arithmetic.h"

#include <cmath>

#include "frameworks/formulas/complex.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/formulas/integers.h"
#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/float_errors.h"
#include "graph/powers_of_two.h"

namespace dy2st::frameworks::numpy::loops {
namespace {

using formulas::abs;
using formulas::equal;
using formulas::kInfinity;
using formulas::not_equal;
using formulas::scalar_like;
using formulas::select;
using formulas::truth;
using graph::Op;

Value integer_like(Value x, int64_t number) { return constant(*x.graph, {x.dtype(), number}); }
Value least_like(Value x) { return integer_like(x, range_of(x.dtype()).least); }

bool reports_wrapping(const Elements& e) {
  return e.path == Path::ScalarOperator && is_integer(e.dtype) &&
         e.recording.errors.reported().overflow;
}

// Whether an Int64 and a constant give an Int64. It takes one comparison where it can.
std::optional<Value> fits_with_constant(Op op, Value x, int64_t c) {
  if (c == INT64_MIN || (op == Op::Mul && c < 0)) return std::nullopt;
  if (c == 0 || (op == Op::Mul && c == 1)) return constant(*x.graph, {DType::Bool, 1});
  if (op == Op::Mul) {
    return (x <= integer_like(x, INT64_MAX / c)) & (x >= integer_like(x, INT64_MIN / c));
  }
  const int64_t step = op == Op::Add ? c : -c;
  return step > 0 ? x <= integer_like(x, INT64_MAX - step) : x >= integer_like(x, INT64_MIN - step);
}

// True only where the integer result of Add, Sub or Mul has not wrapped around.
Value has_not_wrapped(Op op, Value x, Value y, Value result) {
  if (item_size(x.dtype()) < sizeof(int64_t)) {
    return equal(apply(op, cast(x, DType::Int64), cast(y, DType::Int64)),
                 cast(result, DType::Int64));
  }
  if (op != Op::Sub && as_constant(x)) std::swap(x, y);
  const bool is_signed = x.dtype() == DType::Int64;
  if (const auto known = as_constant(y); known && is_signed) {
    if (const auto fits = fits_with_constant(op, x, known->bits)) return *fits;
  }
  if (op == Op::Mul) {
    // A little under the limit, because the floats are rounded.
    const double limit = (is_signed ? 0x1p63 : 0x1p64) * (1 - 0x1p-50);
    return abs(cast(x, DType::Float64) * cast(y, DType::Float64)) < limit;
  }
  if (!is_signed) return op == Op::Add ? x <= result : y <= x;
  const auto differ = [](Value a, Value b) { return apply(Op::Xor, a, b); };
  return (differ(x, result) & differ(y, op == Op::Add ? result : x)) >= 0;
}

Value arithmetic(const Elements& e, Op op) {
  const Value result = watched(e.recording, op, e.x, e.y);
  if (reports_wrapping(e)) demand(has_not_wrapped(op, e.x, e.y, result), "an integer overflows");
  return result;
}

// The formulas fail a check at a zero divisor. Unless NumPy reports that, it gives 0.
Value integer_division(const Elements& e, Value (*formula)(Value, Value)) {
  const std::optional<graph::Scalar> known = as_constant(e.y);
  if (known && known->bits != 0) return formula(e.x, e.y);
  if (e.recording.errors.reported().divide) {
    cover(!known, "an integer is divided by zero");
    return formula(e.x, e.y);
  }
  const Value is_zero = equal(e.y, 0);
  return select(is_zero, 0, formula(e.x, select(is_zero, 1, e.y)));
}

// For integers of up to 32 bits and a divisor above 2, in floats, since those are quick in vectors.
// Half a unit keeps the quotient further from a whole number than rounding can move it.
Value floor_divide_in_floats(Value x, int64_t divisor) {
  const DType real = item_size(x.dtype()) < 4 ? DType::Float32 : DType::Float64;
  const bool is_shifted = x.dtype() == DType::UInt32;
  const Value whole = cast(x, DType::Int32);
  const Value centred = is_shifted
                            ? cast(apply(Op::Xor, whole, least_like(whole)), real) + (0x1p31 + 0.5)
                            : cast(whole, real) + 0.5;
  Value quotient = centred * (1 / static_cast<double>(divisor));
  if (!is_unsigned(x.dtype())) quotient = apply(Op::Floor, quotient);
  return cast(cast(quotient, DType::Int32), x.dtype());
}

// As pow has it, which is not as sqrt at -0 and at minus infinity.
Value root_as_power(Recording& recording, Value x) {
  return watched(recording, Op::Sqrt, select(equal(x, -kInfinity), kInfinity, x + 0.0));
}

// Each product rounds, so longer chains would lose more than pow does.
std::optional<Value> power_by_products(Recording& recording, Value x, double exponent) {
  const auto times = [&](Value a, Value b) { return watched(recording, Op::Mul, a, b); };
  if (exponent == 0) return scalar_like(x, 1);
  if (exponent == 1) return x;
  if (exponent == 2) return times(x, x);
  if (exponent == 3) return times(times(x, x), x);
  if (exponent == 4) return times(times(x, x), times(x, x));
  if (exponent == 0.5) return root_as_power(recording, x);
  if (exponent == 1.5) return times(abs(x), root_as_power(recording, x));
  const auto inverse = [&](Value a) { return watched(recording, Op::Div, scalar_like(a, 1), a); };
  if (exponent == -1) return inverse(x);
  if (exponent == -2) return times(inverse(x), inverse(x));
  if (exponent == -0.5) return inverse(root_as_power(recording, x));
  if (exponent != -1.5) return std::nullopt;
  // One division will do if NumPy takes over where its divisor overflows, and gives a denormal.
  const Value root = root_as_power(recording, x);
  if (!recording.errors.reported().overflow) {
    return watched(recording, Op::Div, inverse(abs(x)), root);
  }
  return watched_result(recording, 1 / times(abs(x), root), {x}, equal(x, 0));
}

Value float_power(const Elements& e) {
  const std::optional<graph::Scalar> known = as_constant(e.y);
  if (e.path == Path::Ufunc && (!known || known->as_float() == 0.5)) {
    // Whether NumPy takes a square root instead depends on its version and on the strides.
    const Value differs = equal(e.x, -kInfinity) | (equal(e.x, 0) & formulas::sign_bit(e.x));
    demand(~(equal(e.y, 0.5) & differs), "a root is taken of -0 or of minus infinity");
  }
  if (!known || std::isinf(known->as_float())) {
    // With AVX-512, NumPy then reports errors that C's pow does not have.
    demand(~formulas::is_infinite(e.y), "a power has an infinite exponent");
  }
  if (known) {
    if (const auto result = power_by_products(e.recording, e.x, known->as_float())) return *result;
  }
  return watched(e.recording, Op::Pow, e.x, e.y);
}

Value complex_power(const Elements& e) {
  constexpr double kMostProducts = 16;
  const std::optional<graph::Scalar> real = as_constant(real_part(e.y));
  const std::optional<graph::Scalar> imaginary = as_constant(imaginary_part(e.y));
  const double n = real && imaginary && imaginary->bits == 0 ? real->as_float() : NAN;
  cover(n >= 1 && n <= kMostProducts && n == std::floor(n), "the exponent is not a small integer");
  // NumPy gives +0 for every kind of zero.
  const Value product = formulas::integer_power(e.x, static_cast<int64_t>(n));
  return among_finite(e, select(~truth(e.x), 0, product));
}

}  // namespace

Value among_finite(const Elements& e, Value result) {
  cover_underflow(e.recording);
  for (const Value z : {e.x, e.y, result}) demand_finite(z);
  return result;
}

Value add(const Elements& e) { return e.dtype == DType::Bool ? e.x | e.y : arithmetic(e, Op::Add); }
Value subtract(const Elements& e) { return arithmetic(e, Op::Sub); }
Value multiply(const Elements& e) {
  return e.dtype == DType::Bool ? e.x & e.y : arithmetic(e, Op::Mul);
}
Value square(const Elements& e) { return watched(e.recording, Op::Mul, e.x, e.x); }

Value negative(const Elements& e) {
  if (reports_wrapping(e)) {
    demand(is_unsigned(e.dtype) ? equal(e.x, 0) : not_equal(e.x, least_like(e.x)),
           "an integer overflows");
  }
  return -e.x;
}

Value absolute(const Elements& e) {
  if (e.dtype == DType::Bool || is_unsigned(e.dtype)) return e.x;
  if (is_complex(e.dtype)) {
    const Value real = real_part(e.x), imaginary = imaginary_part(e.x);
    return checked_result(e.recording, formulas::magnitude(e.x), {real, imaginary});
  }
  if (reports_wrapping(e)) demand(not_equal(e.x, least_like(e.x)), "an integer overflows");
  return abs(e.x);
}

Value divide(const Elements& e) {
  if (!is_complex(e.dtype)) return watched(e.recording, Op::Div, e.x, e.y);
  // The divisor's scale may overflow on the way to a finite result.
  among_finite(e, abs(real_part(e.y)) + abs(imaginary_part(e.y)));
  return among_finite(e, e.x / e.y);
}

Value reciprocal(const Elements& e) {
  const Value one = scalar_like(e.x, 1);
  if (is_integer(e.dtype)) return formulas::truncating_divide(one, e.x);
  return divide({e.recording, one, e.x, e.dtype, e.path});
}

Value floor_divide(const Elements& e) {
  if (is_float(e.dtype)) {
    const Value quotient = formulas::floor_divide(e.x, e.y);
    // A quotient that overflows is invalid as well.
    if (e.recording.errors.reported().invalid) {
      demand(~formulas::is_infinite(quotient) | equal(e.y, 0), "a quotient is infinite");
    }
    return checked_result(e.recording, quotient, {e.x, e.y}, equal(e.y, 0));
  }
  if (const auto n = exponent_of_two(e.y)) return apply(Op::ShiftRight, e.x, integer_like(e.x, *n));
  const std::optional<graph::Scalar> known = as_constant(e.y);
  // Kernels have a quicker way for unsigned bytes.
  if (known && known->bits > 2 && e.x.rank() > 0 && item_size(e.dtype) <= 4 &&
      e.dtype != DType::UInt8) {
    return floor_divide_in_floats(e.x, known->bits);
  }
  if (!is_unsigned(e.dtype) && (!known || known->bits == -1) &&
      e.recording.errors.reported().overflow) {
    demand(not_equal(e.x, least_like(e.x)) | ~equal(e.y, -1), "an integer overflows");
  }
  return integer_division(e, formulas::floor_divide);
}

Value remainder(const Elements& e) {
  if (is_integer(e.dtype)) {
    return exponent_of_two(e.y) ? e.x & (e.y - 1) : integer_division(e, formulas::floor_remainder);
  }
  const Value rest = fmod(e), is_negative = e.y < 0;
  const Value zero = select(is_negative, -0.0, scalar_like(rest, 0));
  const Value shift = select(equal(rest < 0, is_negative), 0, e.y);
  return where(equal(rest, 0), zero, rest + shift);
}

Value fmod(const Elements& e) {
  if (is_float(e.dtype)) return watched(e.recording, Op::Fmod, e.x, e.y);
  return integer_division(e, formulas::truncating_remainder);
}

Value power(const Elements& e) {
  if (is_complex(e.dtype)) return complex_power(e);
  if (is_float(e.dtype)) return float_power(e);
  const std::optional<graph::Scalar> known = as_constant(e.y);
  if (!known) return formulas::integer_power(e.x, e.y);
  cover(known->bits >= 0, "an integer is raised to a negative or a huge power");
  return formulas::integer_power(e.x, known->bits);
}

}  // namespace dy2st::frameworks::numpy::loops
