// Arithmetic, comparison, logic and activations.
#include "frameworks/formulas/elementwise.h"

#include <algorithm>

#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// The common dtypes in which an operator computes.
enum class Domain {
  All,
  Numbers,  // Not bool.
  Bits,     // Not floats.
  Floats,
  Reals,  // Floats, and anything else becomes the default dtype.
};

DType computation_type(const Args& args, Domain domain, std::span<const Operand* const> operands) {
  const DType dtype = result_type(args.recording, operands);
  if (domain == Domain::Reals && !is_float(dtype)) return args.recording.default_dtype();
  const bool is_excluded = (domain == Domain::Numbers && dtype == DType::Bool) ||
                           (domain == Domain::Bits && is_float(dtype)) ||
                           (domain == Domain::Floats && !is_float(dtype));
  cover(!is_excluded, "the dtype is not covered");
  return dtype;
}

// The operands of one elementwise call, cast to their common dtype.
class Elementwise {
 public:
  Elementwise(const Args& args, Domain domain) : Elementwise(args, domain, args.array_operands()) {}

  Elementwise(const Args& args, Domain domain, const std::vector<const Operand*>& operands)
      : Elementwise(args, computation_type(args, domain, operands), operands) {}

  Elementwise(const Args& args, DType dtype, const std::vector<const Operand*>& operands)
      : args_(args) {
    bool has_tensor = false;
    for (const Operand* operand : operands) {
      has_tensor |= operand->kind == Kind::Tensor;
      values_.push_back(add_operand(*operand, dtype));
    }
    cover(has_tensor || args.has("condition"), "no operand is a tensor");
  }

  Value operator[](size_t i) const { return values_[i]; }
  DType dtype() const { return values_[0].dtype(); }

  // Takes in an operand that has no say in the dtype, and the first say in the strides.
  Value add_condition(const Operand& operand) {
    const Value value = add_operand(operand, DType::Bool);
    std::rotate(layouts_.begin(), layouts_.end() - 1, layouts_.end());
    return value;
  }

  Operand result(Value value) const {
    return args_.elementwise_result(broadcast_to(value, shape_),
                                    elementwise_strides(shape_, layouts_));
  }

 private:
  Value add_operand(const Operand& operand, DType dtype) {
    Layout& layout = layouts_.emplace_back();
    if (operand.kind == Kind::Tensor) {
      const Tensor& tensor = args_.recording.tensor(operand.tensor);
      layout = tensor.layout;
      // Eager casts by making a copy, and looks at the copy's strides.
      if (tensor.dtype != dtype) layout.strides = preserved_strides(layout);
    }
    shape_ = broadcast(shape_, layout.shape);
    return args_.value_as(operand, dtype);
  }

  const Args& args_;
  Shape shape_;
  std::vector<Layout> layouts_;
  std::vector<Value> values_;
};

Recorder unary(Domain domain, Value (*formula)(Value)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0]));
  };
}

// For a formula with further arguments.
Recorder unary(Domain domain, Value (*formula)(Value, const Args&)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0], args));
  };
}

Recorder binary(Domain domain, Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    const Elementwise x(args, domain);
    return x.result(formula(x[0], x[1]));
  };
}

template <Op op>
Value primitive(Value x, Value y) {
  return apply(op, x, y);
}

template <Op op>
Value rounding(Value x) {
  return rounded(op, x);
}

template <Op op>
Value logical(Value x, Value y) {
  return apply(op, truth(x), truth(y));
}

// Remainders of floats are found in a wider type, which float64 lacks.
template <Value (*formula)(Value, Value)>
Value below_float64(Value x, Value y) {
  cover(x.dtype() != DType::Float64, "the dtype is float64");
  return formula(x, y);
}

template <int base>
Value logarithm(Value x) {
  cover(x.dtype() != DType::Float64, "the dtype is float64");
  return log_in_base(x, base);
}

// x times the number called `name`, which may not be of a higher kind than x.
Value scaled(Value x, const Args& args, Args::Name name) {
  if (!args.has(name)) return x;
  const DType kind = number_type(args[name]).value();
  const bool is_allowed =
      x.dtype() == DType::Bool ? !is_float(kind) : kind != DType::Bool && can_cast(kind, x.dtype());
  cover(is_allowed, "the factor is of another kind");
  const bool is_one = args[name].kind == Kind::Constant && args.number(name).as_float() == 1;
  return is_one ? x : multiply(args.value_as(args[name], x.dtype()), x);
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
  return binary(Domain::Numbers, below_float64<floor_divide>)(args);
}

