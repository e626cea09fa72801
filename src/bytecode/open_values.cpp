// Immutable values that are not constants: numbers, and the text, ranges and shapes made of them.
// Each can be forced to its present value, so code that knows nothing of them stays right.
#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "bytecode/operator_table.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

Ref read_call(PyObject* callable, PyObject* arguments) {
  return Ref::checked(PyObject_Call(callable, arguments, nullptr));
}

Ref read_prepended(PyObject* first, PyObject* rest) {
  return Ref::checked(PySequence_Concat(actions::make_tuple({&first, 1}, 0).get(), rest));
}

Ref read_operation(PyObject* operands, PyObject* operation) {
  const Operator& op = binary_operator(PyLong_AsLong(operation));
  return Ref::checked(op.apply(PyTuple_GET_ITEM(operands, 0), PyTuple_GET_ITEM(operands, 1)));
}

bool is_readable_scalar(Trace& t, Sym object) {
  return is_readable(object) && (is_number(t, object) || object->type == &PyUnicode_Type);
}

bool can_be_read(Trace& t, Sym object) {
  if (object->real || t.type_of(object) != &PyTuple_Type) return is_readable_scalar(t, object);
  return !object->series &&
         std::ranges::all_of(object->items, [&](Sym item) { return is_readable_scalar(t, item); });
}

// The guards make the call on each run. If it raises, it is left to be evaluated on constants.
Sym call_in_guards(Trace& t, PyObject* callable, const Syms& arguments) try {
  Syms operands = arguments;
  for (Sym& operand : operands) operand = as_read(t, operand);
  const Ref sample = read_call(callable, read_tuple(t, operands)->real.get());
  if (!t.is_constant_type(Py_TYPE(sample.get()))) return nullptr;  // It must never be written.
  const Sym result = t.read(read_call, t.fixed(callable), read_tuple(t, operands));
  result->is_varying = true;
  return result;
} catch (const PythonError&) {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
  PyErr_Clear();
  return nullptr;
}

// A method of a shape that only moves its items is called on stand-ins, and shows where they go.
Sym rearrange(Trace& t, PyObject* method, const Args& args) {
  constexpr int64_t kFirstStandIn = int64_t{1} << 61;
  Syms open;
  Args closed = args;
  for (Sym& operand : closed.values) {
    if (!t.is_a(operand, &PyTuple_Type)) continue;
    Syms items = t.items(operand);
    for (Sym& item : items) {
      if (t.type_of(item) != &PyLong_Type || !t.is_open(item)) continue;
      open.push_back(std::exchange(item, t.integer(kFirstStandIn + open.size())));
    }
    operand = t.is_constant_type(operand->type) ? t.make_struct(operand->type, items)
                                                : t.make_tuple(items);
  }
  const auto restored = [&](Sym item) {
    const auto size = t.type_of(item) == &PyLong_Type ? size_of(t, item) : std::nullopt;
    const size_t position = size ? size->bits() - kFirstStandIn : SIZE_MAX;
    return position < open.size() ? open[position] : item;
  };
  const Sym result = evaluate_on_constants(t, method, closed);
  if (!t.is_a(result, &PyTuple_Type)) return restored(result);
  Syms items = t.items(result);
  std::ranges::transform(items, items.begin(), restored);
  return result->type == &PyTuple_Type ? t.make_tuple(items) : t.make_struct(result->type, items);
}

Sym call_on_shape(Trace& t, PyObject* method, const Args& args) {
  const std::string name = text_of(PyDescr_NAME(method));
  if (name == "numel" && args.count() == 1) return product(t, args[0]);
  const bool rearranges = name == "__getitem__" || name == "__add__" || name == "__radd__";
  return rearranges ? rearrange(t, method, args) : nullptr;
}

Ref join(actions::Operands parts, size_t) {
  return Ref::checked(PyUnicode_Join(""_s, actions::make_tuple(parts, 0).get()));
}

Ref format_value(actions::Operands operands, size_t) {
  return Ref::checked(PyObject_Format(operands[0], operands[1]));
}

}  // namespace

bool Heap::is_open(Sym object) {
  if (!object->real) return !is_choice(object) && is_constant_type(object->type);
  if (object->is_constant || object->is_fixed) return false;
  PyObject* const real = object->real.get();
  const bool may_vary =
      PyLong_CheckExact(real) || PyFloat_CheckExact(real) || PyUnicode_CheckExact(real) ||
      (PyTuple_Check(real) && (PyTuple_CheckExact(real) || is_constant_type(Py_TYPE(real))));
  if (!may_vary || !(object->is_varying || guards.varies(object->source))) return false;
  type_of(object);
  return true;
}

