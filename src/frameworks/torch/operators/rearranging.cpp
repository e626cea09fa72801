// Operators that copy their inputs' elements into a new arrangement.
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

struct Joined {
  Value value;
  Format format;
};

Joined join(const Args& args, const std::vector<Array>& parts, int64_t dim) {
  require(!parts.empty(), "there is nothing to join");
  DType dtype = DType::Bool;
  Format format = suggested_format(parts[0].layout);
  for (const Array& part : parts) {
    dtype = promoted(dtype, part.dtype);
    if (suggested_format(part.layout) != format) format = Format::Contiguous;
  }
  const size_t rank = std::ranges::max_element(parts, {}, &Array::rank)->rank();
  std::vector<Value> values;
  for (const Array& part : parts) {
    require(part.rank() > 0, "a tensor has no dimensions");
    // Eager lets a tensor of shape (0,) stand for an empty one of any shape.
    if (part.rank() == 1 && rank > 1 && expect(part.shape()[0] == 0)) continue;
    values.push_back(cast(args.recording.read(part), dtype));
  }
  const size_t axis = wrap_axis(dim, values[0].rank());
  for (Value value : values) {
    Shape shape = shape_of(value);
    if (axis < shape.size()) shape[axis] = values[0].shape()[axis];
    require(match(shape, values[0].shape()), "the shapes do not match");
  }
  return {concat(values, axis), format};
}

std::vector<Array> listed_arrays(const Args& args) {
  std::vector<Array> arrays;
  for (const Tensor* tensor : args.tensors("tensors")) arrays.push_back(*tensor);
  return arrays;
}

Operand record_cat(const Args& args) {
  const auto [value, format] = join(args, listed_arrays(args), args.integer("dim"));
  return args.result(value, strides_in(format, shape_of(value)));
}

// The formats are those that the tensors share with the new axis, and without it.
Operand stacked_result(const Args& args, Value value, size_t axis, Format with, Format without) {
  const Shape shape = shape_of(value);
  if (axis + 1 == shape.size()) return args.result(value, strides_in(with, shape));
  // Along any other axis, eager concatenates the tensors as they are and then splits that axis.
  Shape joined = shape;
  joined[axis + 1] *= shape[axis];
  joined.erase(joined.begin() + static_cast<ptrdiff_t>(axis));
  return args.result(value, reshaped({joined, strides_in(without, joined)}, shape)->strides);
}

Operand record_stack(const Args& args) {
  std::vector<Array> parts = listed_arrays(args);
  require(!parts.empty(), "there is nothing to join");
  const Layout first = parts[0].layout;
  const size_t axis = args.axis("dim", first.shape.size() + 1);
  Format shared = suggested_format(first);
  for (Array& part : parts) {
    require(match(part.shape(), first.shape), "the shapes differ");
    if (suggested_format(part.layout) != shared) shared = Format::Contiguous;
    part.layout = unsqueezed(part.layout, axis);
  }
  const auto [value, format] = join(args, parts, static_cast<int64_t>(axis));
  return stacked_result(args, value, axis, format, shared);
}

// The items of a series, along a new axis.
Value stacked_along(const Args& args, size_t axis) {
  const Tensor& series = args.tensor("tensors");
  args.recording.forbid_autograd(series);
  Axes order = axis_range(1, series.rank() + 1);
  order.insert(order.begin() + static_cast<ptrdiff_t>(axis), 0);
  return permute(args.recording.read(stacked(series)), order);
}

const Layout& item_layout(const Args& args) {
  const Tensor& series = args.tensor("tensors");
  require(expect(series.length.value() > 0), "there is nothing to join");
  return series.layout;
}

Operand record_cat_of_series(const Args& args) {
  const Layout& item = item_layout(args);
  require(!item.shape.empty(), "a tensor has no dimensions");
  const size_t axis = args.axis("dim", item.shape.size());
  const Value all = stacked_along(args, axis);
  Shape shape = item.shape;
  shape[axis] *= all.shape()[axis];
  return args.result(reshape(all, shape), strides_in(suggested_format(item), shape));
}

Operand record_stack_of_series(const Args& args) {
  const Layout& item = item_layout(args);
  const size_t axis = args.axis("dim", item.shape.size() + 1);
  return stacked_result(args, stacked_along(args, axis), axis,
                        suggested_format(unsqueezed(item, axis)), suggested_format(item));
}

Operand record_diff(const Args& args) {
  const Tensor& input = args.input();
  require(input.rank() > 0, "the input has no dimensions");
  const size_t axis = args.axis("dim", input.rank());
  std::vector<Array> parts;
  for (const char* name : {"prepend", "input", "append"}) {
    if (!args.has(name)) continue;
    parts.push_back(args.tensor(name));
    require(parts.back().rank() == input.rank(), "the ranks differ");
  }
  const auto [x, format] = join(args, parts, static_cast<int64_t>(axis));
  const Size length = x.shape()[axis] - 1;
  cover(args.integer("n") == 1 && expect(length > 0), "n is not 1, or there are no differences");
  const Layout whole =
      parts.size() == 1 ? input.layout : Layout{shape_of(x), strides_in(format, shape_of(x))};
  const Layout part = sliced(whole, axis, 0, length);
  const Value later = slice(x, axis, 1, length), earlier = slice(x, axis, 0, length);
  return args.result(x.dtype() == DType::Bool ? not_equal(later, earlier) : later - earlier,
                     elementwise_strides(part.shape, {&part, 1}));
}

