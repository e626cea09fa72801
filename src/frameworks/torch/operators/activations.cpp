// The activations of neural networks.
#include "frameworks/formulas/activations.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/trials.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Value hardtanh(Value x, const Args& args) {
  cover(!is_unsigned(x.dtype()), "the input is unsigned");
  return hard_tanh(x, args.value_as(args["min_val"], args.input().dtype),
                   args.value_as(args["max_val"], args.input().dtype));
}

// Eager gives contiguous tensors to oneDNN.
bool is_gelu_nan_at_infinity(const Args& args) {
  const Tensor& input = args.input();
  return !args.recording.is_on_gpu &&
         is_surely_dense_in(input.layout, axis_range(0, input.rank())) &&
         possibly(input.element_count() > 1) &&
         args.recording.pin("_get_mkldnn_enabled").get() == Py_True &&
         gelu_spoils_infinity(args.recording.library, input.dtype);
}

Value gelu_of_kind(Value x, const Args& args) {
  if (args.text("approximate") == "tanh") return gelu_by_tanh(x);
  require(args.text("approximate") == "none", "the approximation is unknown");
  return gelu(x, is_gelu_nan_at_infinity(args));
}

Value threshold(Value x, const Args& args) {
  return where(x <= parameter(x, args, "threshold"), parameter(x, args, "value"), x);
}

// In place, eager saves the result, and raises in backward if that hides the input's sign.
void save_if_in_place(const Args& args, double slope) {
  if (!args.is_in_place()) return;
  if (!(slope > 0)) forbid_gradient(args, "input");
  save(args, "input");
}

Value leaky(Value x, const Args& args) {
  if (needs_gradient(args, "input")) save_if_in_place(args, args.real("negative_slope"));
  return leaky_relu(x, parameter(x, args, "negative_slope"));
}

Value plain_elu(Value x, const Args& args) {
  save_if_in_place(args, args.real("alpha"));
  return elu(x, args.real("alpha"), 1, 1);
}

Value celu(Value x, const Args& args) {
  const double alpha = args.real("alpha");
  require(alpha != 0, "alpha is zero");
  save_if_in_place(args, args.real("alpha"));
  return elu(x, alpha, 1, 1 / alpha);
}

Value shrunk(Value y, Value x, Value width) {
  return with_gradient(y, x, [&](Value g, Value) { return select(~(abs(x) > width), 0, g); });
}

Value hardshrink(Value x, const Args& args) {
  const Value width = args.value_as(args["lambd"], args.input().dtype);
  return shrunk(select(abs(x) <= width, 0, x), x, width);
}

Value softshrink(Value x, const Args& args) {
  require(args.real("lambd") >= 0, "lambd is negative");
  cover(is_dense(args.input().layout), "where there are gaps, eager may give -0");
  const Value width = args.value_as(args["lambd"], args.input().dtype);
  return shrunk(where(x > width, x - width, where(x < -width, x + width, select(~is_nan(x), 0, x))),
                x, width);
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

Value selu(Value x, const Args& args) {
  save_if_in_place(args, 1);
  return elu(x, 1.6732632423543772, 1.0507009873554805, 1);
}

}  // namespace

Rows activation_rows() {
  using enum Domain;
  return {
      {"relu relu_", kBare, unary(Numbers, relu)},
      {"selu selu_", kBare, unary(Floats, selu)},
      {"threshold threshold_", "Tensor input, Scalar threshold, Scalar value",
       unary(Numbers, threshold)},
      {"_nn.gelu _nn.gelu_", "Tensor input, *, str approximate='none'",
       unary(Floats, gelu_of_kind)},
      {"_nn.silu _nn.silu_", kBare, unary(Floats, silu)},
      {"_nn.mish _nn.mish_", kBare, unary(Floats, mish)},
      {"_nn.hardsigmoid _nn.hardsigmoid_", kBare, unary(Floats, hard_sigmoid)},
      {"_nn.hardswish _nn.hardswish_", kBare, unary(Floats, hard_swish)},
      {"_nn.hardtanh _nn.hardtanh_", "Tensor input, Scalar min_val=-1, Scalar max_val=1",
       like_input(Numbers, hardtanh)},
      {"_nn.relu6 _nn.relu6_", kBare,
       like_input(Numbers,
                  [](Value x, const Args&) {
                    return hard_tanh(x, scalar_like(x, 0), scalar_like(x, 6));
                  })},
      {"_nn.leaky_relu _nn.leaky_relu_", "Tensor input, Scalar negative_slope=0.01",
       unary(Floats, leaky)},
      {"_nn.elu _nn.elu_", "Tensor input, Scalar alpha=1", unary(Floats, plain_elu)},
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
