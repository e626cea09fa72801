// Calls: binding arguments, inlining Python functions, and finding a C function's model.
#include <algorithm>
#include <array>

#include "bytecode/actions.h"
#include "bytecode/models/model.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

int find_parameter(const PyCodeObject* code, PyObject* name) {
  for (int i = code->co_posonlyargcount; i < code->co_argcount + code->co_kwonlyargcount; ++i) {
    PyObject* const parameter = PyTuple_GET_ITEM(code->co_localsplusnames, i);
    if (parameter == name || PyUnicode_Compare(parameter, name) == 0) return i;
  }
  return -1;
}

Sym default_for(Trace& t, Sym function, const PyCodeObject* code, int parameter) {
  if (parameter >= code->co_argcount) {
    const Sym defaults =
        t.field(function, offsetof(PyFunctionObject, func_kwdefaults), Writer::Others);
    return defaults == nullptr
               ? nullptr
               : t.dict_get(defaults, PyTuple_GET_ITEM(code->co_localsplusnames, parameter));
  }
  const Sym defaults = t.field(function, offsetof(PyFunctionObject, func_defaults), Writer::Others);
  const int count = defaults == nullptr ? 0 : t.length(defaults);
  const int position = count - (code->co_argcount - parameter);
  return position < 0 ? nullptr : t.item(defaults, position);
}

Syms bind_arguments(Trace& t, Sym function, const PyCodeObject* code, const Args& args) {
  Syms locals(code->co_nlocalsplus);
  const int named = code->co_argcount + code->co_kwonlyargcount;
  const size_t direct = std::min<size_t>(args.count(), code->co_argcount);
  std::copy_n(args.values.begin(), direct, locals.begin());

  int next = named;
  if ((code->co_flags & CO_VARARGS) != 0) {
    locals[next++] =
        t.make_tuple({args.values.begin() + direct, args.values.begin() + args.count()});
  } else if (direct < args.count()) {
    raise_error(t, PyExc_TypeError);
  }
  const Sym extra = (code->co_flags & CO_VARKEYWORDS) != 0 ? locals[next] = t.make_dict() : nullptr;
  for (size_t i = 0; i < args.keywords.size(); ++i) {
    const Sym value = args[args.count() + i];
    const int parameter = find_parameter(code, args.keywords[i]);
    if (parameter < 0 && extra != nullptr) {
      t.dict_set(extra, t.constant(args.keywords[i]), value);
    } else if (parameter < 0 || std::exchange(locals[parameter], value) != nullptr) {
      raise_error(t, PyExc_TypeError);
    }
  }
  for (int i = direct; i < named; ++i) {
    if (locals[i] == nullptr) locals[i] = default_for(t, function, code, i);
    if (locals[i] == nullptr) raise_error(t, PyExc_TypeError);
  }
  return locals;
}

bool is_deep_copier(Sym function) {
  PyObject* const real = function->real.get();
  PyObject* const module =
      real != nullptr ? PyDict_GetItem(PyFunction_GET_GLOBALS(real), "__name__"_s) : nullptr;
  return module != nullptr && PyUnicode_Check(module) && text_of(module) == "copy" &&
         text_of(reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(real))->co_name) == "deepcopy";
}

bool is_c_descriptor(PyTypeObject* type) {
  return type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type ||
         type == &PyGetSetDescr_Type || type == &PyMemberDescr_Type;
}

bool is_from_pybind(PyObject* callable) {
  PyObject* const self = PyCFunction_Check(callable) ? PyCFunction_GET_SELF(callable) : nullptr;
  return self != nullptr && (PyCapsule_CheckExact(self) ||
                             std::string_view(Py_TYPE(self)->tp_name).starts_with("pybind11_"));
}

Ref read_receiver(PyObject* method, PyObject*) { return Ref::borrow(method).attr("__self__"); }

// The descriptor that a real bound method of a built-in type came from, such as list.append.
Ref read_descriptor(PyObject* method, PyObject*) {
  const Ref receiver = read_receiver(method, nullptr), name = Ref::borrow(method).attr("__name__");
  PyObject* const found = frame_hook::find_in_mro(Py_TYPE(receiver.get()), name.get());
  if (found == nullptr || !is_c_descriptor(Py_TYPE(found))) return {};
  const std::array operands{found, receiver.get()};
  const bool is_it = PyObject_RichCompareBool(actions::bind(operands, 0).get(), method, Py_EQ) > 0;
  return Ref::borrow(is_it ? found : nullptr);
}

Sym call_c_function(Trace& t, Sym callable, Args args) {
  if (!callable->real) return call(t, callable->parts[0], args.with_first(callable->parts[1]));
  // A bound method is a new object each time, so it is guarded by its parts.
  if (!is_c_descriptor(callable->type) && read_descriptor(callable->real.get(), nullptr)) {
    const Sym descriptor = t.read(read_descriptor, callable);
    return call(t, descriptor, args.with_first(t.read(read_receiver, callable)));
  }
  return call_builtin(t, t.identity_of(callable), std::move(args));
}

}  // namespace

