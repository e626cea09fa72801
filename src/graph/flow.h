// Builds branches and loops, and threads mutable variables through them.
//
// The graph stays one array. Marker nodes group the nodes between them into scopes, which nest:
//
//   If(p) ... EndIf                  runs its nodes only if p.
//   Loop ... While(again, nexts)     runs its nodes, and then once more for as long as `again`.
//
// A node may read any earlier node, even one in a scope that has ended. It gets that node's value
// in the last trip of each loop that has ended, and an unspecified value if the node did not run
// then. The same goes for the inner symbol of a Bind. Only four things may meet an unspecified
// value: Cond, which looks at the operand that it picks and at nothing else, and may pass it on;
// the `next` of a Carry; pointwise work on scalars, where false And anything is false; and a scalar
// output that is handed over.
//
// Cond(p, a, b) is a if p, else b. A Carry is its first value in the first trip, and after that
// what the While names as its next. It belongs to the head of its loop, wherever in the loop it
// lies. Both state their own shape, which at run time is that of the value they take; in canonical
// form the shapes may differ, which is how a tensor grows.
//
// Check fails the whole run, if it is reached. Exit ends the run with outputs of its own. Poll is
// true when the host wants a loop to stop, and false at nearly every trip. A loop runs only if
// something needs it: a value, a Check or an Exit. Nothing in an abandoned scope is live.
#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

Value cond(Value condition, Value a, Value b, const Shape& shape);
inline Value cond(Value condition, Value a, Value b) {
  return cond(condition, a, b, {a.shape().begin(), a.shape().end()});
}

class Flow {
 public:
  enum class Variable : uint32_t {};
  using Moment = uint32_t;

  explicit Flow(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  size_t depth() const { return scopes_.size(); }  // How many scopes are open.
  std::vector<NodeId> markers() const {            // Theirs, outermost first.
    std::vector<NodeId> all(scopes_.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = scopes_[i].marker.id;
    return all;
  }

  void open_if(Value condition);
  void close_if();
  // For an If that no run comes out of, since it ends in an Exit or in a Check that fails.
  void close_dead_end();

  void open_loop();
  // A Carry of the innermost loop. Without set_next, it keeps its first value.
  Value carry(Value first, const Shape& shape);
  void set_next(Value carry, Value next);
  Value poll();
  void close_loop(Value again);

  // Closes all but the outermost `depth` scopes as if they had never been opened. Of what was made
  // in them, only leaves without inner symbols may still be used.
  void abandon(size_t depth);

  // The conditions of the open Ifs. Their conjunction tells whether this point was reached, but
  // like any value it is unspecified outside the Ifs in which it is made: so make it where it is
  // needed.
  std::vector<Value> path() const;
  Value reached(std::span<const Value> path) const;

  // Adds an Exit, and returns its position in Graph::exits. The caller fills that in at any time.
  size_t exit();

  // A variable keeps its dtype and shape. One that is declared as old is taken to have had its
  // value since before any scope was opened; that value must be a leaf.
  Variable declare(Value value, bool is_old = false);
  Value get(Variable variable);
  void set(Variable variable, Value value);

  // Inside a loop, what a variable held is known only once the loop is closed, since a later part
  // of the trip may set it. Gives nothing if it had not been declared.
  Moment now() { return ++clock_; }
  std::optional<Value> value_at(Moment moment, Variable variable) const;

 private:
  struct Version {
    Moment since;
    Value value;
  };
  struct Change {
    Variable variable;
    Value before;  // In a loop, its Carry.
  };
  struct Next {
    Moment since;
    NodeId carry, value;
  };
  struct Scope {
    Value marker;
    Moment opened;
    size_t known_facts;  // Those about inner symbols that are assumed in it end with it.
    std::vector<Change> changes;
    std::vector<Next> nexts;
  };

  bool is_loop(const Scope& scope) const { return graph_.op(scope.marker.id) == Op::Loop; }
  Value mark(Op op, std::span<const NodeId> inputs, bool has_serial);
  Value carry_in(Scope& loop, Value first, const Shape& shape);
  std::vector<Version>& versions(Variable variable);
  Value bring_into(size_t depth, Variable variable);  // Into that many of the open scopes.
  void open(Value marker);
  Scope close(Op op, std::span<const NodeId> inputs, bool is_abandoned = false);
  Scope end_if();

  Graph& graph_;
  std::vector<Scope> scopes_;
  std::vector<std::vector<Version>> variables_;
  Moment clock_ = 0;
};

}  // namespace dy2st::graph
