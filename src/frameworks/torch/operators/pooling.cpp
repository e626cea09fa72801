// Pooling and unpooling, and an image's patches.
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/windows.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Only a batch may be empty.
void check_images(const Tensor& input, size_t spatial) {
  require(input.rank() == spatial + 1 || input.rank() == spatial + 2,
          "the input has the wrong rank");
  cover(!is_empty(std::span(input.shape()).last(spatial + 1)), "the images are empty");
}

Value pooled_input(const Args& args, size_t spatial, bool takes_integers = false) {
  check_images(args.input(), spatial);
  const DType dtype = args.input().dtype;
  return takes_integers && dtype == DType::Int64 ? args.value("input") : args.floats("input");
}

// In three dimensions, only some operators keep the input's format.
Operand pooled_result(const Args& args, Value value, size_t spatial, bool keeps_3d = false) {
  const Layout& layout = args.input().layout;
  if (spatial == 1) {
    return args.result(value,
                       strides_as_image(suggested_format(as_image(layout)), shape_of(value)));
  }
  if (spatial == 3 && !keeps_3d) return args.result(value);
  if (spatial == 3 && value.rank() == 4) {
    cover(suggested_format(layout) == Format::Contiguous &&
              (is_contiguous(layout) ||
               !is_contiguous(unsqueezed(layout, 0), Format::ChannelsLast3d)),
          "one image is channels-last");
  }
  return result_like(args, value, layout);
}

// Windows as large as the input stay symbolic. Any others are pinned.
Shape window_sizes(const Args& args, size_t spatial) {
  const Shape sizes = args.ints("kernel_size");
  const bool is_whole = surely_equal(sizes, std::span(args.input().shape()).last(spatial));
  return is_whole ? sizes : args.per_axis("kernel_size", spatial, 1);
}

// For an image that ends in these sizes.
Windows windows_over(const Args& args, std::span<const Size> image, const Shape& sizes) {
  const size_t spatial = sizes.size();
  const bool has_stride = args.has("stride") && !args.ints("stride").empty();
  const Shape strides = has_stride ? args.per_axis("stride", spatial, 1) : sizes;
  const Shape paddings = args.per_axis("padding", spatial, 0);
  const Shape dilations =
      args.has("dilation") ? args.per_axis("dilation", spatial, 1) : Shape(spatial, 1);
  Windows windows;
  for (size_t i = 0; i < spatial; ++i) {
    const Size size = image.last(spatial)[i];
    Window window{sizes[i], strides[i], paddings[i], dilations[i]};
    window.overhang = args.flag("ceil_mode") ? window.stride - 1 : 0;
    const Size slack = size + 2 * window.padding - window.span() + window.overhang;
    require(expect(slack >= 0), "the window does not fit");
    window.count = slack / window.stride + 1;
    // Rounding up adds a partial window, unless that would start in the padding.
    if (args.flag("ceil_mode")) {
      window.count = min(window.count, (size + window.padding - 1) / window.stride + 1);
    }
    windows.push_back(window);
  }
  return windows;
}

Windows pooling_windows(const Args& args, size_t spatial) {
  Windows windows = windows_over(args, args.input().shape(), window_sizes(args, spatial));
  for (const Window& window : windows) {
    require(expect(window.padding <= window.size / 2), "the padding is over half the window");
  }
  return windows;
}

// What the backward pass stores has its axes in the order of x's, so channels-last has to show in
// those. The channels then have windows of one element.
Value pooled_maxima(const Args& args, Value x, Windows windows) {
  if (!needs_gradient(args, "input") || windows.size() != 2 ||
      suggested_format(args.input().layout) == Format::Contiguous) {
    return max_pool(x, windows);
  }
  windows.push_back({1, 1, 0, 1, x.shape()[1], 0});
  return permute(max_pool(permute(x, Axes{0, 2, 3, 1}), windows), Axes{0, 3, 1, 2});
}

template <size_t spatial>
Operand record_max_pool(const Args& args) {
  const Value x = pooled_input(args, spatial, spatial > 1);
  const Value largest = pooled_maxima(args, x, pooling_windows(args, spatial));
  return spatial == 1 ? args.result(largest) : pooled_result(args, largest, spatial, true);
}

template <size_t spatial>
Operand record_max_pool_with_indices(const Args& args) {
  const Value x = pooled_input(args, spatial, true);
  const Windows windows = pooling_windows(args, spatial);
  for (size_t i = 0; i < spatial; ++i) {
    cover(windows[i].padding == 0 || expect(windows[i].dilation <= x.shape().last(spatial)[i]),
          "a window may hold only padding");
  }
  const Value positions = position_of_largest(x, taps_of(x, windows));
  return tuple_operand({pooled_result(args, max_pool(x, windows), spatial, true),
                        saved(args, pooled_result(args, positions, spatial, true))});
}

