#define Py_BUILD_CORE_MODULE
#include "frame_hook/internals.h"

#include <internal/pycore_context.h>

#include "frame_hook/names.h"

namespace dy2st::frame_hook {

unsigned assign_type_version(PyTypeObject* type) {
  // A lookup fills the method cache, whose key is the version.
  if (type_version(type) == 0) find_in_mro(type, "__class__"_s);
  return type_version(type);
}

bool can_reset(PyObject* variable, PyObject* token) {
  const auto* state = reinterpret_cast<PyContextToken*>(token);
  return state->tok_used == 0 && reinterpret_cast<PyObject*>(state->tok_var) == variable &&
         reinterpret_cast<PyObject*>(state->tok_ctx) == PyThreadState_Get()->context;
}

}  // namespace dy2st::frame_hook
