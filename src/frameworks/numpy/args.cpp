#include "frameworks/numpy/args.h"

#include <algorithm>
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/float_errors.h"

namespace dy2st::frameworks::numpy {
namespace {

ArrayLike fresh(Value value) {
  return {value, {shape_of(value), contiguous_strides(shape_of(value))}};
}

ArrayLike empty_vector(graph::Graph& graph) {
  return fresh(constant(graph, {DType::Float64, 0}, {0}));
}

// For the items of a list, along the first axis. A list without any has no dtype or shape to go by.
ArrayLike from_list(Value items) {
  const bool matters = items.rank() > 1 || items.dtype() != DType::Float64;
  return matters && happens(items.shape()[0] == 0) ? empty_vector(*items.graph) : fresh(items);
}

bool is_scalar(Recording& recording, const Operand& operand) {
  return operand.kind == Kind::Tensor && recording.is_scalar(recording.tensor(operand.tensor));
}

// Numbers that NumPy takes as Python's own: it raises if one does not fit an integer dtype.
Value fitted(Recording& recording, Value number, DType dtype) {
  if (is_float(number.dtype()) && is_integer(dtype)) {
    const double count = std::ldexp(1.0, static_cast<int>(8 * item_size(dtype)));
    const double least = is_unsigned(dtype) ? 0 : -count / 2;
    const Value whole = formulas::rounded(graph::Op::Trunc, cast(number, DType::Float64));
    demand((whole >= least) & (whole < least + count), "a number does not fit");
    return cast(whole, dtype);
  }
  if (is_integer(number.dtype()) && is_integer(dtype)) {
    if (can_cast(recording.library, number.dtype(), dtype, "safe")) return cast(number, dtype);
    const Value wide = cast(number, DType::Int64);
    if (number.dtype() == DType::UInt64) demand(wide >= 0, "a number does not fit");
    return weak_cast(recording, {.value = wide, .is_weak = true}, dtype);
  }
  const bool goes_by_float = is_integer(number.dtype()) && dtype != DType::Bool;
  return checked_cast(recording, goes_by_float ? cast(number, DType::Float64) : number, dtype);
}

void promote_with(Recording& recording, const Operand& item, std::optional<DType>& dtype) {
  if (is_sequence(item)) {
    for (const Operand& inner : item.items) promote_with(recording, inner, dtype);
    return;
  }
  std::optional<DType> own = number_type(item);
  if (!own) {
    const ArrayLike array = array_like(recording, item);
    // An empty range or list has no say, unlike an empty array.
    cover(array.tensor != nullptr || !is_empty(array.shape()), "a sequence in another is empty");
    own = array.dtype();
  }
  dtype = recording.library.promoted(dtype.value_or(*own), *own);
}

// Adds the elements of nested sequences of this shape, unless there are arrays among them.
bool collect(Recording& recording, const Operand& item, std::span<const Size> shape,
             std::vector<const Operand*>& elements) {
  if (shape.empty()) {
    elements.push_back(&item);
    return number_type(item) || is_scalar(recording, item);
  }
  return is_sequence(item) && shape[0] == item.items.size() &&
         std::ranges::all_of(item.items, [&](const Operand& inner) {
           return collect(recording, inner, shape.subspan(1), elements);
         });
}

Value from_sequence(Recording& recording, const Operand& sequence, DType dtype) {
  // Each part that is no constant is compiled on its own.
  constexpr size_t kMostParts = 256;
  Shape shape;
  for (const Operand* level = &sequence; is_sequence(*level); level = level->items.data()) {
    shape.emplace_back(level->items.size());
    if (level->items.empty()) break;
  }
  check_shape(shape);
  std::vector<const Operand*> items;
  const bool is_flat = collect(recording, sequence, shape, items);
  if (!is_flat) {
    items.clear();
    for (const Operand& item : sequence.items) items.push_back(&item);
  }
  std::vector<Value> parts;
  size_t varying = 0;
  for (const Operand* item : items) {
    parts.push_back(stored_as(recording, *item, dtype));
    require(match(parts.back().shape(), parts[0].shape()), "a sequence is ragged");
    varying += as_constant(parts.back()) ? 0 : 1;
    cover(varying <= kMostParts, "a sequence is too long");
  }
  if (is_flat) return reshape(formulas::vector_of(recording.graph(), dtype, parts), shape);
  for (Value& part : parts) part = formulas::with_unit_axes(part, 1, 0);
  check_shape(shape_of(parts[0]));
  return concat(parts, 0);
}

ArrayLike from_constant(Recording& recording, const Ref& object) {
  graph::Graph& graph = recording.graph();
  if (PyComplex_CheckExact(object.get())) {
    const Py_complex number = PyComplex_AsCComplex(object.get());
    const auto part = [&](double x) {
      return constant(graph, graph::Scalar::of_float(DType::Float64, x));
    };
    return {.value = make_complex(part(number.real), part(number.imag)), .is_weak = true};
  }
  cover(!PyLong_CheckExact(object.get()), "an int is too large");
  cover(PyRange_Check(object.get()), "an operand is not made of numbers");
  const auto part = [&](const char* name) { return as_int(constant_operand(object.attr(name))); };
  const std::optional<Size> start = part("start"), step = part("step");
  cover(start && step && part("stop"), "a range's numbers are too large");
  const Py_ssize_t count = PyObject_Length(object.get());
  if (count < 0) throw PythonError();
  if (count == 0) return empty_vector(graph);
  check_given_shape(graph, {count});
  return fresh(iota(graph, {count}, 0) * as_value(graph, *step) + as_value(graph, *start));
}

}  // namespace

ArrayLike array_like(Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Tensor) {
    const Tensor& tensor = recording.tensor(operand.tensor);
    return {recording.read(tensor), tensor.layout, &tensor};
  }
  if (operand.kind == Kind::Series) {
    const Tensor& series = recording.tensor(operand.tensor);
    if (series.is_empty_series()) return empty_vector(recording.graph());
    return from_list(recording.read(stacked(series)));
  }
  if (operand.kind == Kind::Numbers) return from_list(operand.value);
  if (operand.kind == Kind::Number && is_complex(operand.value.dtype())) {
    return {.value = operand.value, .is_weak = true};
  }
  if (const std::optional<DType> dtype = number_type(operand)) {
    return {.value = number_value(recording.graph(), operand), .is_weak = dtype != DType::Bool};
  }
  if (is_sequence(operand)) {
    std::optional<DType> dtype;
    promote_with(recording, operand, dtype);
    return fresh(from_sequence(recording, operand, dtype.value_or(DType::Float64)));
  }
  cover(operand.kind == Kind::Constant, "an operand is not made of numbers");
  return from_constant(recording, operand.object);
}

