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

  const Ref& variable() const { return variable_; }

  // All of these guard what they read.
  Reported reported();
  Ref object();   // The variable's value at this point of the trace.
  Ref raising();  // A value for it that makes an exception of each error that is reported.
  // Calls `body` with the variable set as it is at this point of the trace.
  Ref within(const std::function<Ref()>& body);

 private:
  const Library& library_;
  bytecode::GuardSink& guards_;
  Ref variable_, first_;
  Ref latest_;  // The object that `reported_` is for.
  Reported reported_{};
};

}  // namespace dy2st::frameworks::numpy
