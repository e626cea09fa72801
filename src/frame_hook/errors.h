// Putting the thread's Python error off.
#pragma once

#include <Python.h>

namespace dy2st::frame_hook {

// While it lives, the error that was set is not.
class ErrorAside {
 public:
  ErrorAside() { PyErr_Fetch(&type_, &value_, &traceback_); }
  ErrorAside(const ErrorAside&) = delete;
  ~ErrorAside() { PyErr_Restore(type_, value_, traceback_); }

  PyObject* traceback() const { return traceback_; }

 private:
  PyObject *type_ = nullptr, *value_ = nullptr, *traceback_ = nullptr;
};

// Clears the error, and has the interpreter raise it where it next looks for signals.
void raise_later();

}  // namespace dy2st::frame_hook