Ref Heap::forced(Sym object) {
  const Nesting nested(*this);
  if (object->real) return Ref::borrow(object->is_fixed ? object->real.get() : constant_of(object));
  if (object->size) return Ref::checked(PyLong_FromLongLong(object->size->pin()));
  if (object->action == nullptr || object->series) throw graph::Undecided();
  std::vector<Ref> parts;
  std::vector<PyObject*> pointers;
  for (const Sym part : object->parts) {
    if (!part->real) constant_of(part);  // So that one which is shared is computed once.
    pointers.push_back(parts.emplace_back(forced(part)).get());
  }
  return object->action(pointers, 0);
}

Sym Heap::make_deferred(PyTypeObject* type, Action action, Syms parts) {
  const Sym object = make(type, action, std::move(parts));
  object->is_sealed = true;
  return object;
}

Sym read_tuple(Trace& t, const Syms& reals) {
  Sym tuple = t.make_tuple(Syms{});
  for (auto item = reals.rbegin(); item != reals.rend(); ++item) {
    tuple = t.read(read_prepended, *item, tuple);
  }
  return tuple;
}

Sym as_read(Trace& t, Sym object) {
  if (object->real) return object;
  Syms parts = object->size ? Syms{object->parts[0], object->parts[1]} : object->items;
  for (Sym& part : parts) part = as_read(t, part);
  const Sym tuple = read_tuple(t, parts);
  return object->size ? t.read(read_operation, tuple, object->parts[2]) : tuple;
}

Sym evaluate_on_open(Trace& t, PyObject* pure_callable, const Args& args) {
  const auto is_open = [&](Sym x) {
    const bool is_new_tuple = !x->real && x->type == &PyTuple_Type;
    return is_new_tuple ? std::ranges::any_of(x->items, [&](Sym item) { return t.is_open(item); })
                        : t.is_open(x);
  };
  if (!args.keywords.empty() || std::ranges::none_of(args.values, is_open)) return nullptr;
  if (args.count() == 1 && is_number(t, args[0])) {
    if (const Sym result = call_on_number(t, pure_callable, args[0])) {
      return forcible_as(result, actions::call, {t.fixed(pure_callable), args[0]});
    }
  }
  if (args.count() == 2) {
    if (const Sym result = call_formula(t, pure_callable, args.values)) {
      return forcible_as(result, actions::call, {t.fixed(pure_callable), args[0], args[1]});
    }
  }
  if (std::ranges::any_of(args.values, is_late)) {
    const std::string name = text_of(Ref::borrow(pure_callable).attr("__name__").get());
    if (const Sym result = call_on_complex(t, name, args.values)) return result;
  }
  const bool is_method = Py_IS_TYPE(pure_callable, &PyWrapperDescr_Type) ||
                         Py_IS_TYPE(pure_callable, &PyMethodDescr_Type);
  if (is_method && t.is_a(args[0], &PyTuple_Type)) return call_on_shape(t, pure_callable, args);
  const bool is_for_guards =
      PyCallable_Check(pure_callable) != 0 &&
      std::ranges::all_of(args.values, [&](Sym x) { return can_be_read(t, x); });
  return is_for_guards ? call_in_guards(t, pure_callable, args.values) : nullptr;
}

// Text is mostly made to be printed, so it is put together only when the segment ends.
Sym join_text(Trace& t, const Syms& parts) {
  for (const Sym part : parts) {
    if (t.type_of(part) != &PyUnicode_Type) refuse("a conversion that gives no plain str");
  }
  constexpr size_t kMostParts = 64;
  Syms flat;
  for (const Sym part : parts) {
    std::ranges::copy(part->action == join ? part->parts : Syms{part}, std::back_inserter(flat));
  }
  const Sym text = t.make_deferred(&PyUnicode_Type, join, flat);
  if (flat.size() > std::max(parts.size(), kMostParts) ||
      std::ranges::all_of(flat, &Object::is_constant)) {
    t.constant_of(text);
  }
  return text;
}

Sym format_later(Trace& t, Sym object, PyObject* specification) {
  if (t.type_of(object) == &PyUnicode_Type) {
    return PyUnicode_GET_LENGTH(specification) == 0 ? object : nullptr;
  }
  const bool varies = t.is_open(object) || (object->type == &PyFloat_Type && !object->is_constant);
  if (!varies || !is_number(t, object) ||
      (object->type == &PyLong_Type && !fits_in_graph(t, object))) {
    return nullptr;
  }
  // A specification that takes -1 takes every such number.
  const Ref sample = Ref::checked(PyObject_CallFunction(as_object(object->type), "i", -1));
  if (!Ref::steal(PyObject_Format(sample.get(), specification)) ||
      text_of(specification).ends_with('c')) {
    PyErr_Clear();
    return nullptr;
  }
  return t.make_deferred(&PyUnicode_Type, format_value, {object, t.constant(specification)});
}

}  // namespace dy2st::bytecode
