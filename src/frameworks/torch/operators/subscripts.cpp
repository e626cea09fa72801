// Reading and writing x[...].
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/table/slicing.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/indexing.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Integers for one axis, or a mask for as many as it has.
struct Index {
  size_t axis;
  Value values;
  Layout layout;

  bool is_mask() const { return values.dtype() == DType::Bool; }
};

// A subscript, split into the view that its basic parts give and what then indexes that view.
struct Subscript {
  Array view;
  std::vector<Index> indices;
};

std::optional<Size> slice_part(const Args& args, const Operand& part) {
  if (is_none(part)) return {};
  const std::optional<Size> bound = as_int(as_scalar(args.recording, part));
  cover(bound.has_value(), "a slice bound is not an int");
  return bound;
}

Slice parse_slice(const Args& args, const Operand& slice) {
  return {slice_part(args, slice.items[0]), slice_part(args, slice.items[1]),
          slice_part(args, slice.items[2]).value_or(1)};
}

Index vector_index(size_t axis, Value values) { return {axis, values, {shape_of(values), {1}}}; }

Index list_index(const Args& args, size_t axis, const Operand& list) {
  std::vector<Value> values;
  for (const Operand& item : list.items) {
    cover(as_int(item).has_value(), "a list in the subscript holds more than ints");
    values.push_back(number_value(args.graph(), item));
  }
  return vector_index(axis, vector_of(args.graph(), DType::Int64, values));
}

size_t count_axes_taken(const Args& args, const Operand& item) {
  if (is_none(item) || is_object(item, Py_Ellipsis)) return 0;
  if (item.kind != Kind::Tensor) return 1;
  const Tensor& tensor = args.recording.tensor(item.tensor);
  return tensor.dtype == DType::Bool ? tensor.rank() : 1;
}

std::span<const Operand> key_items(const Args& args) {
  if (args.has("indices")) return args["indices"].items;
  const Operand& key = args["key"];
  return key.kind == Kind::Tuple ? std::span(key.items) : std::span(&key, 1);
}

// The target has the input's shape.
Subscript parse_subscript(const Args& args, const Array& target) {
  const std::span items = key_items(args);
  size_t taken = 0;
  for (const Operand& item : items) taken += count_axes_taken(args, item);
  require(taken <= args.input().rank(), "there are too many indices");

  Subscript subscript{target};
  Layout& layout = subscript.view.layout;
  size_t axis = 0;
  bool has_ellipsis = false;
  for (const Operand& item : items) {
    // Eager takes an integer tensor of rank 0 for an int, so the result is still a view.
    if (const auto index = as_int(as_scalar(args.recording, item))) {
      layout = selected(layout, axis, wrap_position(args.graph(), *index, layout.shape[axis]));
    } else if (is_none(item)) {
      layout = unsqueezed(layout, axis++);
    } else if (is_object(item, Py_Ellipsis)) {
      cover(!std::exchange(has_ellipsis, true), "there are two ellipses");
      axis += args.input().rank() - taken;
    } else if (item.kind == Kind::Slice) {
      layout = slice_range(args.graph(), layout, axis++, parse_slice(args, item));
    } else if (is_sequence(item)) {
      save_inner(args);
      subscript.indices.push_back(list_index(args, axis++, item));
    } else {
      cover(item.kind == Kind::Tensor, "this kind of index is not covered");
      const Tensor& tensor = args.recording.tensor(item.tensor);
      require(!is_float(tensor.dtype), "an index is floating point");
      cover(tensor.rank() > 0, "an index is a single bool");
      saved(args, item);
      subscript.indices.push_back({axis, args.recording.read(tensor), tensor.layout});
      require(tensor.dtype != DType::Bool ||
                  match(tensor.shape(), std::span(layout.shape).subspan(axis, tensor.rank())),
              "a mask has the wrong shape");
      axis += count_axes_taken(args, item);
    }
  }
  return subscript;
}

// A subscript whose indices are all integers, for consecutive axes of the view.
struct Selection {
  Array view;
  size_t first;
  std::vector<Index> indices;
  std::vector<Value> positions;  // The indices, as Int64 and in range.
  Shape chosen;                  // Their broadcast shape.
};

