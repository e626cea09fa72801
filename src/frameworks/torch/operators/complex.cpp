// Arithmetic on complex numbers. These rows are tried last, and only if an operand is complex.
#include "frameworks/formulas/complex.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// The operands of an elementwise call, in their common complex dtype.
class Operands {
 public:
  Operands(const Args& args, std::initializer_list<Args::Name> names) : args_(args) {
    std::vector<const Operand*> operands;
    for (const Args::Name name : names) {
      const Operand& operand = *operands.emplace_back(&args[name]);
      cover(operand.kind == Kind::Tensor || number_type(operand) || is_complex_number(operand),
            "an operand is neither a tensor nor a number");
    }
    const DType dtype = result_type(args.recording, operands);
    cover(is_complex(dtype), "the result is not complex");
    for (const Operand* operand : operands) {
      Layout& layout = layouts_.emplace_back();
      if (operand->kind == Kind::Tensor) {
        const Tensor& tensor = args.recording.tensor(operand->tensor);
        layout = tensor.layout;
        if (tensor.dtype != dtype) layout.strides = preserved_strides(layout);
      }
      shape_ = broadcast(shape_, layout.shape);
      values_.push_back(args.value_as(*operand, dtype));
    }
  }

  Value operator[](size_t i) const { return values_[i]; }

  Operand result(Value value) const {
    return args_.elementwise_result(broadcast_to(value, shape_),
                                    elementwise_strides(shape_, layouts_));
  }

 private:
  const Args& args_;
  Shape shape_;
  std::vector<Layout> layouts_;
  std::vector<Value> values_;
};

Recorder unary(Value (*formula)(Value)) {
  return [=](const Args& args) {
    const Operands z(args, {"input"});
    return z.result(formula(z[0]));
  };
}

Recorder binary(Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    const Operands z(args, {"input", "other"});
    return z.result(formula(z[0], z[1]));
  };
}

// Eager multiplies by its factor of 1, which makes a NaN of the other part of an infinity.
Value plus(Value x, Value y) { return x + scalar_like(y, 1) * y; }
Value minus(Value x, Value y) { return x + scalar_like(y, -1) * y; }

Operand subtract(const Args& args, Args::Name from, Args::Name amount) {
  for (const Operand* operand : {&args[from], &args[amount]}) {
    require(result_type(args.recording, {&operand, 1}) != DType::Bool, "an operand is bool");
  }
  const Operands z(args, {from, amount});
  return z.result(minus(z[0], z[1]));
}

Value quotient(Value x, Value y) { return finite_or_fail(x / y); }
Value reciprocal(Value z) { return quotient(scalar_like(z, 1), z); }

Value product(Value x, Value y) { return x * y; }

Operand record_power(const Args& args) {
  const Operands z(args, {"input", "exponent"});
  const Operand& exponent = args["exponent"];
  const bool is_known = exponent.kind == Kind::Constant && number_type(exponent);
  const double n = is_known ? args.number("exponent").as_float() : 0.25;
  if (n == 0 || n == 1) return z.result(n == 0 ? scalar_like(z[0], 1) : z[0]);
  if (n == 2 || n == 3) return z.result(n == 2 ? z[0] * z[0] : z[0] * z[0] * z[0]);
  if (n == 0.5) return z.result(complex_sqrt(z[0]));
  if (n == -1 || n == -2) return z.result(reciprocal(n == -1 ? z[0] : z[0] * z[0]));
  return z.result(complex_power(z[0], z[1]));
}

Value sign_of(Value z) {
  const Value length = magnitude(z);
  const Value unit = make_complex(real_part(z) / length, imaginary_part(z) / length);
  return finite_or_fail(where(equal(length, 0), scalar_like(z, 0), unit));
}

template <Value (*test)(Value), Op how>
Value of_both_parts(Value z) {
  const Value real = test(real_part(z));
  return apply(how, real, test(imaginary_part(z)));
}

// Eager makes these in a complex tensor, of which it then copies the real part.
Recorder real_valued(Value (*formula)(Value)) {
  return [=](const Args& args) {
    return args.result(formula(args.value("input")), preserved_strides(args.input().layout));
  };
}

Operand record_fill(const Args& args) {
  const Tensor& z = args.input();
  cover(is_complex(z.dtype) && is_complex_number(args["value"]), "the value is not complex");
  return args.result(broadcast_to(args.value_as(args["value"], z.dtype), z.shape()));
}

}  // namespace

Rows complex_rows() {
  const std::string bare = "Tensor input", two = "Tensor input, Any other";
  return {
      {"add add_ __add__ __radd__ __iadd__", two, binary(plus)},
      {"sub sub_ subtract subtract_ __sub__ __isub__", two,
       [](const Args& a) { return subtract(a, "input", "other"); }},
      {"rsub", two, [](const Args& a) { return subtract(a, "other", "input"); }},
      {"mul mul_ multiply multiply_ __mul__ __rmul__ __imul__", two, binary(product)},
      {"div div_ divide divide_ true_divide true_divide_ __truediv__ __idiv__", two,
       binary(quotient)},
      {"pow pow_", "Tensor input, Any exponent", record_power},
      {"eq __eq__", two, binary(equal)},
      {"ne not_equal __ne__", two, binary(not_equal)},
      {"neg neg_ negative negative_", bare, unary([](Value z) { return -z; })},
      {"square square_", bare, unary([](Value z) { return z * z; })},
      {"reciprocal reciprocal_", bare, unary(reciprocal)},
      {"sgn sgn_", bare, unary(sign_of)},
      {"exp exp_", bare, unary(complex_exp)},
      {"log log_", bare, unary(complex_log)},
      {"sqrt sqrt_", bare, unary(complex_sqrt)},
      {"rsqrt rsqrt_", bare, unary([](Value z) { return reciprocal(complex_sqrt(z)); })},
      {"sin sin_", bare, unary(complex_sin)},
      {"cos cos_", bare, unary(complex_cos)},
      {"tan tan_", bare, unary(complex_tan)},
      {"sinh sinh_", bare, unary(complex_sinh)},
      {"cosh cosh_", bare, unary(complex_cosh)},
      {"tanh tanh_", bare, unary(complex_tanh)},
      {"abs absolute", bare, real_valued(magnitude)},
      {"angle", bare, real_valued(angle)},
      {"isnan", bare, unary(of_both_parts<is_nan, Op::Or>)},
      {"isinf", bare, unary(of_both_parts<is_infinite, Op::Or>)},
      {"isfinite", bare, unary(of_both_parts<is_finite, Op::And>)},
      {"fill_", "Tensor input, Any value", record_fill},
  };
}

}  // namespace dy2st::frameworks::torch