Operand record_flip(const Args& args) {
  const Tensor& input = args.input();
  return args.result(flip(args.value("input"), wrap_axes(args.ints("dims"), input.rank())),
                     preserved_strides(input.layout));
}

Operand record_roll(const Args& args) {
  const Tensor& input = args.input();
  const Shape shifts = args.ints("shifts"), dims = args.ints("dims");
  cover(!dims.empty() && input.rank() > 0, "there is no axis to roll");
  cover(is_surely_plain(input.layout) || !is_empty(input.shape()), "eager clones an empty input");
  require(shifts.size() == dims.size(), "the lengths differ");
  for (Size shift : shifts) require(expect(shift >= Size::kLeast), "a shift is too large");
  cover(suggested_format(input.layout) == Format::Contiguous, "the input is channels-last");
  Value x = args.value("input");
  for (size_t i = 0; i < dims.size(); ++i)
    x = roll(x, wrap_axis(dims[i].pin(), x.rank()), shifts[i]);
  return args.result(x);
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

template <bool keeps_upper>
Operand record_triangle(const Args& args) {
  const Value x = args.value("input");
  require(x.rank() >= 2, "the input has no matrices");
  const Value number = diagonal_number(*x.graph, x.shape()[x.rank() - 2], x.shape().back());
  const Value edge = args.value_as(args["diagonal"], DType::Int64);
  return args.result(select(keeps_upper ? number < edge : number > edge, 0, x));
}

// The amounts come in pairs, from the last axis backwards. A negative one crops.
Operand pad_with_constant(const Args& args, const Shape& amounts) {
  const Tensor& input = args.input();
  Array cropped = input;
  Shape low(input.rank()), high(input.rank());
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const size_t axis = input.rank() - 1 - pair;
    const Size before = amounts[2 * pair], after = amounts[2 * pair + 1];
    low[axis] = happens(before < 0) ? 0 : before;
    high[axis] = happens(after < 0) ? 0 : after;
    const Size kept = input.shape()[axis] + (before - low[axis]) + (after - high[axis]);
    cover(surely(kept == input.shape()[axis]) || expect(kept > 0), "a dimension is empty");
    cropped.layout = sliced(cropped.layout, axis, low[axis] - before, kept);
  }
  const Value x = args.recording.read(cropped);
  // Without padding eager makes a copy, whose strides are those below if the input is contiguous.
  if (!is_surely_plain(cropped.layout) &&
      std::ranges::all_of(amounts, [](Size amount) { return happens(amount <= 0); })) {
    return args.result(x, preserved_strides(cropped.layout));
  }
  const double fill = args.has("value") ? args.real("value") : 0;
  Shape shape = shape_of(x);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += low[axis] + high[axis];
  check_shape(shape);
  const Value padded =
      pad(x, low, high, converted(graph::Scalar::of_float(DType::Float64, fill), input.dtype));
  return args.result(padded, strides_in(suggested_format(input.layout), shape_of(padded)));
}

Operand record_pad(const Args& args) {
  const Tensor& input = args.input();
  const Shape amounts = args.ints("pad");
  const size_t pairs = amounts.size() / 2;
  require(amounts.size() % 2 == 0 && pairs <= input.rank(), "the padding has the wrong length");
  for (Size amount : amounts)
    cover(expect(amount > INT32_MIN) && expect(amount < INT32_MAX), "the padding is large");
  const std::string_view mode = args.text("mode");
  if (mode == "constant") return pad_with_constant(args, amounts);

  cover(mode == "reflect" || mode == "replicate", "the mode is not covered");
  cover(!args.has("value") && pairs >= 1 && pairs <= 3 && !is_empty(input.shape()) &&
            (input.rank() == pairs + 1 || input.rank() == pairs + 2) &&
            suggested_format(input.layout) == Format::Contiguous,
        "the input is not covered in this mode");
  Value x = args.floats("input");
  for (size_t pair = 0; pair < pairs; ++pair) {
    const size_t axis = x.rank() - 1 - pair;
    const Size low = amounts[2 * pair], high = amounts[2 * pair + 1];
    cover(expect(low >= 0) && expect(high >= 0), "the padding is negative");
    require(mode != "reflect" || expect(max(low, high) < x.shape()[axis]),
            "the padding is too wide");
    x = (mode == "reflect" ? pad_reflecting : pad_replicating)(x, axis, low, high);
  }
  return args.result(x);
}

}  // namespace

Rows rearranging_rows() {
  const std::string list = "Tensors tensors, int dim=0, *, out";
  return {
      {"cat concat concatenate", list, record_cat},
      {"cat concat concatenate", "Series tensors, int dim=0", record_cat_of_series},
      {"stack", list, record_stack},
      {"stack", "Series tensors, int dim=0", record_stack_of_series},
      {"diff", "Tensor input, int n=1, int dim=-1, Tensor prepend=None, Tensor append=None",
       record_diff},
      {"flip", "Tensor input, Ints dims", record_flip},
      {"roll", "Tensor input, Dims shifts, Dims dims", record_roll},
      {"repeat", "Tensor input, Ints repeats",
       [](const Args& a) { return tiled(a, a.ints("repeats")); }},
      {"tile", "Tensor input, Ints dims", record_tile},
      {"repeat_interleave", "Tensor input, int repeats, int dim=None", record_repeat_interleave},
      {"tril tril_", "Tensor input, int diagonal=0", record_triangle<false>},
      {"triu triu_", "Tensor input, int diagonal=0", record_triangle<true>},
      {"_nn.pad", "Tensor input, Ints pad, str mode='constant', Scalar value=None", record_pad},
  };
}

}  // namespace dy2st::frameworks::torch