Selection select_by(const Subscript& subscript) {
  Selection selection{subscript.view, subscript.indices[0].axis};
  Axes order;
  const auto add = [&](const Index& index, Value positions) {
    selection.chosen = broadcast(selection.chosen, index.layout.shape);
    selection.indices.push_back(index);
    selection.positions.push_back(positions);
    order.push_back(index.axis);
  };
  for (const Index& index : subscript.indices) {
    if (index.is_mask()) {
      size_t axis = index.axis;
      for (Value part : nonzero_coordinates(index.values)) add(vector_index(axis++, part), part);
      continue;
    }
    const Size size = subscript.view.shape()[index.axis];
    cover(expect(max(size, 1 - graph::element_count(index.layout.shape)) > 0),
          "an indexed dimension is empty");
    add(index, wrapped_index(index.values, size));
  }
  // Indexed axes that are not adjacent move to the front.
  if (order.back() - selection.first >= order.size()) {
    for (size_t axis = 0; axis < selection.view.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    selection.view.layout = permuted(selection.view.layout, order);
    selection.first = 0;
  }
  return selection;
}

// The view with the chosen axes in place of the indexed ones, and no movement along them.
Layout stationary_source(const Selection& selection) {
  Layout source = selection.view.layout;
  for (size_t i = 0; i < selection.indices.size(); ++i)
    source = selected(source, selection.first, 0);
  for (size_t i = 0; i < selection.chosen.size(); ++i) {
    source = with_axis(source, selection.first + i, selection.chosen[i], 0);
  }
  return source;
}

// Eager gathers as if by an elementwise operator on that source and on the indices.
Shape indexed_strides(const Selection& selection) {
  std::vector operands{stationary_source(selection)};
  const Shape shape = operands[0].shape;
  Shape padded = selection.chosen;
  padded.insert(padded.begin(), selection.first, 1);
  padded.resize(shape.size(), 1);
  for (const Index& index : selection.indices) {
    Layout layout = expanded(index.layout, selection.chosen);
    if (index.values.dtype() != DType::Int64) layout.strides = preserved_strides(layout);
    operands.push_back(reshaped(layout, padded).value());
  }
  return elementwise_strides(shape, operands);
}

Operand record_getitem(const Args& args) {
  Subscript subscript = parse_subscript(args, args.input());
  if (subscript.indices.empty()) return args.view(std::move(subscript.view.layout));
  const Selection selection = select_by(subscript);
  return args.result(
      take(args.recording.read(selection.view), selection.first, selection.positions),
      indexed_strides(selection));
}

// The value of an assignment, broadcast to the shape of what it replaces.
Value assigned_value(const Args& args, const Shape& whole) {
  if (args["value"].kind != Kind::Tensor)
    return broadcast_to(fill_value(args, args.input()), whole);
  Shape shape = args.tensor("value").shape();
  while (!args.has("indices") && shape.size() > whole.size() && expect(shape[0] == 1)) {
    shape.erase(shape.begin());
  }
  require(fits_into(shape, whole), "the value does not fit");
  return broadcast_to(reshape(args.value("value"), shape), whole);
}

// The place lies in the input, or in a copy that nothing has seen yet.
void write_to(const Args& args, const Array& place, Value value) {
  if (place.storage != args.input().storage)
    return args.recording.memory.write(place, value, false);
  args.recording.write(args.recording.view(args.input(), place.layout), value);
}

void fill_under_mask(const Args& args, const Array& view, const Index& mask) {
  const size_t trailing = view.rank() - mask.axis - mask.values.rank();
  write_to(args, view,
           where(with_unit_axes(mask.values, 0, trailing), fill_value(args, args.input()),
                 args.recording.read(view)));
}

// With one position on each axis, the place that is written is a view.
void write_one_place(const Args& args, const Selection& selection, Value value) {
  Layout place = selection.view.layout;
  for (Value position : selection.positions) {
    const Size size = place.shape[selection.first];
    const Size index = as_size(reshape(position, {}), 0, 0, size - 1);
    place = selected(place, selection.first, wrap_position(args.graph(), index, size));
  }
  write_to(args, {selection.view.storage, selection.view.dtype, place},
           reshape(value, place.shape));
}

void write_selection(const Args& args, const Selection& selection) {
  const Value value = assigned_value(args, stationary_source(selection).shape);
  const Size count = graph::element_count(selection.chosen);
  const Combine combine = args.flag("accumulate") ? Combine::Add : Combine::Replace;
  if (combine == Combine::Replace && surely(count == 1))
    return write_one_place(args, selection, value);
  // A mask has been read whole already.
  if (count.is_known_at_entry())
    forbid_sparse_scatter(selection.view.layout, graph::element_count(value.shape()));

  // The indexed axes merge into one, and so do the chosen ones.
  Shape shape = selection.view.shape();
  const auto indexed = shape.begin() + selection.first;
  Value position = selection.positions[0];
  for (size_t i = 1; i < selection.positions.size(); ++i) {
    position = position * size_like(position, indexed[i]) + selection.positions[i];
    *indexed *= indexed[i];
  }
  shape.erase(indexed + 1, indexed + selection.positions.size());
  const Value old = reshape(args.recording.read(selection.view), shape);
  shape[selection.first] = count;
  const Value merged =
      scatter_slices(old, selection.first, flattened(position), reshape(value, shape), combine);
  write_to(args, selection.view, reshape(merged, selection.view.shape()));
}

void write_by_indices(const Args& args, const Subscript& subscript) {
  const auto forbid_sharing = [&](const Operand& operand) {
    if (operand.kind != Kind::Tensor) return;
    const Tensor& source = args.recording.tensor(operand.tensor);
    cover(source.storage != subscript.view.storage, "an operand shares the target's memory");
    args.recording.memory.keep_apart(args.input(), source, false);
  };
  if (subscript.view.storage == args.input().storage) {
    forbid_sharing(args["value"]);
    std::ranges::for_each(key_items(args), forbid_sharing);
  }
  cover(!may_overlap_itself(subscript.view.layout), "eager warns of a target that is expanded");
  const bool is_tensor = args["value"].kind == Kind::Tensor;
  if (is_tensor) args.value_of("value", subscript.view.dtype);
  if (!args.flag("accumulate") && subscript.indices.size() == 1 && subscript.indices[0].is_mask() &&
      (!is_tensor || args.tensor("value").rank() == 0)) {
    return fill_under_mask(args, subscript.view, subscript.indices[0]);
  }
  write_selection(args, select_by(subscript));
}

Operand record_setitem(const Args& args) {
  const Subscript subscript = parse_subscript(args, args.input());
  const bool is_tensor = args["value"].kind == Kind::Tensor;
  if (is_tensor) args.recording.forbid_autograd(args.tensor("value"));
  connect(args, "input");
  if (subscript.indices.empty()) {
    if (is_tensor) args.forbid_overlap(subscript.view, args.tensor("value"), true);
    write_to(args, subscript.view, assigned_value(args, subscript.view.shape()));
  } else {
    write_by_indices(args, subscript);
  }
  return constant_operand(Py_None);
}

Operand record_index_put(const Args& args) {
  const Tensor& input = args.input();
  for (const Tensor* index : args.tensors("indices"))
    cover(index->rank() > 0, "an index has no dimensions");
  args.recording.forbid_autograd(args.tensor("value"));
  const Operand target = args.is_in_place()
                             ? args["input"]
                             : args.result(args.value("input"), preserved_strides(input.layout));
  const Subscript subscript = parse_subscript(args, args.recording.tensor(target.tensor));
  cover(!subscript.indices.empty(), "there are no indices");
  write_by_indices(args, subscript);
  return target;
}

}  // namespace

Rows subscript_rows() {
  return {
      {"__getitem__", "Tensor input, Any key", record_getitem},
      {"__setitem__", "Tensor input, Any key, Operand value", record_setitem},
      {"index_put index_put_",
       "Tensor input, Tensors indices, Tensor value, /, bool accumulate=False", record_index_put},
  };
}

}  // namespace dy2st::frameworks::torch
