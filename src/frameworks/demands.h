// What a call has to meet in order to be compiled. One that does not is left to its library.
#pragma once

#include <span>
#include <string>

#include "bytecode/refusal.h"
#include "frameworks/layout.h"

namespace dy2st::frameworks {

using bytecode::Reason;

[[noreturn]] void refuse(Reason reason, std::string cause);

// For a condition without which eager raises.
inline void require(bool condition, const char* problem) {
  if (!condition) refuse(Reason::Raises, problem);
}

// For a condition without which the call is left to eager.
inline void cover(bool condition, const char* exception) {
  if (!condition) refuse(Reason::EagerOp, exception);
}
// The same for a Bool scalar. One that is not constant becomes a check.
void cover_at_run_time(Value condition, const char* exception);

// Refuses a shape so large that arithmetic on its strides could overflow. Where only the
// plan will know, the plan checks.
void check_shape(const Shape& shape);
// The same for sizes that the program gives, which no existing tensor keeps small.
void check_given_shape(graph::Graph& graph, const Shape& shape);

// Refuses shapes that do not broadcast.
Shape broadcast(std::span<const Size> a, std::span<const Size> b);
// Whether `shape` broadcasts to `whole`, and not beyond it.
bool fits_into(std::span<const Size> shape, std::span<const Size> whole);

}  // namespace dy2st::frameworks
