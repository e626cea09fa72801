// Reading and writing what integer arrays and masks select.
#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/masks.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/numpy/operators/subscripts.h"
#include "frameworks/numpy/strides.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;
using graph::Combine;

// A subscript whose indices are all integers, for consecutive axes of the view.
struct Selection {
  Layout view;
  size_t place;
  std::vector<Value> positions;  // Int64, and in range.
  std::vector<Layout> layouts;   // Of the indices as they were given.
  Shape chosen;                  // Their broadcast shape.
  Layout rest;                   // The axes that are not indexed, as they were given.

  Shape shape() const {
    Shape all = rest.shape;
    all.insert(all.begin() + place, chosen.begin(), chosen.end());
    return all;
  }
};

// Positions for one axis each, or for all of a mask's axes at once if they step evenly.
void add_index(Selection& selection, Layout& indexed, const Index& index, const Layout& view) {
  const Layout own = permuted(view, axis_range(index.axis, index.axis + index.axis_count()));
  std::optional<Layout> merged = own;
  std::vector<Value> positions;
  if (!index.is_mask()) {
    cover(expect(max(own.shape[0], 1 - graph::element_count(index.layout.shape)) > 0),
          "an indexed dimension is empty");
    positions = {index.is_in_range ? index.values : wrapped_index(index.values, own.shape[0])};
  } else {
    if (own.shape.size() > 1) merged = reshaped(own, {graph::element_count(own.shape)});
    positions =
        merged ? std::vector{nonzero_positions(index.values)} : nonzero_coordinates(index.values);
  }
  const Layout& axes = merged ? *merged : own;
  for (size_t i = 0; i < positions.size(); ++i) {
    indexed = with_axis(indexed, indexed.shape.size(), axes.shape[i], axes.strides[i]);
    selection.positions.push_back(positions[i]);
  }
  selection.layouts.push_back(index.is_mask() ? Layout{shape_of(positions[0]), {1}} : index.layout);
  selection.chosen = broadcast(selection.chosen, positions[0].shape());
}

Selection select_by(const Subscript& subscript) {
  Selection selection{.place = subscript.place};
  Layout indexed;
  Axes others = axis_range(0, subscript.view.shape.size());
  for (const Index& index : subscript.indices) {
    add_index(selection, indexed, index, subscript.view);
    std::erase_if(others,
                  [&](size_t a) { return a >= index.axis && a < index.axis + index.axis_count(); });
  }
  selection.view = selection.rest = permuted(subscript.view, others);
  for (size_t i = 0; i < indexed.shape.size(); ++i) {
    selection.view =
        with_axis(selection.view, selection.place + i, indexed.shape[i], indexed.strides[i]);
  }
  check_shape(selection.shape());
  return selection;
}

// In memory the chosen axes come first, wherever they are in the shape. They follow the indices'
// order only if each choice is of one element.
Shape gathered_strides(const Selection& selection) {
  const size_t count = selection.chosen.size();
  Axes order = iteration_order(selection.chosen, selection.layouts);
  if (!std::ranges::is_sorted(order) && !happens(graph::element_count(selection.rest.shape) == 1)) {
    std::ranges::sort(order);
  }
  for (size_t& axis : order) axis += selection.place;
  for (const size_t axis : memory_order(selection.rest)) {
    order.push_back(axis < selection.place ? axis : axis + count);
  }
  return nested_strides(selection.shape(), order, 1);
}

// Of several writes to one element the last counts, and NumPy follows the indices' memory.
bool goes_in_order(const Selection& selection) {
  if (selection.layouts.size() == 1 && selection.chosen.size() == 1) return true;
  const auto runs_forward = [](const Layout& index) {
    return std::ranges::all_of(axis_range(0, index.shape.size()), [&](size_t axis) {
      return surely(index.shape[axis] == 1) ||
             (!is_backward(index.strides[axis]) && !surely(index.strides[axis] == 0));
    });
  };
  return std::ranges::all_of(selection.layouts, runs_forward) &&
         std::ranges::is_sorted(iteration_order(selection.chosen, selection.layouts));
}

// Whether one mask selects, and passing over all the view costs about as much as reading the mask.
bool is_under_mask(const Subscript& subscript) {
  constexpr int64_t kFreeElements = 4096, kMostPerChoice = 8;
  const Index& mask = subscript.indices[0];
  return subscript.indices.size() == 1 && mask.is_mask() &&
         graph::element_count(subscript.view.shape).hint() <=
             kFreeElements + kMostPerChoice * graph::element_count(mask.values.shape()).hint();
}

// With the same value for all that the mask selects, nothing has to be counted.
bool fill_under_mask(Recording& recording, const Tensor& target, const Subscript& subscript,
                     Value value) {
  const Index& mask = subscript.indices[0];
  const Shape& whole = subscript.view.shape;
  const size_t trailing = whole.size() - mask.axis - mask.axis_count();
  const bool is_alike = surely(graph::element_count(value.shape()) == 1)
                            ? value.rank() <= whole.size() - mask.axis_count() + 1
                            : subscript.place == mask.axis && value.rank() <= trailing;
  if (!is_alike) return false;
  if (value.rank() > trailing) value = reshape(value, {});
  require(fits_into(value.shape(), whole), "the value does not fit");
  const Value old = recording.read({target.storage, target.dtype, subscript.view});
  recording.write(target, subscript.view,
                  where(with_unit_axes(mask.values, 0, trailing), value, old));
  return true;
}

