#include "graph/autodiff/saving.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "graph/autodiff/copier.h"
#include "graph/repeats.h"

namespace dy2st::graph {
namespace {

// How far back the making of a value has gone: it is within one operator, at an operand of that, or
// within the operator that gave the operand.
enum class Reach { Own, Operand, Earlier };

class Choice {
 public:
  Choice(const Graph& graph, NodeId first, const std::function<bool(NodeId)>& is_at_hand,
         const std::function<bool(NodeId)>& may_change)
      : graph_(graph), first_(first), is_at_hand_(is_at_hand), may_change_(may_change) {}

  std::vector<NodeId> run(std::span<const NodeId> outputs) && {
    const auto is_forward = [&](NodeId id) { return id < first_ || is_about_forward_loop(id); };
    std::unordered_set<NodeId> late{first_};
    std::map<NodeId, bool> needed;  // And whether a product reads it, which needs it in memory.
    for (const NodeId id : closure(graph_, outputs, false, is_forward)) {
      bool is_late = id == first_ || graph_.scope(id) || info(graph_.op(id)).kind == Kind::Control;
      for_each_dependency(graph_, id, false,
                          [&](NodeId input) { is_late |= late.contains(input); });
      if (!is_late) continue;
      late.insert(id);
      for_each_dependency(graph_, id, false,
                          [&](NodeId input) { needed[input] |= reads_memory(id); });
    }
    for (const NodeId id : outputs) needed.try_emplace(id);
    for (const auto& [id, is_stored] : needed) {
      if (!late.contains(id)) provide(id, is_stored, Reach::Own);
    }
    return {saved_.begin(), saved_.end()};
  }

 private:
  // A Scatter that has a Grouping fuses with what makes its operands.
  bool reads_memory(NodeId id) const {
    return info(graph_.op(id)).kind == Kind::Product &&
           !(graph_.op(id) == Op::Scatter && graph_.inputs(id).size() > 3);
  }

  bool is_about_forward_loop(NodeId id) const {
    if (graph_.op(id) == Op::Bind) id = graph_.inputs(id)[0];
    return (graph_.op(id) == Op::Count || graph_.op(id) == Op::Trips) &&
           graph_.inputs(id)[0] < first_;
  }

  int64_t bytes_of(NodeId id) const {
    return element_count(graph_.shape(id)).hint() *
           static_cast<int64_t>(item_size(graph_.dtype(id)));
  }

  bool is_made_from_nothing(NodeId id) const {
    return info(graph_.op(id)).kind == Kind::Leaf && graph_.op(id) != Op::Input &&
           !graph_.scope(id);
  }
  bool only_renames(NodeId id) const {
    const Op op = graph_.op(id);
    return !graph_.scope(id) &&
           (op == Op::View || op == Op::Reshape || op == Op::Route || op == Op::Rule);
  }

  Reach behind(NodeId id, Reach reach) const {
    if (reach == Reach::Own) return graph_.op(id) == Op::Route ? Reach::Operand : reach;
    return only_renames(id) ? reach : Reach::Earlier;
  }

  // Whether a few pointwise steps make it from what is there anyway, or is much smaller.
  bool is_cheap(NodeId id, int64_t bytes, int& steps_left, Reach reach) const {
    constexpr int64_t kSmaller = 4;
    if (is_at_hand_(id)) return reach != Reach::Earlier || !may_change_(id);
    if (saved_.contains(id) || is_made_from_nothing(id)) return true;
    if (provided_.contains(id) && !only_renames(id)) return true;
    reach = behind(id, reach);
    if (only_renames(id)) return is_cheap(graph_.inputs(id)[0], bytes, steps_left, reach);
    if (kSmaller * bytes_of(id) <= bytes) return true;
    const Kind kind = info(graph_.op(id)).kind;
    if ((kind != Kind::Pointwise && kind != Kind::Compare) || graph_.scope(id)) return false;
    --steps_left;
    return steps_left >= 0 && std::ranges::all_of(graph_.inputs(id), [&](NodeId input) {
             return is_cheap(input, bytes, steps_left, reach);
           });
  }

  // Whether it is pointwise work on repeated rows, as a value on the edges of a graph is. However
  // many steps that takes, saving it would take far more memory than saving the rows.
  bool is_gathered(NodeId id, Reach reach) const {
    const Kind kind = info(graph_.op(id)).kind;
    const bool is_gather = repeats_rows(graph_, id);
    const bool keeps_rows = only_renames(id) || kind == Kind::Pointwise || kind == Kind::Compare ||
                            graph_.op(id) == Op::Concat;
    if (is_at_hand_(id) || graph_.scope(id) || !(is_gather || keeps_rows)) return false;
    if (const auto known = gathered_.find({id, reach}); known != gathered_.end())
      return known->second;
    const auto inputs =
        graph_.inputs(id).first(is_gather || only_renames(id) ? 1 : graph_.inputs(id).size());
    const auto has_rows = [&](NodeId input) { return is_gathered(input, behind(id, reach)); };
    const auto is_there = [&](NodeId input) {
      int steps_left = 0;
      return has_rows(input) ||
             is_cheap(input, is_gather ? INT64_MAX : bytes_of(id), steps_left, behind(id, reach));
    };
    const bool answer = (is_gather || std::ranges::any_of(inputs, has_rows)) &&
                        std::ranges::all_of(inputs, is_there);
    return gathered_[{id, reach}] = answer;
  }

  bool is_made_again(NodeId id, bool is_stored, Reach reach) const {
    if (is_at_hand_(id)) return false;
    if (is_made_from_nothing(id) || is_gathered(id, reach)) return true;
    int steps_left = is_stored ? 0 : 16;
    if (is_cheap(id, bytes_of(id), steps_left, reach) && bytes_of(id) > 0) return true;
    return only_renames(id) && 2 * bytes_of(id) > bytes_of(graph_.inputs(id)[0]);
  }

  void provide(NodeId id, bool is_stored, Reach reach) {
    if (provided_.contains(id)) return;
    if (is_made_again(id, is_stored, reach)) {
      for_each_dependency(graph_, id, false, [&](NodeId input) {
        provide(input, is_stored && only_renames(id), behind(id, reach));
      });
    } else {
      saved_.insert(id);
    }
    provided_.insert(id);
  }

  const Graph& graph_;
  NodeId first_;
  const std::function<bool(NodeId)>& is_at_hand_;
  const std::function<bool(NodeId)>& may_change_;
  std::unordered_set<NodeId> provided_;
  std::set<NodeId> saved_;
  mutable std::map<std::pair<NodeId, Reach>, bool> gathered_;
};

}  // namespace

std::vector<NodeId> values_to_save(const Graph& graph, NodeId first,
                                   std::span<const NodeId> outputs,
                                   const std::function<bool(NodeId)>& is_at_hand,
                                   const std::function<bool(NodeId)>& may_change) {
  return Choice(graph, first, is_at_hand, may_change).run(outputs);
}

}  // namespace dy2st::graph
