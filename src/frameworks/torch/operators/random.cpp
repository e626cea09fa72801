// Random draws, which are library calls on torch's own generators.
#include "frameworks/torch/operators/random.h"

#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/torch/draws.h"
#include "frameworks/torch/operators/conversions.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

CallRequest draw(const Args& args, Expected result) {
  cover(!args.flag("requires_grad") && !args.flag("pin_memory"),
        "the result requires grad or is pinned");
  if (args.has("generator")) {
    cover(args["generator"].object.get() == args.recording.library.c_module.attr("Generator").get(),
          "the generator is not a plain one");
  }
  return as_draw(args.recording, as_given(args, {std::move(result)}));
}

// The order of the draws follows the strides, and is another where there are gaps.
const Tensor& dense_input(const Args& args) {
  cover(is_dense(args.input().layout), "the input has gaps or repeats");
  return args.input();
}

Recorder sized(std::optional<DType> usual) {
  return [=](const Args& args) {
    const DType dtype = args.has("dtype") ? *args.dtype()
                        : usual           ? *usual
                                          : args.recording.default_dtype();
    return call_for_tensors(
        args, draw(args, expected(args, dtype, args.ints(args.has("n") ? "n" : "size"))));
  };
}

Operand record_like(const Args& args) {
  const Tensor& input = args.input();
  cover(!args.call.args.empty() && args.call.args[0].kind == Kind::Tensor,
        "the input does not come first");
  CallRequest request = draw(args, expected(args, args.dtype().value_or(input.dtype), input.shape(),
                                            strides_like_input(args)));
  request.blank = 0;
  return call_for_tensors(args, std::move(request));
}

Operand record_fill(const Args& args) {
  const Tensor& input = dense_input(args);
  CallRequest request =
      draw(args, expected(args, input.dtype, input.shape(), input.layout.strides));
  request.blank = request.written = 0;
  args.recording.write(input, call_torch(args.recording, std::move(request))[0]);
  return args["input"];
}

// For draws whose parameters are the elements of the input.
Operand record_parametrized(const Args& args) {
  const Tensor& input = args.input();
  cover(is_surely_plain(input.layout) || is_contiguous(input.layout),
        "the input is not contiguous");
  if (args.has("std") && args["std"].kind == Kind::Tensor) {
    const Tensor& spread = args.tensor("std");
    cover(match(spread.shape(), input.shape()) && is_contiguous(spread.layout),
          "the operands' layouts differ");
  }
  return call_for_tensors(args, draw(args, expected(args, input.dtype, input.shape())));
}

Operand record_multinomial(const Args& args) {
  Shape shape = dense_input(args).shape();
  require(shape.size() == 1 || shape.size() == 2, "the input is neither a vector nor a matrix");
  shape.back() = args.size("num_samples");
  return call_for_tensors(args, draw(args, expected(args, DType::Int64, shape)));
}

Operand blank_tensor(const Args& args, DType dtype, const Layout& layout) {
  return tensor_operand(
      args.recording.allocate(constant(args.graph(), {dtype, 0}, layout.shape), layout.strides));
}

Value factors_for(Value is_kept, DType dtype, double p) {
  const Value one = constant(*is_kept.graph, graph::Scalar::of_int(widened(dtype), 1));
  return formulas::select(~formulas::truth(is_kept), 0, cast(one / (1 - p), dtype));
}

// On a GPU, eager's one kernel draws in an order that follows its input's layout, dtype and
// alignment. So that kernel is given a blank like the input.
Value fused_dropout_factors(const Args& args, const Layout& layout, double p) {
  Recording& recording = args.recording;
  const Tensor& input = dense_input(args);
  const Origin origin = recording.objects.tensor(recording.objects.owner_of(input.storage)).origin;
  cover(origin == Origin::Allocated && identical(input.layout.offset, 0),
        "the input may be misaligned");
  save_inner(args);
  const Ref function = recording.library.c_module.attr("_VariableFunctions").attr("native_dropout");
  const std::array operands{blank_tensor(args, input.dtype, layout),
                            constant_operand(Ref::checked(PyFloat_FromDouble(p))),
                            bool_operand(true)};
  const auto like = [&](DType dtype) {
    return expected(args, dtype, layout.shape, layout.strides);
  };
  CallRequest request{
      "native_dropout", {function.get(), operands}, {like(input.dtype), like(DType::Bool)}, {}, 0};
  return factors_for(call_torch(recording, as_draw(recording, std::move(request)))[1],
                     widened(input.dtype), p);
}

