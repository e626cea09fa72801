// Goes backwards through the trips of a loop that has ended, and makes each one's values again.
#pragma once

#include <unordered_map>
#include <vector>

#include "graph/autodiff/copier.h"
#include "graph/flow.h"

namespace dy2st::graph {

// Whether the node lies in the scope, at any depth.
bool lies_in(const Graph& graph, NodeId id, NodeId scope);
// Whether a size has a symbol that is defined in the scope.
bool varies_in(const Graph& graph, Size size, NodeId scope);

// The carries, the products and the results of calls are read from Trips nodes, and the rest is
// computed from those. Whatever turns out not to be needed is dead, so the loop does not keep it.
class Replay {
 public:
  // Opens the new loop, and copies all that the roots need.
  Replay(Flow& flow, NodeId loop, std::span<const NodeId> roots);

  Value operator[](NodeId id) { return copier_[id]; }
  Value is_last_trip() const { return is_last_trip_; }
  void close() { flow_.close_loop(has_earlier_trip_); }

 private:
  bool is_kept(NodeId id) const;
  void copy(NodeId id, Size trip);

  Flow& flow_;
  Graph& graph_;
  NodeId loop_;
  Copier copier_;
  std::unordered_map<NodeId, Value> kept_;
  Value is_last_trip_{}, has_earlier_trip_{};
};

}  // namespace dy2st::graph
