// Operators, truth, subscripts and formatting.
#include <opcode.h>

#include <cmath>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "bytecode/operator_table.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

// The operator's result if both operands are constants, else null.
Sym on_constants(Trace& t, const Operator& op, Sym left, Sym right) {
  const auto is_candidate = [&](Sym x) {
    return t.is_constant_type(t.type_of(x)) || x->type == &PyTuple_Type;
  };
  // Tuples of other things need no guard on their items to be joined.
  if (!is_candidate(left) || !is_candidate(right) || t.is_open(left) || t.is_open(right)) {
    return nullptr;
  }
  PyObject *const a = t.constant_of(left), *const b = t.constant_of(right);
  if (a == nullptr || b == nullptr) return nullptr;
  return evaluate(t, [&] { return op.apply(a, b); });
}

bool are_numbers(Trace& t, Sym left, Sym right) {
  return is_number(t, left) && is_number(t, right);
}

// 0 unless it is int, float or complex, or a subclass of one.
int rank_as_number(PyTypeObject* type) {
  const auto is = [&](PyTypeObject& base) { return PyType_IsSubtype(type, &base) != 0; };
  return is(PyLong_Type) ? 1 : is(PyFloat_Type) ? 2 : is(PyComplex_Type) ? 3 : 0;
}

// self.name(other), with null for NotImplemented or no such method.
Sym attempt(Trace& t, Sym self, PyObject* name, Sym other) {
  const Sym method = t.lookup(t.type_of(self), name);
  if (method == nullptr) return nullptr;
  // A built-in number's slots take only numbers up to its own kind, whatever the value of either
  // side.
  if (t.type_of(method) == &PyWrapperDescr_Type && t.is_a(self, PyDescr_TYPE(method->real.get()))) {
    PyTypeObject* const owner = PyDescr_TYPE(method->real.get());
    if (const int rank = rank_as_number(owner); rank > 0 && t.is_constant_type(owner)) {
      const int others = rank_as_number(t.type_of(other));
      if (others == 0 || others > rank) return nullptr;
    }
    const bool is_comparison =
        reinterpret_cast<PyWrapperDescrObject*>(method->real.get())->d_wrapped ==
        reinterpret_cast<void*>(owner->tp_richcompare);
    const bool takes_own_kind = owner == &PyUnicode_Type || owner == Py_TYPE(Py_None);
    if (takes_own_kind && is_comparison && !t.is_a(other, owner)) return nullptr;
  }
  const Sym result = call_special(t, self, name, {{other}});
  return t.same(result, t.not_implemented()) ? nullptr : result;
}

// Tries both operands, the right one first if `right_first`.
Sym dispatch(Trace& t, const Operator& op, Sym left, Sym right, bool right_first, bool right_too) {
  Sym result = right_first ? attempt(t, right, op.reflected, left) : nullptr;
  if (result == nullptr) result = attempt(t, left, op.method, right);
  if (result == nullptr && right_too && !right_first)
    result = attempt(t, right, op.reflected, left);
  return result;
}

// Joining or repeating a built-in sequence comes after any arithmetic that the other side has.
bool comes_last(Trace& t, int operation, Sym left, Sym right) {
  PyTypeObject *const a = t.type_of(left), *const b = t.type_of(right);
  const PyNumberMethods* const slots = b->tp_as_number;
  return (a == &PyList_Type || a == &PyTuple_Type || a == &PyUnicode_Type) && slots != nullptr &&
         !t.is_a(right, a) &&
         ((operation == NB_ADD && slots->nb_add != nullptr) ||
          (operation == NB_MULTIPLY && slots->nb_multiply != nullptr));
}

Sym checked_text(Trace& t, Sym result) {
  if (t.type_of(result) != &PyUnicode_Type) refuse("a conversion that gives no plain str");
  return result;
}

}  // namespace

