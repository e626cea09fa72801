// Functions that read and write by index or by mask.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/subscripts.h"
#include "frameworks/numpy/operators/views.h"
#include "frameworks/numpy/table.h"
#include "frameworks/table/slicing.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// The indices as Int64 in [0, size), as the argument `mode` brings them there.
Value positions_in(const Args& args, Args::Name name, Size size, bool counts_from_end = true) {
  const Value given = args.array(name).value;
  cover(
      (is_integer(given.dtype()) && given.dtype() != DType::UInt64) || given.dtype() == DType::Bool,
      "the indices are no integers");
  cover(expect(size > 0), "there is nothing to take");
  const Value index = cast(given, DType::Int64), count = size_like(index, size);
  const std::string_view mode = args.text("mode");
  if (mode == "raise") return (counts_from_end ? wrapped_index : checked_index)(index, size);
  if (mode == "clip") return minimum(at_least(index, 0), count - 1);
  cover(mode == "wrap", "the mode is unknown");
  const Value rest = index - index / count * count;
  return where(rest < 0, rest + count, rest);
}

Operand record_take(const Args& args) {
  const auto [x, axis] = args.along_axis();
  return args.result(take(x, axis, positions_in(args, "indices", x.shape()[axis])));
}

Operand record_put(const Args& args) {
  const Tensor& a = args.tensor("a");
  const std::optional<Layout> flat = viewed_as(a.layout, {a.element_count()});
  cover(flat.has_value(), "the array does not step evenly");
  const Value positions = flattened(positions_in(args, "ind", a.element_count()));
  const Value values = flattened(values_as(args.recording, args["v"], a.dtype));
  cover(surely(values.shape()[0] == 1) || match(values.shape(), positions.shape()),
        "the values are repeated or left over");
  const Index index{0, positions, {shape_of(positions), {1}}, true};
  scatter_into(args.recording, a, {*flat, {index}}, values);
  return constant_operand(Py_None);
}

// `indices` along `axis`, and every position along the others.
Subscript along_axis(const Args& args, const Tensor& a) {
  const ArrayLike given = args.array("indices");
  require(is_integer(given.dtype()) && given.rank() == a.rank(), "the indices do not suit");
  const size_t indexed = args.axis("axis", a.rank());
  Subscript subscript{a.layout};
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    Shape shape(a.rank(), 1);
    shape[axis] = a.shape()[axis];
    subscript.indices.push_back(
        axis == indexed
            ? Index{axis, given.value, given.layout}
            : Index{
                  axis, iota(args.graph(), shape, axis), {shape, contiguous_strides(shape)}, true});
  }
  return subscript;
}

Operand record_take_along_axis(const Args& args) {
  const Tensor& a = args.tensor("arr");
  return gathered(args, a, along_axis(args, a));
}

Operand record_put_along_axis(const Args& args) {
  const Tensor& a = args.tensor("arr");
  scatter_into(args.recording, a, along_axis(args, a),
               assigned_value(args.recording, args["values"], a.dtype, a.rank()));
  return constant_operand(Py_None);
}

Operand record_compress(const Args& args) {
  const auto [x, axis] = args.along_axis();
  const Value condition = args.array("condition").value;
  cover(args.name == "extract" || condition.rank() == 1, "the condition is no vector");
  cover(expect(graph::element_count(condition.shape()) <= x.shape()[axis]),
        "the condition is too long");
  return args.new_array(take(x, axis, nonzero_positions(condition)));
}

std::vector<ArrayLike> listed(const Args& args, Args::Name name) {
  constexpr size_t kMostChoices = 32;
  const Operand& given = args[name];
  cover(is_sequence(given) && !given.items.empty() && given.items.size() <= kMostChoices,
        "an argument is no short list");
  std::vector<ArrayLike> arrays;
  for (const Operand& item : given.items) arrays.push_back(array_like(args.recording, item));
  return arrays;
}

Value pick(Value condition, Value x, Value y) {
  broadcast(broadcast(condition.shape(), x.shape()), y.shape());
  return where(condition, x, y);
}

Operand record_choose(const Args& args) {
  const std::vector<ArrayLike> choices = listed(args, "choices");
  const DType dtype = common_dtype(args.recording.library, choices);
  const Value index = positions_in(args, "a", choices.size(), false);
  Value result = broadcast_to(constant(args.graph(), {dtype, 0}), shape_of(index));
  for (size_t i = 0; i < choices.size(); ++i) {
    result = pick(equal(index, static_cast<double>(i)),
                  weak_cast(args.recording, choices[i], dtype), result);
  }
  return args.result(result);
}

Operand record_select(const Args& args) {
  const std::vector<ArrayLike> conditions = listed(args, "condlist");
  std::vector<ArrayLike> choices = listed(args, "choicelist");
  require(conditions.size() == choices.size(), "the lengths differ");
  choices.push_back(args.array("default"));
  const DType dtype = common_dtype(args.recording.library, choices);
  Value result = checked_cast(args.recording, choices.back().value, dtype);
  for (size_t i = conditions.size(); i-- > 0;) {
    require(conditions[i].dtype() == DType::Bool &&
                can_cast(args.recording.library, choices[i].dtype(), dtype, "same_kind"),
            "an argument has the wrong dtype");
    result =
        pick(conditions[i].value, checked_cast(args.recording, choices[i].value, dtype), result);
  }
  return args.new_array(result);
}

