// On which device a call computes, and what may be compiled there.
#pragma once

#include <span>
#include <string_view>

#include "frameworks/table/signature.h"
#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

struct BoundCall {
  PyObject* callable;
  std::string_view name;
  uint16_t coverage;
  bool is_in_place;
  const Signature& signature;
  std::span<const Operand> operands;
};

// Sets Recording::is_on_gpu. Refuses any other device, and a mixture that eager would not take.
void choose_device(Recording& recording, const BoundCall& call);

// Refuses if a node from this one on would be much slower on a GPU than eager's own kernel.
void limit_burden(Recording& recording, size_t first_node);

}  // namespace dy2st::frameworks::torch
