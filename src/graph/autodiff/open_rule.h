// with_gradient in two steps, for a rule that is not written in C++.
#pragma once

#include <span>

#include "graph/builder.h"

namespace dy2st::graph {

struct OpenRule {
  explicit OpenRule(Value value);
  // The gradients have been built since, from `gradient` and `result`.
  Value close(std::span<const Value> inputs, std::span<const Value> gradients) const;

  Value value, gradient, result;
};

}  // namespace dy2st::graph
