// Rewrites a graph into the few forms that the partition handles.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

// It has no Pad and no Check, and none of the source's dead nodes. Sizes that were assumed to be
// equal have one form.
struct Prepared {
  graph::Graph graph;

  // An Int32 that is zero if any check fails. What it does not need comes after it.
  std::optional<graph::NodeId> passed;

  // The first stages of long reductions, which must be stored so that threads can share them.
  std::unordered_set<graph::NodeId> partial_results;

  // The Concats that stand for Updates, and their bases, which are stored as they would have been.
  // Also a grouping's sorted indices.
  std::unordered_set<graph::NodeId> stored;

  // The terms of Segments, which each reader computes for itself, since they dwarf their sources.
  std::unordered_set<graph::NodeId> unstored;
  std::unordered_map<graph::NodeId, graph::Size> segment_lengths;  // Estimates, of 2 or more.
};

Prepared prepare(const graph::Graph& source, Processor processor);

}  // namespace dy2st::kernels::fusion
