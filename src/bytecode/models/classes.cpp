// Classes and instances: construction, super, isinstance, and the slots of object and type.
#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

// The nearest base that was not written in Python, which decides an instance's layout.
PyTypeObject* built_in_base(PyTypeObject* type) {
  static const destructor of_python_classes = [] {
    const Ref sample = Ref::checked(PyObject_CallFunction(as_object(&PyType_Type), "s(){}", "C"));
    return reinterpret_cast<PyTypeObject*>(sample.get())->tp_dealloc;
  }();
  while (type->tp_dealloc == of_python_classes &&
         PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0) {
    type = type->tp_base;
  }
  return type;
}

Syms positional_after_first(const Args& args) {
  return {args.values.begin() + 1, args.values.begin() + args.count()};
}

// base.__new__(cls), with no contents yet.
Sym allocate(Trace& t, Args& args) {
  PyTypeObject* const type = t.as_class(args[0]);
  if (type == nullptr) raise_error(t, PyExc_TypeError);
  PyTypeObject* const base = built_in_base(type);
  const auto* owner = reinterpret_cast<PyTypeObject*>(PyCFunction_GET_SELF(args.callee));
  if (base->tp_new != owner->tp_new || PyType_HasFeature(type, Py_TPFLAGS_IS_ABSTRACT) != 0) {
    refuse(std::string("creating a ") + type->tp_name);
  }
  // An object that is never built would never be finalized.
  if (type->tp_finalize != nullptr) refuse(std::string("__del__ of a ") + type->tp_name);
  return t.make(type, actions::allocate, {t.fixed(base), args[0]});
}

// Many types have PyType_GenericNew for their __new__, and keep state that no model knows.
Sym new_generic(Trace& t, Args& args) {
  const Sym object = allocate(t, args);
  const PyTypeObject* const base = built_in_base(object->type);
  if (base == &PyProperty_Type && object->type != base) {
    object->action = nullptr;
  } else if (base != &PyList_Type) {
    refuse(std::string("creating a ") + object->type->tp_name);
  }
  return object;
}

// An instance of a subclass keeps its getter's docstring as an ordinary attribute.
Sym init_property(Trace& t, Args& args) {
  if (args[0]->real || t.type_of(args[1]) != &PyFunction_Type ||
      !frame_hook::has_instance_dicts(args[0]->type)) {
    refuse("initialising this property");
  }
  t.set_field(args[0], member_offset(&PyProperty_Type, "fget"_s), args[1]);
  set_attr(t, args[0], "__doc__"_s, get_attr(t, args[1], "__doc__"_s));
  return t.none();
}

Sym new_object(Trace& t, Args& args) {
  const Sym object = allocate(t, args);
  const PyTypeObject* const type = object->type;
  if (args.values.size() > 1 &&
      (type->tp_new != PyBaseObject_Type.tp_new || type->tp_init == PyBaseObject_Type.tp_init)) {
    raise_error(t, PyExc_TypeError);
  }
  return object;
}

Sym init_object(Trace& t, Args& args) {
  const PyTypeObject* const type = t.type_of(args[0]);
  if (args.values.size() > 1 &&
      (type->tp_init != PyBaseObject_Type.tp_init || type->tp_new == PyBaseObject_Type.tp_new)) {
    raise_error(t, PyExc_TypeError);
  }
  return t.none();
}

Sym new_tuple(Trace& t, Args& args) {
  const bool is_exact = t.as_class(args[0]) == &PyTuple_Type;
  if (is_exact && args.count() == 2 && t.type_of(args[1]) == &PyTuple_Type) return args[1];
  if (is_exact && args.count() == 2 && args[1]->type == &PyList_Type && t.has_series(args[1])) {
    if (const std::optional<Series> series = t.whole_series(args[1])) return t.make_tuple(*series);
  }
  const Sym contents = t.make_tuple(args.count() == 2 ? collect(t, args[1], true) : Syms{});
  if (is_exact) return contents;
  const Sym tuple = allocate(t, args);
  tuple->parts.push_back(contents);
  tuple->items = contents->items;
  return tuple;
}

