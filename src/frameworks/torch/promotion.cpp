#include "frameworks/torch/promotion.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::torch {
namespace {

int kind_of(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

// Of two dtypes whose operands differ in rank, the first's being the higher.
DType combined(DType higher, DType lower) {
  if (can_cast(lower, higher)) return higher;
  if (!is_complex(lower)) return promoted(higher, lower);
  if (!is_float(higher)) return lower;
  cover(!is_narrow(higher), "the result has complex halves");
  return promoted(higher, DType::Complex64);
}

struct Range {
  double least, most;
};

// The numbers that convert, unless all do. To a float, so do those that are not finite.
std::optional<Range> convertible(DType from, DType to) {
  if (from == DType::Bool || to == DType::Bool || from == to) return std::nullopt;
  if (is_integer(to)) {
    if (to == DType::Int64 && !is_float(from)) return std::nullopt;
    const double count = std::ldexp(1.0, 8 * static_cast<int>(item_size(to)));
    constexpr double kLargestInt64 = 0x1p63 - 1024;
    const double least = is_unsigned(to) ? 0 : -count / 2;
    return Range{std::max(least, -kLargestInt64), std::min(least + count - 1, kLargestInt64)};
  }
  if (to == DType::Float16) return Range{-65504, 65504};
  if (!is_float(from) || widened(to) == DType::Float64) return std::nullopt;
  const double most = to == DType::BFloat16 ? 0x1.fep127 : std::numeric_limits<float>::max();
  return Range{-most, most};
}

}  // namespace

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (std::pair(kind_of(a), item_size(a)) > std::pair(kind_of(b), item_size(b))) std::swap(a, b);
  const auto is_bare = [](DType t) { return is_unsigned(t) && t != DType::UInt8; };
  cover(is_float(b) || !(is_bare(a) || is_bare(b)), "the dtypes have no common one");
  if (a == DType::Float64 && is_complex(b)) return DType::Complex128;
  if (kind_of(a) != kind_of(b) || item_size(a) != item_size(b)) return b;
  return is_float(a) ? DType::Float32 : DType::Int16;
}

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

DType dtype_for(Recording& recording, DType number) {
  if (is_complex(number)) return promoted(recording.default_dtype(), DType::Complex64);
  return is_float(number) ? recording.default_dtype() : number;
}

DType result_type(Recording& recording, std::span<const Operand* const> operands) {
  std::optional<DType> with_axes, without_axes;
  for (const Operand* operand : operands) {
    if (operand->kind != Kind::Tensor) continue;
    const Tensor& tensor = recording.tensor(operand->tensor);
    std::optional<DType>& of_rank = tensor.rank() > 0 ? with_axes : without_axes;
    of_rank = promoted(of_rank.value_or(tensor.dtype), tensor.dtype);
  }
  DType result = without_axes.value_or(DType::Bool);
  if (with_axes) result = combined(*with_axes, result);
  for (const Operand* operand : operands) {
    const std::optional<DType> number =
        is_complex_number(*operand) ? DType::Complex128 : number_type(*operand);
    if (number && !can_cast(*number, result))
      result = combined(result, dtype_for(recording, *number));
  }
  return result;
}

Value cast_as_eager(Value x, DType dtype) {
  cover(!is_complex(x.dtype()) || is_complex(dtype) || dtype == DType::Bool,
        "an imaginary part is dropped");
  if (x.dtype() == DType::Float64 && dtype == DType::UInt8) x = cast(x, DType::Int64);
  return cast(x, dtype);
}

graph::Scalar converted(graph::Scalar number, DType dtype) {
  const double value = number.as_float();
  const std::optional<Range> range = convertible(number.dtype, dtype);
  cover(!range || (value >= range->least && value <= range->most) ||
            (!is_integer(dtype) && !std::isfinite(value)),
        "a number is out of the dtype's range");
  return convert(number, dtype);
}

Value converted(Value number, DType dtype) {
  if (const auto known = as_constant(number)) {
    return constant(*number.graph, converted(*known, dtype));
  }
  if (const auto range = convertible(number.dtype(), dtype)) {
    const Value wide = cast(number, is_float(number.dtype()) ? DType::Float64 : DType::Int64);
    const Value is_in_range = (wide >= range->least) & (wide <= range->most);
    check(is_integer(dtype) ? is_in_range : is_in_range | ~formulas::is_finite(wide));
  }
  return cast_as_eager(number, dtype);
}

}  // namespace dy2st::frameworks::torch
