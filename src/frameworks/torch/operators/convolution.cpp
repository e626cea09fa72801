// Convolutions, plain and transposed.
#include <algorithm>

#include "frameworks/formulas/convolution.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Shape convolution_padding(const Args& args, const Shape& kernel,
                          const graph::ConvOptions& options) {
  const std::optional<std::string_view> mode = as_text(args["padding"]);
  if (!mode) return args.per_axis("padding", kernel.size(), 0);
  Shape padding(kernel.size());
  if (mode == "valid") return padding;
  require(mode == "same", "the padding is unknown");
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Size total = options.dilation[axis] * (kernel[axis] - 1);
    cover(options.stride[axis] == 1 && total % 2 == 0, "the padding is uneven");
    padding[axis] = total / 2;
  }
  return padding;
}

Shape result_strides(const Layout& images, const Layout& weight, const Shape& shape) {
  if (shape.size() == 3) {
    const Layout dense =
        is_contiguous(images) ? images : Layout{images.shape, contiguous_strides(images.shape)};
    return strides_as_image(
        std::max(suggested_format(as_image(dense)), suggested_format(as_image(weight))), shape);
  }
  const Format format = std::max(suggested_format(images), suggested_format(weight));
  // In three dimensions it depends on which of its kernels eager picks.
  cover(format != Format::ChannelsLast3d, "an operand is channels-last");
  return strides_in(format, shape);
}

Shape plain_sizes(const Shape& image, const Shape& kernel, const graph::ConvOptions& options) {
  Shape sizes;
  for (size_t i = 0; i < kernel.size(); ++i) {
    const Size slack =
        image[i + 2] + 2 * options.padding[i] - options.dilation[i] * (kernel[i] - 1) - 1;
    require(expect(slack >= 0), "the kernel is larger than the input");
    sizes.push_back(slack / options.stride[i] + 1);
  }
  return sizes;
}

Shape transposed_sizes(const Args& args, const Shape& image, const Shape& kernel,
                       const graph::ConvOptions& options) {
  Shape sizes = args.per_axis("output_padding", kernel.size(), 0);
  for (size_t i = 0; i < kernel.size(); ++i) {
    require(sizes[i] < max(options.stride[i], options.dilation[i]), "output_padding is too large");
    sizes[i] += (image[i + 2] - 1) * options.stride[i] - 2 * options.padding[i] +
                options.dilation[i] * (kernel[i] - 1) + 1;
    cover(expect(sizes[i] > 0), "the result is empty");
  }
  return sizes;
}

Operand record_convolution(const Args& args, size_t spatial, bool is_transposed) {
  const Tensor& input = args.input();
  const Tensor& weight = args.tensor("weight");
  const bool is_batched = input.rank() == spatial + 2;
  require(weight.rank() == spatial + 2 && (is_batched || input.rank() == spatial + 1),
          "an operand has the wrong rank");
  const Layout images = is_batched ? input.layout : unsqueezed(input.layout, 0);
  cover(!is_empty(std::span(images.shape).subspan(1)) && !is_empty(weight.shape()),
        "an operand is empty");
  // The kernels for a convolution are made for one filter.
  Shape filter = weight.shape();
  for (Size& size : filter) size = size.pin();
  const Shape kernel(filter.begin() + 2, filter.end());
  graph::ConvOptions options{.stride = args.per_axis("stride", spatial, 1),
                             .dilation = args.per_axis("dilation", spatial, 1),
                             .groups = args.per_axis("groups", 1, 1)[0]};
  options.padding = convolution_padding(args, kernel, options);
  const Size grouped = filter[1] * options.groups;
  Shape image = images.shape;
  image[1] = is_transposed ? filter[0] : grouped;
  require(expect(images.shape[1] == image[1]) && filter[0] % options.groups == 0,
          "the channels do not match");
  const Shape sizes = is_transposed ? transposed_sizes(args, image, kernel, options)
                                    : plain_sizes(image, kernel, options);
  Shape shape{image[0], is_transposed ? grouped : filter[0]};
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  check_shape(shape);

  const bool is_integral = input.dtype == DType::Int64;
  const Value x = reshape(is_integral ? args.value("input") : args.floats("input"), image);
  const Value w = reshape(args.value_of("weight", x.dtype()), filter);
  Value y = happens(image[0] == 0) ? zeros(x, shape)
            : is_transposed        ? convolve_transposed(x, w, options, sizes)
                                   : convolve(x, w, options);
  if (args.has("bias")) y = y + with_unit_axes(parameter(args, "bias", x, {shape[1]}), 0, spatial);
  Layout layout{shape_of(y), happens(image[0] == 0)
                                 ? contiguous_strides(shape)
                                 : result_strides(images, weight.layout, shape_of(y))};
  if (!is_batched) layout = selected(layout, 0, 0);
  return args.result(reshape(y, layout.shape), layout.strides);
}

Recorder convolution(size_t spatial, bool is_transposed = false) {
  return [=](const Args& args) { return record_convolution(args, spatial, is_transposed); };
}

}  // namespace

Rows convolution_rows() {
  const std::string filter = "Tensor input, Tensor weight, Tensor bias=None, Dims stride=1, ";
  const std::string spacing = ", Dims dilation=1, int groups=1";
  const std::string padded = filter + "Dims padding=0" + spacing,
                    named = filter + "str padding='valid'" + spacing;
  const std::string transposed =
      filter + "Dims padding=0, Dims output_padding=0, int groups=1, Dims dilation=1";
  return {
      {"conv1d", padded, convolution(1)},
      {"conv1d", named, convolution(1)},
      {"conv2d", padded, convolution(2)},
      {"conv2d", named, convolution(2)},
      {"conv3d", padded, convolution(3)},
      {"conv3d", named, convolution(3)},
      {"conv_transpose1d", transposed, convolution(1, true)},
      {"conv_transpose2d", transposed, convolution(2, true)},
      {"conv_transpose3d", transposed, convolution(3, true)},
  };
}

}  // namespace dy2st::frameworks::torch
