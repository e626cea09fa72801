// What np.errstate and np.seterr set. NumPy keeps it as an immutable object in a context variable.
#pragma once

#include <functional>
#include <optional>

#include "bytecode/framework.h"
#include "frameworks/numpy/library.h"

namespace dy2st::frameworks::numpy {

// The kinds of floating-point error that NumPy would do something about.
struct Reported {
  bool divide, overflow, underflow, invalid;
};

class ErrorState {
 public:
  ErrorState(const Library& library, bytecode::GuardSink& guards);

  // All three guard what they read.
  Reported reported();
  Ref object();  // The variable's value at this point of the trace.
  // Calls `body` with the variable set as it is at this point of the trace.
  Ref within(const std::function<Ref()>& body);

 private:
  const Library& library_;
  bytecode::GuardSink& guards_;
  Ref variable_, first_;
  Ref latest_;  // The object that `reported_` is for.
  Reported reported_{};
};

// Calls `body` with a context variable set, and leaves the caller's context as it is.
Ref with_value(const Ref& variable, const Ref& value, const std::function<Ref()>& body);

}  // namespace dy2st::frameworks::numpy