Sym init_exception(Trace& t, Args& args) {
  if (args[0]->real) refuse("changing an exception");
  t.before_other_write(args[0]);
  args[0]->items = positional_after_first(args);
  args[0]->has_all_items = true;
  return t.none();
}

Sym new_exception(Trace& t, Args& args) {
  const Sym exception = allocate(t, args);
  exception->action = nullptr;
  args.values[0] = exception;
  init_exception(t, args);
  return exception;
}

Sym exception_args(Trace& t, Args& args) {
  if (!args[0]->has_all_items) refuse("an exception's message");
  return t.make_tuple(args[0]->items);
}

Sym exception_text(Trace& t, Args& args) {
  const Sym all = exception_args(t, args);
  if (all->items.empty()) return t.constant(""_s);
  return to_text(t, all->items.size() == 1 ? all->items[0] : all, "__str__"_s);
}

Sym construct(Trace& t, Args& args) {
  const Sym cls = args[0];
  PyTypeObject* const type = t.as_class(cls);
  args.is_plain_call = false;
  if (t.framework.knows(as_object(type)) || find_model(as_object(type)) != nullptr) {
    return call_builtin(t, as_object(type), args.without_first());
  }
  if (type->tp_new == nullptr) raise_error(t, PyExc_TypeError);
  const Sym create = class_get_attr(t, cls, "__new__"_s);
  // Assigning a built-in __new__ to a class, or deleting its own, leaves its C slot as it was.
  if (t.type_of(create) == &PyCFunction_Type) {
    PyObject* const owner = PyCFunction_GET_SELF(t.identity_of(create));
    if (owner == nullptr || !PyType_Check(owner) ||
        reinterpret_cast<PyTypeObject*>(owner)->tp_new != type->tp_new) {
      refuse("a class whose __new__ was replaced");
    }
  }
  const Sym object = call(t, create, args);
  if (t.is_a(object, type) &&
      !t.is_none(call_special(t, object, "__init__"_s, args.without_first()))) {
    raise_error(t, PyExc_TypeError);
  }
  return object;
}

// The class and the first argument of the function that is running.
Syms implicit_super_arguments(Trace& t) {
  if (t.frames.empty() || t.frames.back().code->co_argcount == 0)
    refuse("super() outside a method");
  const Frame& frame = t.frames.back();
  const auto contents = [&](Sym cell) {
    return t.field(cell, offsetof(PyCellObject, ob_ref), Writer::Anyone);
  };
  PyObject* const names = frame.code->co_localsplusnames;
  const bool self_is_cell = PySequence_Contains(Ref::checked(PyCode_GetCellvars(frame.code)).get(),
                                                PyTuple_GET_ITEM(names, 0)) > 0;
  const Sym self = self_is_cell ? contents(frame.locals[0]) : frame.locals[0];
  for (size_t i = frame.locals.size() - frame.code->co_nfreevars; i < frame.locals.size(); ++i) {
    if (PyUnicode_Compare(PyTuple_GET_ITEM(names, i), "__class__"_s) != 0) continue;
    if (const Sym cls = contents(frame.locals[i]); cls != nullptr && self != nullptr)
      return {cls, self};
  }
  refuse("super() outside a method");
}

Sym make_super(Trace& t, Args& args) {
  const Syms given = args.count() == 0 ? implicit_super_arguments(t) : args.values;
  if (given.size() != 2) refuse("an unbound super object");
  PyTypeObject *const cls = t.as_class(given[0]), *start = t.as_class(given[1]);
  if (cls == nullptr) raise_error(t, PyExc_TypeError);
  if (start == nullptr || PyType_IsSubtype(start, cls) == 0) start = t.type_of(given[1]);
  if (PyType_IsSubtype(start, cls) == 0) refuse("super() of an unrelated object");
  const Sym proxy =
      t.make(&PySuper_Type, actions::call, {t.fixed(&PySuper_Type), given[0], given[1]});
  t.set_field(proxy, member_offset(&PySuper_Type, "__thisclass__"_s), given[0]);
  t.set_field(proxy, member_offset(&PySuper_Type, "__self__"_s), given[1]);
  t.set_field(proxy, member_offset(&PySuper_Type, "__self_class__"_s), t.fixed(start));
  proxy->is_sealed = true;
  return proxy;
}

