// Reverse-mode differentiation. It appends the backward pass to the graph that holds the forward.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/flow.h"

namespace dy2st::graph {

struct NotDifferentiable {
  std::string cause;
};

struct Seed {
  Value output, gradient;
};

struct Gradient {
  Value value;    // Zeros unless it is reached.
  Value reached;  // A Bool scalar: whether the path that the run took leads from it to an output.
};

struct Gradients {
  std::vector<std::optional<Gradient>> of_targets;  // Nothing where no path can lead.
  std::vector<int64_t> labels;                      // Of the Routes that were passed, sorted.
};

// The gradients at `targets`, which are Blanks or Routes. With `passes_targets`, a gradient goes on
// from one target to those behind it. No scope may be open.
Gradients differentiate(Flow& flow, std::span<const Seed> seeds, std::span<const Value> targets,
                        bool passes_targets);

}  // namespace dy2st::graph
