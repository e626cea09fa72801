// What guards and the recorder need of CPython's private state.
#pragma once

#include <Python.h>

#include <cstdint>

namespace dy2st::frame_hook {

// Equal versions mean the same dict with the same contents. Never zero.
inline uint64_t dict_version(PyObject* dict) {
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
}

// Equal nonzero versions mean the same type, with no change to it or to any of its bases.
inline unsigned type_version(PyTypeObject* type) { return type->tp_version_tag; }

// Gives the type a version if it has none. Returns zero once CPython has run out of them.
unsigned assign_type_version(PyTypeObject* type);

// The attribute that the type's MRO has for `name`, or null. Runs no Python code.
inline PyObject* find_in_mro(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name);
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

// Whether variable.reset(token) would succeed now.
bool can_reset(PyObject* variable, PyObject* token);

// Whether a debugger, profiler or coverage tool is watching this thread's frames.
inline bool is_traced(const PyThreadState* thread) {
  return thread->c_tracefunc != nullptr || thread->c_profilefunc != nullptr;
}

// How many more nested calls the recursion limit allows.
inline int calls_left(const PyThreadState* thread) { return thread->recursion_remaining; }

// An object of type T on each code object, made on first use and destroyed with the code.
template <class T>
class CodeExtra {
 public:
  static T* find(PyCodeObject* code) {
    void* found = nullptr;
    _PyCode_GetExtra(reinterpret_cast<PyObject*>(code), slot(), &found);
    return static_cast<T*>(found);
  }
  static T& of(PyCodeObject* code) {
    if (T* found = find(code)) return *found;
    T* made = new T(code);
    _PyCode_SetExtra(reinterpret_cast<PyObject*>(code), slot(), made);
    return *made;
  }

 private:
  static Py_ssize_t slot() {
    static const Py_ssize_t slot =
        _PyEval_RequestCodeExtraIndex([](void* extra) { delete static_cast<T*>(extra); });
    return slot;
  }
};

}  // namespace dy2st::frame_hook
