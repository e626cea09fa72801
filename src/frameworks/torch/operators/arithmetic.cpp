// Arithmetic, rounding, and the parts of floats.
#include <array>
#include <cmath>
#include <numbers>

#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/formulas/integers.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/reductions.h"
#include "frameworks/torch/promotion.h"
#include "graph/autodiff/primitives.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

template <Op op>
Value rounding(Value x) {
  return rounded(op, x);
}

Operand record_add(const Args& args) {
  const Elementwise x(args, Domain::All);
  return x.result(add(x[0], scaled(x[1], args, "alpha")));
}

Operand subtract(const Args& args, Args::Name from, Args::Name amount) {
  for (const Operand* operand : args.array_operands()) {
    require(result_type(args.recording, {&operand, 1}) != DType::Bool, "an operand is bool");
  }
  const Elementwise x(args, Domain::Numbers, {&args[from], &args[amount]});
  return x.result(x[0] - scaled(x[1], args, "alpha"));
}

Operand record_divide(const Args& args) {
  if (!args.has("rounding_mode")) return binary(Domain::Reals, primitive<Op::Div>)(args);
  if (args.text("rounding_mode") == "trunc")
    return binary(Domain::Numbers, truncating_divide)(args);
  require(args.text("rounding_mode") == "floor", "the rounding mode is unknown");
  return binary(Domain::Numbers, floor_divide)(args);
}

// Eager looks for its special cases before it rounds the exponent, and for float16 has no roots.
Value number_power(const Args& args, Value x, DType dtype) {
  const Value exponent = args.value_as(args["exponent"], dtype);
  if (dtype != DType::Float64) {
    const Value given = args.value_as(args["exponent"], DType::Float64);
    const Value is_root = equal(abs(exponent), 0.5);
    const Value is_exact = equal(cast(exponent, DType::Float64), given);
    cover_at_run_time(is_exact | ~(is_root | equal(exponent, 0)),
                      "the exponent rounds to a special one");
    if (dtype == DType::Float16) {
      const std::optional<graph::Scalar> known = as_constant(is_root);
      if (!known || known->as_int() != 0) return apply(Op::Pow, x, exponent);
    }
  }
  return power(x, exponent);
}

Operand record_number_power(const Args& args) {
  const std::vector operands{&args["input"], &args["exponent"]};
  const Elementwise x(args, computation_type(args, Domain::Numbers, operands), {operands[0]});
  if (is_float(x.dtype())) return x.result(number_power(args, x[0], x.dtype()));
  const graph::Scalar exponent = args.number("exponent");
  require(exponent.as_int() >= 0, "an integer is raised to a negative power");
  return x.result(integer_power(x[0], converted(exponent, x.dtype()).as_int()));
}

Value tensor_power(Value x, Value exponent) {
  if (is_float(x.dtype())) return apply(Op::Pow, x, exponent);
  // The reciprocal of an integer is truncated.
  return select((exponent < 0) & not_equal(x, scalar_like(x, 1)) & truth(x + 1), 0,
                integer_power(x, where(exponent < 0, exponent & 1, exponent)));
}

Operand record_tensor_power(const Args& args) {
  const Elementwise x(args, Domain::Numbers);
  const Value base = x[0], exponent = x[1];
  Value y = tensor_power(base, exponent);
  if (const DType given = args.tensor("exponent").dtype; is_half(given)) {
    // Eager lowers the exponent in its own dtype, which may round it to an integer.
    y = with_gradient(y, std::array{base, exponent}, [&](Value g, Value result) {
      const Value lowered = cast(cast(exponent, given) - 1, base.dtype());
      return std::vector{graph::base_gradient(g, base, exponent, lowered),
                         graph::exponent_gradient(g, base, exponent, result)};
    });
  }
  return saved(args, x.result(y));
}

Operand record_power_of_number(const Args& args) {
  const DType dtype = computation_type(args, Domain::Numbers, args.array_operands());
  const Value base = args.value_as(args["self"], dtype);
  return saved(args, args.result(tensor_power(base, args.value_as(args["exponent"], dtype))));
}

