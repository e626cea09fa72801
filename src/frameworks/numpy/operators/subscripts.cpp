// Reading and writing a[...].
#include "frameworks/numpy/operators/subscripts.h"

#include <algorithm>
#include <utility>

#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"
#include "frameworks/table/slicing.h"

namespace dy2st::frameworks::numpy {
namespace {

Slice parse_slice(Recording& recording, const Operand& slice) {
  const auto part = [&](size_t i) -> std::optional<Size> {
    if (is_none(slice.items[i])) return {};
    const std::optional<Size> bound = as_int(as_scalar(recording, slice.items[i]));
    cover(bound.has_value(), "a slice bound is not an int");
    return bound;
  };
  return {part(0), part(1), part(2).value_or(1)};
}

// One item of a subscript. It has neither member if it is a slice, None or an ellipsis.
struct Item {
  const Operand* operand;
  std::optional<Size> integer;
  std::optional<Index> index;

  size_t axes_taken() const {
    return index ? index->axis_count() : integer || operand->kind == Kind::Slice ? 1 : 0;
  }
};

Item parse_item(Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Slice || is_none(operand) || is_object(operand, Py_Ellipsis)) {
    return {&operand};
  }
  if (const auto integer = as_int(as_scalar(recording, operand))) return {&operand, integer};
  ArrayLike array = array_like(recording, operand);
  if (array.tensor == nullptr && surely(graph::element_count(array.shape()) == 0)) {
    array.value = cast(array.value, DType::Int64);
  }
  require(is_integer(array.dtype()) || array.dtype() == DType::Bool, "an index is no integer");
  cover(array.rank() > 0, "an index is a single bool");
  return {&operand, {}, Index{0, array.value, array.layout}};
}

// The indices' axes go where the first of them is, unless a slice or the like parts them. Beside
// an array, an int counts as one of them.
size_t place_of(std::span<const Item> items, size_t first_axis) {
  const auto is_advanced = [](const Item& item) { return item.integer || item.index; };
  auto item = std::ranges::find_if(items, is_advanced);
  item = std::find_if_not(item, items.end(), is_advanced);
  return std::any_of(item, items.end(), is_advanced) ? 0 : first_axis;
}

Operand record_getitem(const Args& args) {
  const Tensor& a = args.as_array("a");
  Subscript subscript = parse_subscript(args.recording, a.layout, args["key"]);
  if (!subscript.indices.empty()) return gathered(args, a, subscript);
  if (!subscript.is_element && !subscript.copies) return args.view(a, std::move(subscript.view));
  const Value value = args.recording.read({a.storage, a.dtype, subscript.view});
  return subscript.is_element ? args.result(value, {})
                              : args.new_array(value, like_strides(subscript.view));
}

void write_view(const Args& args, const Tensor& a, const Subscript& subscript) {
  const Layout& view = subscript.view;
  const Value value = subscript.is_element ? stored_as(args.recording, args["value"], a.dtype)
                                           : assigned_value(args.recording, args["value"], a.dtype,
                                                            view.shape.size());
  cover(value.rank() <= view.shape.size(), "an element is set to a sequence");
  require(fits_into(value.shape(), view.shape), "the value does not fit");
  forbid_uneven_overlap(args.recording, {a.storage, a.dtype, view}, args["value"]);
  if (args["value"].kind != Kind::Tensor) {
    forbid_overlap(args.recording, {a.storage, a.dtype, view}, args["value"]);
  }
  args.recording.write(a, view, value);
}

void write_selection(const Args& args, const Tensor& a, const Subscript& subscript) {
  size_t rank = subscript.view.shape.size(), chosen = 0;
  for (const Index& index : subscript.indices) {
    rank -= index.axis_count();
    chosen = std::max(chosen, index.is_mask() ? 1 : index.values.rank());
  }
  const Index& first = subscript.indices[0];
  // NumPy has a rule of its own for one mask over all axes.
  const bool keeps_axes = first.is_mask() && first.axis_count() == a.rank();
  if (keeps_axes) {
    forbid_overlap(args.recording, a, args["key"]);
    if (args["value"].kind == Kind::Tensor && !surely(args.tensor("value").element_count() == 1)) {
      forbid_overlap(args.recording, a, args["value"]);
    }
  }
  scatter_into(args.recording, a, subscript,
               assigned_value(args.recording, args["value"], a.dtype,
                              keeps_axes ? kMostAxes : rank + chosen));
}

Operand record_setitem(const Args& args) {
  const Tensor& a = args.tensor("a");
  const Subscript subscript = parse_subscript(args.recording, a.layout, args["key"]);
  (subscript.indices.empty() ? write_view : write_selection)(args, a, subscript);
  return constant_operand(Py_None);
}

}  // namespace

