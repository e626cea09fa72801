// Normalisation, pooling and losses.
#include "frameworks/formulas/layers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// A tensor of x's dtype and of the given shape, lined up to have `trailing` of x's axes after it.
Value parameter(const Args& args, Args::Name name, Value x, const Shape& shape, size_t trailing) {
  cover(match(args.tensor(name).shape(), shape), "a parameter has the wrong shape");
  return with_unit_axes(args.value_of(name, x.dtype()), 0, trailing);
}

Value scale_and_shift(const Args& args, Value x, const Shape& shape, size_t trailing) {
  if (args.has("weight")) x = x * parameter(args, "weight", x, shape, trailing);
  if (args.has("bias")) x = x + parameter(args, "bias", x, shape, trailing);
  return x;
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
  const Value x = standardize(args.floats("input"), normalized_axes(args), args.real("eps"));
  return args.result(scale_and_shift(args, x, args.ints("normalized_shape"), 0));
}

Operand record_rms_norm(const Args& args) {
  const Tensor& input = args.input();
  cover(is_contiguous(input.layout) && !is_empty(input.shape()),
        "the input is empty or not contiguous");
  const double epsilon = args.has("eps")                 ? args.real("eps")
                         : input.dtype == DType::Float32 ? std::numeric_limits<float>::epsilon()
                                                         : std::numeric_limits<double>::epsilon();
  const Value x = divide_by_rms(args.floats("input"), normalized_axes(args), epsilon);
  return args.result(scale_and_shift(args, x, args.ints("normalized_shape"), 0));
}

Value channelled_input(const Args& args) {
  cover(args.input().rank() >= 2 && !is_empty(args.input().shape()),
        "the input is empty or has no channels");
  return args.floats("input");
}

Operand record_group_norm(const Args& args) {
  const Value x = channelled_input(args);
  const Size groups = args.integer("num_groups"), channels = x.shape()[1];
  require(groups > 0 && expect(channels % groups == 0), "the groups do not divide the channels");
  Shape grouped = shape_of(x);
  grouped[1] = groups;
  grouped.insert(grouped.begin() + 2, channels / groups);
  const Value normal =
      standardize(reshape(x, grouped), axis_range(2, grouped.size()), args.real("eps"));
  return args.result(scale_and_shift(args, reshape(normal, shape_of(x)), {channels}, x.rank() - 2),
                     strides_in(suggested_format(args.input().layout), shape_of(x)));
}

Operand record_instance_norm(const Args& args) {
  const Value x = channelled_input(args);
  cover(args.flag("use_input_stats") && !args.has("running_mean") && !args.has("running_var"),
        "it has running statistics");
  const Value normal = standardize(x, axis_range(2, x.rank()), args.real("eps"));
  cover(suggested_format(args.input().layout) == Format::Contiguous, "the input is channels-last");
  return args.result(scale_and_shift(args, normal, {x.shape()[1]}, x.rank() - 2));
}

Operand record_prelu(const Args& args) {
  const Value x = channelled_input(args);
  const Size count = happens(args.tensor("weight").element_count() == 1) ? 1 : x.shape()[1];
  const Value slope = parameter(args, "weight", x, {count}, x.rank() - 2);
  return args.result(where(x > 0, x, slope * x), preserved_strides(args.input().layout));
}

Format batch_norm_format(const Layout& layout) {
  for (Format format : {Format::Contiguous, Format::ChannelsLast3d, Format::ChannelsLast}) {
    if (is_contiguous(layout, format)) return format;
  }
  return suggested_format(layout);
}

Operand record_batch_norm(const Args& args) {
  const Value x = channelled_input(args);
  cover(!args.flag("training") && args.has("running_mean") && args.has("running_var"),
        "it is training");
  const auto per_channel = [&](Args::Name name) {
    return parameter(args, name, x, {x.shape()[1]}, x.rank() - 2);
  };
  // As in eager, each element takes only one multiply and one add.
  Value scale = rsqrt(per_channel("running_var") + args.real("eps"));
  if (args.has("weight")) scale = scale * per_channel("weight");
  const Value bias = args.has("bias") ? per_channel("bias") : scalar_like(x, 0);
  return args.result(x * scale + (bias - per_channel("running_mean") * scale),
                     strides_in(batch_norm_format(args.input().layout), shape_of(x)));
}

Value pooled_input(const Args& args, size_t spatial) {
  const Tensor& input = args.input();
  require(input.rank() == spatial + 1 || input.rank() == spatial + 2,
          "the input has the wrong rank");
  cover(!is_empty(input.shape()), "the input is empty");
  cover(spatial == 2 || is_plainly_contiguous(input.layout), "the input is not contiguous");
  return args.floats("input");
}

