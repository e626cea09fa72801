// interpolate, grid_sample and affine_grid.
#include "frameworks/formulas/resampling.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "frameworks/formulas/einsum.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Positions are found in float32, which holds them exactly up to here.
constexpr int64_t kLongestAxis = 1 << 23;

// The size times the factor, rounded down. It stays symbolic where that product is exact.
Size scaled(Size size, double factor) {
  constexpr int64_t kUnit = 64;
  cover(factor > 0 && factor < kLongestAxis, "a scale is out of range");
  const double units = factor * kUnit;
  if (units == std::floor(units)) return size * static_cast<int64_t>(units) / kUnit;
  return static_cast<int64_t>(static_cast<double>(size.pin()) * factor);
}

// The axes that shrink come first, outermost first, and then the rest, innermost first: so the
// costly step along the last axis is taken when the image is smallest.
std::vector<Resizing> resizings(const Args& args, size_t spatial) {
  const Shape& shape = args.input().shape();
  require(shape.size() == spatial + 2, "the input has the wrong rank");
  cover(!is_empty(std::span(shape).subspan(1)), "the images are empty");
  require(args.has("output_size") != args.has("scale_factors"), "both or neither size is given");
  const Operand& request = args[args.has("output_size") ? "output_size" : "scale_factors"];
  cover(is_sequence(request) && request.items.size() == spatial, "the size has the wrong length");
  std::vector<Resizing> shrinking, growing;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    const Operand& given = request.items[axis - 2];
    cover(number_type(given).has_value(), "a scale is not a number");
    Resizing resizing{.axis = axis, .aligns_corners = args.flag("align_corners")};
    if (args.has("output_size")) {
      resizing.size = as_int(given).value();
    } else {
      resizing.size = scaled(shape[axis], pinned_number(given).as_float());
      resizing.step = 1 / pinned_number(given).as_float();
    }
    require(expect(resizing.size > 0), "the result is empty");
    cover(expect(resizing.size <= kLongestAxis) && expect(shape[axis] <= kLongestAxis),
          "an axis is long");
    (resizing.size.hint() < shape[axis].hint() ? shrinking : growing).push_back(resizing);
  }
  shrinking.insert(shrinking.end(), growing.rbegin(), growing.rend());
  return shrinking;
}