Subscript parse_subscript(Recording& recording, const Layout& layout, const Operand& key) {
  std::vector<Item> items;
  size_t taken = 0;
  for (const Operand& item : key.kind == Kind::Tuple ? std::span(key.items) : std::span(&key, 1)) {
    taken += items.emplace_back(parse_item(recording, item)).axes_taken();
  }
  const size_t rank = layout.shape.size();
  require(taken <= rank, "there are too many indices");

  Subscript subscript{.view = layout, .is_element = items.size() == rank};
  Layout& view = subscript.view;
  size_t axis = 0;
  bool has_ellipsis = false;
  for (Item& item : items) {
    const Operand& operand = *item.operand;
    subscript.is_element &= item.integer.has_value();
    if (item.integer) {
      subscript.copies |=
          operand.kind == Kind::Tensor && !recording.is_scalar(recording.tensor(operand.tensor));
      view =
          selected(view, axis, wrap_position(recording.graph(), *item.integer, view.shape[axis]));
    } else if (item.index) {
      Index& index = subscript.indices.emplace_back(*item.index);
      index.axis = std::exchange(axis, axis + index.axis_count());
      cover(
          !index.is_mask() || match(index.values.shape(),
                                    std::span(view.shape).subspan(index.axis, index.axis_count())),
          "a mask has another shape");
    } else if (operand.kind == Kind::Slice) {
      view = slice_either_way(recording.graph(), view, axis++, parse_slice(recording, operand));
    } else if (is_none(operand)) {
      view = with_axis(view, axis++, 1, 0);
    } else {
      require(!std::exchange(has_ellipsis, true), "there are two ellipses");
      axis += rank - taken;
    }
  }
  if (!subscript.indices.empty()) subscript.place = place_of(items, subscript.indices[0].axis);
  return subscript;
}

Value assigned_value(Recording& recording, const Operand& value, DType dtype, size_t rank) {
  const Value all = stored_as(recording, value, dtype);
  Shape shape = shape_of(all);
  while (value.kind == Kind::Tensor && shape.size() > rank && expect(shape[0] == 1)) {
    shape.erase(shape.begin());
  }
  return reshape(all, shape);
}

void forbid_overlap(Recording& recording, const Array& target, const Operand& source) {
  for (const Operand& item : source.items) forbid_overlap(recording, target, item);
  if (source.kind != Kind::Tensor && source.kind != Kind::Series) return;
  const Tensor& tensor = recording.tensor(source.tensor);
  if (tensor.is_empty_series() || recording.is_scalar(tensor)) return;
  const Array other = source.kind == Kind::Series ? stacked(tensor) : Array(tensor);
  if (source.kind == Kind::Series && other.storage != target.storage) {
    const std::optional<Mirror>& mirror = recording.memory.mirror_of(other.storage);
    return cover(!mirror || mirror->bases.empty(), "a list's items may be views of the target");
  }
  if (other.storage == target.storage) {
    return cover(other.dtype == target.dtype && !may_overlap(target.layout, other.layout, true),
                 "an operand shares the target's memory");
  }
  const bool flips_alike = surely_equal(target.layout.strides, other.layout.strides);
  recording.memory.keep_apart({target.storage, target.dtype, unflipped(target.layout)},
                              {other.storage, other.dtype, unflipped(other.layout)}, flips_alike);
}

void forbid_uneven_overlap(Recording& recording, const Array& target, const Operand& value) {
  if (target.rank() != 1 || value.kind != Kind::Tensor) return;
  const Tensor& source = recording.tensor(value.tensor);
  if (source.rank() == 0 || surely(source.element_count() == 1)) return;
  Layout to = target.layout,
         from{{source.shape().back()}, {source.layout.strides.back()}, source.layout.offset};
  if (surely(to.strides[0] == from.strides[0])) return;
  // NumPy makes a copy first if they run opposite ways.
  if (is_backward(to.strides[0]) != is_backward(from.strides[0]) && surely(from.strides[0] != 0))
    return;
  const Layout reads = unflipped(from), writes = unflipped(to);
  if (source.storage != target.storage) {
    return recording.memory.keep_apart({target.storage, target.dtype, writes},
                                       {source.storage, source.dtype, reads}, false);
  }
  // It goes in the direction that is safe when one of the two stays ahead of the other.
  const Size lead = reads.offset - writes.offset, gain = reads.strides[0] - writes.strides[0];
  if ((surely(lead >= 0) && surely(gain >= 0)) || (surely(lead < 0) && surely(gain <= 0))) return;
  if (surely(to.offset == from.offset)) {
    // Their first elements are one, which is read before it is written.
    for (Layout* side : {&to, &from}) *side = sliced(*side, 0, 1, side->shape[0] - 1);
  }
  if (surely(gain >= 0)) std::swap(to, from);
  cover(!may_overlap(to, from), "the value overlaps the target unevenly");
}

Rows subscript_rows() {
  return {
      {".__getitem__", "Tensor a, Any key, /", record_getitem},
      {"array.__setitem__", "Tensor a, Any key, Any value, /", record_setitem},
  };
}

}  // namespace dy2st::frameworks::numpy
