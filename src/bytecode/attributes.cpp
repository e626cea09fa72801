// Attribute access and descriptors.
#include <Python.h>
#include <structmember.h>

#include "bytecode/actions.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {
namespace {

// The C function behind a slot wrapper such as object.__getattribute__, or null.
void* wrapped_slot(Sym attribute) {
  PyObject* const real = attribute->real.get();
  return Py_IS_TYPE(real, &PyWrapperDescr_Type)
             ? reinterpret_cast<PyWrapperDescrObject*>(real)->d_wrapped
             : nullptr;
}

const PyMemberDef& definition_of(PyObject* member_descriptor) {
  return *reinterpret_cast<PyMemberDescrObject*>(member_descriptor)->d_member;
}

bool is_data_descriptor(Trace& t, Sym attribute) {
  return attribute != nullptr && t.type_of(attribute)->tp_descr_set != nullptr;
}

bool is_named_tuple_field(PyTypeObject* type) {
  static PyObject* const getter = import_module("_collections").attr("_tuplegetter").release();
  return as_object(type) == getter;
}

// Whether the type's own C slot is the one that its instances use.
bool inherits_get(PyTypeObject* type, PyTypeObject& base) {
  return type->tp_descr_get == base.tp_descr_get;
}

PyObject* applicable(Trace& t, Sym descriptor, Sym instance) {
  PyObject* const real = t.identity_of(descriptor);
  if (!t.is_a(instance, PyDescr_TYPE(real))) raise_error(t, PyExc_TypeError);
  return real;
}

bool is_covered(Trace& t, PyObject* descriptor, PyObject* name) {
  return PyUnicode_Compare(PyDescr_NAME(descriptor), name) == 0 && t.framework.knows(descriptor);
}

// A tensor's `grad` is kept as a field. Its table row only refuses what a field would get wrong.
Sym get_gradient(Trace& t, PyObject* descriptor, Sym tensor) {
  t.call_framework(descriptor, {{tensor}});
  return t.field(tensor, actions::kGradient, Writer::Anyone);
}

void set_gradient(Trace& t, PyObject* descriptor, Sym tensor, Sym value) {
  if (!tensor->real && tensor->is_shared)
    refuse("setting the gradient of a tensor that a branch or a loop has merged");
  t.call_framework(descriptor, {{tensor, value}});
  t.set_field(tensor, actions::kGradient, value);
}

Sym get_member(Trace& t, PyObject* descriptor, Sym instance) {
  const PyMemberDef& definition = definition_of(descriptor);
  if (t.is_constant_type(PyDescr_TYPE(descriptor)) || t.framework.knows(descriptor)) {
    return call_builtin(t, descriptor, {{instance}});
  }
  // A made object has only the fields that its model gave it, unless they are its __slots__.
  const bool is_slot = definition.type == T_OBJECT_EX;
  const bool is_pointer = is_slot || definition.type == T_OBJECT;
  const Writer writer = is_slot ? Writer::Anyone : Writer::Others;
  const Sym value = is_pointer ? t.field(instance, definition.offset, writer) : nullptr;
  if (value != nullptr || is_slot) return value;
  if (is_pointer && instance->real) return t.none();
  refuse(std::string("the attribute '") + definition.name + "' of a " + instance->type->tp_name);
}

Sym super_get_attr(Trace& t, Sym proxy, PyObject* name) {
  if (PyUnicode_Compare(name, "__class__"_s) == 0) return t.fixed(t.type_of(proxy));
  const Sym self = member(t, proxy, "__self__"_s);
  if (self == nullptr) refuse("an unbound super object");
  const Sym start = member(t, proxy, "__self_class__"_s);
  const Sym found =
      t.lookup_after(t.as_class(start), t.as_class(member(t, proxy, "__thisclass__"_s)), name);
  if (found == nullptr) return generic_get_attr(t, proxy, name);
  const bool is_class_call = t.as_class(self) == t.as_class(start);
  return bind(t, found, is_class_call ? nullptr : self, t.as_class(start));
}

Sym method_get_attr(Trace& t, Sym method, PyObject* name) {
  const Sym found = t.lookup(&PyMethod_Type, name);
  return found != nullptr ? bind(t, found, method, &PyMethod_Type)
                          : find_attr(t, member(t, method, "__func__"_s), name);
}

[[noreturn]] void refuse_attribute(Sym object, PyObject* name) {
  refuse("the attribute '" + text_of(name) + "' of a " + object->type->tp_name);
}

// type(object).__getattribute__, but giving null where no Python code raised the AttributeError.
Sym get_attribute(Trace& t, Sym object, PyObject* name) {
  // The older slot, which f2py's routines use, has no __getattribute__ to show for it.
  if (t.type_of(object)->tp_getattro == nullptr) refuse_attribute(object, name);
  const Sym getter = t.lookup(t.type_of(object), "__getattribute__"_s);
  const auto slot = reinterpret_cast<getattrofunc>(wrapped_slot(getter));
  if (slot == PyObject_GenericGetAttr) return generic_get_attr(t, object, name);
  if (slot == PyModule_Type.tp_getattro) return module_get_attr(t, object, name);
  if (slot == PyType_Type.tp_getattro) return class_get_attr(t, object, name);
  if (slot == PySuper_Type.tp_getattro) return super_get_attr(t, object, name);
  if (slot == PyMethod_Type.tp_getattro) return method_get_attr(t, object, name);
  return call_special(t, object, "__getattribute__"_s, {{t.constant(name)}});
}

Sym get_attr_or_null(Trace& t, Sym object, PyObject* name) {
  if (t.lookup(t.type_of(object), "__getattr__"_s) == nullptr) {
    return get_attribute(t, object, name);
  }
  const Sym found =
      unless_raises(t, PyExc_AttributeError, [&] { return get_attribute(t, object, name); });
  return found != nullptr ? found : call_special(t, object, "__getattr__"_s, {{t.constant(name)}});
}

// A hook on the node sees the gradients of one operator's inputs, so eager has to make the tensor.
Sym get_node(Trace& t, PyObject* getter, Sym tensor) try {
  return call_builtin(t, getter, {{tensor}});
} catch (const Refusal& refusal) {
  throw LateRefusal{refusal, tensor->born, t.frames.size()};
}

void set_through(Trace& t, Sym descriptor, Sym object, Sym value) {
  PyTypeObject* const type = t.type_of(descriptor);
  if (type == &PyMemberDescr_Type) {
    const PyMemberDef& definition = definition_of(applicable(t, descriptor, object));
    if (definition.type != T_OBJECT_EX || definition.flags != 0) {
      refuse(std::string("setting the attribute '") + definition.name + "'");
    }
    if (value == nullptr && t.field(object, definition.offset, Writer::Anyone) == nullptr) {
      raise_error(t, PyExc_AttributeError);
    }
    return t.set_field(object, definition.offset, value);
  }
  const Args args = value != nullptr ? Args{{object, value}} : Args{{object}};
  if (type->tp_descr_set == PyProperty_Type.tp_descr_set) {
    const Sym setter =
        t.field(descriptor, member_offset(&PyProperty_Type, value != nullptr ? "fset"_s : "fdel"_s),
                Writer::Others);
    if (setter == nullptr) raise_error(t, PyExc_AttributeError);
    call(t, setter, args);
  } else if (type == &PyGetSetDescr_Type) {
    PyObject* const real = applicable(t, descriptor, object);
    if (is_covered(t, real, "grad"_s))
      return set_gradient(t, real, object, value != nullptr ? value : t.none());
    if (value != nullptr && is_covered(t, real, "data"_s))
      return void(t.call_framework(real, args));
    refuse("setting the attribute '" + text_of(PyDescr_NAME(real)) + "'",
           t.framework.owns(real) ? Reason::EagerOp : Reason::Break);
  } else if (!call_special(t, descriptor, value != nullptr ? "__set__"_s : "__delete__"_s, args)) {
    raise_error(t, PyExc_AttributeError);
  }
}

}  // namespace

