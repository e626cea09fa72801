// RandomState.randint for one number, on which NumPy spends a microsecond making arrays.
#pragma once

#include "frame_hook/ref.h"

namespace dy2st::frameworks::numpy {

// A function that draws what that unbound method would. Its caller has to hold the generator's
// lock if there are other threads.
Ref quick_randint(PyObject* method);

}  // namespace dy2st::frameworks::numpy