template <size_t spatial>
Operand record_average_pool(const Args& args) {
  const Value x = pooled_input(args, spatial, true);
  const Windows windows = pooling_windows(args, spatial);
  for (size_t i = 0; spatial == 3 && i < spatial; ++i) {
    require(expect(windows[i].size <= x.shape().last(spatial)[i]), "the window does not fit");
  }
  std::optional<Size> divisor;
  if (args.has("divisor_override")) divisor = args.per_axis("divisor_override", 1, -INT16_MAX)[0];
  require(!divisor || *divisor != 0, "the divisor is zero");
  return pooled_result(args, average_pool(x, windows, args.flag("count_include_pad"), divisor),
                       spatial);
}

Shape output_sizes(const Args& args, size_t spatial) {
  Shape sizes = args.ints("output_size");
  if (!is_sequence(args["output_size"])) sizes.assign(spatial, Size{sizes[0]});
  require(sizes.size() == spatial, "output_size has the wrong length");
  for (Size size : sizes) cover(expect(size > 0), "the result is empty");
  check_given_shape(args.graph(), sizes);
  return sizes;
}

// The windows of an adaptive pool, if they surely have one size.
std::optional<Windows> even_windows(Value x, const Shape& counts) {
  Windows windows;
  for (size_t i = 0; i < counts.size(); ++i) {
    const Size size = x.shape().last(counts.size())[i];
    if (!surely(size % counts[i] == 0)) return std::nullopt;
    windows.push_back({size / counts[i], size / counts[i], 0, 1, counts[i], 0});
  }
  return windows;
}

// What lies between the steps has its axes in the order of the input's.
Value uneven_averages(const Args& args, Value x, const Shape& counts) {
  if (counts.size() != 2 || suggested_format(args.input().layout) == Format::Contiguous) {
    return adaptive_average(x, x.rank() - counts.size(), counts);
  }
  return permute(adaptive_average(permute(x, Axes{0, 2, 3, 1}), 1, counts), Axes{0, 3, 1, 2});
}

template <size_t spatial>
Operand record_adaptive_average_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  const Shape counts = output_sizes(args, spatial);
  const std::optional<Windows> windows = even_windows(x, counts);
  // Otherwise eager takes a plain mean.
  if (!surely(graph::element_count(counts) == 1)) save(args, "input");
  const Value means = windows ? average_pool(x, *windows, false) : uneven_averages(args, x, counts);
  return pooled_result(args, means, spatial,
                       spatial == 3 && x.rank() == 5 && counts == Shape(3, 1));
}

template <size_t spatial>
Operand record_adaptive_max_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  const Shape counts = output_sizes(args, spatial);
  const std::optional<Windows> windows = even_windows(x, counts);
  const Taps taps = windows ? taps_of(x, *windows) : adaptive_taps(x, counts);
  return tuple_operand(
      {pooled_result(args, windows ? max_pool(x, *windows) : largest_of(x, taps), spatial),
       saved(args, pooled_result(args, position_of_largest(x, taps), spatial))});
}

// Windows start at the multiples of a fraction, shifted by a sample for each channel.
template <size_t spatial>
Operand record_fractional_max_pool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  const Shape counts = output_sizes(args, spatial),
              sizes = args.per_axis("kernel_size", spatial, 1);
  const Shape leading(x.shape().begin(), x.shape().end() - spatial);
  cover(item_size(args.input().dtype) >= 4, "the samples are narrow");
  const Value samples = parameter(args, "random_samples", x,
                                  {leading.size() == 2 ? leading[0] : 1, leading.back(), spatial});
  forbid_gradient(args, "random_samples");
  std::vector<Value> starts;
  for (size_t i = 0; i < spatial; ++i) {
    const Size slack = x.shape().last(spatial)[i] - sizes[i];
    require(expect(counts[i] - (spatial == 2 ? 1 : 0) <= slack), "the windows do not fit");
    const Value sample =
        with_unit_axes(reshape(slice(samples, 2, spatial == 2 ? 1 - i : i, 1), leading), 0, 1);
    const Value index = iota(args.graph(), {counts[i]}, 0);
    const Value step = size_like(x, slack) / size_like(x, max(counts[i] - 1, 1));
    const Value start = cast((cast(index, x.dtype()) + sample) * step, DType::Int64) -
                        cast(sample * step, DType::Int64);
    starts.push_back(checked_index(
        where(index < size_like(index, counts[i] - 1), start, size_like(index, slack)), slack + 1));
  }
  const Taps taps = taps_from(starts, sizes);
  return tuple_operand(
      {args.result(largest_of(x, taps)), saved(args, args.result(position_of_largest(x, taps)))});
}

