// Normalisation.
#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// A parameter with an element for each of x's channels, lined up with them.
Value per_channel(const Args& args, Args::Name name, Value x) {
  return with_unit_axes(parameter(args, name, x, {x.shape()[1]}), 0, x.rank() - 2);
}

// The weight or the bias, lined up with x.
std::optional<Value> affine(const Args& args, Args::Name name, Value x) {
  if (!args.has(name)) return {};
  return args.has("normalized_shape") ? parameter(args, name, x, args.ints("normalized_shape"))
                                      : per_channel(args, name, x);
}

Value scale_and_shift(const Args& args, Value x) {
  if (const auto weight = affine(args, "weight", x)) x = x * *weight;
  const std::optional<Value> bias = affine(args, "bias", x);
  return bias ? x + *bias : x;
}

// With an infinite weight, where eager has NaNs depends on how each of its kernels expands the
// formula. On a GPU a check would have the host wait.
void check_weight(const Args& args, std::optional<Value> weight) {
  if (weight && args.graph().rule_orders > 0 && !args.recording.is_on_gpu)
    check(~is_infinite(*weight));
}

Value standardized(const Args& args, Value x, const Axes& axes) {
  const std::optional<Value> weight = affine(args, "weight", x);
  check_weight(args, weight);
  return standardize(x, axes, args.real("eps"), weight, affine(args, "bias", x));
}

Value spread(Value x, const Axes& axes) {
  const Value deviation = x - mean(x, axes);
  return mean(deviation * deviation, axes);
}

// The mean and the reciprocal of the deviation follow the result, for the native_* forms.
Operand with_statistics(const Args& args, Operand result, Value x, const Axes& axes,
                        const Shape& shape) {
  const Value scale = rsqrt(spread(x, axes) + args.real("eps"));
  // Eager's running mean turns an infinity into NaN, unless that comes last.
  if (!args.recording.is_on_gpu) check(~is_infinite(mean(x, axes)));
  std::vector results{std::move(result)};
  for (const Value statistic : {mean(x, axes), scale}) {
    // Eager differentiates only those of groups.
    const Value given = args.has("group") ? statistic : detached(statistic);
    results.push_back(saved(args, args.result(reshape(given, shape))));
  }
  return tuple_operand(std::move(results));
}

Axes normalized_axes(const Args& args) {
  const Shape shape = args.ints("normalized_shape");
  const Tensor& input = args.input();
  require(!shape.empty() && shape.size() <= input.rank() &&
              match(shape, std::span(input.shape()).last(shape.size())),
          "normalized_shape is not the end of the input's shape");
  return axis_range(input.rank() - shape.size(), input.rank());
}

Operand record_layer_norm(const Args& args) {
  return args.result(standardized(args, args.floats("input"), normalized_axes(args)));
}

Operand record_native_layer_norm(const Args& args) {
  const Value x = args.floats("input");
  const Axes axes = normalized_axes(args);
  cover(!happens(count_along(x, axes) == 0), "the rows are empty");
  return with_statistics(args, record_layer_norm(args), x, axes, shape_of(mean(x, axes)));
}

Operand record_rms_norm(const Args& args) {
  const Layout& layout = args.input().layout;
  const Value x = args.floats("input");
  const double epsilon = args.has("eps")               ? args.real("eps")
                         : x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                       : std::numeric_limits<float>::epsilon();
  const Value normal = divide_by_rms(x, normalized_axes(args), epsilon);
  // Versions of torch differ in whether they make any other order contiguous.
  cover(is_contiguous(layout) ||
            elementwise_strides(layout.shape, {&layout, 1}) == contiguous_strides(layout.shape),
        "the input's axes are out of order");
  if (needs_gradient(args, "input")) {
    if (!is_narrow(args.input().dtype)) save(args, "input");
    save(args, "weight");
  }
  Layout result{layout.shape, contiguous_strides(layout.shape)};
  if (args.has("weight") && is_empty(layout.shape)) {
    parameter(args, "weight", x, args.ints("normalized_shape"));
    result.strides =
        elementwise_strides(layout.shape, std::array{result, args.tensor("weight").layout});
  }
  return args.result(scale_and_shift(args, normal), result.strides);
}

Value channelled_input(const Args& args) {
  cover(args.input().rank() >= 2, "the input has no channels");
  return args.floats("input");
}

