#include "frameworks/torch/promotion.h"

#include <cmath>
#include <limits>

namespace dy2st::frameworks::torch {
namespace {

int kind_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

}  // namespace

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

DType dtype_for(Recording& recording, graph::Scalar number) {
  return is_float(number.dtype) ? recording.default_dtype() : number.dtype;
}

DType result_type(Recording& recording, std::span<const Operand* const> operands) {
  DType with_axes = DType::Bool, without_axes = DType::Bool;
  for (const Operand* operand : operands) {
    if (operand->kind != Kind::Tensor) continue;
    const Tensor& tensor = recording.tensor(operand->tensor);
    DType& of_rank = tensor.rank() > 0 ? with_axes : without_axes;
    of_rank = promoted(of_rank, tensor.dtype);
  }
  DType result = can_cast(without_axes, with_axes) ? with_axes : without_axes;
  for (const Operand* operand : operands) {
    const std::optional<graph::Scalar> number = as_number(*operand);
    if (number && !can_cast(number->dtype, result)) result = dtype_for(recording, *number);
  }
  return result;
}

graph::Scalar converted(graph::Scalar number, DType dtype) {
  const double value = number.as_float();
  bool is_in_range = true;
  if (dtype == DType::Float32) {
    is_in_range = !std::isfinite(value) || std::abs(value) <= std::numeric_limits<float>::max();
  } else if (dtype == DType::Int32) {
    is_in_range = value >= INT32_MIN && value <= INT32_MAX;
  } else if (dtype == DType::Int64 && is_float(number.dtype)) {
    is_in_range = std::abs(value) < 0x1p63;
  }
  cover(is_in_range, "a number is out of the dtype's range");
  return is_float(number.dtype) ? graph::Scalar::of_float(dtype, value)
                                : graph::Scalar::of_int(dtype, number.as_int());
}

}  // namespace dy2st::frameworks::torch
