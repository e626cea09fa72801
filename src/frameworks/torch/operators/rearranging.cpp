// Operators that copy their inputs' elements into a new arrangement.
#include <algorithm>
#include <utility>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/joining.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Operand record_diff(const Args& args) {
  const Tensor& input = args.input();
  const int64_t order = args.integer("n");
  require(input.rank() > 0 && order >= 0, "the input has no dimensions, or n is negative");
  const size_t axis = args.axis("dim", input.rank());
  std::vector<Array> parts;
  for (const char* name : {"prepend", "input", "append"}) {
    if (!args.has(name)) continue;
    if (order == 0 && &args[name] != &args["input"]) forbid_gradient(args, name);  // It is unused.
    parts.push_back(args.tensor(name));
    require(parts.back().rank() == input.rank(), "the ranks differ");
  }
  auto [x, format] = join(args, parts, static_cast<int64_t>(axis));
  if (order == 0) return args.result(args.value("input"), preserved_strides(input.layout));
  constexpr int64_t kMostPasses = 8;  // Each doubles what an element's kernel reads.
  cover((order <= kMostPasses || surely(x.shape()[axis] <= std::min(order, 2 * kMostPasses))) &&
            expect(x.shape()[axis] > 0),
        "n is large, or the dimension is empty");
  Layout layout =
      parts.size() == 1 ? input.layout : Layout{shape_of(x), strides_in(format, shape_of(x))};
  for (int64_t pass = 0; pass < order && !happens(x.shape()[axis] == 0); ++pass) {
    const Size length = x.shape()[axis] - 1;
    const Value later = slice(x, axis, 1, length), earlier = slice(x, axis, 0, length);
    x = x.dtype() == DType::Bool ? not_equal(later, earlier) : later - earlier;
    layout = sliced(layout, axis, 0, length);
    layout.strides = elementwise_strides(layout.shape, {&layout, 1});
  }
  return args.result(x, layout.strides);
}

Operand flipped_along(const Args& args, const Shape& dims) {
  const Tensor& input = args.input();
  return args.result(flip(args.value("input"), wrap_axes(dims, input.rank())),
                     preserved_strides(input.layout));
}

template <int64_t axis>
Operand record_flip_of_axis(const Args& args) {
  require(args.input().rank() > axis, "the input has too few dimensions");
  return flipped_along(args, {axis});
}

Operand record_rot90(const Args& args) {
  const Tensor& input = args.input();
  const Axes plane = wrap_axes(args.has("dims") ? args.ints("dims") : Shape{0, 1}, input.rank());
  require(plane.size() == 2, "dims is not a pair");
  const int64_t turns = args.integer("k") & 3;
  if (turns == 0) return args.result(args.value("input"));
  if (turns == 2) return flipped_along(args, {plane[0], plane[1]});
  Axes order = axis_range(0, input.rank());
  std::swap(order[plane[0]], order[plane[1]]);
  const Layout copy{input.shape(), preserved_strides(input.layout)};
  return args.result(permute(flip(args.value("input"), {plane[turns == 1 ? 1 : 0]}), order),
                     permuted(copy, order).strides);
}

// With no `dims`, it rolls the elements in row-major order.
Operand rolled(const Args& args, const Shape& shifts, const Shape& dims) {
  const Tensor& input = args.input();
  require(shifts.size() == std::max<size_t>(dims.size(), 1), "the lengths differ");
  for (Size shift : shifts) require(expect(shift >= Size::kLeast), "a shift is too large");
  Value x = args.value("input");
  if (dims.empty()) return args.result(reshape(roll(flattened(x), 0, shifts[0]), input.shape()));
  cover(input.rank() > 0, "there is no axis to roll");
  if (!is_surely_plain(input.layout) && is_empty(input.shape())) {
    return args.result(x, preserved_strides(input.layout));
  }
  cover(suggested_format(input.layout) == Format::Contiguous, "the input is channels-last");
  for (size_t i = 0; i < dims.size(); ++i)
    x = roll(x, wrap_axis(dims[i].pin(), x.rank()), shifts[i]);
  return args.result(x);
}

Operand record_roll(const Args& args) {
  return rolled(args, args.ints("shifts"), args.has("dims") ? args.ints("dims") : Shape());
}

template <bool is_inverse>
Operand record_fftshift(const Args& args) {
  const Shape& shape = args.input().shape();
  Shape dims, shifts;
  for (size_t axis :
       args.has("dim") ? wrap_axes(args.ints("dim"), shape.size()) : axis_range(0, shape.size())) {
    dims.emplace_back(axis);
    shifts.push_back((shape[axis] + (is_inverse ? 1 : 0)) / 2);
  }
  return rolled(args, shifts, dims);
}

Operand tiled(const Args& args, const Shape& counts) {
  const Tensor& input = args.input();
  require(counts.size() >= input.rank(), "there are too few repeats");
  Shape total = counts;
  total.push_back(input.element_count());
  check_given_shape(args.graph(), total);
  return args.result(
      tile(with_unit_axes(args.value("input"), counts.size() - input.rank(), 0), counts));
}

