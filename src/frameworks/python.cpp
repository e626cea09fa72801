#include "frameworks/python.h"

#include <string>

#include "frame_hook/names.h"

namespace dy2st::frameworks {

Ref make_int(int64_t value) { return Ref::checked(PyLong_FromLongLong(value)); }

Ref make_int_tuple(std::span<const graph::Size> values) {
  Ref tuple = Ref::checked(PyTuple_New(std::ssize(values)));
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.get(), i, make_int(values[i].pin()).release());
  }
  return tuple;
}

// A half-imported module may import more when asked for a name, inside importlib's locks.
Ref imported_module(const char* name) {
  Ref module = Ref::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), name));
  const Ref spec = find_attribute(module, "__spec__");
  return !spec || find_attribute(spec, "_initializing").get() == Py_True ? Ref() : module;
}

Ref find_attribute(const Ref& owner, std::string_view name) {
  if (!owner) return {};
  Ref found = Ref::steal(PyObject_GetAttrString(owner.get(), std::string(name).c_str()));
  if (!found) PyErr_Clear();
  return found;
}

std::string own_name(PyObject* object) {
  if (PyCFunction_Check(object)) return reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_name;
  if (is_descriptor(object)) return text_of(PyDescr_NAME(object));
  if (PyFunction_Check(object))
    return text_of(reinterpret_cast<PyFunctionObject*>(object)->func_name);
  if (PyType_Check(object)) {
    const std::string_view path = reinterpret_cast<PyTypeObject*>(object)->tp_name;
    return std::string(path.substr(path.rfind('.') + 1));
  }
  // Asking any other object might run the program's code.
  const PyTypeObject* const type = Py_TYPE(object);
  if (!std::string_view(type->tp_name).starts_with("numpy.") ||
      (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) == 0) {
    return "";
  }
  const Ref name = find_attribute(Ref::borrow(object), "__name__");
  return name && PyUnicode_Check(name.get()) ? text_of(name.get()) : "";
}

bool is_descriptor(PyObject* object) {
  return Py_IS_TYPE(object, &PyMethodDescr_Type) || Py_IS_TYPE(object, &PyWrapperDescr_Type) ||
         Py_IS_TYPE(object, &PyGetSetDescr_Type);
}

bool is_original(PyObject* object, std::string_view name) {
  if (PyCFunction_Check(object)) {
    return name == reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_name;
  }
  if (PyType_Check(object)) {
    return !PyType_HasFeature(reinterpret_cast<PyTypeObject*>(object), Py_TPFLAGS_HEAPTYPE);
  }
  return is_descriptor(object);
}

bool is_function_of(PyObject* object, std::string_view package) {
  if (!PyCFunction_Check(object)) return false;
  PyObject* const module = reinterpret_cast<PyCFunctionObject*>(object)->m_module;
  if (module == nullptr || !PyUnicode_CheckExact(module)) return false;
  const std::string name = text_of(module);
  return name.substr(0, name.find('.')) == package;
}

}  // namespace dy2st::frameworks
