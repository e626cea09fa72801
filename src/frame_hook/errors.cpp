#include "frame_hook/errors.h"

#include "frame_hook/ref.h"

namespace dy2st::frame_hook {
namespace {

int raise_now(void* owned) {
  const Ref error = Ref::steal(static_cast<PyObject*>(owned));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  return -1;
}

}  // namespace

void raise_later() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const Ref kind = Ref::steal(type), entries = Ref::steal(traceback);
  Ref error = Ref::steal(value);
  const Ref main =
      Ref::checked(PyObject_CallMethod(import_module("threading").get(), "main_thread", nullptr));
  // Any other thread was sent the error's class, and pending calls are not for it.
  const unsigned long thread = PyThread_get_thread_ident();
  if (PyLong_AsUnsignedLong(main.attr("ident").get()) == thread &&
      Py_AddPendingCall(raise_now, error.get()) == 0) {
    error.release();
  } else {
    PyThreadState_SetAsyncExc(thread, kind.get());
  }
}

}  // namespace dy2st::frame_hook
