// In C, because CPython 3.12's header for the interpreter's state is not valid C++.
#define Py_BUILD_CORE_MODULE
#include <Python.h>

#if PY_MINOR_VERSION >= 12
#include <internal/pycore_interp.h>

int dy2st_is_monitored(const PyInterpreterState* interpreter) {
  uintptr_t tools = 0;
  for (int i = 0; i < PY_MONITORING_SYS_PROFILE_ID; ++i) {
    tools |= (uintptr_t)interpreter->monitoring_tool_names[i];
  }
  return tools != 0;
}
#endif
