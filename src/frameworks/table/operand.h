// Making and reading the recorder's operands.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frameworks/objects/objects.h"
#include "frameworks/python.h"

namespace dy2st::frameworks {

using Kind = Operand::Kind;

inline Operand constant_operand(Ref object) { return {Kind::Constant, std::move(object)}; }
inline Operand constant_operand(PyObject* object) { return constant_operand(Ref::borrow(object)); }
inline Operand bool_operand(bool value) { return constant_operand(value ? Py_True : Py_False); }
inline Operand int_operand(int64_t value) { return constant_operand(make_int(value)); }
inline Operand size_operand(Size size) {
  return size.is_constant() ? int_operand(size.pin())
                            : Operand{.kind = Kind::Integer, .size = size};
}
inline Operand tensor_operand(const Tensor& tensor) { return {Kind::Tensor, {}, tensor.id}; }
inline Operand tuple_operand(std::vector<Operand> items, Ref type = {}) {
  return {Kind::Tuple, std::move(type), {}, std::move(items)};
}

inline bool is_object(const Operand& operand, PyObject* object) {
  return operand.kind == Kind::Constant && operand.object.get() == object;
}
inline bool is_none(const Operand& operand) { return is_object(operand, Py_None); }
inline bool is_sequence(const Operand& operand) {
  return operand.kind == Kind::Tuple || operand.kind == Kind::List;
}

bool holds_series(const Operand& operand);

// A scalar as a bool, an int or a float, by the kind of its dtype.
Operand number_operand(Value scalar);

// For a bool, an int that fits, or a float, constant or not: Bool, Int64 or Float64.
std::optional<DType> number_type(const Operand& operand);
// Each takes such a number. The second pins it, or throws Undecided.
Value number_value(graph::Graph& graph, const Operand& number);
graph::Scalar pinned_number(const Operand& number);

std::optional<Size> as_int(const Operand& operand);  // A size, an axis or an index.
std::optional<std::string_view> as_text(const Operand& operand);

// The same operand, with each constant tuple or slice in it taken apart into items.
Operand unpacked(const Operand& operand);

}  // namespace dy2st::frameworks
