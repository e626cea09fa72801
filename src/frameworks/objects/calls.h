// Library calls: the plan hands its operands to the library's own function, and goes on with what
// that gives. They end neither a segment nor a loop. One that raises fails the run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frameworks/objects/objects.h"

namespace dy2st::frameworks {

// What a call is to give. If it gives anything else, the run fails, so a wrong rule costs only
// time.
struct Expected {
  const Maker* maker;  // Null for a Python bool, int or float.
  DType dtype;
  Shape shape, strides;  // They are dense.
  bool is_on_gpu = false;
};

struct CallRequest {
  std::string name;
  bytecode::Call call;
  std::vector<Expected> results;  // Several come as a tuple.
  // The argument, counting from 0, that the call writes to. It is then the only result.
  std::optional<size_t> written;
  std::optional<size_t> blank;  // An argument whose elements the call does not read.
  CallHooks hooks;
  bool is_pure = false;  // It need not be made unless a result is used.
};

// Gives a value for each result. Tensors with gaps are passed as dense copies.
std::vector<Value> record_call(Objects& objects, bytecode::GuardSink& guards, CallRequest request);

}  // namespace dy2st::frameworks
