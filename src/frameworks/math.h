// The functions of Python's `math` that are formulas, for floats that only the plan knows.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "graph/builder.h"

namespace dy2st::frameworks {

// As bytecode::Framework has it.
std::optional<graph::Value> math_formula(std::string_view name,
                                         std::span<const graph::Value> operands);

}  // namespace dy2st::frameworks
