// Subscripts, gathers and masks.
#include "frameworks/formulas/indexing.h"

#include <algorithm>
#include <array>

#include "frameworks/torch/operators/views.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// A subscript, split into the view that its basic parts give and what then indexes that view.
struct Subscript {
  struct Index {
    size_t axis;
    Value values;
    Layout layout;
  };

  Array view;
  std::vector<Index> indices;
};

int64_t slice_part(const Operand& part, int64_t otherwise) {
  if (is_none(part)) return otherwise;
  cover(as_int(part).has_value(), "a slice bound is not an int");
  return *as_int(part);
}

Subscript::Index list_index(const Args& args, size_t axis, const Operand& list) {
  std::vector<int64_t> values;
  for (const Operand& item : list.items) {
    cover(as_int(item).has_value(), "a list in the subscript holds more than ints");
    values.push_back(*as_int(item));
  }
  const Shape shape{std::ssize(values)};
  return {axis, literal(args.recording.graph(), DType::Int64, shape, values), {shape, {1}}};
}

size_t count_axes_taken(const Args& args, const Operand& item) {
  if (is_none(item) || is_object(item, Py_Ellipsis)) return 0;
  if (item.kind != Kind::Tensor) return 1;
  const Tensor& tensor = args.recording.tensor(item.tensor);
  return tensor.dtype == DType::Bool ? tensor.rank() : 1;
}

Subscript parse_subscript(const Args& args) {
  const Operand& key = args["key"];
  const std::span items = key.kind == Kind::Tuple ? std::span(key.items) : std::span(&key, 1);
  size_t taken = 0;
  for (const Operand& item : items) taken += count_axes_taken(args, item);
  require(taken <= args.input().rank(), "there are too many indices");

  Subscript subscript{args.input()};
  Layout& layout = subscript.view.layout;
  size_t axis = 0;
  bool has_ellipsis = false;
  for (const Operand& item : items) {
    if (const auto index = as_int(item)) {
      layout = select_index(layout, axis, *index);
    } else if (is_none(item)) {
      layout = unsqueezed(layout, axis++);
    } else if (is_object(item, Py_Ellipsis)) {
      cover(!std::exchange(has_ellipsis, true), "there are two ellipses");
      axis += args.input().rank() - taken;
    } else if (item.kind == Kind::Slice) {
      layout = slice_range(layout, axis++, slice_part(item.items[0], 0),
                           slice_part(item.items[1], INT64_MAX), slice_part(item.items[2], 1));
    } else if (is_sequence(item)) {
      subscript.indices.push_back(list_index(args, axis++, item));
    } else {
      cover(item.kind == Kind::Tensor, "this kind of index is not covered");
      const Tensor& tensor = args.recording.tensor(item.tensor);
      require(!is_float(tensor.dtype), "an index is floating point");
      const Value values = args.recording.read(tensor);
      if (tensor.rank() > 0) {
        subscript.indices.push_back({axis, values, tensor.layout});
        axis += count_axes_taken(args, item);
        continue;
      }
      // Eager takes an integer tensor of rank 0 for an int, so the result is still a view.
      refuse(Reason::EagerOp, "an index is a tensor of rank 0");
    }
  }
  return subscript;
}

// Eager gathers as if by an elementwise operator on the indices and on a source that does not
// move along their axes.
Shape indexed_strides(const Shape& shape, Layout source, size_t first,
                      const std::vector<Subscript::Index>& indices, const Shape& chosen) {
  for (size_t i = 0; i < indices.size(); ++i) source = selected(source, first, 0);
  const size_t trailing = source.shape.size() - first;
  for (size_t i = 0; i < chosen.size(); ++i) source = with_axis(source, first + i, chosen[i], 0);
  std::vector<Layout> operands{source};
  Shape padded = chosen;
  padded.insert(padded.begin(), first, 1);
  padded.insert(padded.end(), trailing, 1);
  for (const Subscript::Index& index : indices) {
    Layout layout = expanded(index.layout, chosen);
    if (index.values.dtype() != DType::Int64) layout.strides = preserved_strides(layout);
    operands.push_back(reshaped(layout, padded).value());
  }
  return elementwise_strides(shape, operands);
}

