// The activations of neural networks.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/operators/elementwise.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Value hardtanh(Value x, const Args& args) {
  cover(!is_unsigned(x.dtype()), "the input is unsigned");
  return minimum(parameter(x, args, "max_val"), maximum(parameter(x, args, "min_val"), x));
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

Value celu(Value x, const Args& args) {
  const double alpha = args.real("alpha");
  require(alpha != 0, "alpha is zero");
  return where(x < 0, expm1(x * (1 / alpha)) * alpha, x);
}

Value hardshrink(Value x, const Args& args) {
  return select(abs(x) <= args.value_as(args["lambd"], args.input().dtype), 0, x);
}

Value softshrink(Value x, const Args& args) {
  require(args.real("lambd") >= 0, "lambd is negative");
  const Value width = args.value_as(args["lambd"], args.input().dtype);
  return where(x > width, x - width, where(x < -width, x + width, select(~is_nan(x), 0, x)));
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

Value selu(Value x) { return elu(x, 1.6732632423543772, 1.0507009873554805); }

}  // namespace

Rows activation_rows() {
  using enum Domain;
  return {
      {"relu relu_", kBare, unary(Numbers, [](Value x) { return at_least(x, 0); })},
      {"selu selu_", kBare, unary(Floats, selu)},
      {"threshold threshold_", "Tensor input, Scalar threshold, Scalar value",
       unary(Numbers, threshold)},
      {"_nn.gelu _nn.gelu_", "Tensor input, *, str approximate='none'",
       unary(Floats, gelu_of_kind)},
      {"_nn.silu _nn.silu_", kBare, unary(Floats, silu)},
      {"_nn.mish _nn.mish_", kBare, unary(Floats, [](Value x) { return x * tanh(log1p(exp(x))); })},
      {"_nn.hardsigmoid _nn.hardsigmoid_", kBare, unary(Floats, hard_sigmoid)},
      {"_nn.hardswish _nn.hardswish_", kBare, unary(Floats, hard_swish)},
      {"_nn.hardtanh _nn.hardtanh_", "Tensor input, Scalar min_val=-1, Scalar max_val=1",
       like_input(Numbers, hardtanh)},
      {"_nn.relu6 _nn.relu6_", kBare,
       like_input(Numbers, [](Value x, const Args&) { return at_most(at_least(x, 0), 6); })},
      {"_nn.leaky_relu _nn.leaky_relu_", "Tensor input, Scalar negative_slope=0.01",
       unary(Floats, leaky_relu)},
      {"_nn.elu _nn.elu_", "Tensor input, Scalar alpha=1",
       unary(Floats, [](Value x, const Args& a) { return elu(x, a.real("alpha"), 1); })},
      {"celu celu_", "Tensor input, Scalar alpha=1", unary(Floats, celu)},
      {"hardshrink", "Tensor input, Scalar lambd=0.5", unary(Floats, hardshrink)},
      {"_nn.softshrink", "Tensor input, Scalar lambd=0.5", unary(Floats, softshrink)},
      {"_nn.softplus", "Tensor input, Scalar beta=1, Scalar threshold=20",
       unary(Floats,
             [](Value x, const Args& a) {
               return softplus(x, a.real("beta"), a.real("threshold"));
             })},
      {"_nn.glu", "Tensor input, int dim=-1", record_glu},
      {"_nn.log_sigmoid", kBare,
       [](const Args& a) { return a.result(log_sigmoid(a.floats("input"))); }},
  };
}

}  // namespace dy2st::frameworks::torch
