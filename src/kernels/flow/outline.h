// What a graph with control flow comes to without its trivial carries and dead nodes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace dy2st::kernels::flow {

using graph::NodeId;
using graph::Op;

// How a node's value comes to be. A scalar is any value that surely has one element.
enum class Role : uint8_t {
  Dead,
  Marker,  // An If or a Loop, the end of one, or an Exit.
  Check,
  Call,
  Result,  // Of a Call.
  Given,   // An Input.
  Scalar,  // The driver computes it from other scalars.
  Merge,   // A Cond or a Carry.
  Cheap,   // A tensor that each block which reads it computes for itself, such as a view.
  Work,    // One block computes it.
  Append,  // A Concat that adds to the end of a growing value.
};

// The whole graph, which is the first, or the body of an If or of a Loop.
struct Scope {
  NodeId opener{}, closer{};
  int parent = -1;
  int loop = -1;  // The innermost that it is or lies in.
  int first_region = 0, last_region = 0;
};

// What lies between one marker and the next.
struct Region {
  int scope;
  size_t start;                 // The index of its first node.
  std::optional<NodeId> ender;  // The last region has none.
};

class Outline {
 public:
  explicit Outline(const graph::Graph& graph);

  const graph::Graph& graph() const { return graph_; }
  Role role(NodeId id) const { return facts(id).role; }
  bool is_scalar(NodeId id) const;
  graph::Size count(NodeId id) const { return graph::element_count(graph_.shape(id)); }
  graph::Size bytes(NodeId id) const { return count(id) * item_size(graph_.dtype(id)); }

  // The node that stands for this one: a trivial Carry is its first value.
  NodeId resolve(NodeId id) const;

  // The values that it reads, resolved. A Carry has its first value and its next, an If its
  // condition, a Loop its `again`, and an Exit its outputs.
  std::span<const NodeId> operands(NodeId id) const { return facts(id).operands; }
  std::span<const NodeId> binds(NodeId id) const { return facts(id).binds; }  // Of its sizes.
  std::span<const NodeId> carries(int loop) const { return carries_[loop]; }

  // The node whose memory starts with this one's elements, row-major.
  NodeId storage(NodeId id) const { return facts(id).storage; }
  bool is_whole(NodeId id) const { return facts(id).is_whole; }  // Whether it has no more.

  // Whether a Merge, an Append, a Call or an end of the run needs it in memory.
  bool is_stored(NodeId id) const { return facts(id).is_stored; }

  // Whether all of it must be computed, for the float flags that this may raise.
  bool is_watched(NodeId id) const { return facts(id).is_watched; }

  // The index of the first later node that would like to take over the memory which this one
  // reads. Computing it after that would cost a copy of all that memory.
  size_t deadline(NodeId id) const { return facts(id).deadline; }

  const std::vector<Scope>& scopes() const { return scopes_; }
  const std::vector<Region>& regions() const { return regions_; }
  int region(NodeId id) const { return facts(id).region; }  // Where the graph has it.
  bool contains(int scope, int region) const {
    return scopes_[scope].first_region <= region && region <= scopes_[scope].last_region;
  }

 private:
  struct Facts {
    NodeId same, storage;
    Role role = Role::Dead;
    bool is_whole = true, is_stored = false, is_watched = false;
    bool may_grow = false;  // It is a Merge, or an Append or an Update of one.
    int thinness = -1;      // If it is no more than a few ops on broadcast values, how many.
    int region = 0;
    size_t deadline = SIZE_MAX;
    std::vector<NodeId> operands, binds;
  };

  const Facts& facts(NodeId id) const { return facts_[index(id)]; }
  Facts& facts(NodeId id) { return facts_[index(id)]; }

  void resolve_trivial_merges();
  void find_live();
  void list_operands(NodeId id);
  void find_regions();
  void classify(NodeId id);
  void classify_view(NodeId id);
  void keep_gathered(NodeId source);
  void find_deadlines();

  const graph::Graph& graph_;
  std::vector<Facts> facts_;
  std::vector<Scope> scopes_;
  std::vector<Region> regions_;
  std::vector<std::vector<NodeId>> carries_;  // By scope.
};

}  // namespace dy2st::kernels::flow