ArrayLike weak_or_array_like(Recording& recording, const Operand& operand) {
  if (operand.kind != Kind::Constant || number_type(operand) ||
      !PyLong_CheckExact(operand.object.get())) {
    return array_like(recording, operand);
  }
  const uint64_t number = PyLong_AsUnsignedLongLong(operand.object.get());
  const bool fits = PyErr_Occurred() == nullptr;
  PyErr_Clear();
  cover(fits, "an int is too large");
  return {.value = constant(recording.graph(), {DType::UInt64, static_cast<int64_t>(number)}),
          .is_weak = true};
}

Value values_as(Recording& recording, const Operand& operand, DType dtype) {
  if (is_sequence(operand)) return from_sequence(recording, operand, dtype);
  const Value value =
      (dtype == DType::Bool ? array_like : weak_or_array_like)(recording, operand).value;
  if (value.dtype() == dtype) return value;
  const bool has_own_dtype =
      operand.kind == Kind::Tensor || (operand.kind == Kind::Series && !is_integer(dtype));
  return has_own_dtype ? checked_cast(recording, value, dtype) : fitted(recording, value, dtype);
}

Value stored_as(Recording& recording, const Operand& operand, DType dtype) {
  if (is_integer(dtype) && !is_unsigned(dtype) && is_scalar(recording, operand)) {
    return fitted(recording, array_like(recording, operand).value, dtype);
  }
  return values_as(recording, operand, dtype);
}

