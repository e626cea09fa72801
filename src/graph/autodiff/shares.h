// What one reader adds to the gradient of a value, and the sum of all such shares.
#pragma once

#include <optional>
#include <vector>

#include "graph/flow.h"

namespace dy2st::graph {

struct Share {
  Value value;
  Value reached;  // A Bool scalar: whether the reader's own gradient came by a path that was taken.
  // The value is zeros where it is not reached. Otherwise it is unspecified there, sizes and all.
  bool is_zeroed = true;
  std::optional<IndexMap> place;  // For a part of the gradient. It is one to one.
};
using Shares = std::vector<Share>;

Value zeros(Graph& graph, DType dtype, std::span<const Size> shape);
bool is_true(Value flag);

// A flag, without what the conditions of the open Ifs settle.
Value simplified(const Flow& flow, Value flag);
Value any_reached(Flow& flow, const Shares& shares);

// `total` plus the shares.
Value added(Flow& flow, Value total, Shares shares);

}  // namespace dy2st::graph
