// Turns the end of a trace into a recipe.
#pragma once

#include "bytecode/trace.h"

namespace dy2st::bytecode {

// Thrown for an object that the segment made, and cannot leave behind.
struct Unbuildable {
  const Object* object;
};

// The recipe makes the trace's writes and gives `results`. `escaping` receives the made tensors
// that it needs, in the order of Recipe::tensors.
Recipe make_recipe(Trace& t, const Syms& results, std::vector<TensorId>& escaping);

}  // namespace dy2st::bytecode