Operand record_getitem(const Args& args) {
  auto [view, indices] = parse_subscript(args);
  if (indices.empty()) return tensor_operand(args.recording.view(args.input(), std::move(view)));

  Shape chosen;
  Axes order;
  std::vector<Value> positions;
  for (const Subscript::Index& index : indices) {
    cover(index.values.dtype() != DType::Bool, "a mask gives a size that depends on values");
    cover(view.shape()[index.axis] > 0, "an indexed dimension is empty");
    chosen = broadcast(chosen, index.layout.shape);
    order.push_back(index.axis);
    positions.push_back(wrapped_index(index.values, view.shape()[index.axis]));
  }
  // Indexed axes that are not adjacent move to the front.
  size_t first = order[0];
  if (order.back() - first >= order.size()) {
    for (size_t axis = 0; axis < view.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    view.layout = permuted(view.layout, order);
    first = 0;
  }
  const Value value = take(args.recording.read(view), first, positions);
  return args.result(value, indexed_strides(shape_of(value), view.layout, first, indices, chosen));
}

// A number, or a tensor of rank 0, to fill `target` with.
Value fill_value(const Args& args, const Tensor& target) {
  const Operand& value = args["value"];
  if (value.kind == Kind::Tensor) {
    const Tensor& source = args.tensor("value");
    cover(source.rank() == 0, "the value has dimensions");
    // Some operators test a narrowing conversion for overflow.
    cover(promoted(source.dtype, target.dtype) == target.dtype, "the value is of a wider dtype");
  }
  return args.value_as(value, target.dtype);
}

Value assigned_value(const Args& args, const Tensor& target) {
  if (args["value"].kind != Kind::Tensor) return fill_value(args, target);
  const Tensor& source = args.tensor("value");
  args.forbid_overlap(target, source, true);
  Shape shape = source.shape();
  while (shape.size() > target.rank() && shape[0] == 1) shape.erase(shape.begin());
  require(broadcast(shape, target.shape()) == target.shape(), "the value does not fit");
  return reshape(args.value("value"), shape);
}

Value masked_value(const Args& args, const Tensor& target, const Subscript::Index& mask) {
  const Shape& shape = mask.layout.shape;
  require(std::ranges::equal(shape, std::span(target.shape()).subspan(mask.axis, shape.size())),
          "the mask has the wrong shape");
  const Operand& key = args["key"];
  const auto forbid_sharing = [&](const Operand& operand) {
    cover(operand.kind != Kind::Tensor ||
              args.recording.tensor(operand.tensor).storage != target.storage,
          "an operand shares the target's memory");
  };
  forbid_sharing(key);
  forbid_sharing(args["value"]);
  std::ranges::for_each(key.items, forbid_sharing);
  if (args["value"].kind == Kind::Tensor) args.value_of("value", target.dtype);
  return where(with_unit_axes(mask.values, 0, target.rank() - mask.axis - shape.size()),
               fill_value(args, target), args.recording.read(target));
}

Operand record_setitem(const Args& args) {
  auto [view, indices] = parse_subscript(args);
  const bool is_masked = indices.size() == 1 && indices[0].values.dtype() == DType::Bool;
  cover(indices.empty() || is_masked, "the subscript holds integer tensors or several masks");
  if (args["value"].kind == Kind::Tensor) args.recording.forbid_autograd(args.tensor("value"));
  const Tensor& target = args.recording.view(args.input(), std::move(view));
  args.recording.write(
      target, is_masked ? masked_value(args, target, indices[0]) : assigned_value(args, target));
  return constant_operand(Py_None);
}

Operand record_fill(const Args& args) {
  const Tensor& target = args.input();
  const Value value = args.has("value") ? fill_value(args, target)
                                        : constant(args.recording.graph(), {target.dtype, 0});
  return args.result(broadcast_to(value, target.shape()));
}

Operand record_masked_fill(const Args& args) {
  const Value mask = args.value_of("mask", DType::Bool), x = args.value("input");
  broadcast(mask.shape(), x.shape());
  return args.result(where(mask, fill_value(args, args.input()), x));
}

Value indices_in(const Args& args, Args::Name name, Size size) {
  cover(is_integer(args.tensor(name).dtype), "the indices are not integers");
  cover(size > 0, "the indexed dimension is empty");
  return checked_index(args.value(name), size);
}

Operand record_embedding(const Args& args) {
  const Tensor& weight = args.tensor("weight");
  require(weight.rank() == 2, "the weight is not a matrix");
  const std::array indices{indices_in(args, "indices", weight.shape()[0])};
  return args.result(take(args.value("weight"), 0, indices));
}

Operand record_index_select(const Args& args) {
  const Tensor& input = args.input();
  const Tensor& index = args.tensor("index");
  cover(input.rank() > 0 && index.rank() <= 1, "an operand's rank is not covered");
  const size_t axis = args.axis("dim", input.rank());
  const Value positions = indices_in(args, "index", input.shape()[axis]);
  const std::array indices{reshape(positions, {index.element_count()})};
  return args.result(take(args.value("input"), axis, indices));
}

Operand record_gather(const Args& args) {
  const Tensor& input = args.input();
  const Tensor& index = args.tensor("index");
  cover(input.rank() > 0 && index.rank() == input.rank(), "the ranks are zero or differ");
  const size_t axis = args.axis("dim", input.rank());
  for (size_t other = 0; other < input.rank(); ++other) {
    cover(other == axis || index.shape()[other] <= input.shape()[other], "the index is too large");
  }
  return args.result(
      take_along(args.value("input"), axis, indices_in(args, "index", input.shape()[axis])));
}

Operand record_one_hot(const Args& args) {
  const Size classes = args.integer("num_classes");
  args.value_of("input", DType::Int64);
  check_shape({classes < 0 ? 0 : classes, args.input().element_count()});
  const Value index = with_unit_axes(indices_in(args, "input", classes), 0, 1);
  const Value is_hot = apply(graph::Op::Eq, index, iota(args.recording.graph(), {classes}, 0));
  return args.result(cast(is_hot, DType::Int64));
}

}  // namespace

Rows indexing_rows() {
  return {
      {"__getitem__", "Tensor input, Any key", record_getitem},
      {"__setitem__", "Tensor input, Any key, Operand value", record_setitem},
      {"fill_", "Tensor input, Operand value", record_fill},
      {"zero_", "Tensor input", record_fill},
      {"masked_fill masked_fill_", "Tensor input, Tensor mask, Operand value", record_masked_fill},
      {"embedding",
       "Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool "
       "sparse=False",
       record_embedding},
      {"index_select", "Tensor input, int dim, Tensor index, *, out", record_index_select},
      {"gather", "Tensor input, int dim, Tensor index, *, bool sparse_grad=False, out",
       record_gather},
      {"_nn.one_hot", "Tensor input, int num_classes=-1", record_one_hot},
  };
}

}  // namespace dy2st::frameworks::torch