// The input as [N, groups, channels of a group, ...].
Value in_groups(const Args& args, Args::Name count) {
  const Value x = channelled_input(args);
  cover(!is_empty(x.shape().subspan(1)), "the images are empty");
  const Size groups = args.integer(count), channels = x.shape()[1];
  require(groups > 0 && expect(channels % groups == 0), "the groups do not divide the channels");
  Shape grouped = shape_of(x);
  grouped[1] = groups;
  grouped.insert(grouped.begin() + 2, channels / groups);
  return reshape(x, grouped);
}

Operand group_norm_result(const Args& args, Value grouped) {
  const auto in_groups_too = [&](Args::Name name) {
    const std::optional<Value> given = affine(args, name, args.value("input"));
    if (!given) return given;
    return std::optional(with_unit_axes(reshape(*given, {grouped.shape()[1], grouped.shape()[2]}),
                                        0, grouped.rank() - 3));
  };
  std::optional<Value> weight = in_groups_too("weight"), bias = in_groups_too("bias");
  check_weight(args, weight);
  if (!weight && !bias) bias = scalar_like(grouped, -0.0);  // Eager then adds nothing.
  const Value y =
      standardize(grouped, axis_range(2, grouped.rank()), args.real("eps"), weight, bias);
  return result_like(args, reshape(y, args.input().shape()), args.input().layout);
}

Operand record_group_norm(const Args& args) {
  return group_norm_result(args, in_groups(args, "num_groups"));
}

Operand record_native_group_norm(const Args& args) {
  const Value x = in_groups(args, "group");
  const Layout& layout = args.input().layout;
  const Shape sizes{layout.shape[0], layout.shape[1], graph::element_count(x.shape().subspan(3))};
  cover(match(Shape{args.size("N"), args.size("C"), args.size("HxW")}, sizes) &&
            is_contiguous(layout, suggested_format(layout)),
        "the sizes are not the input's, or it has gaps");
  return with_statistics(args, group_norm_result(args, x), x, axis_range(2, x.rank()),
                         {x.shape()[0], x.shape()[1]});
}

Value by_running_statistics(const Args& args, Value x) {
  require(args.has("running_mean") && args.has("running_var"), "there are no running statistics");
  forbid_gradient(args, "running_mean");
  forbid_gradient(args, "running_var");
  const Value unit = rsqrt(per_channel(args, "running_var", x) + args.real("eps"));
  const Value centre = per_channel(args, "running_mean", x);
  const Value weight = affine(args, "weight", x).value_or(scalar_like(x, 1)), scale = unit * weight;
  const Value bias = affine(args, "bias", x).value_or(scalar_like(x, 0));
  // As in eager, each element takes only one multiply and one add.
  const Value y = x * scale + (bias - centre * scale);
  return with_gradient(y, std::array{x, weight, bias}, [&](Value g, Value) {
    return std::vector{g * scale, sum_to(g * (x - centre), unit.shape()) * unit, g};
  });
}

// What the running mean and variance become, if there are any, given the statistics along `axes`.
// Those of separate images are averaged.
std::vector<std::pair<const Tensor*, Value>> new_statistics(const Args& args, Value x,
                                                            const Axes& axes) {
  cover(args.has("running_mean") == args.has("running_var"), "one running statistic is missing");
  if (!args.has("running_mean")) return {};
  const Size count = count_along(x, axes);
  const Value momentum = args.value_as(args["momentum"], x.dtype());
  const auto moved = [&](Args::Name name, Value towards) {
    const Tensor& target = args.tensor(name);
    forbid_gradient(args, name);
    for (const Operand* other : args.array_operands()) {
      if (other != &args[name])
        args.forbid_overlap(target, args.recording.tensor(other->tensor), false);
    }
    const Value next = momentum * towards + (1 - momentum) * per_channel(args, name, x);
    return std::pair(&target, detached(reshape(mean(next, {0}), target.shape())));
  };
  return {moved("running_mean", mean(x, axes)),
          moved("running_var", spread(x, axes) * size_like(x, count) / size_like(x, count - 1))};
}

Operand record_instance_norm(const Args& args) {
  const Value x = channelled_input(args);
  cover(!is_empty(x.shape()), "the input is empty");
  save_if_contiguous(args, "input");
  if (!args.flag("use_input_stats")) return args.result(by_running_statistics(args, x));
  const Axes axes = axis_range(2, x.rank());
  Operand result = args.result(standardized(args, x, axes));
  for (const auto& [target, value] : new_statistics(args, x, axes)) {
    args.recording.write(*target, value);
  }
  return result;
}

