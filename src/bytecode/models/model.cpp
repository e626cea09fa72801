#include "bytecode/models/model.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace dy2st::bytecode {
namespace {

// Slot wrappers and __new__ are known by the C function behind them, since many types repeat
// one: every exception class has its own wrapper of BaseException's __init__.
using Identity = std::pair<const void*, const void*>;

Identity identity_of(PyObject* callable) {
  if (Py_IS_TYPE(callable, &PyWrapperDescr_Type)) {
    const auto* wrapper = reinterpret_cast<PyWrapperDescrObject*>(callable);
    return {wrapper->d_wrapped, wrapper->d_base};
  }
  if (PyCFunction_Check(callable)) {
    const auto* function = reinterpret_cast<PyCFunctionObject*>(callable);
    if (function->m_self != nullptr && PyType_Check(function->m_self) &&
        std::string_view(function->m_ml->ml_name) == "__new__") {
      return {reinterpret_cast<void*>(reinterpret_cast<PyTypeObject*>(function->m_self)->tp_new),
              nullptr};
    }
  }
  return {callable, nullptr};
}

// The classes that no module names.
Ref unnamed_class(std::string_view name) {
  for (PyTypeObject* type : {&PyODictKeys_Type, &PyODictValues_Type, &PyODictItems_Type}) {
    if (name == type->tp_name) return Ref::borrow(as_object(type));
  }
  return {};
}

// Null if the program has put something else under that name.
Ref resolve(std::string name) {
  const size_t colon = name.find(':');
  const std::string module = colon == std::string::npos ? "builtins" : name.substr(0, colon);
  name.erase(0, colon + 1);
  const size_t dot = name.find('.');
  const std::string head = name.substr(0, dot);
  Ref object =
      module.empty() ? unnamed_class(head) : import_module(module.c_str()).attr(head.c_str());
  if (dot != std::string::npos) {
    if (!PyType_Check(object.get())) return {};
    PyObject* const members =
        frame_hook::dict_of_type(reinterpret_cast<PyTypeObject*>(object.get()));
    return Ref::borrow(PyDict_GetItemString(members, name.c_str() + dot + 1));
  }
  const bool is_original =
      PyCFunction_Check(object.get())
          ? name == reinterpret_cast<PyCFunctionObject*>(object.get())->m_ml->ml_name
          : PyType_Check(object.get()) &&
                PyType_HasFeature(reinterpret_cast<PyTypeObject*>(object.get()),
                                  Py_TPFLAGS_IMMUTABLETYPE) != 0;
  return is_original ? object : Ref();
}

std::map<Identity, const Model*> index_models() {
  std::map<Identity, const Model*> index;
  for (const auto table : {builtin_models(), class_models(), context_models(), iterator_models(),
                           mapping_models(), sequence_models(), set_models(), total_models()}) {
    for (const Model& model : table) {
      std::istringstream names(model.names);
      for (std::string name; names >> name;) {
        // The reference is kept for good, so that the address stays this object's.
        if (Ref callable = resolve(name)) index[identity_of(callable.release())] = &model;
      }
    }
  }
  return index;
}

}  // namespace

const Model* find_model(PyObject* callable) {
  static const std::map<Identity, const Model*> index = index_models();
  const auto found = index.find(identity_of(callable));
  return found == index.end() ? nullptr : found->second;
}

void accept_keywords(const Args& args, std::initializer_list<PyObject*> names) {
  const auto given =
      std::ranges::count_if(names, [&](PyObject* name) { return args.keyword(name); });
  if (static_cast<size_t>(given) != args.keywords.size()) refuse("an unexpected keyword argument");
}

}  // namespace dy2st::bytecode