// Only the mask is drawn by torch, so that the rest fuses. `by_channel` has one for each feature
// map.
Recorder dropout(bool by_channel) {
  return [=](const Args& args) {
    const Tensor& input = args.input();
    if (!args.flag("train")) {
      const Value p = args.value_as(args["p"], DType::Float64);
      cover_at_run_time((p >= 0) & (p <= 1), "p is not a probability");
      return args["input"];
    }
    const double p = args.real("p");
    require(p >= 0 && p <= 1, "p is not a probability");
    if (p == 0 || is_empty(input.shape())) return args["input"];
    cover(p < 1 && is_float(input.dtype) && (!by_channel || input.rank() >= 2),
          "the dtype, the rank or p is not covered");
    Layout mask{input.shape(), preserved_strides(input.layout)};
    if (by_channel) {
      std::fill(mask.shape.begin() + 2, mask.shape.end(), 1);
      mask.strides = contiguous_strides(mask.shape);
    }
    const Value x = args.value("input");
    const bool is_fused = args.recording.is_on_gpu && !by_channel && !args.is_in_place();
    return args.elementwise_result(
        x * (is_fused ? fused_dropout_factors(args, mask, p)
                      : dropout_factors(args, mask, input.dtype, p)),
        elementwise_strides(input.shape(), std::array{input.layout, mask}));
  };
}

Operand record_alpha_dropout(const Args& args) {
  cover(!args.flag("train") || args.real("p") == 0, "it draws random numbers");
  return dropout(false)(args);
}

}  // namespace

Value dropout_factors(const Args& args, const Layout& layout, DType dtype, double p) {
  // But for a GPU's float64, the draws are the same in any dtype. A bool is the least to keep.
  Recording& recording = args.recording;
  const DType drawn = recording.is_on_gpu && dtype == DType::Float64 ? dtype : DType::Bool;
  save_inner(args);
  const Ref fill = recording.library.tensor_base.attr("bernoulli_");
  const std::array operands{blank_tensor(args, drawn, layout),
                            constant_operand(Ref::checked(PyFloat_FromDouble(1 - p)))};
  const Expected mask = expected(args, drawn, layout.shape, layout.strides);
  return factors_for(
      call_torch(recording,
                 as_draw(recording, {"bernoulli_", {fill.get(), operands}, {mask}, 0, 0}))[0],
      dtype, p);
}

Rows random_rows() {
  const std::string from = ", *, Any generator=None";
  const std::string options =
      from + ", dtype dtype=None, Any device=None, bool requires_grad=False, bool pin_memory=False";
  const std::string like = options + ", Any memory_format=None";
  const std::string dropped = "Tensor input, Scalar p, bool train";
  return {
      {"rand randn", "Ints size" + options, sized({})},
      {"randint", "int high, Ints size" + options, sized(DType::Int64)},
      {"randint", "int low, int high, Ints size" + options, sized(DType::Int64)},
      {"randperm", "int n" + options, sized(DType::Int64)},
      {"normal", "Tensor input, /, Operand std=1.0" + from, record_parametrized},
      {"normal", "Scalar mean, Scalar std, Ints size" + options, sized({})},
      {"rand_like randn_like", "Tensor input, /" + like, record_like},
      {"randint_like", "Tensor input, /, int high" + like, record_like},
      {"randint_like", "Tensor input, /, int low, int high" + like, record_like},
      {"bernoulli poisson", "Tensor input" + from, record_parametrized},
      {"multinomial", "Tensor input, int num_samples, bool replacement=False" + from,
       record_multinomial},
      {".uniform_", "Tensor input, Scalar from=0, Scalar to=1" + from, record_fill},
      {".normal_ .log_normal_", "Tensor input, Scalar mean=0, Scalar std=1" + from, record_fill},
      {".cauchy_", "Tensor input, Scalar median=0, Scalar sigma=1" + from, record_fill},
      {".exponential_", "Tensor input, Scalar lambd=1" + from, record_fill},
      {".bernoulli_ .geometric_", "Tensor input, Scalar p=0.5" + from, record_fill},
      {".random_", "Tensor input, int from=0, int to=None" + from, record_fill},
      {"dropout dropout_", dropped, dropout(false)},
      {"feature_dropout feature_dropout_", dropped, dropout(true)},
      {"alpha_dropout alpha_dropout_ feature_alpha_dropout feature_alpha_dropout_", dropped,
       record_alpha_dropout},
  };
}

}  // namespace dy2st::frameworks::torch
