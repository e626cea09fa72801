// Comparing, choosing and classifying, and logic.
#include <array>
#include <limits>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/trials.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

template <Op op>
Value logical(Value x, Value y) {
  return apply(op, truth(x), truth(y));
}

// A tie with one bound is split. If the bounds cross, the upper one is the result.
Value between_tensors(Value x, Value low, Value high) {
  return with_gradient(
      minimum(high, maximum(low, x)), std::array{x, low, high}, [&](Value g, Value) {
        const auto ties = [&](Value bound) { return equal(x, bound) & (low < high); };
        const auto share = [&](Value bound, Value wins) {
          return where(wins, g, select(~ties(bound), 0, g / 2));
        };
        return std::vector{
            select((x < low) | (x > high), 0, where(ties(low) | ties(high), g / 2, g)),
            share(low, (x < low) & (low <= high)),
            share(high, ((x > high) & (low <= high)) | (low > high))};
      });
}

void require_least_slopes(const Args& args) {
  for (const char* name : {"input", "other", "min", "max"}) {
    cover(!needs_gradient(args, name) || has_least_slopes(args.recording.library),
          "this gradient is not covered");
  }
}

Operand record_clamp(const Args& args) {
  std::vector operands{&args["input"]};
  for (const char* bound : {"min", "max"}) {
    if (args.has(bound)) operands.push_back(&args[bound]);
  }
  require(operands.size() > 1, "there is no bound");
  const bool takes_bool = operands.size() == 2 && operands[1]->kind == Kind::Tensor;
  const Elementwise x(args,
                      computation_type(args, takes_bool ? Domain::All : Domain::Numbers, operands),
                      args.array_operands());
  const auto bound = [&](Args::Name name) {
    return args.has(name) ? std::optional(args.value_as(args[name], x.dtype())) : std::nullopt;
  };
  const std::optional<Value> low = bound("min"), high = bound("max");
  if (operands[1]->kind != Kind::Tensor) return x.result(clamped(args, x[0], low, high));
  require_least_slopes(args);
  if (low && high) return x.result(between_tensors(x[0], *low, *high));
  return x.result(low ? maximum(*low, x[0]) : minimum(high.value(), x[0]));
}

// `min` and `max` stand for reductions too, so the list of what is saved cannot say this.
Recorder extreme_of_two(Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    for (const char* name : {"input", "other"}) save(args, name);
    const Elementwise x(args, Domain::All);
    return x.result(formula(x[1], x[0]));  // Of equals, eager keeps the first.
  };
}

// A NaN loses to any number.
template <bool takes_larger>
Operand record_extreme_number(const Args& args) {
  const Elementwise both(args, Domain::All);
  const Value x = both[0], y = both[1];
  require_least_slopes(args);
  const Value takes_y = (takes_larger ? less(x, y) : less(y, x)) | is_nan(x);
  // Between zeros, eager's kernel for bfloat16 alone takes the second.
  const Value chosen =
      where(both.dtype() == DType::BFloat16 ? takes_y | equal(x, y) : takes_y, y, x);
  return both.result(with_gradient(chosen, std::array{x, y}, [&](Value g, Value) {
    const Value is_y = takes_y & ~is_nan(y), tied = equal(x, y), share = where(tied, g / 2, g);
    return std::vector{select(is_y, 0, share), select(~(is_y | tied), 0, share)};
  }));
}

Operand record_where(const Args& args) {
  cover(args.tensor("condition").dtype == DType::Bool, "the condition is not bool");
  Elementwise x(args, Domain::All, {&args["input"], &args["other"]});
  const Value condition = x.add_condition(args["condition"]);
  return x.result(where(condition, x[0], x[1]));
}

// Eager answers for integers by filling a tensor made like the input.
template <Value (*formula)(Value)>
Operand record_classification(const Args& args) {
  if (is_float(args.input().dtype)) return unary(Domain::All, formula)(args);
  return args.result(formula(args.value("input")), preserved_strides(args.input().layout));
}

template <int sign>
Value is_infinite_towards(Value x) {
  return is_infinite(x) & less(scalar_like(x, 0), is_float(x.dtype()) ? x * sign : x);
}

Value is_negative(Value x) {
  return is_float(x.dtype()) ? sign_bit(x) : less(x, scalar_like(x, 0));
}

Operand record_isclose(const Args& args) {
  require(args.tensor("other").dtype == args.input().dtype, "the operands' dtypes differ");
  const Elementwise x(args, Domain::All);
  const DType dtype = is_float(x.dtype()) ? x[0].dtype() : args.recording.default_dtype();
  const auto tolerance = [&](Args::Name name) {
    cover_at_run_time(args.value_as(args[name], DType::Float64) >= 0, "a tolerance is negative");
    return args.value_as(args[name], dtype);
  };
  const Value is_near =
      is_close(cast(x[0], dtype), cast(x[1], dtype), tolerance("rtol"), tolerance("atol"));
  return x.result(args.flag("equal_nan") ? is_near | (is_nan(x[0]) & is_nan(x[1])) : is_near);
}