template <size_t spatial>
Operand record_max_unpool(const Args& args) {
  const Value x = pooled_input(args, spatial);
  require(is_sequence(args["output_size"]), "output_size is not a sequence");
  if (spatial == 3) {
    require(args.ints("stride").size() == 3 && args.ints("padding").size() == 3,
            "an argument has the wrong length");
    args.per_axis("stride", 3, 1);
  }
  cover(args.recording.pin("_get_deterministic_algorithms").get() == Py_False,
        "determinism is asked for");
  cover(!needs_gradient(args, "input") || is_contiguous(args.tensor("indices").layout),
        "eager's backward may raise");
  const Shape sizes = output_sizes(args, spatial);
  Shape shape(x.shape().begin(), x.shape().end() - spatial);
  const Size planes = graph::element_count(shape), area = graph::element_count(sizes);
  const Size count = graph::element_count(x.shape().last(spatial));
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  check_given_shape(args.graph(), shape);

  const Value plane = iota(args.graph(), {planes, 1}, 0);
  const Value index = checked_index(parameter(args, "indices", plane, shape_of(x)), area);
  const Value places = plane * size_like(plane, area) + reshape(index, {planes, count});
  const Value spread = scatter(zeros(x, {planes * area, 1}), flattened(places),
                               reshape(x, {planes * count, 1}), graph::Combine::Replace);
  return pooled_result(args, reshape(spread, shape), spatial);
}

Windows patch_windows(const Args& args, std::span<const Size> image) {
  for (const char* name : {"kernel_size", "dilation", "padding", "stride"}) {
    require(args.ints(name).size() == 2, "an argument is not a pair");
  }
  cover(!is_integer(args.input().dtype), "the input is an integer");
  return windows_over(args, image, args.per_axis("kernel_size", 2, 1));
}

Operand record_unfold(const Args& args) {
  check_images(args.input(), 2);
  const Value x = args.value("input");
  const Windows windows = patch_windows(args, x.shape());
  const Value patches = under_windows(x, windows, graph::Scalar::of_int(x.dtype(), 0));
  Axes order = axis_range(0, patches.rank());
  std::rotate(order.end() - 4, order.end() - 2, order.end());
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.end()[-2] *= windows[0].size * windows[1].size;
  shape.back() = windows[0].count * windows[1].count;
  return args.result(reshape(permute(patches, order), shape));
}

Operand record_fold(const Args& args) {
  check_images(args.input(), 1);
  const Value x = args.value("input");
  const Shape sizes = output_sizes(args, 2);
  const Windows windows = patch_windows(args, sizes);
  const Size taps = windows[0].size * windows[1].size;
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  require(expect(shape.back() % taps == 0) &&
              expect(x.shape().back() == windows[0].count * windows[1].count),
          "the input is not the patches of such an image");
  shape.back() /= taps;
  shape.insert(shape.end(), {windows[0].size, windows[1].size, windows[0].count, windows[1].count});
  return args.result(overlap_add(reshape(x, shape), windows, sizes));
}

}  // namespace

Rows pooling_rows() {
  const std::string window = "Tensor input, Dims kernel_size, Dims stride=None, Dims padding=0";
  const std::string largest = window + ", Dims dilation=1, bool ceil_mode=False";
  const std::string average = window + ", bool ceil_mode=False, bool count_include_pad=True";
  const std::string adaptive = "Tensor input, Dims output_size";
  const std::string fractional =
      "Tensor input, Dims kernel_size, Dims output_size, Tensor random_samples";
  const std::string unpool = "Tensor input, Tensor indices, Dims output_size";
  const std::string patches = ", Ints kernel_size, Ints dilation, Ints padding, Ints stride";
  return {
      {"max_pool1d", largest, record_max_pool<1>},
      {"max_pool2d", largest, record_max_pool<2>},
      {"max_pool3d", largest, record_max_pool<3>},
      {"max_pool1d_with_indices", largest, record_max_pool_with_indices<1>},
      {"_nn.max_pool2d_with_indices", largest, record_max_pool_with_indices<2>},
      {"_nn.max_pool3d_with_indices", largest, record_max_pool_with_indices<3>},
      {"avg_pool1d", average, record_average_pool<1>},
      {"_nn.avg_pool2d", average + ", int divisor_override=None", record_average_pool<2>},
      {"_nn.avg_pool3d", average + ", int divisor_override=None", record_average_pool<3>},
      {"adaptive_avg_pool1d", adaptive, record_adaptive_average_pool<1>},
      {"_nn.adaptive_avg_pool2d", adaptive, record_adaptive_average_pool<2>},
      {"_nn.adaptive_avg_pool3d", adaptive, record_adaptive_average_pool<3>},
      {"adaptive_max_pool1d", adaptive, record_adaptive_max_pool<1>},
      {"_nn.adaptive_max_pool2d", adaptive, record_adaptive_max_pool<2>},
      {"_nn.adaptive_max_pool3d", adaptive, record_adaptive_max_pool<3>},
      {"_nn.fractional_max_pool2d", fractional, record_fractional_max_pool<2>},
      {"_nn.fractional_max_pool3d", fractional, record_fractional_max_pool<3>},
      {"_nn.max_unpool2d", unpool, record_max_unpool<2>},
      {"_nn.max_unpool3d", unpool + ", Ints stride, Ints padding", record_max_unpool<3>},
      {"_nn.im2col", "Tensor input" + patches, record_unfold},
      {"_nn.col2im", "Tensor input, Ints output_size" + patches, record_fold},
  };
}

}  // namespace dy2st::frameworks::torch
