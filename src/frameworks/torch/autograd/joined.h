// torch.autograd.backward and torch.autograd.grad, where the whole tape lies in the segment.
#pragma once

#include "frameworks/table/signature.h"
#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

class Joined {
 public:
  explicit Joined(const Library& library);

  bool knows(PyObject* callable) const {
    return callable == backward_.get() || callable == grad_.get() || callable == of_leaves_.get();
  }
  Operand record(Recording& recording, const bytecode::Call& call);

 private:
  Ref backward_, grad_;
  Ref of_leaves_;  // What our own `backward` calls, which is traced in place of torch's.
};

}  // namespace dy2st::frameworks::torch
