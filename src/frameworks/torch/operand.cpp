#include "frameworks/torch/operand.h"

namespace dy2st::frameworks::torch {

std::optional<graph::Scalar> as_number(const Operand& operand) {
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

std::optional<int64_t> as_int(const Operand& operand) {
  // torch keeps the values below this for symbolic sizes, and raises or warns at them.
  constexpr int64_t kLeast = -(int64_t{1} << 62);
  const std::optional<graph::Scalar> number = as_number(operand);
  if (!number || number->dtype != DType::Int64 || number->as_int() < kLeast) return {};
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
  Operand result{operand.kind, operand.object, operand.tensor};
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

bool may_override(const Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Tensor) {
    return !recording.library.is_plain_type(recording.type_of(operand.tensor));
  }
  return (operand.kind == Kind::Other || operand.kind == Kind::Constant) &&
         PyObject_HasAttrString(operand.object.get(), "__torch_function__") != 0;
}

}  // namespace dy2st::frameworks::torch
