// Exceptions inside the trace. None is ever built: one that outlives the trace is raised again by
// CPython, so that its message and traceback are eager's own.
#include "bytecode/protocol.h"

namespace dy2st::bytecode {

void raise_error(Trace& t, PyObject* type, std::optional<Syms> args) {
  const Sym exception = t.make(t.as_class(t.constant(type)));
  exception->has_all_items = args.has_value();
  if (args) exception->items = std::move(*args);
  throw Raised{exception};
}

void raise_pending_error(Trace& t) {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError();
  // These depend on more than the operands.
  const bool is_accident = PyErr_ExceptionMatches(PyExc_MemoryError) != 0 ||
                           PyErr_ExceptionMatches(PyExc_RecursionError) != 0;
  const Ref type = Ref::borrow(PyErr_Occurred());
  PyErr_Clear();
  if (is_accident) refuse("memory or stack ran out while recording", Reason::HandBack);
  raise_error(t, type.get());
}

Sym to_exception(Trace& t, Sym class_or_instance) {
  Sym exception = class_or_instance;
  if (PyTypeObject* cls = t.as_class(exception); cls != nullptr && PyExceptionClass_Check(cls)) {
    exception = call(t, exception, {});
  }
  if (!PyExceptionClass_Check(t.type_of(exception))) raise_error(t, PyExc_TypeError);
  // Raising would change its traceback and context.
  if (exception->real) refuse("raising an exception that already exists", Reason::Raises);
  return exception;
}

bool matches(Trace& t, Sym exception, Sym classes) {
  bool found = false;
  for (const Sym candidate : t.is_a(classes, &PyTuple_Type) ? t.items(classes) : Syms{classes}) {
    PyTypeObject* const cls = t.as_class(candidate);
    if (cls == nullptr || !PyExceptionClass_Check(cls)) raise_error(t, PyExc_TypeError);
    found |= t.is_a(exception, cls);
  }
  return found;
}

Sym unless_raises(Trace& t, PyObject* type, const std::function<Sym()>& body) {
  try {
    return body();
  } catch (const Raised& raised) {
    if (!t.is_a(raised.exception, reinterpret_cast<PyTypeObject*>(type))) throw;
    return nullptr;
  }
}

}  // namespace dy2st::bytecode