PyTypeObject* union_type() {
  static PyObject* const type = import_module("types").attr("UnionType").release();
  return reinterpret_cast<PyTypeObject*>(type);
}

// `int | float`. It can be tested against, but not built.
Sym make_union(Trace& t, Args& args) {
  Syms classes;
  for (const Sym side : args.values) {
    const Syms more = t.type_of(side) == union_type() ? t.items(member(t, side, "__args__"_s))
                      : t.is_none(side)               ? Syms{t.fixed(side->type)}
                                                      : Syms{side};
    for (const Sym cls : more) {
      if (t.as_class(cls) == nullptr ||
          std::ranges::any_of(classes, [&](Sym other) { return t.same(cls, other); })) {
        refuse("a union of anything but distinct classes");
      }
      classes.push_back(cls);
    }
  }
  const Sym result = t.make(union_type());
  t.set_field(result, member_offset(union_type(), "__args__"_s), t.make_tuple(classes));
  return result;
}

// isinstance or issubclass, by the method that `classes` has for it.
bool belongs(Trace& t, Sym object, Sym classes, PyObject* method) {
  const Nesting nesting(t);
  if (method == "__instancecheck__"_s && t.as_class(classes) == t.type_of(object)) return true;
  if (t.type_of(classes) == union_type()) classes = member(t, classes, "__args__"_s);
  if (t.is_a(classes, &PyTuple_Type)) {
    for (const Sym cls : t.items(classes)) {
      if (belongs(t, object, cls, method)) return true;
    }
    return false;
  }
  const Sym answer = call_special(t, classes, method, {{object}});
  if (answer == nullptr) refuse("a test against something that is no class");
  return truth(t, answer);
}

Sym instance_check(Trace& t, Args& args) {
  PyTypeObject* const cls = t.as_class(args[0]);
  if (t.is_a(args[1], cls)) return t.boolean(true);
  const Sym claimed = find_attr(t, args[1], "__class__"_s);
  PyTypeObject* const other = claimed != nullptr ? t.as_class(claimed) : nullptr;
  return t.boolean(other != nullptr && PyType_IsSubtype(other, cls) != 0);
}

Sym subclass_check(Trace& t, Args& args) {
  PyTypeObject* const derived = t.as_class(args[1]);
  if (derived == nullptr) refuse("a test of something that is no class");
  return t.boolean(PyType_IsSubtype(derived, t.as_class(args[0])) != 0);
}

// An abstract class keeps its answers in a cache, so asking again is cheap.
Ref read_abstract_subclass(PyObject* abstract, PyObject* derived) {
  static PyObject* const check = import_module("_abc").attr("_abc_subclasscheck").release();
  Ref answer = Ref::steal(PyObject_CallFunctionObjArgs(check, abstract, derived, nullptr));
  if (!answer) PyErr_Clear();
  return answer;
}

Sym abstract_subclass_check(Trace& t, Args& args) {
  const bool are_classes = t.as_class(args[0]) != nullptr && t.as_class(args[1]) != nullptr;
  const Sym answer = are_classes ? t.read(read_abstract_subclass, args[0], args[1]) : nullptr;
  if (answer == nullptr) refuse("a test against an abstract class that fails");
  return answer;
}

Sym abstract_instance_check(Trace& t, Args& args) {
  for (const Sym cls : {get_attr(t, args[1], "__class__"_s), t.fixed(t.type_of(args[1]))}) {
    if (belongs(t, cls, args[0], "__subclasscheck__"_s)) return t.boolean(true);
  }
  return t.boolean(false);
}