Operand pooled_result(const Args& args, Value value, size_t spatial) {
  const Format format = spatial == 2 ? suggested_format(args.input().layout) : Format::Contiguous;
  return args.result(value, strides_in(format, shape_of(value)));
}

// Windows as large as the input stay symbolic. Any others are pinned.
Shape window_sizes(const Args& args, size_t spatial) {
  const Shape sizes = args.ints("kernel_size");
  const bool is_whole = surely_equal(sizes, std::span(args.input().shape()).last(spatial));
  return is_whole ? sizes : args.per_axis("kernel_size", spatial, 1);
}

std::vector<Window> pooling_windows(const Args& args, size_t spatial) {
  const Shape sizes = window_sizes(args, spatial);
  const bool has_stride = args.has("stride") && !args.ints("stride").empty();
  const Shape strides = has_stride ? args.per_axis("stride", spatial, 1) : sizes;
  const Shape paddings = args.per_axis("padding", spatial, 0);
  const Shape dilations =
      args.has("dilation") ? args.per_axis("dilation", spatial, 1) : Shape(spatial, 1);
  std::vector<Window> windows;
  for (size_t i = 0; i < spatial; ++i) {
    const Size size = args.input().shape()[args.input().rank() - spatial + i];
    const Size slack = size + 2 * paddings[i] - dilations[i] * (sizes[i] - 1) - 1;
    cover(expect(paddings[i] <= sizes[i] / 2) && expect(slack >= 0) &&
              (spatial < 3 || expect(size >= sizes[i])),
          "the window does not fit");
    const Size overhang = args.flag("ceil_mode") ? strides[i] - 1 : 0;
    Size count = (slack + overhang) / strides[i] + 1;
    // Rounding up adds a partial window, unless that would start in the padding.
    if (args.flag("ceil_mode")) count = min(count, (size + paddings[i] - 1) / strides[i] + 1);
    windows.push_back({sizes[i], strides[i], paddings[i], dilations[i], count, overhang});
  }
  return windows;
}

template <size_t spatial>
Operand record_max_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  return pooled_result(args, max_pool(x, pooling_windows(args, spatial)), spatial);
}

template <size_t spatial>
Operand record_average_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  cover(!args.has("divisor_override"), "there is a divisor_override");
  return pooled_result(
      args, average_pool(x, pooling_windows(args, spatial), args.flag("count_include_pad")),
      spatial);
}

template <size_t spatial>
Operand record_adaptive_average_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  require(!is_sequence(args["output_size"]) || args.ints("output_size").size() == spatial,
          "output_size has the wrong length");
  const Shape counts = args.per_axis("output_size", spatial, 1);
  std::vector<Window> windows;
  for (size_t i = 0; i < spatial; ++i) {
    const Size size = x.shape()[x.rank() - spatial + i];
    cover(expect(size % counts[i] == 0), "the windows are uneven");
    windows.push_back({size / counts[i], size / counts[i], 0, 1, counts[i], 0});
  }
  return pooled_result(args, average_pool(x, windows, false), spatial);
}

double whole_ratio(Size size, Size part) {
  const int64_t ratio = (size / part).pin();
  cover(expect(size == ratio * part), "a scale is not a power of two");
  return static_cast<double>(ratio);
}

Operand record_upsample_nearest(const Args& args) {
  Value x = args.floats("input");
  cover(x.rank() == 4 && !is_empty(args.input().shape()), "the input is empty or not 4-d");
  require(args.has("output_size") != args.has("scale_factors"), "both or neither size is given");
  const Operand& request = args[args.has("output_size") ? "output_size" : "scale_factors"];
  cover(is_sequence(request) && request.items.size() == 2, "the size is not a pair");
  for (size_t axis : {2, 3}) {
    const Operand& given = request.items[axis - 2];
    cover(number_type(given).has_value(), "a scale is not a number");
    const double factor = args.has("output_size")
                              ? whole_ratio(as_int(given).value(), x.shape()[axis])
                              : pinned_number(given).as_float();
    // Eager finds each source in floating point, which is exact only for these.
    int exponent = 0;
    cover(std::frexp(factor, &exponent) == 0.5 && factor >= 1 && factor <= 1024,
          "a scale is not a power of two");
    x = repeat_each(x, axis, static_cast<int64_t>(factor));
  }
  return pooled_result(args, x, 2);
}

// The values of torch's `reduction` argument.
enum class LossReduction { None, Mean, Sum };

