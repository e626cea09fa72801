// Functions that join arrays along an axis.
#include <algorithm>

#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

// One array, or with a count, that many of one layout. Then the value has an axis for them first.
struct Part {
  Value value;
  Layout layout;
  std::optional<Size> count;

  size_t rank() const { return layout.shape.size(); }

  void add_axis(size_t axis) {
    layout = with_axis(layout, axis, 1, 0);
    set_shape(layout.shape);
  }
  void flatten() {
    layout = {{graph::element_count(layout.shape)}, {1}};
    set_shape(layout.shape);
  }

  // The items one after another along that axis.
  Value joined(size_t axis) const {
    if (!count) return value;
    Axes order = axis_range(1, rank() + 1);
    order.insert(order.begin() + axis, 0);
    Shape shape = layout.shape;
    shape[axis] *= *count;
    return reshape(permute(value, order), shape);
  }

 private:
  void set_shape(Shape shape) {
    if (count) shape.insert(shape.begin(), *count);
    value = reshape(value, shape);
  }
};
using Parts = std::vector<Part>;

Part part_of(const Args& args, const Operand& operand) {
  const ArrayLike array = array_like(args.recording, operand);
  return {array.value, array.layout};
}

Parts listed_parts(const Args& args) {
  constexpr size_t kMostParts = 256;
  const Operand& given = args["arrays"];
  if (given.kind == Kind::Series || given.kind == Kind::Tensor) {
    const Tensor& tensor = args.tensor("arrays");
    require(given.kind == Kind::Series ? !tensor.is_empty_series() : tensor.rank() > 0,
            "there is nothing to join");
    const Array all = given.kind == Kind::Series ? stacked(tensor) : Array(tensor);
    require(expect(all.shape()[0] > 0), "there is nothing to join");
    return {{args.recording.read(all), selected(all.layout, 0, 0), all.shape()[0]}};
  }
  cover(is_sequence(given) && !given.items.empty() && given.items.size() <= kMostParts,
        "the arrays are not in a short list");
  Parts parts;
  for (const Operand& item : given.items) parts.push_back(part_of(args, item));
  return parts;
}

// Whether axis `a` belongs outside the earlier `b`. All the parts that have both must agree.
std::optional<bool> belongs_outside(const Parts& parts, size_t a, size_t b) {
  std::optional<bool> answer;
  for (const Part& part : parts) {
    const auto [shape, strides, offset] = unflipped(part.layout);
    if (happens(shape[a] == 1) || happens(shape[b] == 1)) continue;
    if (strides[a] <= strides[b]) return false;
    answer = true;
  }
  return answer;
}

Axes joined_order(const Parts& parts) {
  Axes plain = axis_range(0, parts[0].rank());
  const auto is_plain = [&](const Part& part) {
    Axes order = memory_order(part.layout);
    std::erase_if(order, [&](size_t axis) { return surely(part.layout.shape[axis] == 1); });
    return std::ranges::is_sorted(order);
  };
  if (std::ranges::all_of(parts, is_plain)) return plain;
  for (const Part& part : parts) cover(!is_empty(part.layout.shape), "an array is empty");
  Axes order;
  for (const size_t axis : plain) {
    size_t place = order.size();
    for (size_t i = order.size(); i-- > 0;) {
      const std::optional<bool> is_outside = belongs_outside(parts, axis, order[i]);
      if (is_outside == false) break;
      if (is_outside == true) place = i;
    }
    order.insert(order.begin() + place, axis);
  }
  return order;
}

DType joined_dtype(const Args& args, const Parts& parts) {
  const Library& library = args.recording.library;
  std::vector<ArrayLike> arrays;
  for (const Part& part : parts) arrays.push_back({part.value});
  const DType dtype = args.has("dtype") ? *args.dtype() : common_dtype(library, arrays);
  for (const ArrayLike& array : arrays) {
    require(array.dtype() == dtype || can_cast(library, array.dtype(), dtype, "same_kind"),
            "the cast is not allowed");
  }
  return dtype;
}

ArrayLike join(const Args& args, const Parts& parts, int64_t given_axis) {
  const size_t axis = wrap_axis(given_axis, parts[0].rank());
  const DType dtype = joined_dtype(args, parts);
  std::vector<Value> values;
  for (const Part& part : parts) {
    Shape shape = part.layout.shape;
    if (axis < shape.size()) shape[axis] = parts[0].layout.shape[axis];
    require(match(shape, parts[0].layout.shape), "the shapes do not match");
    values.push_back(checked_cast(args.recording, part.joined(axis), dtype));
  }
  const Value all = concat(values, axis);
  return {all, {shape_of(all), nested_strides(shape_of(all), joined_order(parts), 1)}};
}