template <Sym (*get)(Trace&, Sym, PyObject*)>
Sym get_attribute(Trace& t, Args& args) {
  const Sym found = get(t, args[0], name_of(t, args[1]));
  if (found == nullptr) raise_error(t, PyExc_AttributeError);
  return found;
}

Sym set_attribute(Trace& t, Args& args) {
  generic_set_attr(t, args[0], name_of(t, args[1]), args.get(2));
  return t.none();
}

Sym not_equal(Trace& t, Args& args) {
  const Sym equal = call_special(t, args[0], "__eq__"_s, {{args[1]}});
  return t.same(equal, t.not_implemented()) ? equal : t.boolean(!truth(t, equal));
}

// A getter of a class whose answer changes only along with the class's version.
Sym class_constant(Trace& t, Args& args) {
  PyObject* const cls = as_object(t.as_class(args[0]));
  return evaluate(t, [&] { return Py_TYPE(args.callee)->tp_descr_get(args.callee, cls, nullptr); });
}

template <size_t offset>
Sym field_or_none(Trace& t, Args& args) {
  const Sym value = t.field(args[0], offset, Writer::Others);
  return value != nullptr ? value : t.none();
}

// For a field that a function made in the trace does not have yet.
template <size_t offset>
Sym field_of_real(Trace& t, Args& args) {
  if (!args[0]->real) refuse("this attribute of a new function");
  return field_or_none<offset>(t, args);
}

Ref read_annotations(PyObject* function, PyObject*) {
  // From 3.14 the first read evaluates them, which may fail.
  Ref annotations = Ref::steal(PyObject_GetAttr(function, "__annotations__"_s));
  if (!annotations) PyErr_Clear();
  return annotations;
}

Sym get_descriptor(Trace& t, Args& args) {
  const Sym instance = t.is_none(args[1]) ? nullptr : args[1];
  if (instance == nullptr && (args.count() == 2 || t.is_none(args[2])))
    raise_error(t, PyExc_TypeError);
  if (instance == nullptr) return args[0];
  if (t.type_of(args[0]) == &PyFunction_Type) return make_method(t, args[0], instance);
  const Sym getter = member(t, args[0], "fget"_s);
  if (getter == nullptr) raise_error(t, PyExc_AttributeError);
  return call(t, getter, {{instance}});
}

Sym init_namespace(Trace& t, Args& args) {
  const Sym dict = t.instance_dict(args[0], true);
  for_each_entry(t, keywords_as_dict(t, args),
                 [&](Sym name, Sym value) { t.dict_set(dict, name, value); });
  return t.none();
}