size_t member_offset(PyTypeObject* type, PyObject* name) {
  return definition_of(PyDict_GetItem(frame_hook::dict_of_type(type), name)).offset;
}

Sym member(Trace& t, Sym object, PyObject* name) {
  PyTypeObject* type = t.type_of(object);
  // A subclass may have hidden the member, which its base's C code still uses.
  while ((type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) == 0) type = type->tp_base;
  return t.field(object, member_offset(type, name), Writer::Others);
}

Sym bind(Trace& t, Sym attribute, Sym instance, PyTypeObject* owner) {
  PyTypeObject* const type = t.type_of(attribute);
  if (type->tp_descr_get == nullptr) return attribute;
  if (inherits_get(type, PyStaticMethod_Type)) return member(t, attribute, "__func__"_s);
  if (inherits_get(type, PyClassMethod_Type)) {
    const Sym wrapped = member(t, attribute, "__func__"_s);
    const bool chains = PY_MINOR_VERSION < 13 && t.type_of(wrapped)->tp_descr_get != nullptr;
    if (!chains) return make_method(t, wrapped, t.fixed(owner));
    return bind(t, wrapped, t.fixed(owner), owner);
  }
  if (type == &PyClassMethodDescr_Type) {
    return t.make(&PyCFunction_Type, actions::bind, {attribute, t.fixed(owner)});
  }

  const bool is_wrapper = type == t.options.wrapper_type;
  if (is_wrapper &&
      t.type_of(t.field(attribute, t.options.target_offset, Writer::Nobody)) != &PyFunction_Type) {
    return attribute;
  }
  const bool is_method = type == &PyFunction_Type || is_wrapper ||
                         std::string_view(type->tp_name).ends_with("cython_function_or_method");
  const bool is_c_method = type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type;
  const bool is_field = type == &PyMemberDescr_Type || type == &PyGetSetDescr_Type;
  const bool is_property = inherits_get(type, PyProperty_Type);
  if (!is_method && !is_c_method && !is_field && !is_property && !is_named_tuple_field(type)) {
    return call_special(t, attribute, "__get__"_s,
                        {{instance != nullptr ? instance : t.none(), t.fixed(owner)}});
  }
  if (instance == nullptr) return attribute;
  if (is_method) return make_method(t, attribute, instance);
  if (is_c_method) {
    applicable(t, attribute, instance);
    PyTypeObject* const bound =
        type == &PyMethodDescr_Type ? &PyCFunction_Type : method_wrapper_type();
    return t.make(bound, actions::bind, {attribute, instance});
  }
  if (is_property) {
    const Sym getter = member(t, attribute, "fget"_s);
    return getter != nullptr ? call(t, getter, {{instance}}) : nullptr;
  }
  if (type == &PyMemberDescr_Type)
    return get_member(t, applicable(t, attribute, instance), instance);
  if (type == &PyGetSetDescr_Type) {
    PyObject* const getter = applicable(t, attribute, instance);
    const bool is_dict = PyUnicode_Compare(PyDescr_NAME(getter), "__dict__"_s) == 0;
    if (is_dict && !t.is_a(instance, &PyType_Type)) return t.instance_dict(instance, true);
    if (is_covered(t, getter, "grad"_s)) return get_gradient(t, getter, instance);
    if (!instance->real && is_covered(t, getter, "grad_fn"_s)) return get_node(t, getter, instance);
    return call_builtin(t, getter, {{instance}});
  }
  // A named tuple's field pickles as (class, (position, doc)).
  const Ref pickled =
      Ref::checked(PyObject_CallMethodNoArgs(t.identity_of(attribute), "__reduce__"_s));
  const size_t position = PyLong_AsSize_t(PyTuple_GET_ITEM(PyTuple_GET_ITEM(pickled.get(), 1), 0));
  if (!t.is_a(instance, &PyTuple_Type) || position >= t.length(instance)) {
    refuse("a named tuple's field on another object", Reason::Raises);
  }
  return t.item(instance, position);
}

