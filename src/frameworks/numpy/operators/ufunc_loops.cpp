#include "frameworks/numpy/operators/ufunc_loops.h"

#include <algorithm>
#include <numbers>

#include "frameworks/formulas/complex.h"
#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/formulas/integers.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/arithmetic.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;
using Unary = Value (*)(Value);
using Binary = Value (*)(Value, Value);

// These four are for formulas that can meet no error.
template <Unary formula>
Value plain(const Elements& e) {
  return formula(e.x);
}
template <Binary formula>
Value plain(const Elements& e) {
  return formula(e.x, e.y);
}
template <Binary formula>
Value exchanged(const Elements& e) {
  return formula(e.y, e.x);
}
template <Op op>
Value rounding(const Elements& e) {
  return rounded(op, e.x);
}

template <Op op>
Value primitive(const Elements& e) {
  return info(op).arity == 1 ? watched(e.recording, op, e.x) : watched(e.recording, op, e.x, e.y);
}

template <Unary formula>
Value composite(const Elements& e) {
  return checked_result(e.recording, formula(e.x), {e.x});
}

template <Op op>
Value logical(const Elements& e) {
  return apply(op, truth(e.x), truth(e.y));
}

// NumPy's loops for Float16 keep the first of two zeros, and the others the second.
template <Binary formula>
Value extreme(const Elements& e) {
  return e.dtype == DType::Float16 ? formula(e.y, e.x) : formula(e.x, e.y);
}

template <Binary formula>
Value extreme_of_numbers(const Elements& e) {
  if (!is_float(e.dtype)) return formula(e.x, e.y);
  return where(is_nan(e.y), e.x, where(is_nan(e.x), e.y, extreme<formula>(e)));
}

template <Binary formula>
Value log_of_sum(const Elements& e) {
  cover_underflow(e.recording);
  const Reported reported = e.recording.errors.reported();
  const Value result = formula(e.x, e.y);
  // NumPy's own comparisons report a NaN, and its difference may overflow.
  if (reported.invalid) demand(~is_nan(result), "an operand is NaN");
  if (reported.overflow) {
    demand(is_finite(e.x - e.y) | ~is_finite(e.x) | ~is_finite(e.y), "a difference overflows");
  }
  return result;
}

template <bool gives_degrees>
Value angle_conversion(const Elements& e) {
  constexpr double kFactor = gives_degrees ? 180 / std::numbers::pi : std::numbers::pi / 180;
  return watched(e.recording, Op::Mul, e.x, scalar_like(e.x, kFactor));
}

template <Unary formula>
Value of_either_part(const Elements& e) {
  return formula(real_part(e.x)) | formula(imaginary_part(e.x));
}

Value itself(const Elements& e) { return e.x; }
Value inversion(const Elements& e) { return ~e.x; }
Value falsehood(const Elements& e) { return ~truth(e.x); }

Value sign_or_nan(const Elements& e) {
  return is_float(e.dtype) ? where(is_nan(e.x), e.x, sign(e.x)) : sign(e.x);
}

Value inverse_tanh(const Elements& e) {
  return checked_result(e.recording, atanh(e.x), {e.x}, equal(abs(e.x), 1));
}

Value hypotenuse(const Elements& e) {
  return checked_result(e.recording, hypot(e.x, e.y), {e.x, e.y});
}

Value scaled_by_power_of_two(const Elements& e) {
  return checked_result(e.recording, ldexp(e.x, e.y), {e.x});
}

Value unit_step(const Elements& e) { return where(is_nan(e.x), e.x, heaviside(e.x, e.y)); }

Value neighbour(const Elements& e) {
  cover(e.dtype != DType::Float16, "the dtype is float16");
  return checked_result(e.recording, next_after(e.x, e.y), {e.x});
}

Value complex_is_finite(const Elements& e) {
  return is_finite(real_part(e.x)) & is_finite(imaginary_part(e.x));
}

Value complex_rint(const Elements& e) {
  const Value real = rounded(Op::Round, real_part(e.x));
  return make_complex(real, rounded(Op::Round, imaginary_part(e.x)));
}

template <Unary formula>
Value of_complex(const Elements& e) {
  return loops::among_finite(e, formula(e.x));
}

template <Op op>
Value bitwise(Value x, Value y) {
  return apply(op, x, y);
}

