#include "frameworks/numpy/args.h"

#include <algorithm>

#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks::numpy {
namespace {

ArrayLike fresh(Value value) {
  return {value, {shape_of(value), contiguous_strides(shape_of(value))}};
}

ArrayLike from_items(Recording& recording, const std::vector<Operand>& items) {
  graph::Graph& graph = recording.graph();
  if (items.empty()) return fresh(constant(graph, {DType::Float64, 0}, {0}));
  std::vector<Value> rows;
  for (const Operand& item : items) rows.push_back(array_like(recording, item).value);
  DType dtype = rows[0].dtype();
  for (const Value row : rows) {
    require(match(row.shape(), rows[0].shape()), "a sequence is ragged");
    dtype = recording.library.promoted(dtype, row.dtype());
  }
  for (Value& row : rows) row = cast(row, dtype);
  if (rows[0].rank() == 0) return fresh(formulas::vector_of(graph, dtype, rows));
  for (Value& row : rows) row = formulas::with_unit_axes(row, 1, 0);
  return fresh(concat(rows, 0));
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
  cover(PyRange_Check(object.get()), "an operand is not made of numbers");
  const auto part = [&](const char* name) { return as_int(constant_operand(object.attr(name))); };
  const std::optional<Size> start = part("start"), step = part("step");
  cover(start && step && part("stop"), "a range's numbers are too large");
  const Py_ssize_t count = PyObject_Length(object.get());
  if (count < 0) throw PythonError();
  if (count == 0) return from_items(recording, {});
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
    if (series.is_empty_series() || happens(*series.length == 0)) return from_items(recording, {});
    return fresh(recording.read(stacked(series)));
  }
  if (const std::optional<DType> dtype = number_type(operand)) {
    return {.value = number_value(recording.graph(), operand), .is_weak = dtype != DType::Bool};
  }
  if (is_sequence(operand)) return from_items(recording, operand.items);
  cover(operand.kind == Kind::Constant, "an operand is not made of numbers");
  return from_constant(recording, operand.object);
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

std::optional<DType> Args::dtype(Name parameter) const {
  if (!has(parameter)) return std::nullopt;
  const Operand& given = (*this)[parameter];
  cover(given.kind == Kind::Constant, "the dtype is not a constant");
  const std::optional<DType> dtype = recording.library.dtype_named_by(given.object.get());
  cover(dtype.has_value(), "the dtype is not that of an ordinary number");
  return dtype;
}

}  // namespace dy2st::frameworks::numpy
