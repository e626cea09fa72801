#define Py_BUILD_CORE_MODULE
#include "frame_hook/internals.h"

#include <internal/pycore_context.h>

#include "frame_hook/names.h"

namespace dy2st::frame_hook {

namespace {

// The start of two structs that are private to the _functools module.
struct CacheLink {
  PyObject base;
  CacheLink *previous, *next;
  Py_hash_t hash;
  PyObject *key, *result;
};

struct CacheWrapper {
  CacheLink root;
  void* call;
  int is_typed;
  PyObject* cache;
  Py_ssize_t hits;
  PyObject* function;
  Py_ssize_t max_size;  // Negative if there is none.
  Py_ssize_t misses;
  PyObject* keyword_mark;
};

}  // namespace

PyObject* cached_result(PyObject* wrapper, PyObject* arguments) {
  const auto* state = reinterpret_cast<CacheWrapper*>(wrapper);
  if (state->is_typed != 0) return nullptr;
  PyObject* const only =
      PyTuple_GET_SIZE(arguments) == 1 ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
  PyObject* const found = PyDict_GetItem(
      state->cache, PyUnicode_CheckExact(only) || PyLong_CheckExact(only) ? only : arguments);
  return found == nullptr || state->max_size < 0 ? found
                                                 : reinterpret_cast<CacheLink*>(found)->result;
}

PyObject* cached_function(PyObject* wrapper) {
  return reinterpret_cast<CacheWrapper*>(wrapper)->function;
}

PyObject* keyword_mark(PyObject* wrapper) {
  return reinterpret_cast<CacheWrapper*>(wrapper)->keyword_mark;
}

Ref call_for_result(PyObject* wrapper, std::span<PyObject* const> arguments, PyObject* keywords,
                    PyObject* result) {
  // Hashing a key may let another thread in, for which the stand-in calls the real function.
  static thread_local PyObject* pending = nullptr;
  static PyMethodDef giver{"cached",
                           reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(
                               +[](PyObject* real, PyObject* args, PyObject* named) {
                                 return pending != nullptr
                                            ? Py_NewRef(std::exchange(pending, nullptr))
                                            : PyObject_Call(real, args, named);
                               })),
                           METH_VARARGS | METH_KEYWORDS};
  PyObject*& function = reinterpret_cast<CacheWrapper*>(wrapper)->function;
  const bool is_outermost = !PyCFunction_Check(function) ||
                            reinterpret_cast<PyCFunctionObject*>(function)->m_ml != &giver;
  const Ref stand_in = is_outermost ? Ref::checked(PyCFunction_New(&giver, function)) : Ref();
  PyObject* const real = is_outermost ? std::exchange(function, stand_in.get()) : nullptr;
  pending = result;
  PyObject* const given = PyObject_Vectorcall(
      wrapper, arguments.data(), arguments.size() - PyTuple_GET_SIZE(keywords), keywords);
  pending = nullptr;
  if (is_outermost) function = real;
  return Ref::checked(given);
}

unsigned assign_type_version(PyTypeObject* type) {
#if PY_MINOR_VERSION >= 12
  PyUnstable_Type_AssignVersionTag(type);
#else
  // A lookup fills the method cache, whose key is the version.
  if (type_version(type) == 0) find_in_mro(type, "__class__"_s);
#endif
  return type_version(type);
}

bool can_reset(PyObject* variable, PyObject* token) {
  const auto* state = reinterpret_cast<PyContextToken*>(token);
  return state->tok_used == 0 && reinterpret_cast<PyObject*>(state->tok_var) == variable &&
         reinterpret_cast<PyObject*>(state->tok_ctx) == PyThreadState_Get()->context;
}

}  // namespace dy2st::frame_hook