Sym truth_of(Trace& t, Sym object) {
  PyTypeObject* const type = t.type_of(object);
  if (type == Py_TYPE(Py_NotImplemented)) refuse("the truth of NotImplemented");
  if (type == &PyBool_Type) return object;
  if (!t.is_open(object) && t.is_constant_type(type)) {
    return t.boolean(PyObject_IsTrue(t.constant_of(object)) > 0);
  }
  if (is_number(t, object)) return compare(t, Py_NE, object, t.integer(0));
  if (const Sym result = call_special(t, object, "__bool__"_s)) {
    if (t.type_of(result) != &PyBool_Type) raise_error(t, PyExc_TypeError);
    return result;
  }
  return t.lookup(type, "__len__"_s) == nullptr ? t.boolean(true)
                                                : truth_of(t, length_of(t, object));
}

bool truth(Trace& t, Sym object) { return t.constant_of(truth_of(t, object)) == Py_True; }

Sym unary(Trace& t, Opcode opcode, Sym operand) {
  if (PY_MINOR_VERSION >= 12 && opcode == Opcode::Invert && t.type_of(operand) == &PyBool_Type)
    refuse("~ on a bool, which warns");
  const Sym result = call_special(t, operand, unary_operator(opcode).method);
  if (result == nullptr) raise_error(t, PyExc_TypeError);
  return result;
}

Sym binary(Trace& t, int operation, Sym left, Sym right) {
  const Operator& op = binary_operator(operation);
  if (const Sym result = on_constants(t, op, left, right)) return result;
  if (are_numbers(t, left, right)) {
    if (const Sym result = apply_to_numbers(t, operation, left, right)) return result;
  } else if (left->type == &PyComplex_Type || t.type_of(right) == &PyComplex_Type) {
    // complex takes an np.float64 for the float that it is, unless that has the first say.
    if (left->type == &PyComplex_Type && t.is_tensor(right) && t.is_a(right, &PyFloat_Type)) {
      return binary(t, operation, left, call_special(t, right, "__float__"_s));
    }
    if (const Sym result = apply_to_complex(t, operation, left, right)) return result;
  } else if (operation % NB_INPLACE_ADD == NB_ADD && left->type == &PyUnicode_Type &&
             t.type_of(right) == &PyUnicode_Type) {
    return join_text(t, {left, right});
  }
  const bool yields = comes_last(t, operation % NB_INPLACE_ADD, left, right);
  if (const Sym result = yields ? attempt(t, right, op.reflected, left) : nullptr) return result;
  if (op.in_place != nullptr) {
    if (const Sym result = attempt(t, left, op.in_place, right)) return result;
  }
  PyTypeObject *const a = t.type_of(left), *const b = t.type_of(right);
  const bool overrides = a != b && PyType_IsSubtype(b, a) != 0 &&
                         t.lookup(b, op.reflected) != t.lookup(a, op.reflected);
  const Sym result = dispatch(t, op, left, right, overrides, a != b && !yields);
  if (result == nullptr) refuse("an operator that neither operand takes");
  return result;
}

Sym compare(Trace& t, int operation, Sym left, Sym right) {
  const Operator& op = comparison(operation);
  if (const Sym result = on_constants(t, op, left, right)) return result;
  if (are_numbers(t, left, right)) {
    if (const Sym result = compare_numbers(t, operation, left, right)) return result;
  }
  PyTypeObject *const a = t.type_of(left), *const b = t.type_of(right);
  const bool is_subclass = a != b && PyType_IsSubtype(b, a) != 0;
  if (const Sym result = dispatch(t, op, left, right, is_subclass, true)) return result;
  if (operation != Py_EQ && operation != Py_NE) raise_error(t, PyExc_TypeError);
  return t.boolean(t.same(left, right) == (operation == Py_EQ));
}

// Equal constants need not be one object on a later run, so only NaN is asked for its identity.
Sym equality(Trace& t, Sym a, Sym b) {
  const auto may_be_nan = [&](Sym x) {
    return t.type_of(x) == &PyFloat_Type &&
           (is_late(x) || std::isnan(PyFloat_AS_DOUBLE(t.constant_of(x))));
  };
  const bool by_value = t.is_constant_type(t.type_of(a)) && !(may_be_nan(a) && may_be_nan(b));
  return !by_value && t.same(a, b) ? t.boolean(true) : truth_of(t, compare(t, Py_EQ, a, b));
}

