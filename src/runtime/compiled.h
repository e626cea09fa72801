// The callable that dy2st.compile returns. It is written on the C API to keep calls cheap.
#pragma once

#include <Python.h>

#include <cstddef>

#include "frame_hook/ref.h"
#include "guards/history.h"

namespace dy2st::runtime {

PyTypeObject* compiled_type();
size_t compiled_target_offset();

Ref make_compiled(PyObject* target, bool fullgraph, guards::Dynamism dynamism);

}  // namespace dy2st::runtime