Value nan_to_num(Value x, const Args& args) {
  if (!is_float(x.dtype())) return x;
  const Value infinity = cast(scalar_like(x, kInfinity), args.input().dtype);
  const double largest = as_constant(next_after(infinity, -infinity)).value().as_float();
  const auto replacement = [&](Args::Name name, double otherwise) {
    return args.has(name) ? parameter(x, args, name) : scalar_like(x, otherwise);
  };
  const Value y = where(is_nan(x), replacement("nan", 0),
                        where(equal(x, kInfinity), replacement("posinf", largest),
                              where(equal(x, -kInfinity), replacement("neginf", -largest), x)));
  return with_gradient(y, x, [&](Value g, Value) { return g * cast(is_finite(x), x.dtype()); });
}

}  // namespace

Rows logic_rows() {
  using enum Domain;
  return {
      {"eq eq_ __eq__", kBinary, binary(All, equal)},
      {"ne ne_ not_equal not_equal_ __ne__", kBinary, binary(All, not_equal)},
      {"lt lt_ less less_ __lt__", kBinary, binary(All, less)},
      {"le le_ less_equal less_equal_ __le__", kBinary, binary(All, less_equal)},
      {"gt gt_ greater greater_ __gt__", kBinary,
       binary(All, [](Value x, Value y) { return less(y, x); })},
      {"ge ge_ greater_equal greater_equal_ __ge__", kBinary,
       binary(All, [](Value x, Value y) { return less_equal(y, x); })},
      {"minimum min", kTwoTensors, extreme_of_two(minimum)},
      {"maximum max", kTwoTensors, extreme_of_two(maximum)},
      {"fmin", kTwoTensors, record_extreme_number<false>},
      {"fmax", kTwoTensors, record_extreme_number<true>},
      {"clamp clamp_ clip clip_", "Tensor input, Scalar min=None, Scalar max=None, *, out",
       record_clamp},
      {"clamp clamp_ clip clip_", "Tensor input, Tensor min=None, Tensor max=None, *, out",
       record_clamp},
      {"clamp_min clamp_min_", "Tensor input, Scalar min, *, out", record_clamp},
      {"clamp_min clamp_min_", "Tensor input, Tensor min, *, out", record_clamp},
      {"clamp_max clamp_max_", "Tensor input, Scalar max, *, out", record_clamp},
      {"clamp_max clamp_max_", "Tensor input, Tensor max, *, out", record_clamp},
      {"torch.where", "Tensor condition, Operand input, Operand other", record_where},
      {".where", "Tensor input, Tensor condition, Operand other", record_where},
      {"isnan", kBare, unary(All, is_nan)},
      {"isinf", kBare, record_classification<is_infinite>},
      {"isfinite", kBare, record_classification<is_finite>},
      {"isposinf", kUnary, unary(All, is_infinite_towards<1>)},
      {"isneginf", kUnary, unary(All, is_infinite_towards<-1>)},
      {"signbit", kUnary, unary(All, is_negative)},
      {"isclose",
       "Tensor input, Tensor other, Scalar rtol=1e-5, Scalar atol=1e-8, bool equal_nan=False",
       record_isclose},
      {"nan_to_num nan_to_num_",
       "Tensor input, Scalar nan=None, Scalar posinf=None, Scalar neginf=None, *, out",
       like_input(All, nan_to_num)},

      {"bitwise_and bitwise_and_ __and__ __rand__ __iand__", kBinary,
       binary(Bits, primitive<Op::And>)},
      {"bitwise_or bitwise_or_ __or__ __ror__ __ior__", kBinary, binary(Bits, primitive<Op::Or>)},
      {"bitwise_xor bitwise_xor_ __xor__ __rxor__ __ixor__", kBinary,
       binary(Bits, primitive<Op::Xor>)},
      {"bitwise_not bitwise_not_ __invert__", kUnary, unary(Bits, [](Value x) { return ~x; })},
      {"logical_and logical_and_", kTwoTensors, binary(All, logical<Op::And>)},
      {"logical_or logical_or_", kTwoTensors, binary(All, logical<Op::Or>)},
      {"logical_xor logical_xor_", kTwoTensors, binary(All, logical<Op::Xor>)},
      {"logical_not logical_not_", kUnary, unary(All, [](Value x) { return ~truth(x); })},
  };
}

}  // namespace dy2st::frameworks::torch