// `count` is what a mean divides by.
Operand loss_result(const Args& args, Value losses, Value count) {
  require(args.integer("reduction") >= 0 && args.integer("reduction") <= 2,
          "the reduction is unknown");
  const auto reduction = static_cast<LossReduction>(args.integer("reduction"));
  if (reduction == LossReduction::None) return args.result(losses);
  const Value total = overall(sum, losses);
  return args.result(reduction == LossReduction::Sum ? total : total / count);
}

Operand record_mse_loss(const Args& args) {
  const Value x = args.floats("input");
  const Tensor& target = args.tensor("target");
  cover(match(target.shape(), args.input().shape()) && is_contiguous(target.layout) &&
            is_contiguous(args.input().layout),
        "the operands are not alike and contiguous");
  const Value error = x - args.value_of("target", x.dtype());
  return loss_result(args, error * error, size_like(x, args.input().element_count()));
}

template <bool takes_logits>
Operand record_class_loss(const Args& args) {
  const Tensor& input = args.input();
  cover(input.rank() == 2 && !is_empty(input.shape()) &&
            match(args.tensor("target").shape(), Shape{input.shape()[0]}) && !args.has("weight") &&
            (!args.has("label_smoothing") || args.real("label_smoothing") == 0),
        "only a matrix of scores with unweighted class indices is covered");
  const Value x = args.floats("input"), target = args.value_of("target", DType::Int64);
  const Value is_ignored = equal(target, args.value_as(args["ignore_index"], DType::Int64));
  const Value index = checked_index(select(is_ignored, 0, target), input.shape()[1]);
  const Value picked =
      take_along(takes_logits ? log_softmax(x, {1}) : x, 1, with_unit_axes(index, 0, 1));
  const Value count = overall(count_nonzero, ~is_ignored);
  return loss_result(args, select(is_ignored, 0, -reshape(picked, shape_of(target))),
                     cast(count, x.dtype()));
}

}  // namespace

Rows layer_rows() {
  const std::string affine = ", Tensor weight=None, Tensor bias=None, Scalar eps=1e-5";
  const std::string window = "Tensor input, Dims kernel_size, Dims stride=None, Dims padding=0";
  const std::string largest = window + ", Dims dilation=1, bool ceil_mode=False";
  const std::string average = window + ", bool ceil_mode=False, bool count_include_pad=True";
  const std::string adaptive = "Tensor input, Dims output_size";
  const std::string classes =
      "Tensor input, Tensor target, Tensor weight=None, int reduction=1, int ignore_index=-100";
  return {
      {"layer_norm", "Tensor input, Ints normalized_shape" + affine + ", bool cudnn_enable=True",
       record_layer_norm},
      {"rms_norm", "Tensor input, Ints normalized_shape, Tensor weight=None, Scalar eps=None",
       record_rms_norm},
      {"group_norm", "Tensor input, int num_groups" + affine + ", bool cudnn_enabled=True",
       record_group_norm},
      {"batch_norm",
       "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
       "bool training, Scalar momentum, Scalar eps, bool cudnn_enabled",
       record_batch_norm},
      {"instance_norm",
       "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
       "bool use_input_stats, Scalar momentum, Scalar eps, bool cudnn_enabled",
       record_instance_norm},
      {"prelu", "Tensor input, Tensor weight", record_prelu},
      {"_nn.upsample_nearest2d", "Tensor input, Ints? output_size, Any scale_factors",
       record_upsample_nearest},
      {"max_pool1d", largest, record_max_pool<1>},
      {"max_pool2d", largest, record_max_pool<2>},
      {"max_pool3d", largest, record_max_pool<3>},
      {"avg_pool1d", average, record_average_pool<1>},
      {"_nn.avg_pool2d", average + ", int divisor_override=None", record_average_pool<2>},
      {"_nn.avg_pool3d", average + ", int divisor_override=None", record_average_pool<3>},
      {"adaptive_avg_pool1d", adaptive, record_adaptive_average_pool<1>},
      {"_nn.adaptive_avg_pool2d", adaptive, record_adaptive_average_pool<2>},
      {"_nn.adaptive_avg_pool3d", adaptive, record_adaptive_average_pool<3>},
      {"_nn.mse_loss", "Tensor input, Tensor target, int reduction=1", record_mse_loss},
      {"_nn.nll_loss_nd", classes, record_class_loss<false>},
      {"_nn.cross_entropy_loss", classes + ", Scalar label_smoothing=0", record_class_loss<true>},
  };
}

}  // namespace dy2st::frameworks::torch
