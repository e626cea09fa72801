#include "kernels/flow/ranges.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "kernels/flow/rewriter.h"

namespace dy2st::kernels::flow {
namespace {

using graph::DType;
using graph::Formula;
using graph::Op;
using graph::Size;

constexpr int kDepth = 5;           // Of the arithmetic and logic that is looked through.
constexpr size_t kMostPairs = 200;  // That one proof of a difference visits.

constexpr int kMostWalks = 10;  // In search of ranges that hold in every trip.

// Both ends are included.
struct Range {
  bool operator==(const Range&) const = default;

  int64_t least = INT64_MIN, most = INT64_MAX;
};

Range operator&(Range a, Range b) { return {std::max(a.least, b.least), std::min(a.most, b.most)}; }
Range operator|(Range a, Range b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

// Of an Add, a Sub or a Mul. One that may wrap may be anything.
Range combine(Op op, Range a, Range b) {
  Range all{INT64_MAX, INT64_MIN};
  for (const int64_t x : {a.least, a.most}) {
    for (const int64_t y : {b.least, b.most}) {
      int64_t z = 0;
      const bool wraps = op == Op::Add   ? __builtin_add_overflow(x, y, &z)
                         : op == Op::Sub ? __builtin_sub_overflow(x, y, &z)
                                         : __builtin_mul_overflow(x, y, &z);
      if (wraps) return {};
      all = all | Range{z, z};
    }
  }
  return all;
}

// Of a cast to Int64.
Range range_of(DType from) {
  if (from == DType::Bool) return {0, 1};
  if (!is_integer(from) || item_size(from) == sizeof(int64_t)) return {};
  const int64_t count = int64_t{1} << 8 * item_size(from);
  return is_unsigned(from) ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

// Takes in `more`, in a few large steps. The middle one is as far as the recorder lets an int go.
Range widen(Range range, Range more) {
  constexpr int64_t kFar = (int64_t{1} << 62) - 1;
  if (more.least < -kFar || more.most > kFar) return {};
  if (more.least < range.least) range.least = more.least >= 0 ? 0 : -kFar;
  if (more.most > range.most) range.most = kFar;
  return range;
}

// What is known at one point of a walk through the graph.
class Knowledge {
 public:
  explicit Knowledge(const graph::Graph& graph) : graph_(graph), known_(graph.size()) {}

  void open_scope() { marks_.push_back(history_.size()); }
  void close_scope() {
    for (; history_.size() > marks_.back(); history_.pop_back()) {
      known_[index(history_.back().first)] = history_.back().second;
    }
    marks_.pop_back();
  }

  void assume(NodeId condition, bool value, int depth = kDepth) {
    const Op op = graph_.op(condition);
    const auto inputs = graph_.inputs(condition);
    if (depth == 0) return;
    if (op == Op::Not || op == (value ? Op::And : Op::Or)) {
      for (const NodeId input : inputs) assume(input, op == Op::Not ? !value : value, depth - 1);
    }
    if ((op != Op::Lt && op != Op::Le) || graph_.dtype(inputs[0]) != DType::Int64) return;
    const NodeId low = inputs[value ? 0 : 1], high = inputs[value ? 1 : 0];
    const int64_t gap = (op == Op::Lt) == value ? 1 : 0;
    const int64_t least = range(low).least, most = range(high).most;
    if (most > INT64_MIN) narrow(low, {INT64_MIN, most - gap});
    if (least < INT64_MAX) narrow(high, {least + gap, INT64_MAX});
  }

  void narrow(NodeId id, Range to, int depth = kDepth) {
    history_.emplace_back(id, known_[index(id)]);
    to = known_[index(id)] = known_[index(id)] & to;
    if (depth == 0) return;
    if (const std::optional<NodeId> same = bound_node(id)) return narrow(*same, to, depth - 1);
    // A wrapped index is x or x + n, and so x lies in or below its range.
    const auto inputs = graph_.inputs(id);
    if (graph_.op(id) != Op::Where || graph_.op(inputs[1]) != Op::Add) return;
    const auto terms = graph_.inputs(inputs[1]);
    if (terms[0] != inputs[2] && terms[1] != inputs[2]) return;
    const Range other = range(terms[terms[0] == inputs[2] ? 1 : 0]);
    narrow(inputs[2], to | combine(Op::Sub, to, other), depth - 1);
  }

  std::optional<bool> truth(NodeId condition, int depth = kDepth) const {
    const Op op = graph_.op(condition);
    const auto inputs = graph_.inputs(condition);
    if (op == Op::Constant) return graph_.constant(condition).bits != 0;
    if (depth == 0) return std::nullopt;
    if (op == Op::Not) {
      const std::optional<bool> value = truth(inputs[0], depth - 1);
      return value ? std::optional(!*value) : std::nullopt;
    }
    if (op == Op::And || op == Op::Or) {
      const std::optional<bool> a = truth(inputs[0], depth - 1), b = truth(inputs[1], depth - 1);
      if (a == (op == Op::Or) || b == (op == Op::Or)) return op == Op::Or;
      return a && b ? a : std::nullopt;
    }
    if (graph::info(op).kind != graph::Kind::Compare || graph_.dtype(inputs[0]) != DType::Int64) {
      return std::nullopt;
    }
    const Range a = range(inputs[0], depth - 1), b = range(inputs[1], depth - 1);
    if (op == Op::Eq || op == Op::Ne) {
      std::set<std::pair<NodeId, NodeId>> supposed;
      const bool differ =
          a.most < b.least || b.most < a.least || never_meet(inputs[0], inputs[1], supposed);
      return differ ? std::optional(op == Op::Ne) : std::nullopt;
    }
    if (op == Op::Lt ? a.most < b.least : a.most <= b.least) return true;
    if (op == Op::Lt ? a.least >= b.most : a.least > b.most) return false;
    return std::nullopt;
  }

  // Of an Int64 scalar.
  Range range(NodeId id, int depth = kDepth) const {
    const Op op = graph_.op(id);
    const Range known = known_[index(id)];
    if (op == Op::Constant) return {graph_.constant(id).bits, graph_.constant(id).bits};
    if (depth == 0) return known;
    const auto of_input = [&](size_t i) { return range(graph_.inputs(id)[i], depth - 1); };
    switch (op) {
      case Op::SizeValue: return known & range(graph_.size_value(id), depth - 1);
      case Op::Add:
      case Op::Sub:
      case Op::Mul: return known & combine(op, of_input(0), of_input(1));
      case Op::ShiftRight: {
        const Range x = of_input(0), count = of_input(1);
        if (count.least != count.most || count.least < 0 || count.least > 63) return known;
        return known & Range{x.least >> count.least, x.most >> count.least};
      }
      case Op::And: {
        const Range mask = of_input(1);
        return mask.least >= 0 ? known & Range{0, mask.most} : known;
      }
      case Op::Cast: return known & range_of(graph_.dtype(graph_.inputs(id)[0]));
      case Op::Cond:
      case Op::Where: return known & (of_input(1) | of_input(2));
      case Op::Carry: return graph_.next_of(id) == id ? known & of_input(1) : known;
      default: return known;
    }
  }

  void suppose(NodeId carry, Range range) { known_[index(carry)] = range; }  // In every scope.

 private:
  // The node whose value a SizeValue of a bare symbol is.
  std::optional<NodeId> bound_node(NodeId id) const {
    return graph_.op(id) == Op::SizeValue ? bound_node(graph_.size_value(id)) : std::nullopt;
  }

  std::optional<NodeId> bound_node(Size size) const {
    if (size.is_known_at_entry()) return std::nullopt;
    const Formula formula = formula_of(size);
    if (formula.form != Formula::Form::Symbol) return std::nullopt;
    return graph_.inputs(graph_.bind_of(formula.symbol).value())[0];
  }

  Range range(Size size, int depth) const {
    const Range bounds{size.bounds().least, size.bounds().most};
    if (size.is_known_at_entry()) return bounds;
    if (const std::optional<NodeId> node = bound_node(size)) return bounds & range(*node, depth);
    const Formula formula = formula_of(size);
    if (depth == 0 ||
        (formula.form != Formula::Form::Sum && formula.form != Formula::Form::Product)) {
      return size.surely_fits() ? bounds : Range();
    }
    const Range parts = combine(formula.form == Formula::Form::Sum ? Op::Add : Op::Mul,
                                range(formula.left, depth - 1), range(formula.right, depth - 1));
    return size.surely_fits() ? bounds & parts : parts;
  }

  // Proves by induction over the trips that two values differ, as the tags of two arrays do in a
  // loop that exchanges them.
  bool never_meet(NodeId a, NodeId b, std::set<std::pair<NodeId, NodeId>>& supposed) const {
    if (a < b) std::swap(a, b);
    if (a == b || supposed.size() > kMostPairs) return false;
    const auto is_merge = [&](NodeId id) {
      return graph_.op(id) == Op::Cond || graph_.op(id) == Op::Carry;
    };
    if (graph_.op(a) == Op::Constant) std::swap(a, b);
    if (!is_merge(a))
      return graph_.op(a) == Op::Constant && graph_.op(b) == Op::Constant &&
             graph_.attrs(a)[0] != graph_.attrs(b)[0];
    if (!supposed.emplace(a, b).second) return true;
    const auto ways = [&](NodeId id) {
      const auto inputs = graph_.inputs(id);
      return std::pair(inputs[1], graph_.op(id) == Op::Cond ? inputs[2] : graph_.next_of(id));
    };
    const NodeId chooser = graph_.inputs(a)[0];
    const bool go_together = graph_.op(b) == graph_.op(a) && graph_.inputs(b)[0] == chooser;
    // A Carry's next is from the trip before, in which `b` must have been the same.
    if (!go_together && graph_.op(a) == Op::Carry && graph_.op(b) != Op::Constant && b > chooser) {
      return false;
    }
    const auto [a1, a2] = ways(a);
    const auto [b1, b2] = go_together ? ways(b) : std::pair(b, b);
    return never_meet(a1, b1, supposed) && never_meet(a2, b2, supposed);
  }

  const graph::Graph& graph_;
  std::vector<Range> known_;  // By node.
  std::vector<std::pair<NodeId, Range>> history_;
  std::vector<size_t> marks_;
};

// Each node that is sure to equal one of its operands, and that. A Check that is sure to pass is
// paired with itself.
using Folds = std::map<NodeId, NodeId>;
using Ranges = std::map<NodeId, Range>;  // Of the Carries that are Int64 scalars.

struct Walk {
  Folds folds;
  Ranges reached;     // The first and next values, if each trip starts within what was supposed.
  bool holds = true;  // They are within that too, and so by induction the folds are right.
};

// Calls `visit(carry, next)` for the Int64 scalars that a loop carries.
template <typename Visit>
void for_each_integer(const graph::Graph& graph, NodeId closer, const Visit& visit) {
  const auto inputs = graph.inputs(closer);
  for (size_t i = 2; i < inputs.size(); i += 2) {
    if (graph.dtype(inputs[i]) == DType::Int64 && graph.shape(inputs[i]).empty()) {
      visit(inputs[i], inputs[i + 1]);
    }
  }
}

// Widens `supposed` where it does not hold. Without it, nothing is supposed of Carries.
Walk walk(const graph::Graph& graph, const std::vector<bool>& is_live, Ranges* supposed) {
  Knowledge knowledge(graph);
  Walk result;
  Folds& folds = result.folds;
  const auto enter = [&](NodeId carry, NodeId) {
    const Range first = result.reached[carry] = knowledge.range(graph.inputs(carry)[1]);
    Range& range = supposed->try_emplace(carry, first).first->second;
    if ((range | first) != range) range = widen(range, first);
    knowledge.suppose(carry, range);
  };
  const auto repeat = [&](NodeId carry, NodeId id) {
    const Range next = knowledge.range(id);
    result.reached[carry] = result.reached[carry] | next;
    Range& range = supposed->at(carry);
    if ((range | next) == range) return;
    range = widen(range, next);
    result.holds = false;
  };
  for (size_t n = 0; n < graph.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    const Op op = graph.op(id);
    const auto inputs = graph.inputs(id);
    if (!is_live[n]) continue;
    if (op == Op::Loop && supposed != nullptr) for_each_integer(graph, graph.end_of(id), enter);
    if (op == Op::While && supposed != nullptr) {
      if (graph.shape(inputs[1]).empty()) knowledge.assume(inputs[1], true);
      for_each_integer(graph, id, repeat);
    }
    if (op == Op::If || op == Op::Loop) knowledge.open_scope();
    if (op == Op::EndIf || op == Op::While) knowledge.close_scope();
    if (inputs.empty() || !graph.shape(inputs[0]).empty()) continue;
    if (op == Op::Check && knowledge.truth(inputs[0]) == true) {
      folds[id] = id;
    } else if (op == Op::If || op == Op::Check) {
      knowledge.assume(inputs[0], true);
    } else if (op == Op::Bind) {
      const auto [least, most] = graph.size_value(id).bounds();
      knowledge.narrow(inputs[0], {least, most});
    } else if (op == Op::Cond || op == Op::Where) {
      const std::optional<bool> picks_first = knowledge.truth(inputs[0]);
      const NodeId picked = inputs[picks_first == true ? 1 : 2];
      if (!picks_first || !identical(graph.shape(picked), graph.shape(id))) continue;
      folds[id] = picked;
      if (graph.dtype(id) == DType::Int64) knowledge.narrow(id, knowledge.range(picked), 0);
    } else if (op == Op::And && graph.dtype(id) == DType::Bool) {
      if (knowledge.truth(inputs[0]) == true) folds[id] = inputs[1];
      if (knowledge.truth(inputs[1]) == true) folds[id] = inputs[0];
    }
  }
  return result;
}

Folds find_folds(const graph::Graph& graph, const std::vector<bool>& is_live) {
  Ranges supposed;
  for (int walks = 0; walks < kMostWalks; ++walks) {
    Walk wide = walk(graph, is_live, &supposed);
    if (!wide.holds) continue;
    if (wide.reached == supposed) return std::move(wide.folds);
    // Widening overshoots. What was reached is proved already, whatever this walk finds.
    return walk(graph, is_live, &wide.reached).folds;
  }
  return walk(graph, is_live, nullptr).folds;
}

}  // namespace

std::optional<graph::Graph> fold_by_ranges(const graph::Graph& graph) {
  const std::vector<bool> is_live = live_nodes(graph);
  const Folds folds = find_folds(graph, is_live);
  if (folds.empty()) return std::nullopt;
  Rewriter rewriter(graph);
  for (size_t n = 0; n < graph.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (const auto fold = folds.find(id); fold == folds.end()) {
      if (is_live[n]) rewriter.copy(id);
    } else if (fold->second != id) {
      rewriter.replace(id, rewriter[fold->second].id);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace dy2st::kernels::flow