// Nor has it in `a[mask] += 1`.
bool blend_under_mask(Recording& recording, const Tensor& target, const Selection& selection,
                      Value mask, Value value) {
  const Layout& view = selection.view;
  if (selection.place > 0 || selection.positions.size() > 1) return false;
  const std::optional<Value> all = before_selection(value, selection.positions[0], view.shape[0]);
  if (!all) return false;
  const Value old = recording.read({target.storage, target.dtype, view});
  recording.write(target, view,
                  where(with_unit_axes(flattened(mask), 0, old.rank() - 1), *all, old));
  return true;
}

// A few places are written one by one, as views, which a loop keeps in its own code.
void write_each(Recording& recording, const Tensor& target, const Selection& selection,
                Value value) {
  const size_t place = selection.place;
  const Size count = graph::element_count(selection.chosen);
  Shape shape = selection.rest.shape;
  shape.insert(shape.begin() + place, count);
  value = reshape(value, shape);
  for (int64_t i = 0; i < count.pin(); ++i) {
    Layout part = selection.view;
    for (const Value positions : selection.positions) {
      const Value one = slice(flattened(broadcast_to(positions, selection.chosen)), 0, i, 1);
      part = selected(part, place, as_size(reshape(one, {}), 0, 0, part.shape[place] - 1));
    }
    recording.write(target, part, reshape(slice(value, place, i, 1), part.shape));
  }
}

// How many of the view's last axes are whole rows of a storage of `total` elements.
size_t count_row_axes(const Selection& selection, Size total) {
  const Layout& view = selection.view;
  const size_t rank = view.shape.size();
  for (size_t count = selection.rest.shape.size() - selection.place; count > 0; --count) {
    const Layout row = permuted(view, axis_range(rank - count, rank));
    const Size length = graph::element_count(row.shape);
    const auto is_whole = [&](Size size) { return exact_quotient(size, length).has_value(); };
    if (surely(length > 0) && is_surely_dense_in(row, axis_range(0, count)) && is_whole(total) &&
        is_whole(view.offset) &&
        std::all_of(view.strides.begin(), view.strides.end() - count, is_whole)) {
      return count;
    }
  }
  return 0;
}

// The scatter is on the storage itself, so it costs only what it writes, whatever the strides.
void scatter_rows(Recording& recording, const Tensor& target, const Selection& selection,
                  Value value, Combine combine) {
  graph::Graph& graph = recording.graph();
  const Layout& view = selection.view;
  const Value contents = recording.memory.contents(target.storage);
  const Size total = graph::element_count(contents.shape()) * item_size(contents.dtype()) /
                     item_size(target.dtype);
  const size_t row_axes = count_row_axes(selection, total), place = selection.place;
  const Size length = graph::element_count(value.shape().last(row_axes));
  const auto in_rows = [&](Size size) { return exact_quotient(size, length).value(); };

  const Shape shape(value.shape().begin(), value.shape().end() - row_axes);
  const size_t indexed = selection.positions.size(), chosen = selection.chosen.size();
  Value rows = as_value(graph, in_rows(view.offset));
  for (size_t axis = 0; axis < view.shape.size() - row_axes; ++axis) {
    const Value position =
        axis < place ? iota(graph, shape, axis)
        : axis < place + indexed
            ? with_unit_axes(selection.positions[axis - place], 0, shape.size() - place - chosen)
            : iota(graph, shape, axis - indexed + chosen);
    rows = rows + position * as_value(graph, in_rows(view.strides[axis]));
  }
  const Layout all{{in_rows(total), length}, {length, 1}};
  const Value base = recording.read({target.storage, target.dtype, all});
  const Value result = scatter(base, flattened(broadcast_to(rows, shape)),
                               reshape(value, {graph::element_count(shape), length}), combine);
  recording.write(target, all, result);
}

}  // namespace

Operand gathered(const Args& args, const Tensor& source, const Subscript& subscript) {
  const Selection selection = select_by(subscript);
  const Value x = args.recording.read({source.storage, source.dtype, selection.view});
  return args.new_array(take(x, selection.place, selection.positions), gathered_strides(selection));
}

void scatter_into(Recording& recording, const Tensor& target, const Subscript& subscript,
                  Value value, Combine combine) {
  constexpr int64_t kMostSeparateWrites = 4;
  require(!target.traits.is_read_only, "the target is read-only");
  cover(!may_overlap_itself(subscript.view), "the target's elements may share memory");
  const bool replaces = combine == Combine::Replace, blends = replaces && is_under_mask(subscript);
  if (blends && fill_under_mask(recording, target, subscript, value)) return;
  const Selection selection = select_by(subscript);
  const Shape shape = selection.shape();
  cover(value.rank() <= shape.size(), "the value has too many dimensions");
  require(fits_into(value.shape(), shape), "the value does not fit");
  cover(!replaces || value.rank() == 0 || goes_in_order(selection),
        "the indices do not lie in order");
  if (surely(graph::element_count(shape) == 0)) return;
  value = broadcast_to(value, shape);
  if (blends &&
      blend_under_mask(recording, target, selection, subscript.indices[0].values, value)) {
    return;
  }
  const Size count = graph::element_count(selection.chosen);
  if (replaces && count.is_constant() && count <= kMostSeparateWrites) {
    return write_each(recording, target, selection, value);
  }
  scatter_rows(recording, target, selection, value, combine);
}

}  // namespace dy2st::frameworks::numpy