Operand record_putmask(const Args& args) {
  const Tensor& a = args.tensor("a");
  const ArrayLike mask = args.array("mask"), values = args.array("values");
  cover(match(mask.shape(), a.shape()) && (values.rank() == 0 || match(values.shape(), a.shape())),
        "the shapes differ");
  cover(
      values.tensor == nullptr || can_cast(args.recording.library, values.dtype(), a.dtype, "safe"),
      "the cast may not be allowed");
  args.recording.write(a,
                       where(truth(mask.value), values_as(args.recording, args["values"], a.dtype),
                             args.recording.read(a)));
  return constant_operand(Py_None);
}

Operand record_fill_diagonal(const Args& args) {
  const Tensor& a = args.tensor("a");
  cover(a.rank() == 2, "the array is no matrix");
  const Layout diagonal = diagonal_of(a.layout, 0, 1, 0);
  const Value values = values_as(args.recording, args["val"], a.dtype);
  cover(values.rank() == 0 || match(values.shape(), diagonal.shape), "the values are repeated");
  if (args["val"].kind == Kind::Tensor && values.rank() > 0) {
    forbid_overlap(args.recording, {a.storage, a.dtype, diagonal}, args["val"]);
  }
  args.recording.write(a, diagonal, values);
  return constant_operand(Py_None);
}

// One row for each element that is not zero, and one column for each axis.
Value nonzero_matrix(Value x) {
  cover(x.rank() > 0, "the array has no dimensions");
  std::vector<Value> columns = nonzero_coordinates(x);
  for (Value& column : columns) column = with_unit_axes(column, 0, 1);
  return concat(columns, 1);
}

// They are the columns of one matrix.
std::vector<Operand> nonzero_columns(const Args& args, Value x) {
  const Value rows = nonzero_matrix(x);
  const Tensor& matrix = args.recording.allocate(rows, contiguous_strides(shape_of(rows)));
  std::vector<Operand> columns;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    columns.push_back(args.view(matrix, selected(matrix.layout, 1, axis)));
  }
  return columns;
}

Operand record_argwhere(const Args& args) {
  const Value rows = nonzero_matrix(args.array("a").value);
  return args.new_array(rows, {1, max(rows.shape()[0], 1)});
}

Shape coordinates_of(Size position, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 1; position /= shape[axis]) {
    coordinates[axis] = position % shape[axis];
  }
  coordinates[0] = position;
  return coordinates;
}

Operand record_unravel_index(const Args& args) {
  const Shape shape = args.sizes("shape");
  const Size position = args.size("indices");
  check_given_shape(args.graph(), shape);
  cover(!shape.empty() && expect(position >= 0) && expect(position < graph::element_count(shape)),
        "the index is out of range");
  std::vector<Operand> items;
  for (const Size size : coordinates_of(position, shape)) {
    items.push_back(args.result(as_value(args.graph(), size)));
  }
  return tuple_operand(std::move(items));
}

Operand record_item(const Args& args) {
  const Tensor& a = args.tensor("a");
  Shape index = args.ints("index");
  cover(a.rank() > 0 && args["index"].kind == Kind::Tuple, "the index is not covered");
  if (index.size() == 1) {
    index = coordinates_of(wrap_position(args.graph(), index[0], a.element_count()), a.shape());
  }
  cover(index.size() == a.rank(), "the index has another length");
  Layout place = a.layout;
  for (const Size i : index)
    place = selected(place, 0, wrap_position(args.graph(), i, place.shape[0]));
  return number_operand(args.recording.read({a.storage, a.dtype, place}));
}

}  // namespace

Rows taking_rows() {
  const std::string mode = "str mode='raise'";
  return {
      {"take", "Any a, Any indices, int axis=None, *, " + mode, record_take},
      {"array.put np.put", "Tensor a, Any ind, Any v, /, " + mode, record_put},
      {"np.take_along_axis", "Tensor arr, Tensor indices, int axis", record_take_along_axis},
      {"np.put_along_axis", "Tensor arr, Tensor indices, Any values, int axis",
       record_put_along_axis},
      {"np.compress", "Any condition, Any a, int axis=None", record_compress},
      {"array.compress", "Tensor a, Any condition, int axis=None", record_compress},
      {"np.extract", "Any condition, Any a, /", record_compress},
      {"choose", "Any a, Any choices, /, *, " + mode, record_choose},
      {"np.select", "Any condlist, Any choicelist, Any default=0", record_select},
      {"np.putmask", "Tensor a, /, Any mask, Any values", record_putmask},
      {"np.fill_diagonal", "Tensor a, Any val", record_fill_diagonal},
      {"array.nonzero np.nonzero np.where", "Any a, /",
       [](const Args& a) { return tuple_operand(nonzero_columns(a, a.array("a").value)); }},
      {"np.flatnonzero", "Any a",
       [](const Args& a) { return nonzero_columns(a, flattened(a.array("a").value))[0]; }},
      {"np.argwhere", "Any a", record_argwhere},
      {"np.unravel_index", "int indices, Any shape", record_unravel_index},
      {"array.item", "Tensor a, Ints index, /", record_item},
  };
}

}  // namespace dy2st::frameworks::numpy
