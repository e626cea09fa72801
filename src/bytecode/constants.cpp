// Pure calls on guarded constants, which are evaluated while recording.
#include "bytecode/actions.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

std::vector<PyObject*> borrowed(const std::vector<Ref>& references) {
  std::vector<PyObject*> pointers;
  for (const Ref& reference : references) pointers.push_back(reference.get());
  return pointers;
}

Ref freeze_at(Trace& t, Sym object, int depth);

Ref freeze_tuple(Trace& t, const Syms& items, int depth) {
  std::vector<Ref> frozen;
  for (const Sym item : items) {
    if (!frozen.emplace_back(freeze_at(t, item, depth + 1))) return {};
  }
  return actions::make_tuple(borrowed(frozen), 0);
}

// Whether printing or comparing the class runs no code of its metaclass.
bool is_plain_class(Trace& t, Sym object) {
  if (t.as_class(object) == nullptr) return false;
  for (PyObject* name : {"__repr__"_s, "__str__"_s, "__format__"_s, "__eq__"_s, "__hash__"_s}) {
    if (t.lookup(t.type_of(object), name) != t.lookup(&PyType_Type, name)) return false;
  }
  return true;
}

Ref freeze_at(Trace& t, Sym object, int depth) {
  if (PyObject* value = t.constant_of(object)) return Ref::borrow(value);
  if (is_plain_class(t, object)) return object->real;
  if (depth >= kMaxNesting) return {};
  PyTypeObject* const type = t.type_of(object);
  if (type == &PyTuple_Type) return freeze_tuple(t, t.items(object), depth);

  Syms parts;
  if (type == &PyList_Type) {
    parts = t.items(object);
  } else if (type == &PySlice_Type) {
    parts = slice_parts(t, object);
  } else if (type == &PyDict_Type) {
    for_each_entry(t, object,
                   [&](Sym key, Sym value) { parts.push_back(t.make_tuple({key, value})); });
  } else {
    return {};
  }
  const Ref tuple = freeze_tuple(t, parts, depth);
  if (!tuple) return {};
  return Ref::checked(type == &PySlice_Type ? PyObject_Call(as_object(type), tuple.get(), nullptr)
                                            : PyObject_CallOneArg(as_object(type), tuple.get()));
}

size_t words_in(PyObject* constant) {
  if (PyUnicode_Check(constant)) return PyUnicode_GET_LENGTH(constant) / sizeof(void*);
  if (PyLong_Check(constant)) return _PyLong_NumBits(constant) / 64;
  return PyTuple_Check(constant) || PyBytes_Check(constant) ? Py_SIZE(constant) : 0;
}

Syms lift_items(Trace& t, PyObject* sequence) {
  Syms items;
  for (Py_ssize_t i = 0; i < Py_SIZE(sequence); ++i) {
    items.push_back(lift(t, PySequence_Fast_GET_ITEM(sequence, i)));
  }
  return items;
}

}  // namespace

Ref freeze(Trace& t, Sym object) { return freeze_at(t, object, 0); }

Sym lift(Trace& t, PyObject* computed) {
  if (t.is_deeply_constant(computed)) return t.constant(computed);
  if (const Sym owner = t.owner_of(computed)) return owner;
  if (PyType_Check(computed) &&
      t.framework.is_tensor_type(reinterpret_cast<PyTypeObject*>(computed))) {
    return t.fixed(computed);  // A dtype's own.
  }
  if (PyTuple_CheckExact(computed)) return t.make_tuple(lift_items(t, computed));
  if (PyList_CheckExact(computed)) return t.make_list(lift_items(t, computed));
  if (PySet_CheckExact(computed)) return make_set(t, Ref::borrow(computed));
  if (PyFrozenSet_CheckExact(computed) &&
      t.is_deeply_constant(Ref::checked(PySequence_Tuple(computed)).get())) {
    return t.constant(computed);
  }
  refuse(std::string("a computed ") + Py_TYPE(computed)->tp_name);
}

Sym evaluate(Trace& t, const std::function<PyObject*()>& c_api_call) {
  const Ref result = Ref::steal(c_api_call());
  if (!result) raise_pending_error(t);
  t.words_made += words_in(result.get());
  return lift(t, result.get());
}

Sym evaluate_call(Trace& t, PyObject* pure_callable, const Args& args) {
  const Sym open = evaluate_on_open(t, pure_callable, args);
  return open != nullptr ? open : evaluate_on_constants(t, pure_callable, args);
}

Sym evaluate_on_constants(Trace& t, PyObject* pure_callable, const Args& args) {
  // A number's slots, and str's comparisons, read only the built-in part of a subclass's instance.
  const bool takes_subclasses =
      Py_IS_TYPE(pure_callable, &PyWrapperDescr_Type) &&
      (PyDescr_TYPE(pure_callable) != &PyUnicode_Type ||
       reinterpret_cast<PyWrapperDescrObject*>(pure_callable)->d_wrapped ==
           reinterpret_cast<void*>(PyUnicode_Type.tp_richcompare));
  std::vector<Ref> frozen;
  for (const Sym value : args.values) {
    Ref real = freeze(t, value);
    if (!real && takes_subclasses) real = Ref::borrow(t.number_or_text_of(value));
    if (!real) {
      refuse(text_of(Ref::borrow(pure_callable).attr("__name__").get()) + "() of a " +
             t.type_of(value)->tp_name);
    }
    frozen.push_back(std::move(real));
  }
  const std::vector<PyObject*> pointers = borrowed(frozen);
  const Ref keywords = args.keywords.empty() ? Ref() : actions::make_tuple(args.keywords, 0);
  return evaluate(t, [&] {
    if (const descrgetfunc get = Py_TYPE(pure_callable)->tp_descr_get;
        get != nullptr && PyCallable_Check(pure_callable) == 0) {
      return get(pure_callable, pointers[0], nullptr);
    }
    return PyObject_Vectorcall(pure_callable, pointers.data(), args.count(), keywords.get());
  });
}

PyObject* name_of(Trace& t, Sym string) {
  if (t.type_of(string) != &PyUnicode_Type) refuse("a name that is no plain str");
  return t.constant_of(string);
}

}  // namespace dy2st::bytecode
