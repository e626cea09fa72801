// Copies nodes to another graph, or to the end of their own, and folds them afresh.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

// What the roots depend on, themselves included, in order. It leaves out the nodes at which `stops`
// is true, and asks once for each.
std::vector<NodeId> closure(const Graph& graph, std::span<const NodeId> roots, bool has_gradients,
                            const std::function<bool(NodeId)>& stops);

// The same elements, under sizes that are equal to theirs whenever this runs. It assumes nothing.
Value renamed(Value x, std::span<const Size> shape);

// The target's symbols are the current ones. If the source has others, each of those that no copied
// Bind defines has to be renamed before it is met.
class Copier {
 public:
  Copier(const Graph& source, Graph& target) : source_(source), target_(target) {}

  void replace(NodeId id, Value by) { copies_[id] = by.id; }
  void rename(SymbolId symbol, Size size);
  bool has(NodeId id) const { return copies_.contains(id); }

  // Within one graph, a node that was not copied stands for itself.
  Value operator[](NodeId id);
  Size size(Size of_source);
  Shape shape(std::span<const Size> of_source);

  // In the source's order. A While leaves out the Carries that were not copied, and also names
  // `more_nexts`.
  Value copy(NodeId id, std::span<const NodeId> more_nexts = {});

 private:
  bool is_within_one_graph() const { return &source_ == &target_; }
  bool shares_symbols() const { return source_.symbols() == target_.symbols(); }
  std::vector<int64_t> attributes_for(NodeId id);
  Value make(NodeId id, std::span<const Value> operands);

  const Graph& source_;
  Graph& target_;
  std::unordered_map<NodeId, NodeId> copies_;
  std::unordered_map<SymbolId, Size> symbols_;
  std::unordered_map<int64_t, Size> sizes_;
};

}  // namespace dy2st::graph
