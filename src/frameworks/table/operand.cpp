#include "frameworks/table/operand.h"

#include <algorithm>

namespace dy2st::frameworks {
namespace {

std::optional<graph::Scalar> constant_number(const Operand& operand) {
  if (operand.kind != Kind::Constant) return {};
  PyObject* object = operand.object.get();
  if (PyBool_Check(object)) return graph::Scalar::of_int(DType::Bool, object == Py_True);
  if (PyFloat_Check(object))
    return graph::Scalar::of_float(DType::Float64, PyFloat_AS_DOUBLE(object));
  if (!PyLong_CheckExact(object)) return {};
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow != 0) return {};
  return graph::Scalar::of_int(DType::Int64, value);
}

}  // namespace

bool holds_series(const Operand& operand) {
  return operand.kind == Kind::Series || operand.kind == Kind::Numbers ||
         std::ranges::any_of(operand.items, holds_series);
}

Operand number_operand(Value scalar) {
  // A count of tokens or of rows, for want of a better guess.
  constexpr int64_t kHint = 64;
  const DType dtype = scalar.dtype();
  if (is_complex(dtype)) return {.kind = Kind::Number, .value = cast(scalar, DType::Complex128)};
  if (const auto known = as_constant(scalar); known && dtype != DType::UInt64) {
    if (is_float(dtype))
      return constant_operand(Ref::checked(PyFloat_FromDouble(known->as_float())));
    return dtype == DType::Bool ? bool_operand(known->as_int() != 0) : int_operand(known->as_int());
  }
  if (!is_integer(dtype)) {
    return {.kind = Kind::Number, .value = is_float(dtype) ? cast(scalar, DType::Float64) : scalar};
  }
  const Value wide = cast(scalar, DType::Int64);
  if (dtype == DType::UInt64) check(wide >= 0);
  if (item_size(dtype) == sizeof(int64_t)) return size_operand(as_size(wide, kHint));
  const int64_t count = int64_t{1} << 8 * item_size(dtype),
                least = is_unsigned(dtype) ? 0 : -count / 2;
  return size_operand(as_size(wide, kHint, least, least + count - 1));
}

std::optional<DType> number_type(const Operand& operand) {
  if (operand.kind == Kind::Integer) return DType::Int64;
  if (operand.kind == Kind::Number && !is_complex(operand.value.dtype()))
    return operand.value.dtype();
  const std::optional<graph::Scalar> number = constant_number(operand);
  return number ? std::optional(number->dtype) : std::nullopt;
}

Value number_value(graph::Graph& graph, const Operand& number) {
  if (number.kind == Kind::Integer) return as_value(graph, number.size);
  return number.kind == Kind::Number ? number.value : constant(graph, pinned_number(number));
}

graph::Scalar pinned_number(const Operand& number) {
  if (number.kind == Kind::Integer) return {DType::Int64, number.size.pin()};
  const std::optional<graph::Scalar> known =
      number.kind == Kind::Number ? as_constant(number.value) : constant_number(number);
  if (!known) throw graph::Undecided{};
  return *known;
}

std::optional<Size> as_int(const Operand& operand) {
  if (operand.kind == Kind::Integer) return operand.size;
  const std::optional<graph::Scalar> number = constant_number(operand);
  // torch too keeps the values below this for symbolic sizes, and raises or warns at them.
  if (!number || number->dtype != DType::Int64 || number->as_int() < Size::kLeast) return {};
  return number->as_int();
}

std::optional<std::string_view> as_text(const Operand& operand) {
  if (operand.kind != Kind::Constant) return {};
  PyObject* object = operand.object.get();
  if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_ASCII(object)) return {};
  return std::string_view(static_cast<const char*>(PyUnicode_DATA(object)),
                          PyUnicode_GET_LENGTH(object));
}

Operand unpacked(const Operand& operand) {
  Operand result{operand.kind, operand.object, operand.tensor, {},
                 operand.size, operand.value,  operand.source};
  for (const Operand& item : operand.items) result.items.push_back(unpacked(item));
  if (operand.kind != Kind::Constant) return result;
  PyObject* object = operand.object.get();
  if (PyTuple_Check(object)) {
    result.kind = Kind::Tuple;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); ++i) {
      result.items.push_back(unpacked(constant_operand(PyTuple_GET_ITEM(object, i))));
    }
  } else if (PySlice_Check(object)) {
    result.kind = Kind::Slice;
    for (const char* part : {"start", "stop", "step"}) {
      result.items.push_back(constant_operand(operand.object.attr(part)));
    }
  }
  return result;
}

}  // namespace dy2st::frameworks