Operand record_tile(const Args& args) {
  Shape counts = args.ints("dims");
  while (counts.size() < args.input().rank()) counts.insert(counts.begin(), 1);
  return tiled(args, counts);
}

Operand record_repeat_interleave(const Args& args) {
  const Tensor& input = args.input();
  check_shape({args.size("repeats"), input.element_count()});
  cover(!args.has("dim") || input.rank() > 0, "the input has no dimensions");
  const Value x = args.value("input");
  return args.result(args.has("dim")
                         ? repeat_each(x, args.axis("dim", x.rank()), args.size("repeats"))
                         : repeat_each(flattened(x), 0, args.size("repeats")));
}

// Splits the last axes into `parts`, puts those in `order`, and merges them into `merged`.
Operand regrouped(const Args& args, size_t count, const Shape& parts, const Axes& order,
                  const Shape& merged) {
  const Tensor& input = args.input();
  const size_t kept = input.rank() - count;
  cover(input.rank() <= 4 || suggested_format(input.layout) == Format::Contiguous,
        "the input is channels-last in three dimensions");
  const auto after_kept = [&](const Shape& sizes) {
    Shape shape(input.shape().begin(), input.shape().begin() + static_cast<ptrdiff_t>(kept));
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return shape;
  };
  Axes axes = axis_range(0, kept);
  for (size_t axis : order) axes.push_back(kept + axis);
  const Shape shape = after_kept(merged);
  return args.result(reshape(permute(reshape(args.value("input"), after_kept(parts)), axes), shape),
                     strides_in(suggested_format(input.layout), shape));
}

template <bool spreads>
Operand record_pixel_shuffle(const Args& args) {
  require(args.input().rank() >= 3, "the input has fewer than three dimensions");
  cover(spreads || !is_empty(args.input().shape()), "an empty input keeps its strides");
  const Size r = args.per_axis(spreads ? "upscale_factor" : "downscale_factor", 1, 1)[0];
  const auto last = args.input().shape().end();
  const Size c = last[-3], h = last[-2], w = last[-1];
  require(expect((spreads ? c % (r * r) : h % r + w % r) == 0), "a size does not divide evenly");
  if (spreads) {
    return regrouped(args, 3, {c / (r * r), r, r, h, w}, {0, 3, 1, 4, 2},
                     {c / (r * r), h * r, w * r});
  }
  return regrouped(args, 3, {c, h / r, r, w / r, r}, {0, 2, 4, 1, 3}, {c * r * r, h / r, w / r});
}

Operand record_channel_shuffle(const Args& args) {
  const Shape& shape = args.input().shape();
  cover(shape.size() > 2 && !is_empty(shape), "the input is empty, or has too few dimensions");
  const Size groups = args.per_axis("groups", 1, 1)[0];
  require(expect(shape[1] % groups == 0), "the channels do not divide evenly");
  const Shape merged(shape.begin() + 1, shape.end());
  Shape parts = merged;
  parts[0] = shape[1] / groups;
  parts.insert(parts.begin(), groups);
  Axes order = axis_range(0, parts.size());
  std::swap(order[0], order[1]);
  return regrouped(args, merged.size(), parts, order, merged);
}

}  // namespace

Rows rearranging_rows() {
  return {
      {"diff", "Tensor input, int n=1, int dim=-1, Tensor prepend=None, Tensor append=None",
       record_diff},
      {"flip", "Tensor input, Ints dims",
       [](const Args& a) { return flipped_along(a, a.ints("dims")); }},
      {"flipud", "Tensor input", record_flip_of_axis<0>},
      {"fliplr", "Tensor input", record_flip_of_axis<1>},
      {"rot90", "Tensor input, int k=1", record_rot90},
      {"rot90", "Tensor input, int k=1, Ints dims", record_rot90},
      {"roll", "Tensor input, Dims shifts", record_roll},
      {"roll", "Tensor input, Dims shifts, Dims dims", record_roll},
      {"_fft.fft_fftshift", "Tensor input, Dims dim=None", record_fftshift<false>},
      {"_fft.fft_ifftshift", "Tensor input, Dims dim=None", record_fftshift<true>},
      {"repeat", "Tensor input, Ints repeats",
       [](const Args& a) { return tiled(a, a.ints("repeats")); }},
      {"tile", "Tensor input, Ints dims", record_tile},
      {"repeat_interleave", "Tensor input, int repeats, int dim=None", record_repeat_interleave},
      {"pixel_shuffle", "Tensor input, int upscale_factor", record_pixel_shuffle<true>},
      {"pixel_unshuffle", "Tensor input, int downscale_factor", record_pixel_shuffle<false>},
      {"channel_shuffle", "Tensor input, int groups", record_channel_shuffle},
  };
}

}  // namespace dy2st::frameworks::torch