Operand record_number_power(const Args& args) {
  const std::vector operands{&args["input"], &args["exponent"]};
  const Elementwise x(args, computation_type(args, Domain::Numbers, operands), {operands[0]});
  if (is_float(x.dtype())) return x.result(power(x[0], args.value_as(args["exponent"], x.dtype())));
  const graph::Scalar exponent = args.number("exponent");
  require(exponent.as_int() >= 0, "an integer is raised to a negative power");
  return x.result(integer_power(x[0], converted(exponent, x.dtype()).as_int()));
}

Operand record_power_of_number(const Args& args) {
  const DType dtype = computation_type(args, Domain::Floats, args.array_operands());
  return args.result(
      apply(Op::Pow, args.value_as(args["self"], dtype), args.value_as(args["exponent"], dtype)));
}

Operand record_clamp(const Args& args) {
  std::vector operands{&args["input"]};
  for (const char* bound : {"min", "max"}) {
    if (args.has(bound)) operands.push_back(&args[bound]);
  }
  require(operands.size() > 1, "there is no bound");
  const Elementwise x(args, computation_type(args, Domain::Numbers, operands),
                      args.array_operands());
  Value value = x[0];
  if (args.has("min")) value = maximum(args.value_as(args["min"], x.dtype()), value);
  if (args.has("max")) value = minimum(args.value_as(args["max"], x.dtype()), value);
  return x.result(value);
}

Operand record_where(const Args& args) {
  cover(args.tensor("condition").dtype == DType::Bool, "the condition is not bool");
  Elementwise x(args, Domain::All, {&args["input"], &args["other"]});
  const Value condition = x.add_condition(args["condition"]);
  return x.result(where(condition, x[0], x[1]));
}

Operand record_lerp(const Args& args) {
  const DType dtype = args.floats("input").dtype();
  args.value_of("end", dtype);
  if (args["weight"].kind == Kind::Tensor) args.value_of("weight", dtype);
  const Elementwise x(args, Domain::Floats);
  return x.result(lerp(x[0], x[1], args.value_as(args["weight"], dtype)));
}

Operand record_addcmul(const Args& args) {
  const Elementwise x(args, Domain::Numbers);
  return x.result(x[0] + scaled(x[1], args, "value") * x[2]);
}

Operand record_addcdiv(const Args& args) {
  args.floats("tensor1");
  const Elementwise x(args, Domain::Floats);
  return x.result(x[0] + scaled(x[1], args, "value") / x[2]);
}

// For operators that eager writes into a tensor made like the input.
Recorder like_input(Value (*formula)(Value, const Args&)) {
  return [=](const Args& args) {
    return args.elementwise_result(formula(args.floats("input"), args),
                                   preserved_strides(args.input().layout));
  };
}

// Eager answers for integers by filling a tensor made like the input.
template <Value (*formula)(Value)>
Operand record_classification(const Args& args) {
  if (is_float(args.input().dtype)) return unary(Domain::All, formula)(args);
  return args.result(formula(args.value("input")), preserved_strides(args.input().layout));
}

// A number argument in x's dtype.
Value parameter(Value x, const Args& args, Args::Name name) {
  return args.value_as(args[name], x.dtype());
}

Value hardtanh(Value x, const Args& args) {
  return minimum(parameter(x, args, "max_val"), maximum(parameter(x, args, "min_val"), x));
}

Value nan_to_num(Value x, const Args& args) {
  const double largest = x.dtype() == DType::Float32 ? std::numeric_limits<float>::max()
                                                     : std::numeric_limits<double>::max();
  const auto replacement = [&](Args::Name name, double otherwise) {
    return args.has(name) ? parameter(x, args, name) : scalar_like(x, otherwise);
  };
  return where(is_nan(x), replacement("nan", 0),
               where(equal(x, kInfinity), replacement("posinf", largest),
                     where(equal(x, -kInfinity), replacement("neginf", -largest), x)));
}

Value gelu_of_kind(Value x, const Args& args) {
  if (args.text("approximate") == "tanh") return gelu_by_tanh(x);
  require(args.text("approximate") == "none", "the approximation is unknown");
  return gelu(x);
}

Value threshold(Value x, const Args& args) {
  return where(x <= parameter(x, args, "threshold"), parameter(x, args, "value"), x);
}

Value leaky_relu(Value x, const Args& args) {
  return where(x > 0, x, x * parameter(x, args, "negative_slope"));
}