const Tensor& as_array(Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Tensor && !is_scalar(recording, operand)) {
    return recording.tensor(operand.tensor);
  }
  const ArrayLike array = array_like(recording, operand);
  return recording.allocate(array.value, array.layout.strides);
}

DType common_dtype(const Library& library, std::vector<ArrayLike> arrays) {
  // Integers give way to floats one by one: an int8 and a uint8 both fit a float16.
  std::ranges::partition(
      arrays, [](const ArrayLike& x) { return is_float(x.dtype()) || is_complex(x.dtype()); });
  return result_type(library, arrays);
}

Operand as_scalar(Recording& recording, const Operand& operand) {
  if (operand.kind != Kind::Tensor) return operand;
  const Tensor& tensor = recording.tensor(operand.tensor);
  return tensor.rank() > 0 ? operand : number_operand(recording.read(tensor));
}

size_t wrap_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  cover(axis >= -count && axis < count, "an axis is out of range");
  return axis < 0 ? axis + count : axis;
}

bool gets_narrow_sizes(Recording& recording, const bytecode::Call& call, const Operand& operand) {
  if (operand.kind != Kind::Tensor) {
    return std::ranges::any_of(operand.items, [&](const Operand& item) {
      return gets_narrow_sizes(recording, call, item);
    });
  }
  const DType dtype = recording.tensor(operand.tensor).dtype;
  return is_integer(dtype) && dtype != DType::Int32 && dtype != DType::Int64 &&
         PyFunction_Check(recording.library.implementation_of(call.callable).get());
}

Shape sizes_in(Recording& recording, const Operand& given) {
  std::vector<Operand> items = is_sequence(given) ? given.items : std::vector{given};
  if (given.kind == Kind::Tensor && recording.tensor(given.tensor).rank() == 1) {
    const Value vector = array_like(recording, given).value;
    cover(expect(vector.shape()[0] <= kMostAxes), "there are too many ints");
    items.clear();
    for (int64_t i = 0; i < vector.shape()[0].pin(); ++i) {
      items.push_back(number_operand(reshape(slice(vector, 0, i, 1), {})));
    }
  }
  Shape values;
  for (const Operand& item : items) {
    const std::optional<Size> size = as_int(as_scalar(recording, item));
    cover(size.has_value(), "an argument is not made of ints");
    values.push_back(*size);
  }
  return values;
}

Shape Args::sizes(Name parameter) const {
  cover(!gets_narrow_sizes(recording, call, (*this)[parameter]), "a size is a narrow scalar");
  return sizes_in(recording, (*this)[parameter]);
}

Axes Args::distinct_axes(Name parameter, size_t rank) const {
  Axes axes;
  for (const Size given : sizes(parameter)) {
    const size_t axis = wrap_axis(given.pin(), rank);
    require(std::ranges::count(axes, axis) == 0, "an axis is repeated");
    axes.push_back(axis);
  }
  return axes;
}

std::pair<Value, size_t> Args::along_axis(Name parameter) const {
  const Value x = array(parameter).value;
  if (!has("axis")) return {formulas::flattened(x), 0};
  return {x, axis("axis", x.rank())};
}

char Args::order(std::string_view allowed, char otherwise) const {
  if (!has("order")) return otherwise;
  const std::string_view given = text("order");
  cover(given.size() == 1 && allowed.find(given[0]) != std::string_view::npos,
        "the order is not covered");
  return given[0];
}

std::optional<DType> Args::dtype(Name parameter) const {
  if (!has(parameter)) return std::nullopt;
  const Operand& given = (*this)[parameter];
  cover(given.kind == Kind::Constant, "the dtype is not a constant");
  const std::optional<DType> dtype = recording.library.dtype_named_by(given.object.get());
  cover(dtype.has_value(), "the dtype is not that of an ordinary number");
  return dtype;
}

}  // namespace dy2st::frameworks::numpy