Sym contains(Trace& t, Sym container, Sym item) {
  if (const Sym result = call_special(t, container, "__contains__"_s, {{item}})) {
    return truth_of(t, result);
  }
  return any_item(t, get_iter(t, container), [&](Sym other) { return equality(t, other, item); });
}

Sym length_of(Trace& t, Sym object) {
  const Sym result = call_special(t, object, "__len__"_s);
  if (result == nullptr) raise_error(t, PyExc_TypeError);
  const Size length = position_of(t, result);
  if (!expect(length >= 0)) raise_error(t, PyExc_ValueError);
  return number(t, length);
}

Sym as_index(Trace& t, Sym object) {
  if (t.type_of(object) == &PyLong_Type) return object;
  if (t.is_a(object, &PyLong_Type)) {
    if (is_late(object)) return binary(t, NB_ADD, object, t.integer(0));
    return evaluate(
        t, [&] { return PyLong_Type.tp_as_number->nb_index(t.number_or_text_of(object)); });
  }
  object = call_special(t, object, "__index__"_s);
  if (object == nullptr) raise_error(t, PyExc_TypeError);
  if (t.type_of(object) != &PyLong_Type) refuse("an __index__ that gives no plain int");
  return object;
}

Size position_of(Trace& t, Sym object) {
  const std::optional<Size> size = size_of(t, as_index(t, object));
  if (!size) refuse("an index beyond 62 bits");
  return *size;
}

Py_ssize_t index_of(Trace& t, Sym object) {
  int overflow = 0;
  const Py_ssize_t value = PyLong_AsLongAndOverflow(t.constant_of(as_index(t, object)), &overflow);
  if (overflow != 0) refuse("an index beyond 64 bits");
  return value;
}

Sym get_item(Trace& t, Sym container, Sym key) {
  if (const Sym result = call_special(t, container, "__getitem__"_s, {{key}})) return result;
  if (t.as_class(container) == nullptr) raise_error(t, PyExc_TypeError);
  const Sym method = find_attr(t, container, "__class_getitem__"_s);
  if (method == nullptr) refuse("subscripting a class");
  return call(t, method, {{key}});
}

void set_item(Trace& t, Sym container, Sym key, Sym value) {
  const Sym done = value != nullptr ? call_special(t, container, "__setitem__"_s, {{key, value}})
                                    : call_special(t, container, "__delitem__"_s, {{key}});
  if (done == nullptr) refuse("changing an item of an object that has none", Reason::Raises);
}

constexpr size_t kSliceFields[] = {offsetof(PySliceObject, start), offsetof(PySliceObject, stop),
                                   offsetof(PySliceObject, step)};

Sym make_slice(Trace& t, Syms parts) {
  parts.resize(3, t.none());
  const Sym slice =
      t.make(&PySlice_Type, actions::call, {t.fixed(&PySlice_Type), parts[0], parts[1], parts[2]});
  for (size_t i = 0; i < 3; ++i) t.set_field(slice, kSliceFields[i], parts[i]);
  slice->is_sealed = true;
  return slice;
}

Syms slice_parts(Trace& t, Sym slice) {
  Syms parts;
  for (const size_t offset : kSliceFields) parts.push_back(t.field(slice, offset, Writer::Nobody));
  return parts;
}

Sym to_text(Trace& t, Sym object, PyObject* method) {
  if (method == "__str__"_s || is_number(t, object)) {
    if (const Sym later = format_later(t, object, ""_s)) return later;
  }
  if (const Ref frozen = freeze(t, object)) {
    return evaluate(
        t, [&] { return (method == "__str__"_s ? PyObject_Str : PyObject_Repr)(frozen.get()); });
  }
  if (t.is_tensor(object)) refuse("a tensor's text");
  return checked_text(t, call_special(t, object, method));
}

Sym format(Trace& t, Sym object, Sym specification) {
  if (const Sym later = format_later(t, object, name_of(t, specification))) return later;
  if (const Ref frozen = freeze(t, object)) {
    PyObject* const text = name_of(t, specification);
    return evaluate(t, [&] { return PyObject_Format(frozen.get(), text); });
  }
  if (t.is_tensor(object)) refuse("a tensor's text");
  return checked_text(t, call_special(t, object, "__format__"_s, {{specification}}));
}

}  // namespace dy2st::bytecode
