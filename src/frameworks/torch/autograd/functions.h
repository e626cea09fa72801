// torch.autograd.Function. python/dy2st/_function.py is traced in place of its `apply`, and records
// its `backward` at once, as the rule for its result. That module calls back for what is here.
#pragma once

#include <map>

#include "frameworks/table/operand.h"
#include "frameworks/torch/recording.h"
#include "graph/autodiff/open_rule.h"

namespace dy2st::frameworks::torch {

class Functions {
 public:
  // For one recording, by the tensor that stands for each one's gradient.
  struct Open {
    graph::OpenRule rule;
    size_t library_calls;
  };
  using Opened = std::map<TensorId, Open>;

  explicit Functions(const Library& library);

  bool knows(PyObject* callable) const;
  Operand record(Recording& recording, Opened& opened, const bytecode::Call& call);

 private:
  Ref apply_, count_tensors_, open_rule_, call_ahead_, close_rule_;
};

}  // namespace dy2st::frameworks::torch
