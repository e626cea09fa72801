// Ownership of Python objects.
#pragma once

#include <Python.h>

#include <exception>
#include <utility>

namespace dy2st {

// Thrown when a C API call has failed. The Python error is still set.
struct PythonError : std::exception {
  const char* what() const noexcept override { return "a Python call failed"; }
};

// An owned reference, or null. A bare PyObject* is always borrowed.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref steal(PyObject* object) { return Ref(object); }
  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  // Takes the new reference that a C API call returned, and throws if the call failed.
  static Ref checked(PyObject* object) {
    if (object == nullptr) throw PythonError();
    return Ref(object);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

  Ref attr(const char* name) const { return checked(PyObject_GetAttrString(object_, name)); }

 private:
  explicit Ref(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

inline Ref import_module(const char* name) { return Ref::checked(PyImport_ImportModule(name)); }

}  // namespace dy2st
