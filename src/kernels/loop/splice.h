// Puts the body of a finished function into one that is being built, in place of a call.
#pragma once

#include <span>
#include <vector>

#include "kernels/loop/builder.h"

namespace dy2st::kernels::loop {

// A parameter's value, or else the words that it points to, which the function only loads from
// constant places. None may be a constant, since the body is not folded again.
struct Argument {
  Value value;
  std::vector<Value> words;
};

// The function must be for the builder's machine, and return nothing.
void splice(Builder& builder, const Function& function, std::span<const Argument> arguments);

}  // namespace dy2st::kernels::loop
