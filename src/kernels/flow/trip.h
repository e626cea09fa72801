// A trip of an innermost loop over single elements, rebuilt without its branches: once as scalars,
// or for all the loop's trips at once.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/flow/outline.h"
#include "kernels/flow/rewriter.h"

namespace dy2st::kernels::flow {

class Trip {
 public:
  using Value = graph::Value;

  // The values of the loop's counter, which become the one axis of whatever depends on it.
  struct Lanes {
    NodeId counter;
    graph::Size symbol, first, count;
  };

  // Of one element of a tensor that the trip starts with.
  struct Access {
    NodeId tensor, node;  // The second is a View or an Update that has its position.
    graph::Size offset;
  };

  // Adds only pure nodes to the rewriter's graph, so the result may be dropped.
  Trip(const Outline& outline, Rewriter& rewriter, int loop, std::optional<Lanes> lanes,
       bool may_speculate);

  // Without lanes, what the nodes read from earlier in the trip has been copied.
  // Returns false if the nodes are of other kinds, or are not safe to run untested.
  bool follow(std::span<const NodeId> nodes);

  // Whether no trip reads or writes out of turn what another writes, given the Carries' nexts.
  bool are_lanes_independent() const;
  int strided_accesses() const;
  bool has_scalar(NodeId id) const { return values_.contains(id); }

  // These two follow a success.
  void add_effects();
  Value result(NodeId id);  // After the last trip.

 private:
  struct Write {
    Access place;
    Value value;
  };
  struct Version {
    NodeId tensor;
    std::vector<Write> writes;  // To different offsets, in order.
  };
  struct Effect {
    Op op;
    Value operand;
  };

  bool visit(NodeId id);
  bool visit_scalar(NodeId id);
  bool visit_tensor(NodeId id);
  bool merge(NodeId cond);

  std::optional<Value> value_of(NodeId id);
  std::optional<Version> version_of(NodeId id) const;
  Value memory_of(NodeId tensor);
  std::optional<Value> read(const Version& version, const Access& place);
  static bool write(Version& version, const Write& write);
  bool is_safe(const Access& place) const;

  bool varies(graph::Size size) const;
  std::optional<graph::Size> step_of(graph::Size size) const;
  std::optional<graph::IndexMap> map_of(const Access& place) const;
  bool stays_behind(const Access& write, const Access& other) const;

  Value spread(Value x) const;
  Value add(Op op, graph::DType dtype, std::vector<Value> operands) const;
  Value choose(Value condition, Value a, Value b) const;

  const Outline& outline_;
  const graph::Graph& source_;
  Rewriter& rewriter_;
  const int loop_;
  const std::optional<Lanes> lanes_;
  const bool may_speculate_;  // No tensor is unspecified.

  std::unordered_map<NodeId, Value> values_;
  std::unordered_map<NodeId, Version> versions_;
  std::vector<Value> paths_;  // For each open If, whether it is reached.
  std::vector<Access> loads_;
  std::vector<Effect> effects_;
  bool has_checks_ = false;
};

}  // namespace dy2st::kernels::flow
