// torch's rules for the dtype of a result.
#pragma once

#include <span>

#include "frameworks/table/operand.h"
#include "frameworks/torch/recording.h"

namespace dy2st::frameworks::torch {

// Refuses where eager raises, as for uint16 with another integer.
DType promoted(DType a, DType b);

// Whether a result may be written to a tensor of another dtype.
bool can_cast(DType from, DType to);

inline bool is_complex_number(const Operand& operand) {
  if (operand.kind == Kind::Number) return is_complex(operand.value.dtype());
  return operand.kind == Kind::Constant && PyComplex_CheckExact(operand.object.get());
}

// Operands are tensors or numbers. Tensors with axes outrank those without, which outrank numbers,
// and a lower rank counts only if it is of a higher kind: bool, integer, float, then complex.
DType result_type(Recording& recording, std::span<const Operand* const> operands);

// The dtype of a tensor made from a number of this type.
DType dtype_for(Recording& recording, DType number);

// Refuses to drop an imaginary part, of which eager warns.
Value cast_as_eager(Value x, DType dtype);

// Refuses a number out of the dtype's range, at which some operators raise and others wrap.
graph::Scalar converted(graph::Scalar number, DType dtype);
// The same for a scalar that may not be constant, which then fails a check instead.
Value converted(Value number, DType dtype);

}  // namespace dy2st::frameworks::torch