// Takes one step for each axis. What lies between them has its axes in the order of the input's.
Operand resized(const Args& args, Value x, const std::vector<Resizing>& all,
                const std::function<Value(Value, const Resizing&)>& step) {
  Axes order = axis_range(0, x.rank());
  const bool is_channels_last = suggested_format(args.input().layout) != Format::Contiguous;
  if (is_channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  x = permute(x, order);
  for (Resizing resizing : all) {
    resizing.axis -= is_channels_last ? 1 : 0;
    x = step(x, resizing);
  }
  check_shape(shape_of(x));
  return result_like(args, permute(x, inverse(order)), args.input().layout);
}

// How many times each element is repeated, if that is surely a power of two.
std::optional<int64_t> repeat_count(Size size, const Resizing& resizing) {
  for (int64_t count = 1; count <= 32; count *= 2) {
    const bool step_fits = !resizing.step || *resizing.step * static_cast<double>(count) == 1;
    if (step_fits && surely(resizing.size == size * count)) return count;
  }
  return std::nullopt;
}

// Eager's kernel for small and for channels-last images finds positions in float32 for any dtype.
DType position_dtype(const Args& args, const std::vector<Resizing>& all) {
  const Tensor& input = args.input();
  if (input.dtype != DType::Float64) return DType::Float32;
  const Format last = all.size() == 2 ? Format::ChannelsLast : Format::ChannelsLast3d;
  const bool is_small = all.size() == 2 && all[0].size + all[1].size <= 128;
  return is_small || (is_contiguous(input.layout, last) && input.shape()[1] > 3) ? DType::Float32
                                                                                 : DType::Float64;
}

Recorder nearest(size_t spatial, bool goes_by_centre) {
  return [=](const Args& args) {
    const bool is_bytes = args.input().dtype == DType::UInt8;
    const Value input = is_bytes ? args.value("input") : args.floats("input");
    const std::vector<Resizing> all = resizings(args, spatial);
    return resized(args, input, all, [&](Value x, const Resizing& resizing) {
      const Size size = x.shape()[resizing.axis];
      if (const std::optional<int64_t> count = repeat_count(size, resizing)) {
        return repeat_each(x, resizing.axis, *count);
      }
      // Some of eager's kernels then ignore the scale.
      cover(!resizing.step || goes_by_centre || size == 1 ||
                (resizing.size != size && resizing.size != 2 * size),
            "a scale rounds to 1 or 2");
      return resize_nearest(x, resizing, goes_by_centre, position_dtype(args, all));
    });
  };
}

Recorder filtered(size_t spatial, Filter filter, Value (*method)(Value, const Resizing&, Filter)) {
  return [=](const Args& args) {
    return resized(args, args.floats("input"), resizings(args, spatial),
                   [&](Value x, const Resizing& resizing) { return method(x, resizing, filter); });
  };
}

template <size_t least_rank, size_t most_rank>
Operand record_grid_sampler(const Args& args) {
  const Value x = args.floats("input"), grid = args.value_of("grid", x.dtype());
  const int64_t mode = args.integer("interpolation_mode"), padding = args.integer("padding_mode");
  require(x.rank() >= least_rank && x.rank() <= most_rank && grid.rank() == x.rank() &&
              expect(grid.shape()[0] == x.shape()[0]) &&
              expect(grid.shape().back() == x.rank() - 2),
          "the grid does not fit the input");
  cover(mode >= 0 && mode <= (x.rank() == 4 ? 2 : 1) && padding >= 0 && padding <= 2,
        "the mode is not covered");
  for (Size size : x.shape().subspan(2)) {
    cover(expect(size > 0) && expect(size <= kLongestAxis), "an axis is empty or long");
  }
  // Eager's kernels differ among themselves for points that no int holds.
  check(abs(grid) < 100);
  if (needs_gradient(args, "grid")) check_finite_for_gradient(x);
  constexpr Filter kFilters[] = {Filter::Linear, Filter::Nearest, Filter::Cubic};
  const Value samples = sample_grid(
      x, grid, {kFilters[mode], static_cast<Surround>(padding), args.flag("align_corners")});
  // In three dimensions, eager's sums start from +0.
  return args.result(x.rank() == 5 && mode == 0 ? samples + 0.0 : samples);
}

Operand record_affine_grid(const Args& args) {
  const Shape size = args.ints("size");
  require(size.size() == 4 || size.size() == 5, "the size has the wrong length");
  check_given_shape(args.graph(), size);
  cover(!is_empty(size), "the grid is empty");
  const size_t spatial = size.size() - 2;
  const Value theta = args.floats("theta");
  require(match(theta.shape(), Shape{size[0], spatial, spatial + 1}), "theta does not fit");
  return args.result(
      affine_grid(theta, Shape(size.begin() + 2, size.end()), args.flag("align_corners")));
}

}  // namespace

Rows resampling_rows() {
  const std::string plain = "Tensor input, Ints? output_size, Any scale_factors";
  const std::string aligned =
      "Tensor input, Ints? output_size, bool align_corners, Any scale_factors";
  const std::string sampled =
      "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners";
  return {
      {"_nn.upsample_nearest1d", plain, nearest(1, false)},
      {"_nn.upsample_nearest2d", plain, nearest(2, false)},
      {"_nn.upsample_nearest3d", plain, nearest(3, false)},
      {"_nn._upsample_nearest_exact1d", plain, nearest(1, true)},
      {"_nn._upsample_nearest_exact2d", plain, nearest(2, true)},
      {"_nn._upsample_nearest_exact3d", plain, nearest(3, true)},
      {"_nn.upsample_linear1d", aligned, filtered(1, Filter::Linear, resize)},
      {"_nn.upsample_bilinear2d", aligned, filtered(2, Filter::Linear, resize)},
      {"_nn.upsample_trilinear3d", aligned, filtered(3, Filter::Linear, resize)},
      {"_nn.upsample_bicubic2d", aligned, filtered(2, Filter::Cubic, resize)},
      {"_nn._upsample_bilinear2d_aa", aligned, filtered(2, Filter::Linear, resize_smoothly)},
      {"_nn._upsample_bicubic2d_aa", aligned, filtered(2, Filter::Cubic, resize_smoothly)},
      {"grid_sampler", sampled, record_grid_sampler<4, 5>},
      {"grid_sampler_2d", sampled, record_grid_sampler<4, 4>},
      {"grid_sampler_3d", sampled, record_grid_sampler<5, 5>},
      {"affine_grid_generator", "Tensor theta, Ints size, bool align_corners", record_affine_grid},
  };
}

}  // namespace dy2st::frameworks::torch