Operand joined_array(const Args& args, Parts parts, std::optional<int64_t> axis) {
  if (!axis) std::ranges::for_each(parts, &Part::flatten);
  const ArrayLike all = join(args, parts, axis.value_or(0));
  return args.new_array(all.value, all.layout.strides);
}

std::optional<int64_t> given_axis(const Args& args) {
  return args.has("axis") ? std::optional(args.integer("axis")) : std::nullopt;
}

Operand record_concatenate(const Args& args) {
  for (const Operand& item : args["arrays"].items) {
    cover(item.kind == Kind::Tensor || is_sequence(item), "a Python number is among the arrays");
  }
  return joined_array(args, listed_parts(args), given_axis(args));
}

Operand record_append(const Args& args) {
  return joined_array(args, {part_of(args, args["arr"]), part_of(args, args["values"])},
                      given_axis(args));
}

Operand record_stack(const Args& args) {
  Parts parts = listed_parts(args);
  const Shape shape = parts[0].layout.shape;
  const size_t axis = args.axis("axis", shape.size() + 1);
  for (Part& part : parts) {
    require(match(part.layout.shape, shape), "the shapes differ");
    part.add_axis(axis);
  }
  return joined_array(args, parts, axis);
}

// `added` has, for each rank that is too low, where such an array gets another axis.
Recorder stacked_along(int64_t axis, const Axes& added) {
  return [=](const Args& args) {
    Parts parts = listed_parts(args);
    for (Part& part : parts) {
      while (part.rank() < added.size()) part.add_axis(added[part.rank()]);
    }
    return joined_array(args, parts, parts[0].rank() == 1 ? 0 : axis);
  };
}

Operand record_diff(const Args& args) {
  constexpr int64_t kMostTimes = 16;
  ArrayLike x = args.array("a");
  const int64_t times = args.integer("n");
  cover(times > 0 && times <= kMostTimes, "n is not covered");
  const size_t axis = args.axis("axis", x.rank());
  Parts parts;
  for (const char* name : {"prepend", "a", "append"}) {
    if (!args.has(name)) continue;
    Part& part = parts.emplace_back(part_of(args, args[name]));
    if (part.rank() > 0) continue;
    part.layout = {x.shape(), Shape(x.rank())};
    part.layout.shape[axis] = 1;
    part.value = broadcast_to(part.value, part.layout.shape);
  }
  if (parts.size() > 1) x = join(args, parts, static_cast<int64_t>(axis));
  for (int64_t i = 0; i < times; ++i) {
    const Size size = x.shape()[axis], length = max(size - 1, 0);
    const auto part = [&](Size start) {
      return ArrayLike{slice(x.value, axis, start, length), sliced(x.layout, axis, start, length)};
    };
    x = compute(args.recording, x.dtype() == DType::Bool ? "not_equal" : "subtract",
                {part(size - length), part(0)});
  }
  return args.new_array(x.value, x.layout.strides);
}

}  // namespace

Rows joining_rows() {
  const std::string typed = "Any arrays, /, *, Any dtype=None";
  return {
      {"np.concatenate", "Any arrays, /, int? axis=0, *, Any dtype=None", record_concatenate},
      {"np.stack", "Any arrays, int axis=0, *, Any dtype=None", record_stack},
      {"np.hstack", typed, stacked_along(1, {0})},
      {"np.vstack", typed, stacked_along(0, {0, 0})},
      {"np.column_stack", "Any arrays, /", stacked_along(1, {0, 1})},
      {"np.dstack", "Any arrays, /", stacked_along(2, {0, 0, 2})},
      {"np.append", "Any arr, Any values, int axis=None", record_append},
      {"np.diff", "Any a, int n=1, int axis=-1", record_diff},
      {"np.diff", "Any a, int n=1, int axis=-1, *, Operand prepend", record_diff},
      {"np.diff", "Any a, int n=1, int axis=-1, *, Operand append", record_diff},
      {"np.diff", "Any a, int n=1, int axis=-1, *, Operand prepend, Operand append", record_diff},
  };
}

}  // namespace dy2st::frameworks::numpy
