// torch.from_numpy and Tensor.numpy, which give the same memory to the other library.
#pragma once

#include "frameworks/numpy/recording.h"
#include "frameworks/torch/recording.h"

namespace dy2st::frameworks {

class Bridge {
 public:
  explicit Bridge(const torch::Library& library);

  bool knows(PyObject* callable) const {
    return callable == to_torch_.get() || callable == to_numpy_.get();
  }
  Operand record(torch::Recording& torch, numpy::Recording& numpy,
                 const bytecode::Call& call) const;

 private:
  Ref to_torch_, to_numpy_;
};

}  // namespace dy2st::frameworks
