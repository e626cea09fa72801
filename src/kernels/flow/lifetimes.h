// Where in a script each value is made and read.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "kernels/flow/script.h"

namespace dy2st::kernels::flow {

class Lifetimes {
 public:
  // A condition and its value, without which a statement does not read an operand.
  using Guard = std::optional<std::pair<NodeId, bool>>;

  explicit Lifetimes(const Script& script);

  static Guard guard_of(const Statement& statement, size_t transfer);

  int birth(NodeId value) const { return values_[index(value)].birth; }  // A statement.
  int death(NodeId value) const;  // The last statement that needs it to be kept.

  int scope_of(NodeId value) const { return values_[index(value)].scope; }
  int closer(int scope) const { return spans_[scope].closer; }  // A statement.
  bool is_made_once(NodeId value) const { return loop_of(value) < 0; }
  bool is_made_in(NodeId value, int scope) const;

  // Whether, once the statement has read the value under this guard, nothing will read it again.
  bool is_last_use(NodeId value, int statement, const Guard& guard) const;

  // The If or Loop statement of the outermost scope that the value is read outside of, if any.
  std::optional<int> escapes(NodeId value) const;

 private:
  struct Use {
    int statement;
    Guard guard;
  };
  struct Value {
    int birth = 0, scope = 0;
    std::vector<Use> uses;  // In order.
  };
  struct Span {
    int opener = -1, closer = 0;  // Statements.
    std::optional<int> exit;      // The first End that is directly in it.
  };

  void add_kept_inputs(int end, const std::vector<int>& overwritten);
  const Scope& scope(int s) const { return script_.outline.scopes()[s]; }
  int loop_of(NodeId value) const { return scope(scope_of(value)).loop; }

  const Script& script_;
  std::vector<Value> values_;  // By node.
  std::vector<Span> spans_;    // By scope.
};

}  // namespace dy2st::kernels::flow