Format batch_norm_format(const Layout& layout) {
  for (Format format : {Format::Contiguous, Format::ChannelsLast3d, Format::ChannelsLast}) {
    if (is_contiguous(layout, format)) return format;
  }
  return suggested_format(layout);
}

template <bool is_native>
Operand record_batch_norm(const Args& args) {
  if (is_empty(args.input().shape())) {
    cover(!is_native && (args.input().rank() < 2 || !happens(args.input().shape()[1] == 0)),
          "the input is empty");
    const Value x =
        args.has("weight") || args.has("bias") ? channelled_input(args) : args.floats("input");
    return args.result(scale_and_shift(args, x), preserved_strides(args.input().layout));
  }
  const Value x = channelled_input(args);
  const Shape strides = strides_in(batch_norm_format(args.input().layout), shape_of(x));
  if (!args.flag("training")) {
    for (const char* name : {"running_mean", "running_var"}) save(args, name);
    Operand result = args.result(by_running_statistics(args, x), strides);
    if (!is_native) return result;
    return tuple_operand({result, args.result(zeros(x, {0})), args.result(zeros(x, {0}))});
  }
  Axes axes = axis_range(1, x.rank());
  axes[0] = 0;
  cover(args.real("eps") > 0, "eps is not positive");
  Operand result = args.result(standardized(args, x, axes), strides);
  for (const auto& [target, value] : new_statistics(args, x, axes)) {
    // Eager writes them behind the back of their version counters, and of inference mode.
    cover(!may_overlap_itself(target->layout), "a running statistic overlaps itself");
    args.recording.memory.write(*target, cast(value, target->dtype), false);
  }
  return is_native ? with_statistics(args, result, x, axes, {x.shape()[1]}) : result;
}

Operand record_weight_norm(const Args& args) {
  const Value v = args.floats("v");
  const int64_t kept = args.integer("dim");
  cover(kept >= 0 && kept < std::ssize(v.shape()) && !is_empty(v.shape()),
        "the weight is empty, or dim is negative");
  Axes axes = axis_range(0, v.rank());
  axes.erase(axes.begin() + kept);
  for (const char* name : {"v", "g"}) save_if_contiguous(args, name);
  const Value length = sqrt(sum(v * v, axes));
  return args.result(v * (parameter(args, "g", v, shape_of(length)) / length));
}

Operand record_prelu(const Args& args) {
  const Value x = args.floats("input");
  const Tensor& weight = args.tensor("weight");
  require(weight.rank() <= 1, "the weight is not a vector");
  Value slope = args.value_of("weight", x.dtype());
  if (happens(weight.element_count() == 1)) {
    slope = reshape(slope, {});
  } else {
    slope = per_channel(args, "weight", channelled_input(args));
  }
  return args.result(leaky_relu(x, slope), preserved_strides(args.input().layout));
}

}  // namespace

Rows norm_rows() {
  const std::string affine = ", Tensor weight=None, Tensor bias=None, Scalar eps=1e-5";
  const std::string weighted = "Tensor input, Tensor? weight, Tensor? bias, ";
  const std::string running = weighted + "Tensor? running_mean, Tensor? running_var, bool ";
  const std::string rates = ", Scalar momentum, Scalar eps";
  return {
      {"layer_norm", "Tensor input, Ints normalized_shape" + affine + ", bool cudnn_enable=True",
       record_layer_norm},
      {"native_layer_norm",
       "Tensor input, Ints normalized_shape, Tensor? weight, Tensor? bias, Scalar eps",
       record_native_layer_norm},
      {"rms_norm", "Tensor input, Ints normalized_shape, Tensor weight=None, Scalar eps=None",
       record_rms_norm},
      {"group_norm", "Tensor input, int num_groups" + affine + ", bool cudnn_enabled=True",
       record_group_norm},
      {"batch_norm", running + "training" + rates + ", bool cudnn_enabled",
       record_batch_norm<false>},
      {"native_group_norm", weighted + "int N, int C, int HxW, int group, Scalar eps",
       record_native_group_norm},
      {"native_batch_norm", running + "training" + rates, record_batch_norm<true>},
      {"instance_norm", running + "use_input_stats" + rates + ", bool cudnn_enabled",
       record_instance_norm},
      {"_weight_norm", "Tensor v, Tensor g, int dim=0", record_weight_norm},
      {"prelu", "Tensor input, Tensor weight", record_prelu},
  };
}

}  // namespace dy2st::frameworks::torch