Operand record_glu(const Args& args) {
  const Value x = args.floats("input");
  require(x.rank() > 0, "the input has no dimensions");
  const size_t axis = args.axis("dim", x.rank());
  const Size half = x.shape()[axis] / 2;
  require(expect(x.shape()[axis] == 2 * half), "the size is odd");
  const Layout part = sliced(args.input().layout, axis, 0, half);
  return args.result(slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half)),
                     elementwise_strides(part.shape, {&part, 1}));
}

template <bool is_left>
Operand record_shift(const Args& args) {
  const Elementwise x(args, Domain::Bits);
  const int64_t count = as_int(args["other"]).value_or(-1).pin();
  cover(count >= 0 && count < 8 * static_cast<int64_t>(item_size(x.dtype())) - 1,
        "the count is not an int below the sign bit");
  const int64_t factor = int64_t{1} << count;
  const auto integer = [&](int64_t n) { return constant(args.recording.graph(), {x.dtype(), n}); };
  // With the low bits cleared, the division is exact whatever the sign.
  return x.result(is_left ? x[0] * integer(factor) : (x[0] & integer(-factor)) / integer(factor));
}

Value selu(Value x) { return elu(x, 1.6732632423543772, 1.0507009873554805); }

}  // namespace

Rows elementwise_rows() {
  using enum Domain;
  const std::string bare = "Tensor input", one = bare + ", *, out";
  const std::string two = "Tensor input, Operand other, *, out";
  const std::string tensors = "Tensor input, Tensor other, *, out";
  const std::string either = "Operand input, Operand other, *, out";
  const std::string alpha = either + ", Scalar alpha=1";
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
      {"floor_divide floor_divide_ __ifloordiv__", either,
       binary(Numbers, below_float64<floor_divide>)},
      {"remainder remainder_ __mod__ __imod__", either,
       binary(Numbers, below_float64<floor_remainder>)},
      {"fmod fmod_", two, binary(Numbers, below_float64<truncating_remainder>)},
      {"pow pow_", "Tensor input, Scalar exponent, *, out", record_number_power},
      {"pow pow_", "Tensor input, Tensor exponent, *, out", binary(Floats, primitive<Op::Pow>)},
      {"torch.pow", "Operand self, Tensor exponent", record_power_of_number},
      {"addcmul addcmul_", three, record_addcmul},
      {"addcdiv addcdiv_", three, record_addcdiv},
      {"lerp lerp_", "Tensor input, Tensor end, Scalar weight, *, out", record_lerp},
      {"lerp lerp_", "Tensor input, Tensor end, Tensor weight, *, out", record_lerp},
      {"logaddexp", tensors, binary(Floats, log_add_exp)},

      {"eq eq_ __eq__", two, binary(All, equal)},
      {"ne ne_ not_equal __ne__", two, binary(All, not_equal)},
      {"lt lt_ less __lt__", two, binary(All, less)},
      {"le le_ less_equal __le__", two, binary(All, less_equal)},
      {"gt gt_ greater __gt__", two, binary(All, [](Value x, Value y) { return less(y, x); })},
      {"ge ge_ greater_equal __ge__", two,
       binary(All, [](Value x, Value y) { return less_equal(y, x); })},
      {"minimum min", tensors, binary(All, minimum)},
      {"maximum max", tensors, binary(All, maximum)},
      {"fmin", tensors,
       binary(All, [](Value x, Value y) { return where(less(y, x) | is_nan(x), y, x); })},
      {"fmax", tensors,
       binary(All, [](Value x, Value y) { return where(less(x, y) | is_nan(x), y, x); })},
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
      {"isnan", bare, unary(All, is_nan)},
      {"isinf", bare, record_classification<is_infinite>},
      {"isfinite", bare, record_classification<is_finite>},
      {"nan_to_num nan_to_num_",
       "Tensor input, Scalar nan=None, Scalar posinf=None, Scalar neginf=None",
       like_input(nan_to_num)},

      {"bitwise_and bitwise_and_ __and__ __rand__ __iand__", two, binary(Bits, primitive<Op::And>)},
      {"bitwise_or bitwise_or_ __or__ __ror__ __ior__", two, binary(Bits, primitive<Op::Or>)},
      {"bitwise_xor bitwise_xor_ __xor__ __rxor__ __ixor__", two, binary(Bits, primitive<Op::Xor>)},
      {"bitwise_not bitwise_not_ __invert__", one, unary(Bits, [](Value x) { return ~x; })},
      {"bitwise_left_shift __lshift__", "Tensor input, Operand other", record_shift<true>},
      {"bitwise_right_shift __rshift__", "Tensor input, Operand other", record_shift<false>},
      {"logical_and logical_and_", tensors, binary(All, logical<Op::And>)},
      {"logical_or logical_or_", tensors, binary(All, logical<Op::Or>)},
      {"logical_xor logical_xor_", tensors, binary(All, logical<Op::Xor>)},
      {"logical_not logical_not_", one, unary(All, [](Value x) { return ~truth(x); })},

      {"neg neg_ negative negative_", one, unary(Numbers, [](Value x) { return -x; })},
      {"abs abs_ absolute absolute_", one, unary(Numbers, formulas::abs)},
      {"sign sign_", one, unary(All, sign)},
      {"square square_", one, unary(Numbers, [](Value x) { return x * x; })},
      {"floor floor_", one, unary(Numbers, rounding<Op::Floor>)},
      {"ceil ceil_", one, unary(Numbers, rounding<Op::Ceil>)},
      {"round round_", one, unary(Numbers, rounding<Op::Round>)},
      {"trunc trunc_ fix fix_", one, unary(Numbers, rounding<Op::Trunc>)},
      {"frac frac_", one, unary(Floats, [](Value x) { return x - rounded(Op::Trunc, x); })},
      {"reciprocal reciprocal_", one, unary(Reals, [](Value x) { return 1 / x; })},
      {"sqrt sqrt_", one, unary(Reals, formulas::sqrt)},
      {"rsqrt rsqrt_", one, unary(Reals, rsqrt)},
      {"exp exp_", one, unary(Reals, formulas::exp)},
      {"exp2 exp2_", one,
       unary(Reals, [](Value x) { return apply(Op::Pow, scalar_like(x, 2), x); })},
      {"expm1 expm1_ _special.special_expm1", one, unary(Reals, formulas::expm1)},
      {"log log_", one, unary(Reals, formulas::log)},
      {"log2 log2_", one, unary(Reals, logarithm<2>)},
      {"log10 log10_", one, unary(Reals, logarithm<10>)},
      {"log1p log1p_ _special.special_log1p", one, unary(Reals, formulas::log1p)},
      {"sin sin_", one, unary(Reals, formulas::sin)},
      {"cos cos_", one, unary(Reals, formulas::cos)},
      {"tan tan_", one, unary(Reals, [](Value x) { return sin(x) / cos(x); })},
      {"tanh tanh_", one, unary(Reals, formulas::tanh)},
      {"erf erf_ _special.special_erf", one, unary(Reals, formulas::erf)},

      {"relu relu_", bare, unary(Numbers, [](Value x) { return at_least(x, 0); })},
      {"sigmoid sigmoid_ _special.special_expit", one, unary(Reals, sigmoid)},
      {"selu selu_", bare, unary(Floats, selu)},
      {"threshold threshold_", "Tensor input, Scalar threshold, Scalar value",
       unary(Floats, threshold)},
      {"_nn.gelu", "Tensor input, *, str approximate='none'", unary(Floats, gelu_of_kind)},
      {"_nn.silu _nn.silu_", bare, unary(Floats, silu)},
      {"_nn.mish _nn.mish_", bare, unary(Floats, [](Value x) { return x * tanh(log1p(exp(x))); })},
      {"_nn.hardsigmoid _nn.hardsigmoid_", bare, unary(Floats, hard_sigmoid)},
      {"_nn.hardswish _nn.hardswish_", bare, unary(Floats, hard_swish)},
      {"_nn.hardtanh _nn.hardtanh_", "Tensor input, Scalar min_val=-1, Scalar max_val=1",
       like_input(hardtanh)},
      {"_nn.relu6 _nn.relu6_", bare,
       like_input([](Value x, const Args&) { return at_most(at_least(x, 0), 6); })},
      {"_nn.leaky_relu _nn.leaky_relu_", "Tensor input, Scalar negative_slope=0.01",
       unary(Floats, leaky_relu)},
      {"_nn.elu _nn.elu_", "Tensor input, Scalar alpha=1",
       unary(Floats, [](Value x, const Args& a) { return elu(x, a.real("alpha"), 1); })},
      {"_nn.softplus", "Tensor input, Scalar beta=1, Scalar threshold=20",
       unary(Floats,
             [](Value x, const Args& a) {
               return softplus(x, a.real("beta"), a.real("threshold"));
             })},
      {"_nn.glu", "Tensor input, int dim=-1", record_glu},
      {"_nn.log_sigmoid", bare,
       [](const Args& a) { return a.result(log_sigmoid(a.floats("input"))); }},
  };
}

}  // namespace dy2st::frameworks::torch
