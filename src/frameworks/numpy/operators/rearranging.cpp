// Functions that copy an array's elements into a new arrangement.
#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/operators/views.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"
#include "frameworks/table/slicing.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// In C order, unless the argument is in Fortran's.
Operand ordered_like(const Args& args, const Layout& layout, Value value) {
  return is_only_fortran(layout) ? args.new_array(value, fortran_strides(shape_of(value)))
                                 : args.new_array(value);
}

Operand record_tile(const Args& args) {
  const ArrayLike a = args.array("A");
  cover(possibly(graph::element_count(a.shape()) > 0), "NumPy gives a view of an empty array");
  Shape counts = args.sizes("reps");
  // With nothing to repeat, it is a copy that keeps the order.
  if (!is_surely_plain(a.layout) &&
      std::ranges::all_of(counts, [](Size count) { return happens(count == 1); })) {
    const Tensor& copy = args.recording.allocate(a.value, like_strides(a.layout));
    return with_rank(args.recording, copy, counts.size());
  }
  while (counts.size() < a.rank()) counts.insert(counts.begin(), 1);
  Shape total = counts;
  total.push_back(graph::element_count(a.shape()));
  check_given_shape(args.graph(), total);
  return args.new_array(tile(with_unit_axes(a.value, counts.size() - a.rank(), 0), counts));
}

Operand record_repeat(const Args& args) {
  const auto [x, axis] = args.along_axis();
  if (const std::optional<Size> count = as_int(as_scalar(args.recording, args["repeats"]))) {
    check_given_shape(args.graph(), {*count, graph::element_count(x.shape())});
    return args.new_array(repeat_each(x, axis, *count));
  }
  const Value counts = args.array("repeats").value;
  const Shape shape{x.shape()[axis]};
  cover(is_integer(counts.dtype()) && counts.dtype() != DType::UInt64 &&
            fits_into(counts.shape(), shape),
        "the counts are no integers, or do not fit");
  return args.new_array(take(x, axis, repeated_positions(broadcast_to(counts, shape))));
}

Operand record_roll(const Args& args) {
  const ArrayLike a = args.array("a");
  const Shape shifts = args.sizes("shift"), axes = args.has("axis") ? args.ints("axis") : Shape{0};
  cover(!shifts.empty() && !axes.empty() &&
            (shifts.size() == axes.size() || shifts.size() == 1 || axes.size() == 1),
        "the shifts do not match the axes");
  Value x = args.has("axis") ? a.value : flattened(a.value);
  for (size_t i = 0; i < std::max(shifts.size(), axes.size()); ++i) {
    x = roll(x, wrap_axis(axes[i % axes.size()].pin(), x.rank()), shifts[i % shifts.size()]);
  }
  return args.has("axis") ? args.new_array(x, like_strides(a.layout))
                          : args.new_array(reshape(x, a.shape()));
}

// The amounts before and after each axis.
std::array<Shape, 2> pad_widths(const Args& args, size_t rank) {
  const Operand& given = args["pad_width"];
  const bool is_nested = is_sequence(given) && !given.items.empty() && is_sequence(given.items[0]);
  const std::span rows = is_nested ? std::span(given.items) : std::span(&given, 1);
  cover(rows.size() == 1 || rows.size() == rank, "the widths do not match the axes");
  std::array<Shape, 2> widths;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Operand& row = rows[axis % rows.size()];
    const std::span pair = is_sequence(row) ? std::span(row.items) : std::span(&row, 1);
    cover((pair.size() == 1 || pair.size() == 2) && row.items.size() == rows[0].items.size(),
          "the widths are not in pairs");
    for (size_t side = 0; side < 2; ++side) {
      const std::optional<Size> width = as_int(pair[side % pair.size()]);
      cover(width && expect(*width >= 0) && expect(*width < INT32_MAX), "a width is not covered");
      widths[side].push_back(*width);
    }
  }
  return widths;
}