constexpr Ufunc kUfuncs[] = {
    {"equal", 2, plain<static_cast<Binary>(equal)>, plain<static_cast<Binary>(equal)>},
    {"not_equal", 2, plain<not_equal>, plain<not_equal>},
    {"less", 2, plain<less>},
    {"less_equal", 2, plain<less_equal>},
    {"greater", 2, exchanged<less>},
    {"greater_equal", 2, exchanged<less_equal>},

    {"add", 2, loops::add, loops::add},
    {"subtract", 2, loops::subtract, loops::subtract},
    {"multiply", 2, loops::multiply, loops::multiply},
    {"divide", 2, loops::divide, loops::divide},
    {"floor_divide", 2, loops::floor_divide},
    {"remainder", 2, loops::remainder},
    {"fmod", 2, loops::fmod},
    {"power", 2, loops::power, loops::power},
    {"float_power", 2, loops::power, loops::power},
    {"negative", 1, loops::negative, loops::negative},
    {"positive", 1, itself, itself},
    {"conjugate", 1, itself, plain<conjugate>},
    {"absolute", 1, loops::absolute, loops::absolute},
    {"fabs", 1, loops::absolute},
    {"square", 1, loops::square, loops::square},
    {"reciprocal", 1, loops::reciprocal, loops::reciprocal},
    {"gcd", 2, plain<gcd>},
    {"lcm", 2, plain<lcm>},

    {"maximum", 2, extreme<maximum>},
    {"minimum", 2, extreme<minimum>},
    {"fmax", 2, extreme_of_numbers<maximum>},
    {"fmin", 2, extreme_of_numbers<minimum>},
    {"sign", 1, sign_or_nan},
    {"heaviside", 2, unit_step},
    {"floor", 1, rounding<Op::Floor>},
    {"ceil", 1, rounding<Op::Ceil>},
    {"trunc", 1, rounding<Op::Trunc>},
    {"rint", 1, rounding<Op::Round>, complex_rint},
    {"isnan", 1, plain<is_nan>, of_either_part<is_nan>},
    {"isinf", 1, plain<is_infinite>, of_either_part<is_infinite>},
    {"isfinite", 1, plain<is_finite>, complex_is_finite},
    {"signbit", 1, plain<sign_bit>},
    {"copysign", 2, plain<copy_sign>},
    {"nextafter", 2, neighbour},
    {"ldexp", 2, scaled_by_power_of_two},

    {"bitwise_and", 2, plain<bitwise<Op::And>>},
    {"bitwise_or", 2, plain<bitwise<Op::Or>>},
    {"bitwise_xor", 2, plain<bitwise<Op::Xor>>},
    {"invert", 1, inversion},
    {"left_shift", 2, plain<shift_left>},
    {"right_shift", 2, plain<shift_right>},
    {"logical_and", 2, logical<Op::And>, logical<Op::And>},
    {"logical_or", 2, logical<Op::Or>, logical<Op::Or>},
    {"logical_xor", 2, logical<Op::Xor>, logical<Op::Xor>},
    {"logical_not", 1, falsehood, falsehood},

    {"sqrt", 1, primitive<Op::Sqrt>, of_complex<complex_sqrt>},
    {"cbrt", 1, composite<cbrt>},
    {"hypot", 2, hypotenuse},
    {"exp", 1, primitive<Op::Exp>, of_complex<complex_exp>},
    {"exp2", 1, composite<exp2>},
    {"expm1", 1, primitive<Op::Expm1>},
    {"log", 1, primitive<Op::Log>, of_complex<complex_log>},
    {"log2", 1, primitive<Op::Log2>},
    {"log10", 1, primitive<Op::Log10>},
    {"log1p", 1, primitive<Op::Log1p>},
    {"logaddexp", 2, log_of_sum<log_add_exp>},
    {"logaddexp2", 2, log_of_sum<log_add_exp2>},
    {"sin", 1, primitive<Op::Sin>, of_complex<complex_sin>},
    {"cos", 1, primitive<Op::Cos>, of_complex<complex_cos>},
    {"tan", 1, composite<tan>, of_complex<complex_tan>},
    {"arcsin", 1, composite<asin>},
    {"arccos", 1, composite<acos>},
    {"arctan", 1, composite<atan>},
    {"arctan2", 2, primitive<Op::Atan2>},
    {"sinh", 1, composite<sinh>, of_complex<complex_sinh>},
    {"cosh", 1, composite<cosh>, of_complex<complex_cosh>},
    {"tanh", 1, primitive<Op::Tanh>, of_complex<complex_tanh>},
    {"arcsinh", 1, composite<asinh>},
    {"arccosh", 1, composite<acosh>},
    {"arctanh", 1, inverse_tanh},
    {"degrees", 1, angle_conversion<true>},
    {"rad2deg", 1, angle_conversion<true>},
    {"radians", 1, angle_conversion<false>},
    {"deg2rad", 1, angle_conversion<false>},
};

}  // namespace

std::span<const Ufunc> all_ufuncs() { return kUfuncs; }

const Ufunc* find_ufunc(std::string_view name) {
  const Ufunc* const found = std::ranges::find(kUfuncs, name, &Ufunc::name);
  return found == std::end(kUfuncs) ? nullptr : found;
}

bool is_comparison(const Ufunc& ufunc) {
  return ufunc.name.ends_with("equal") || ufunc.name == "less" || ufunc.name == "greater";
}

}  // namespace dy2st::frameworks::numpy