Sym inline_call(Trace& t, Sym function, const Args& args) {
  const Sym code_object = t.field(function, offsetof(PyFunctionObject, func_code), Writer::Others);
  auto* const code = reinterpret_cast<PyCodeObject*>(t.identity_of(code_object));
  if ((code->co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR | CO_OPTIMIZED)) != CO_OPTIMIZED) {
    refuse("a coroutine, or code that is not a function's");
  }
  if (Code::of(code).is_skipped && is_deep_copier(function) && args.values.size() == 1 &&
      args.count() == 1) {
    return deep_copy(t, args[0]);
  }
  if (Code::of(code).is_skipped)
    refuse("a call to " + text_of(code->co_qualname) + ", which is marked to be skipped");
  const bool is_resumable = args.is_plain_call && (code->co_flags & CO_GENERATOR) == 0 &&
                            (t.frames.empty() || t.frames.back().can_be_left());
  t.push_frame({.function = function,
                .code_object = code_object,
                .code = code,
                .decoded = &Code::of(code),
                .locals = bind_arguments(t, function, code, args),
                .is_resumable = is_resumable});
  return run_top_frame(t);
}

std::string qualified_name(PyObject* callable) {
  const Ref name = Ref::steal(
      PyObject_GetAttrString(callable, is_from_pybind(callable) ? "__name__" : "__qualname__"));
  if (!name) PyErr_Clear();
  return name && PyUnicode_Check(name.get()) ? text_of(name.get()) : Py_TYPE(callable)->tp_name;
}

Sym call_builtin(Trace& t, PyObject* callable, Args args) {
  const bool is_descriptor = is_c_descriptor(Py_TYPE(callable));
  if (is_descriptor && (args.count() == 0 || !t.is_a(args[0], PyDescr_TYPE(callable)))) {
    raise_error(t, PyExc_TypeError);
  }
  if (t.framework.knows(callable)) return t.call_framework(callable, args);
  if (const Model* model = find_model(callable)) {
    if (args.count() < model->min_args || args.count() > model->max_args ||
        (!args.keywords.empty() && !model->takes_keywords)) {
      refuse("these arguments to " + qualified_name(callable));
    }
    args.callee = callable;
    return model->function(t, args);
  }
  if (is_descriptor && t.is_constant_type(PyDescr_TYPE(callable))) {
    return evaluate_call(t, callable, args);
  }
  if (t.framework.owns(callable)) {
    t.met_tensor |= !is_from_pybind(callable);  // Those are mostly about a library's own state.
    refuse("dy2st has no kernel for " + qualified_name(callable), Reason::EagerOp);
  }
  refuse("a call to " + qualified_name(callable));
}

Sym call(Trace& t, Sym callable, Args args) {
  const Nesting nesting(t);
  PyTypeObject* const type = t.type_of(callable);
  if (callable->real && !is_c_descriptor(type) && t.framework.knows(callable->real.get())) {
    return t.call_framework(t.identity_of(callable), args);
  }
  if (type == &PyFunction_Type) return inline_call(t, callable, args);
  if (type == &PyMethod_Type) {
    const Sym function = t.field(callable, offsetof(PyMethodObject, im_func), Writer::Nobody);
    const Sym self = t.field(callable, offsetof(PyMethodObject, im_self), Writer::Nobody);
    return call(t, function, args.with_first(self));
  }
  if (type == &PyCFunction_Type || type == &PyCMethod_Type || type == method_wrapper_type() ||
      type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type) {
    return call_c_function(t, callable, std::move(args));
  }
  if (type == &PyClassMethodDescr_Type) {
    return call_builtin(t, t.identity_of(callable), std::move(args));
  }
  if (type == t.options.wrapper_type) {
    return call(t, t.field(callable, t.options.target_offset, Writer::Nobody), std::move(args));
  }
  const Sym result = call_special(t, callable, "__call__"_s, std::move(args));
  if (result == nullptr) raise_error(t, PyExc_TypeError);
  return result;
}

Sym call_special(Trace& t, Sym object, PyObject* name, Args args) {
  const Sym method = t.lookup(t.type_of(object), name);
  if (method == nullptr) return nullptr;
  if (PyType_HasFeature(t.type_of(method), Py_TPFLAGS_METHOD_DESCRIPTOR) != 0) {
    return call(t, method, args.with_first(object));
  }
  const Sym bound = bind(t, method, object, object->type);
  if (bound == nullptr) raise_error(t, PyExc_AttributeError);
  return call(t, bound, std::move(args));
}

PyTypeObject* method_wrapper_type() {
  static PyTypeObject* const type = Py_TYPE(Ref::borrow(Py_None).attr("__repr__").get());
  return type;
}

Sym make_method(Trace& t, Sym function, Sym self) {
  const Sym method =
      t.make(&PyMethod_Type, actions::call, {t.fixed(&PyMethod_Type), function, self});
  method->fields = {{offsetof(PyMethodObject, im_func), function},
                    {offsetof(PyMethodObject, im_self), self}};
  method->is_sealed = true;
  return method;
}

void add_keywords(Trace& t, Args& args, Sym dict) {
  for_each_entry(t, dict, [&](Sym key, Sym value) {
    args.keywords.push_back(name_of(t, key));
    args.values.push_back(value);
  });
}

Sym keywords_as_dict(Trace& t, const Args& args) {
  const Sym dict = t.make_dict();
  for (size_t i = 0; i < args.keywords.size(); ++i) {
    t.dict_set(dict, t.constant(args.keywords[i]), args[args.count() + i]);
  }
  return dict;
}

}  // namespace dy2st::bytecode
