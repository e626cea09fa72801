// Which operators take which of the rarer dtypes, and what autocast does to them.
#pragma once

#include <cstdint>
#include <string_view>

#include "graph/graph.h"

namespace dy2st::frameworks::torch {

// An operator that coverage.def does not name takes only the five dtypes that kernels compute in,
// and nothing under autocast.
enum Coverage : uint16_t {
  kListed = 1 << 0,  // Autocast leaves it alone, unless it has one of the last four.
  // For float16 and bfloat16.
  kMovesHalf = 1 << 1,   // It does no arithmetic on them.
  kHalf = 1 << 2,        // Its row sees float32, and each result is rounded once.
  kFineScalar = 1 << 3,  // Its `other` is not rounded first, if that is a single number.
  kMixed = 1 << 4,       // Its other tensors may all be float32.

  kSmall = 1 << 5,     // int8, int16 and uint8.
  kUnsigned = 1 << 6,  // uint16, uint32 and uint64.
  kComplex = 1 << 7,   // Its ordinary row serves. Others may have one in operators/complex.cpp.
  kKeepsConjugate = 1 << 8,  // It reads no element, so it may be given a lazy conjugate.
  kIgnoresTensors = 1 << 9,  // It looks only at their types or shapes.

  kLowered = 1 << 10,        // Autocast gives its operands the short dtype.
  kRaised = 1 << 11,         // Autocast gives them float32.
  kJoined = 1 << 12,         // Autocast promotes them, and knows of only one short dtype.
  kHidesProducts = 1 << 13,  // Autocast acts on what it calls, so it is left to eager.
};

// Without what marks the in-place form, or that in torch.special.
std::string_view plain_name(std::string_view name);

uint16_t coverage_of(std::string_view name);
bool covers(uint16_t coverage, graph::DType dtype);

constexpr bool is_half(graph::DType dtype) { return is_float(dtype) && is_narrow(dtype); }

}  // namespace dy2st::frameworks::torch
