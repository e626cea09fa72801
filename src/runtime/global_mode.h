// enable(): finds hot functions through the frame hook, and runs them compiled.
#pragma once

#include <cstdint>

#include "frame_hook/ref.h"

namespace dy2st::runtime {

// A function is hot on its `threshold`th call, or on its first if it has a loop. Zero turns the
// mode off. Returns false if another tool's frame hook is in the way.
bool set_threshold(uint64_t threshold);
uint64_t threshold();

// Runs a piece of a module as the hook would a function with a loop. Throws PythonError.
Ref run_module_code(PyObject* code, PyObject* globals);

// Forgets how often each function was called, and which were found to do no tensor work.
void forget_hotness();

}  // namespace dy2st::runtime
