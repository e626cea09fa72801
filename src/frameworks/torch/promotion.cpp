#include "frameworks/torch/promotion.h"

#include <cmath>
#include <limits>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::torch {
namespace {

int kind_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

struct Range {
  double least, most;
};

// The numbers that convert, unless all do. To a float, so do those that are not finite.
std::optional<Range> convertible(DType from, DType to) {
  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  constexpr double kLargestInt64 = 0x1p63 - 1024;
  if (to == DType::Int32 && from != DType::Bool) return Range{INT32_MIN, INT32_MAX};
  if (to == DType::Int64 && is_float(from)) return Range{-kLargestInt64, kLargestInt64};
  if (to == DType::Float32 && is_float(from)) return Range{-kLargestFloat, kLargestFloat};
  return std::nullopt;
}

}  // namespace

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

DType dtype_for(Recording& recording, DType number) {
  return is_float(number) ? recording.default_dtype() : number;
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
    const std::optional<DType> number = number_type(*operand);
    if (number && !can_cast(*number, result)) result = dtype_for(recording, *number);
  }
  return result;
}

graph::Scalar converted(graph::Scalar number, DType dtype) {
  const double value = number.as_float();
  const std::optional<Range> range = convertible(number.dtype, dtype);
  cover(!range || (value >= range->least && value <= range->most) ||
            (is_float(dtype) && !std::isfinite(value)),
        "a number is out of the dtype's range");
  return is_float(number.dtype) ? graph::Scalar::of_float(dtype, value)
                                : graph::Scalar::of_int(dtype, number.as_int());
}

Value converted(Value number, DType dtype) {
  if (const auto known = as_constant(number)) {
    return constant(*number.graph, converted(*known, dtype));
  }
  if (const auto range = convertible(number.dtype(), dtype)) {
    const Value is_in_range = (number >= range->least) & (number <= range->most);
    check(is_float(dtype) ? is_in_range | ~formulas::is_finite(number) : is_in_range);
  }
  return cast(number, dtype);
}

}  // namespace dy2st::frameworks::torch
