// torch.autograd.Function. python/dy2st/_function.py is traced in place of its `apply`, and records
// its `backward` at once, as the rule for its result. That module calls back for what is here.
#pragma once

#include <optional>
#include <vector>

#include "frameworks/table/operand.h"
#include "frameworks/torch/recording.h"
#include "graph/autodiff/open_rule.h"

namespace dy2st::frameworks::torch {

class Functions {
 public:
  // The Function whose `backward` is being recorded.
  struct Open {
    graph::OpenRule rule;
    size_t library_calls;
    TensorId first_new, gradient;
    StorageId result;
    std::vector<StorageId> saved;
  };
  using Opened = std::optional<Open>;

  explicit Functions(const Library& library);

  bool knows(PyObject* callable) const;
  Operand record(Recording& recording, Opened& opened, const bytecode::Call& call);
  // Refuses a call in `backward` that could give another answer when eager comes to make it.
  void admit(Recording& recording, const Open& open, const bytecode::Call& call) const;

 private:
  std::vector<Ref> of_grad_mode_, of_a_tensors_history_;
  Ref apply_, count_tensors_, open_rule_, call_ahead_, close_rule_;
};

}  // namespace dy2st::frameworks::torch
