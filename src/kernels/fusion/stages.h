// Splits a long reduction into stages, so that threads can share the first.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "kernels/fusion/prepare.h"

namespace dy2st::kernels::fusion {

class Stages {
 public:
  explicit Stages(Prepared& prepared) : prepared_(prepared), graph_(prepared.graph) {}

  // As graph::reduce for sorted axes, but Amin and Amax of nothing give their identity.
  graph::Value reduce(graph::Op op, graph::Value x, std::span<const size_t> axes);

 private:
  int adjacent_axis(graph::Value x);
  int guess_adjacent_axis(graph::NodeId id) const;
  std::optional<int64_t> partial_length(graph::Value x, std::span<const size_t> axes);

  graph::Value first_stage(graph::Op op, graph::Value rows, std::span<const size_t> axes);
  graph::Value later_stages(graph::Op op, graph::Value x, std::span<const size_t> axes);

  Prepared& prepared_;
  const graph::Graph& graph_;
  std::vector<int> adjacent_axes_;  // By node, filled on demand.
};

}  // namespace dy2st::kernels::fusion
