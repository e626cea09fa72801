#include "frameworks/formulas/convolution.h"

#include "frameworks/formulas/einsum.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/layers.h"
#include "frameworks/formulas/windows.h"

namespace dy2st::frameworks::formulas {
namespace {

using graph::ConvOptions;

// With fewer, rearranging the weight costs more than adding up overlapping parts does.
constexpr int64_t kPositionsToRearrange = 256;

Shape followed_by(Shape shape, std::span<const Size> more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

Value convolve_by_product(Value x, Value weight, const ConvOptions& options) {
  const size_t spatial = x.rank() - 2;
  Windows windows;
  Shape counts;
  for (size_t i = 0; i < spatial; ++i) {
    Window window{weight.shape()[i + 2], options.stride[i], options.padding[i],
                  options.dilation[i]};
    window.count = (x.shape()[i + 2] + 2 * window.padding - window.span()) / window.stride + 1;
    windows.push_back(window);
    counts.push_back(window.count);
  }
  const Axes order =
      joined({{0, 1}, axis_range(x.rank(), x.rank() + spatial), axis_range(2, x.rank())});
  const Value patches =
      permute(under_windows(x, windows, graph::Scalar::of_int(x.dtype(), 0)), order);
  const Size images = x.shape()[0], filters = weight.shape()[0], groups = options.groups;
  const Size depth = graph::element_count(weight.shape().subspan(1));
  const Value product =
      matrix_product(reshape(weight, {groups, filters / groups, depth}),
                     reshape(patches, {images, groups, depth, graph::element_count(counts)}));
  return reshape(product, followed_by({images, filters}, counts));
}

// Each element of the input times the weight is a patch of the result.
Value transposed_by_patches(Value x, Value weight, const ConvOptions& options, const Shape& sizes) {
  const auto kernel = weight.shape().subspan(2), counts = x.shape().subspan(2);
  const Size images = x.shape()[0], groups = options.groups, channels = x.shape()[1] / groups;
  const Value filters =
      reshape(weight, {groups, channels, graph::element_count(weight.shape().subspan(1))});
  const Value product =
      matrix_product(permute(filters, Axes{0, 2, 1}),
                     reshape(x, {images, groups, channels, graph::element_count(counts)}));
  Windows windows;
  for (size_t i = 0; i < sizes.size(); ++i) {
    windows.push_back(
        {kernel[i], options.stride[i], options.padding[i], options.dilation[i], counts[i], 0});
  }
  const Shape shape = followed_by({images, groups * weight.shape()[1]}, kernel);
  return overlap_add(reshape(product, followed_by(shape, counts)), windows, sizes);
}

// The results that are a stride apart meet the same taps, so each such phase is a filter of a plain
// convolution. The strides divide the kernel, and only a stride of 1 has a dilation.
Value transposed_by_phases(Value x, Value weight, const ConvOptions& options, const Shape& sizes) {
  const size_t spatial = sizes.size();
  const Size groups = options.groups, channels = x.shape()[1] / groups;
  const Size filters = groups * weight.shape()[1];
  ConvOptions plain{Shape(spatial, 1), {}, options.dilation, groups};
  Shape split{groups, channels, weight.shape()[1]}, taps, starts;
  Axes tap_axes, phase_axes, interleaved{0, 1};
  for (size_t i = 0; i < spatial; ++i) {
    const Size stride = options.stride[i];
    taps.push_back(weight.shape()[i + 2] / stride);
    tap_axes.push_back(split.size());
    phase_axes.push_back(split.size() + 1);
    split.insert(split.end(), {taps[i], stride});
    interleaved.insert(interleaved.end(), {2 + spatial + i, 2 + i});
    // The padding takes results away from both ends, and those need not be computed.
    const Size lead = (taps[i] - 1) * options.dilation[i];
    const Size spare = (x.shape()[i + 2] + lead) * stride - options.padding[i] - sizes[i];
    const Size skipped = min(lead, min(options.padding[i], spare).pin() / stride);
    plain.padding.push_back(lead - skipped);
    starts.push_back(options.padding[i] - skipped * stride);
  }
  const Value turned =
      permute(flip(reshape(weight, split), tap_axes), joined({{0, 2}, phase_axes, {1}, tap_axes}));
  const Size phases = graph::element_count(options.stride);
  const Value y =
      convolve(x, reshape(turned, followed_by({filters * phases, channels}, taps)), plain);

  Shape merged{x.shape()[0], filters};
  const Shape apart = followed_by(followed_by(merged, options.stride), y.shape().subspan(2));
  for (size_t i = 0; i < spatial; ++i) merged.push_back(y.shape()[i + 2] * options.stride[i]);
  Value result = reshape(permute(reshape(y, apart), interleaved), merged);
  for (size_t i = 0; i < spatial; ++i) result = slice(result, i + 2, starts[i], sizes[i]);
  return result;
}

}  // namespace

Value convolve(Value x, Value weight, const ConvOptions& options) {
  return x.dtype() == DType::Float32 ? conv(x, weight, options)
                                     : convolve_by_product(x, weight, options);
}

Value convolve_transposed(Value x, Value weight, const ConvOptions& options, const Shape& sizes) {
  const Size positions = x.shape()[0] * graph::element_count(x.shape().subspan(2));
  bool has_phases = x.dtype() == DType::Float32 && positions.hint() >= kPositionsToRearrange;
  bool overlaps = false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Size taps = weight.shape()[i + 2], stride = options.stride[i];
    const Size length = (x.shape()[i + 2] - 1) * stride + (taps - 1) * options.dilation[i] + 1;
    has_phases = has_phases && taps % stride == 0 && (stride == 1 || options.dilation[i] == 1) &&
                 options.padding[i] + sizes[i] <= length;
    overlaps = overlaps || taps > stride;
  }
  return (has_phases && overlaps ? transposed_by_phases : transposed_by_patches)(x, weight, options,
                                                                                 sizes);
}

}  // namespace dy2st::frameworks::formulas
