// What guards and the recorder need of CPython's private state.
#pragma once

#include <Python.h>

#include <span>

#include "frame_hook/ref.h"

#if PY_MINOR_VERSION < 12
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#endif

extern "C" int dy2st_is_monitored(const PyInterpreterState* interpreter);

namespace dy2st::frame_hook {

// Equal nonzero versions mean the same type, with no change to it or to any of its bases.
inline unsigned type_version(PyTypeObject* type) { return type->tp_version_tag; }

// Gives the type a version if it has none. Returns zero once CPython has run out of them.
unsigned assign_type_version(PyTypeObject* type);

// The attribute that the type's MRO has for `name`, or null. Runs no Python code.
inline PyObject* find_in_mro(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name);
}

// The type's own attributes.
inline PyObject* dict_of_type(PyTypeObject* type) {
#if PY_MINOR_VERSION >= 12
  return Ref::steal(PyType_GetDict(type)).get();
#else
  return type->tp_dict;
#endif
}

// What a weak reference refers to, or None.
inline PyObject* referent(PyObject* reference) {
  PyObject* const object = reinterpret_cast<PyWeakReference*>(reference)->wr_object;
  return Py_REFCNT(object) > 0 ? object : Py_None;
}

inline bool has_instance_dicts(PyTypeObject* type) { return type->tp_dictoffset != 0; }

// The object's __dict__, or null if nothing has needed one yet.
inline PyObject* existing_instance_dict(PyObject* object) {
  PyObject** const place = _PyObject_GetDictPtr(object);
  return place != nullptr ? *place : nullptr;
}

inline bool has_weak_references(PyObject* object) {
  return PyType_SUPPORTS_WEAKREFS(Py_TYPE(object)) != 0 &&
         *PyObject_GET_WEAKREFS_LISTPTR(object) != nullptr;
}

// What a functools.lru_cache wrapper has stored for a tuple of positional arguments, or null.
PyObject* cached_result(PyObject* wrapper, PyObject* arguments);
PyObject* cached_function(PyObject* wrapper);
PyObject* keyword_mark(PyObject* wrapper);  // In a key, it comes before the keywords.
// Calls the wrapper as if its function gave `result`.
Ref call_for_result(PyObject* wrapper, std::span<PyObject* const> arguments, PyObject* keywords,
                    PyObject* result);

// Whether variable.reset(token) would succeed now.
bool can_reset(PyObject* variable, PyObject* token);

// Whether a debugger, profiler or coverage tool is watching this thread's frames.
inline bool is_traced(const PyThreadState* thread) {
  if constexpr (PY_MINOR_VERSION >= 12) {
    if (dy2st_is_monitored(thread->interp) != 0) return true;
  }
  return thread->c_tracefunc != nullptr || thread->c_profilefunc != nullptr;
}

inline bool has_other_threads(const PyThreadState* thread) {
  return thread->prev != nullptr || thread->next != nullptr;
}

// How many more nested calls the recursion limit allows.
inline int& calls_left(PyThreadState* thread) {
#if PY_MINOR_VERSION >= 12
  return thread->py_recursion_remaining;
#else
  return thread->recursion_remaining;
#endif
}

// An object of type T on each code object, made on first use and destroyed with the code.
template <class T>
class CodeExtra {
 public:
  static T* find(PyCodeObject* code) {
    void* found = nullptr;
    PyUnstable_Code_GetExtra(reinterpret_cast<PyObject*>(code), slot(), &found);
    return static_cast<T*>(found);
  }
  static T& of(PyCodeObject* code) {
    if (T* found = find(code)) return *found;
    T* made = new T(code);
    PyUnstable_Code_SetExtra(reinterpret_cast<PyObject*>(code), slot(), made);
    return *made;
  }

 private:
  static Py_ssize_t slot() {
    static const Py_ssize_t slot =
        PyUnstable_Eval_RequestCodeExtraIndex([](void* extra) { delete static_cast<T*>(extra); });
    return slot;
  }
};

}  // namespace dy2st::frame_hook
