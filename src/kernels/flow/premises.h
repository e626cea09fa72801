// What follows from knowing the values of some Bool scalars.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "kernels/flow/outline.h"

namespace dy2st::kernels::flow {

class Premises {
 public:
  explicit Premises(const Outline& outline) : outline_(outline) {}

  void assume(NodeId condition, bool value) { assume(condition, value, kDepth); }
  void enter(int scope);  // Assumes the conditions of the Ifs that it is or lies in.

  std::optional<bool> value_of(NodeId condition) const { return value_of(condition, kDepth); }
  bool rules_out(int scope) const;  // Whether one of those conditions is false.
  bool has_run(NodeId id) const;    // Whether all those of the node's scope are true.

 private:
  static constexpr int kDepth = 6;  // Of the logic that is looked through.

  void assume(NodeId condition, bool value, int depth);
  std::optional<bool> value_of(NodeId condition, int depth) const;
  std::optional<NodeId> condition_of(int scope) const;

  const Outline& outline_;
  std::vector<std::pair<NodeId, bool>> known_;
};

}  // namespace dy2st::kernels::flow
