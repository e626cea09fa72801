// For dividing integers by shifts and masks.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "graph/builder.h"

namespace dy2st::graph {

// The n for which an integer is the constant 2^n, if there is one.
inline std::optional<int> exponent_of_two(Value x) {
  const std::optional<Scalar> known = as_constant(x);
  if (!known || known->bits <= 0) return std::nullopt;
  const auto bits = static_cast<uint64_t>(known->bits);
  return std::has_single_bit(bits) ? std::optional(std::countr_zero(bits)) : std::nullopt;
}

}  // namespace dy2st::graph
