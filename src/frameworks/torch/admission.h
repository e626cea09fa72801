// What lies between a call and its row: coverage of dtypes, autocast, and lazy conjugates.
#pragma once

#include <span>

#include "frameworks/table/signature.h"
#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

// Calls `visit` with each tensor or series in an operand.
template <typename Given, typename Visit>
void for_each_tensor(Given& operand, const Visit& visit) {
  if (operand.kind == Kind::Tensor || operand.kind == Kind::Series) visit(operand);
  for (Given& item : operand.items) for_each_tensor(item, visit);
}

// Whether there is a complex tensor or number among them.
bool has_complex(Recording& recording, std::span<const Operand> operands);

// Refuses what the coverage lacks. Replaces operands by the copies that torch would make of them.
void admit(Recording& recording, uint16_t coverage, const Signature& signature, bool is_in_place,
           std::span<Operand> operands);

// Refuses a result that is, or is a view of, a copy that stands for a lazy conjugate.
void forbid_stand_ins(Recording& recording, const Operand& result);

}  // namespace dy2st::frameworks::torch
