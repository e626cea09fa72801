// Concatenating and stacking.
#include "frameworks/torch/operators/joining.h"

#include <algorithm>

#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/views.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

Joined join(const Args& args, const std::vector<Array>& parts, int64_t dim) {
  require(!parts.empty(), "there is nothing to join");
  DType dtype = parts[0].dtype;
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
    values.push_back(cast_as_eager(args.recording.read(part), dtype));
  }
  const size_t axis = wrap_axis(dim, values[0].rank());
  for (Value value : values) {
    Shape shape = shape_of(value);
    if (axis < shape.size()) shape[axis] = values[0].shape()[axis];
    require(match(shape, values[0].shape()), "the shapes do not match");
  }
  return {concat(values, axis), format};
}

namespace {

using namespace formulas;

std::vector<Array> listed_arrays(const Args& args) {
  std::vector<Array> arrays;
  for (const Tensor* tensor : args.tensors("tensors")) arrays.push_back(*tensor);
  return arrays;
}

Operand joined_result(const Args& args, const std::vector<Array>& parts, int64_t dim) {
  const auto [value, format] = join(args, parts, dim);
  return args.result(value, strides_in(format, shape_of(value)));
}

Operand record_cat(const Args& args) {
  return joined_result(args, listed_arrays(args), args.integer("dim"));
}

// Vectors are joined end to end, whatever `dim` is.
Recorder join_at_least(size_t rank, int64_t dim) {
  return [=](const Args& args) {
    std::vector<Array> parts = listed_arrays(args);
    for (Array& part : parts) part.layout = with_least_rank(part.layout, rank);
    return joined_result(args, parts, !parts.empty() && parts[0].rank() == 1 ? 0 : dim);
  };
}

Operand record_column_stack(const Args& args) {
  std::vector<Array> parts = listed_arrays(args);
  for (Array& part : parts) {
    while (part.rank() < 2) part.layout = unsqueezed(part.layout, part.rank());
  }
  return joined_result(args, parts, 1);
}

Operand record_cartesian_prod(const Args& args) {
  const std::vector<Array> vectors = listed_arrays(args);
  require(!vectors.empty(), "there are no tensors");
  Shape grid;
  for (const Array& vector : vectors) {
    require(vector.rank() == 1 && vector.dtype == vectors[0].dtype, "they are not like vectors");
    grid.push_back(vector.shape()[0]);
  }
  if (vectors.size() == 1) return args["tensors"].items[0];
  check_given_shape(args.graph(), grid);
  std::vector<Value> columns;
  for (const Array& vector : vectors) {
    const Value along =
        with_unit_axes(args.recording.read(vector), 0, grid.size() - 1 - columns.size());
    columns.push_back(with_unit_axes(flattened(broadcast_to(along, grid)), 0, 1));
  }
  return args.result(concat(columns, 1));
}

Operand record_block_diag(const Args& args) {
  std::vector<Array> blocks = listed_arrays(args);
  cover(!blocks.empty(), "there are no tensors");
  std::vector<const Operand*> operands;
  for (const Operand& item : args["tensors"].items) operands.push_back(&item);
  const DType dtype = result_type(args.recording, operands);
  Size before = 0, after = 0;
  for (Array& block : blocks) {
    require(block.rank() <= 2, "a tensor has more than two dimensions");
    block.layout = with_least_rank(block.layout, 2);
    after += block.shape()[1];
  }
  std::vector<Value> bands;
  for (const Array& block : blocks) {
    after -= block.shape()[1];
    bands.push_back(pad(cast_as_eager(args.recording.read(block), dtype), {0, before}, {0, after},
                        graph::Scalar::of_int(dtype, 0)));
    before += block.shape()[1];
  }
  return args.result(concat(bands, 0));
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

}  // namespace

Rows joining_rows() {
  const std::string list = "Tensors tensors, int dim=0, *, out", bare = "Tensors tensors, *, out";
  return {
      {"cat concat concatenate", list, record_cat},
      {"cat concat concatenate", "Series tensors, int dim=0", record_cat_of_series},
      {"stack", list, record_stack},
      {"stack", "Series tensors, int dim=0", record_stack_of_series},
      {"hstack", bare, join_at_least(1, 1)},
      {"vstack row_stack", bare, join_at_least(2, 0)},
      {"dstack", bare, join_at_least(3, 2)},
      {"column_stack", bare, record_column_stack},
      {"cartesian_prod", "Tensors tensors", record_cartesian_prod},
      {"block_diag", "Tensors tensors", record_block_diag},
  };
}

}  // namespace dy2st::frameworks::torch