Sym generic_get_attr(Trace& t, Sym object, PyObject* name) {
  PyTypeObject* const type = t.type_of(object);
  const Sym found = t.lookup(type, name);
  if (!is_data_descriptor(t, found) || found->type->tp_descr_get == nullptr) {
    if (const Sym dict = t.instance_dict(object, false)) {
      if (const Sym own = t.dict_get(dict, name)) return own;
    }
  }
  return found != nullptr ? bind(t, found, object, type) : nullptr;
}

Sym class_get_attr(Trace& t, Sym cls, PyObject* name) {
  PyTypeObject *const type = t.as_class(cls), *const metaclass = t.type_of(cls);
  const Sym on_metaclass = t.lookup(metaclass, name);
  if (!is_data_descriptor(t, on_metaclass) || on_metaclass->type->tp_descr_get == nullptr) {
    if (const Sym own = t.lookup(type, name)) return bind(t, own, nullptr, type);
  }
  return on_metaclass != nullptr ? bind(t, on_metaclass, cls, metaclass) : nullptr;
}

Sym module_get_attr(Trace& t, Sym module, PyObject* name) {
  const Sym found =
      unless_raises(t, PyExc_AttributeError, [&] { return generic_get_attr(t, module, name); });
  if (found != nullptr) return found;
  const Sym fallback = t.dict_get(t.instance_dict(module, true), "__getattr__"_s);
  return fallback != nullptr ? call(t, fallback, {{t.constant(name)}}) : nullptr;
}

Sym get_attr(Trace& t, Sym object, PyObject* name) {
  const Sym found = get_attr_or_null(t, object, name);
  if (found == nullptr) raise_error(t, PyExc_AttributeError);
  return found;
}

Sym find_attr(Trace& t, Sym object, PyObject* name) {
  return unless_raises(t, PyExc_AttributeError, [&] { return get_attr_or_null(t, object, name); });
}

void generic_set_attr(Trace& t, Sym object, PyObject* name, Sym value) {
  if (t.is_a(object, &PyType_Type)) refuse("changing a class");
  const Sym found = t.lookup(object->type, name);
  if (is_data_descriptor(t, found)) return set_through(t, found, object, value);
  const Sym dict = t.instance_dict(object, true);
  if (dict == nullptr) raise_error(t, PyExc_AttributeError);
  if (t.type_of(dict) != &PyDict_Type) refuse("a __dict__ that is no plain dict");
  if (value != nullptr) return t.dict_set(dict, t.constant(name), value);
  if (t.dict_pop(dict, t.constant(name)) == nullptr) raise_error(t, PyExc_AttributeError);
}

void set_attr(Trace& t, Sym object, PyObject* name, Sym value) {
  if (t.type_of(object)->tp_setattro == nullptr) refuse_attribute(object, name);
  if (value != nullptr) {
    call_special(t, object, "__setattr__"_s, {{t.constant(name), value}});
  } else {
    call_special(t, object, "__delattr__"_s, {{t.constant(name)}});
  }
}

}  // namespace dy2st::bytecode