Value pad_with(Value x, const Shape& low, const Shape& high, Value fill) {
  if (const std::optional<graph::Scalar> known = as_constant(fill))
    return pad(x, low, high, *known);
  const Value is_inside =
      pad(constant(*x.graph, {DType::Bool, 1}, shape_of(x)), low, high, {DType::Bool, 0});
  return where(is_inside, pad(x, low, high, {x.dtype(), 0}), fill);
}

Value pad_axis(Value x, size_t axis, Size low, Size high, std::string_view mode) {
  const Size size = x.shape()[axis];
  if (surely(low + high == 0)) return x;
  cover(expect(size > 0), "an axis is empty");
  if (mode == "edge") return pad_replicating(x, axis, low, high);
  cover(expect(max(low, high) <= size - (mode == "reflect" ? 1 : 0)), "the padding is wide");
  if (mode == "reflect") return pad_reflecting(x, axis, low, high);
  const auto first = [&](Size count) { return slice(x, axis, 0, count); };
  const auto last = [&](Size count) { return slice(x, axis, size - count, count); };
  return concat(mode == "wrap" ? std::array{last(low), x, first(high)}
                               : std::array{flip(first(low), {axis}), x, flip(last(high), {axis})},
                axis);
}

Operand record_pad(const Args& args) {
  const ArrayLike a = args.array("array");
  cover(a.rank() > 0, "the array has no dimensions");
  const auto [low, high] = pad_widths(args, a.rank());
  Shape shape = a.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += low[axis] + high[axis];
  check_shape(shape);
  const std::string_view mode = args.text("mode");
  Value x = a.value;
  if (mode == "constant") {
    Value fill = constant(args.graph(), {a.dtype(), 0});
    if (args.has("constant_values")) {
      const Value given = args.array("constant_values").value;
      cover(given.rank() == 0, "there are several values");
      fill = stored_as(args.recording, args.result(given), a.dtype());
    }
    return ordered_like(args, a.layout, pad_with(x, low, high, fill));
  }
  cover((mode == "edge" || mode == "reflect" || mode == "symmetric" || mode == "wrap") &&
            !args.has("constant_values"),
        "the mode is not covered");
  for (size_t axis = 0; axis < shape.size(); ++axis)
    x = pad_axis(x, axis, low[axis], high[axis], mode);
  return ordered_like(args, a.layout, x);
}

Operand record_delete(const Args& args) {
  const auto [x, axis] = args.along_axis("arr");
  const Size size = x.shape()[axis], gone = wrap_position(args.graph(), args.size("obj"), size);
  const std::array parts{slice(x, axis, 0, gone), slice(x, axis, gone + 1, size - gone - 1)};
  return ordered_like(args, args.array("arr").layout, concat(parts, axis));
}

Operand record_insert(const Args& args) {
  const auto [x, axis] = args.along_axis("arr");
  const Size size = x.shape()[axis], given = args.size("obj");
  const Size at = happens(given < 0) ? given + size : given;
  require(expect(at >= 0) && expect(at <= size), "the index is out of range");
  const Value value = values_as(args.recording, args["values"], x.dtype());
  cover(value.rank() == 0, "there are several values");
  Shape shape = shape_of(x);
  shape[axis] = 1;
  const std::array parts{slice(x, axis, 0, at), broadcast_to(value, shape),
                         slice(x, axis, at, size - at)};
  return ordered_like(args, args.array("arr").layout, concat(parts, axis));
}

}  // namespace

Rows rearranging_rows() {
  const std::string padded = "Any array, Any pad_width, str mode='constant'";
  return {
      {"np.tile", "Any A, Any reps", record_tile},
      {"repeat", "Any a, Any repeats, int axis=None", record_repeat},
      {"np.roll", "Any a, Any shift, Dims axis=None", record_roll},
      {"np.pad", padded, record_pad},
      {"np.pad", padded + ", *, Operand constant_values", record_pad},
      {"np.delete", "Any arr, int obj, int axis=None", record_delete},
      {"np.insert", "Any arr, int obj, Any values, int axis=None", record_insert},
  };
}

}  // namespace dy2st::frameworks::numpy