constexpr Model kModels[] = {
    {"type.__call__", 1, kAny, construct, kKeywords},
    {"type", 1, 1, [](Trace& t, Args& a) { return t.fixed(t.type_of(a[0])); }},
    {"object.__class__", 1, 1, [](Trace& t, Args& a) { return t.fixed(t.type_of(a[0])); }},
    {"super", 0, 2, make_super},
    {"object.__new__", 1, kAny, new_object, kKeywords},
    {"object.__init__", 1, kAny, init_object, kKeywords},
    {"tuple.__new__", 1, 2, new_tuple},
    {"list.__new__", 1, kAny, new_generic, kKeywords},
    {"property.__init__", 2, 2, init_property},
    {"dict.__new__ types:SimpleNamespace.__new__", 1, kAny, allocate, kKeywords},
    {"types:SimpleNamespace.__init__", 1, 1, init_namespace, kKeywords},
    {"types:MethodType", 2, 2,
     [](Trace& t, Args& a) {
       if (t.type_of(a[0])->tp_call == nullptr || t.is_none(a[1])) raise_error(t, PyExc_TypeError);
       return make_method(t, a[0], a[1]);
     }},

    {"BaseException.__new__", 1, kAny, new_exception, kKeywords},
    {"BaseException.__init__ AttributeError.__init__ ImportError.__init__ NameError.__init__ "
     "StopIteration.__init__",
     1, kAny, init_exception},
    {"BaseException.args", 1, 1, exception_args},
    {"BaseException.__str__", 1, 1, exception_text},

    {"object.__getattribute__", 2, 2, get_attribute<generic_get_attr>},
    {"type.__getattribute__", 2, 2, get_attribute<class_get_attr>},
    {"types:ModuleType.__getattribute__", 2, 2, get_attribute<module_get_attr>},
    {"object.__setattr__", 3, 3, set_attribute},
    {"object.__delattr__", 2, 2, set_attribute},
    {"object.__eq__", 2, 2,
     [](Trace& t, Args& a) { return t.same(a[0], a[1]) ? t.boolean(true) : t.not_implemented(); }},
    {"object.__ne__", 2, 2, not_equal},
    {"object.__lt__ object.__le__ object.__gt__ object.__ge__", 2, 2,
     [](Trace& t, Args&) { return t.not_implemented(); }},
    {"types:FunctionType.__get__ property.__get__", 2, 3, get_descriptor},

    {"isinstance", 2, 2, [](Trace& t, Args& a) { return t.boolean(is_instance(t, a[0], a[1])); }},
    {"issubclass", 2, 2,
     [](Trace& t, Args& a) { return t.boolean(belongs(t, a[0], a[1], "__subclasscheck__"_s)); }},
    {"type.__instancecheck__", 2, 2, instance_check},
    {"type.__subclasscheck__", 2, 2, subclass_check},
    {"_abc:_abc_instancecheck", 2, 2, abstract_instance_check},
    {"_abc:_abc_subclasscheck", 2, 2, abstract_subclass_check},
    {"type.__or__", 2, 2, make_union},
    {"list.__class_getitem__ tuple.__class_getitem__ dict.__class_getitem__ set.__class_getitem__",
     2, 2,
     [](Trace& t, Args& a) {
       return t.make(&Py_GenericAliasType, actions::call,
                     {t.fixed(&Py_GenericAliasType), a[0], a[1]});
     }},
    {"type.__name__ type.__qualname__ type.__module__", 1, 1, class_constant},
    {"type.__bases__", 1, 1, field_or_none<offsetof(PyTypeObject, tp_bases)>},
    {"type.__dict__", 1, 1,
     [](Trace& t, Args& a) {
       return call(t, t.fixed(&PyDictProxy_Type),
                   {{t.fixed(frame_hook::dict_of_type(t.as_class(a[0])))}});
     }},

    {"types:FunctionType.__code__", 1, 1, field_or_none<offsetof(PyFunctionObject, func_code)>},
    {"types:FunctionType.__name__", 1, 1, field_or_none<offsetof(PyFunctionObject, func_name)>},
    {"types:FunctionType.__qualname__", 1, 1,
     field_or_none<offsetof(PyFunctionObject, func_qualname)>},
    {"types:FunctionType.__doc__", 1, 1, field_of_real<offsetof(PyFunctionObject, func_doc)>},
    {"types:FunctionType.__module__", 1, 1, field_of_real<offsetof(PyFunctionObject, func_module)>},
    {"types:FunctionType.__defaults__", 1, 1,
     field_or_none<offsetof(PyFunctionObject, func_defaults)>},
    {"types:FunctionType.__kwdefaults__", 1, 1,
     field_or_none<offsetof(PyFunctionObject, func_kwdefaults)>},
    {"types:FunctionType.__annotations__", 1, 1,
     [](Trace& t, Args& a) {
       const Sym annotations = a[0]->real ? t.read(read_annotations, a[0]) : nullptr;
       if (annotations == nullptr) refuse("annotations that are not evaluated yet");
       return annotations;
     }},
};

}  // namespace

bool is_instance(Trace& t, Sym object, Sym classes) {
  return belongs(t, object, classes, "__instancecheck__"_s);
}

std::span<const Model> class_models() { return kModels; }

}  // namespace dy2st::bytecode