Operand record_float_power(const Args& args) {
  cover(!args.is_in_place() || args.input().dtype == DType::Float64, "the input is not float64");
  const Elementwise x(args, DType::Float64, args.array_operands());
  for (const char* name : {"input", "exponent"}) {
    const bool is_as_given =
        args[name].kind == Kind::Tensor && args.tensor(name).dtype == DType::Float64;
    if (is_as_given && !(args.is_in_place() && &args[name] == &args["input"])) save(args, name);
  }
  if (args["exponent"].kind == Kind::Tensor) return saved(args, x.result(tensor_power(x[0], x[1])));
  return x.result(power(x[0], args.value_as(args["exponent"], DType::Float64)));
}

Operand record_square(const Args& args) {
  const DType dtype = args.input().dtype;
  const Elementwise x(args, dtype == DType::Bool ? DType::Int64 : dtype, args.array_operands());
  return x.result(is_float(dtype) ? power(x[0], 2) : x[0] * x[0]);
}

Operand record_lerp(const Args& args) {
  const DType dtype = args.floats("input").dtype();
  args.value_of("end", dtype);
  if (args["weight"].kind == Kind::Tensor) args.value_of("weight", dtype);
  const Elementwise x(args, Domain::Floats);
  save(args, "weight");
  if (needs_gradient(args, "weight")) {
    save(args, "end");
    if (!args.is_in_place()) save(args, "input");
  }
  return x.result(lerp(x[0], x[1], args.value_as(args["weight"], dtype)));
}

// Eager finds each element's gradients before it sums over what is broadcast, as a rule does. That
// shows where they are infinite.
template <bool divides>
Operand record_sum_with_term(const Args& args) {
  if (divides) args.floats("tensor1");
  const Elementwise x(args, divides ? Domain::Floats : Domain::Numbers);
  save_factors(args, "tensor1", "tensor2");
  const auto weighted = [&](Value y) { return scaled(y, args, "value"); };
  const Value top = weighted(x[1]), other = x[2];
  const Value sum = x[0] + (divides ? top / other : top * other);
  return x.result(with_gradient(sum, std::array{x[0], x[1], other}, [&](Value g, Value) {
    if (!divides) return std::vector{g, g * weighted(other), g * top};
    return std::vector{g, g * (weighted(scalar_like(g, 1)) / other), -g * (top / (other * other))};
  }));
}

Value rounded_to_decimals(Value x, const Args& args) {
  const int64_t decimals = args.integer("decimals");
  const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return flat(decimals < 0 ? rounded(Op::Round, x / unit) * unit
                           : rounded(Op::Round, x * unit) / unit);
}

Operand record_ldexp(const Args& args) {
  const Tensor &input = args.input(), &other = args.tensor("other");
  // Eager's strides depend on its version and on the exponent's dtype.
  cover(is_surely_plain(input.layout) && is_surely_plain(other.layout),
        "an operand is not contiguous");
  cover(other.dtype != DType::Bool, "the exponent is bool");
  const Elementwise x(args, Domain::Reals);
  if (!is_float(input.dtype) || is_float(other.dtype)) {
    // The power is rounded to its own dtype.
    cover(!is_float(other.dtype) || other.dtype == x.dtype(), "the operands' dtypes differ");
    const Value power = exp2(x[1]);
    return x.result(with_gradient(x[0] * power, std::array{x[0], x[1]}, [&](Value g, Value y) {
      return std::vector{g * power, g * y * std::numbers::ln2};
    }));
  }
  cover(fits_into(other.shape(), input.shape()), "eager warns of resizing its result");
  const Value exponent = args.value_as(args["other"], DType::Int64);
  // Older versions multiply by a float32 power of two.
  check((exponent > -127) & (exponent < 128));
  return x.result(ldexp(x[0], exponent));
}

Operand record_frexp(const Args& args) {
  const auto [mantissa, exponent] = frexp(args.floats("input"));
  const Shape strides = preserved_strides(args.input().layout);
  return named_tuple(args, "frexp",
                     {args.result(mantissa, strides), saved(args, args.result(exponent, strides))});
}

Recorder remainder_by(Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    if (args["input"].kind != Kind::Tensor) forbid_gradient(args, "other");  // Eager has none.
    save_each(args, {"other"});
    return binary(Domain::Numbers, formula)(args);
  };
}

Operand record_copysign(const Args& args) {
  save_each(args, {"input"});
  return binary(Domain::Reals, copy_sign)(args);
}

Operand record_heaviside(const Args& args) {
  require(args.tensor("values").dtype == args.input().dtype, "the operands' dtypes differ");
  return binary(Domain::All, heaviside)(args);
}

