// Turns the state of a trace into one of a segment's ends.
#pragma once

#include "bytecode/trace.h"

namespace dy2st::bytecode {

// Thrown for an object that the segment made, and cannot leave behind.
struct Unbuildable {
  PyTypeObject* type;
  Checkpoint born;
  bool is_iterator;
  std::optional<Exit> side_exit;  // The one that would have had to, if it is not the main end.
};

// The recipe makes the trace's writes and gives `results`. `escaping` receives what it needs of
// the program, in the order of Recipe::outputs.
Recipe make_recipe(Trace& t, const Syms& results, Escaping& escaping);

// Eager closes a generator as soon as it is dropped, which runs the handlers around its `yield`.
// The trace does not know that moment, so they must do nothing but let GeneratorExit pass. The
// first of these finds that out by running them, and the second allows no such handlers at all.
void drop_generators(Trace& t);
void forbid_cleanups(Trace& t);

// Describes the frames in `exit`, and returns their slots.
Syms suspend(const Trace& t, Exit& exit);
std::vector<Location> locate(const Trace& t);

}  // namespace dy2st::bytecode