Recorder of_integers(Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    const Elementwise x(args, Domain::Bits);
    require(x.dtype() != DType::Bool, "the operands are bool");
    return x.result(formula(x[0], x[1]));
  };
}

}  // namespace

Rows arithmetic_rows() {
  using enum Domain;
  const std::string either = kTwoOperands, alpha = either + ", Scalar alpha=1";
  const std::string three = "Tensor input, Tensor tensor1, Tensor tensor2, *, Scalar value=1, out";
  return {
      {"add add_ __add__ __radd__ __iadd__", alpha, record_add},
      {"sub sub_ subtract subtract_ __sub__ __isub__", alpha,
       [](const Args& a) { return subtract(a, "input", "other"); }},
      {"rsub", "Tensor input, Operand other, *, Scalar alpha=1",
       [](const Args& a) { return subtract(a, "other", "input"); }},
      {"mul mul_ multiply multiply_ __mul__ __rmul__ __imul__", either, binary(All, multiply)},
      {"div div_ divide divide_ __truediv__ __idiv__", either + ", str rounding_mode=None",
       record_divide},
      {"true_divide true_divide_", either, record_divide},
      {"floor_divide floor_divide_ __ifloordiv__", either, binary(Numbers, floor_divide)},
      {"remainder remainder_ __mod__ __imod__", either, remainder_by(floor_remainder)},
      {"fmod fmod_", kBinary, remainder_by(truncating_remainder)},
      {"pow pow_", "Tensor input, Scalar exponent, *, out", record_number_power},
      {"pow pow_", "Tensor input, Tensor exponent, *, out", record_tensor_power},
      {"torch.pow", "Operand self, Tensor exponent", record_power_of_number},
      {"float_power float_power_", "Tensor input, Scalar exponent, *, out", record_float_power},
      {"float_power float_power_", "Tensor input, Tensor exponent, *, out", record_float_power},
      {"addcmul addcmul_", three, record_sum_with_term<false>},
      {"addcdiv addcdiv_", three, record_sum_with_term<true>},
      {"lerp lerp_", "Tensor input, Tensor end, Scalar weight, *, out", record_lerp},
      {"lerp lerp_", "Tensor input, Tensor end, Tensor weight, *, out", record_lerp},
      {"gcd gcd_", kTwoTensors, of_integers(gcd)},
      {"lcm lcm_", kTwoTensors, of_integers(lcm)},
      {"bitwise_left_shift bitwise_left_shift_ __lshift__", kBinary, of_integers(shift_left)},
      {"bitwise_right_shift bitwise_right_shift_ __rshift__", kBinary, of_integers(shift_right)},

      {"neg neg_ negative negative_", kUnary, unary(Numbers, [](Value x) { return -x; })},
      {"abs abs_ absolute absolute_", kUnary, unary(Numbers, formulas::abs)},
      {"sign sign_ sgn sgn_", kUnary, unary(All, sign)},
      {"square square_", kUnary, record_square},
      {"floor floor_", kUnary, unary(Numbers, rounding<Op::Floor>)},
      {"ceil ceil_", kUnary, unary(Numbers, rounding<Op::Ceil>)},
      {"round round_", kUnary, unary(Numbers, rounding<Op::Round>)},
      {"trunc trunc_ fix fix_", kUnary, unary(Numbers, rounding<Op::Trunc>)},
      {"frac frac_", kUnary,
       unary(Floats, [](Value x) { return x - flat(rounded(Op::Trunc, x)); })},
      {"reciprocal reciprocal_", kUnary, unary(Reals, reciprocal)},
      {"round round_", "Tensor input, *, int decimals, out", unary(Floats, rounded_to_decimals)},
      {"_special.special_round", kUnary, unary(Floats, rounding<Op::Round>)},
      {"deg2rad deg2rad_", kUnary,
       like_input(Reals, [](Value x, const Args&) { return x * (std::numbers::pi / 180); })},
      {"rad2deg rad2deg_", kUnary,
       like_input(Reals, [](Value x, const Args&) { return x * (180 / std::numbers::pi); })},
      {"heaviside heaviside_", "Tensor input, Tensor values, *, out", record_heaviside},

      {"copysign copysign_", kBinary, record_copysign},
      {"nextafter nextafter_", kTwoTensors, binary(Floats, next_after)},
      {"ldexp", "Tensor input, Tensor other", record_ldexp},
      {"frexp", kBare, record_frexp},
  };
}

}  // namespace dy2st::frameworks::torch
