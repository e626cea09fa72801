#include "kernels/flow/flatten.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "kernels/flow/counts.h"
#include "kernels/flow/premises.h"
#include "kernels/flow/trip.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {
namespace {

using graph::Size;
using graph::Value;

constexpr int64_t kLeastTrips = 16;          // Fewer do not repay a kernel's call,
constexpr int64_t kLeastSymbolicTrips = 64;  // which costs more if this is only their bound.
constexpr int kCostPerStride = 10;           // The arithmetic that repays a gather.
constexpr int kMostSpeculatedCost = 30;      // About what a mispredicted branch loses.
constexpr size_t kMostNodes = 300;

struct Candidate {
  int loop;
  std::vector<NodeId> core, tail;  // Without the Carries. The tail starts at the Poll.
  int cost = 0, cost_in_branches = 0;
};

class Flattener {
 public:
  explicit Flattener(const Outline& outline) : outline_(outline), graph_(outline.graph()) {}

  std::optional<graph::Graph> run() {
    std::map<NodeId, Candidate> candidates;
    for (int s = 1; s < std::ssize(outline_.scopes()); ++s) {
      if (std::optional<Candidate> candidate = survey(s)) {
        candidates.emplace(outline_.scopes()[s].opener, std::move(*candidate));
      }
    }
    if (candidates.empty()) return std::nullopt;
    find_last_readers();
    may_speculate_ = are_all_specified();
    rewriter_.emplace(graph_);
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto found = candidates.find(static_cast<NodeId>(n));
      if (found == candidates.end()) {
        copy(static_cast<NodeId>(n));
        continue;
      }
      if (!vectorise(found->second)) copy_without_branches(found->second);
      n = index(outline_.scopes()[found->second.loop].closer);
    }
    if (!has_changed_) return std::nullopt;
    for (size_t n = 0; n < graph_.size(); ++n) {  // Outputs may name trivial merges.
      const NodeId same = outline_.resolve(static_cast<NodeId>(n));
      if (rewriter_->has(same)) rewriter_->replace(static_cast<NodeId>(n), (*rewriter_)[same].id);
    }
    return std::move(*rewriter_).finish();
  }

 private:
  int scope_of(NodeId id) const { return outline_.regions()[outline_.region(id)].scope; }
  bool is_live(NodeId id) const { return outline_.role(id) != Role::Dead; }
  bool is_inside(NodeId id, int loop) const { return outline_.contains(loop, outline_.region(id)); }

  std::optional<Candidate> survey(int loop) const {
    const Scope& scope = outline_.scopes()[loop];
    if (scope.loop != loop) return std::nullopt;
    Candidate candidate{loop};
    bool may_gain = false;
    for (size_t n = index(scope.opener) + 1; n < index(scope.closer); ++n) {
      const auto id = static_cast<NodeId>(n);
      const Op op = graph_.op(id);
      if (!is_live(id) || op == Op::Carry || !is_inside(id, loop)) continue;
      if (op == Op::Loop || candidate.core.size() > kMostNodes) return std::nullopt;
      if (op == Op::Poll || !candidate.tail.empty()) {
        candidate.tail.push_back(id);
        continue;
      }
      if (!outline_.is_scalar(id) && op != Op::Update && op != Op::Cond) return std::nullopt;
      candidate.core.push_back(id);
      may_gain |= op == Op::View || op == Op::Update || op == Op::If;
      const int cost = fusion::is_elementwise(op) ? fusion::cost_of(op) : 0;
      candidate.cost += cost;
      if (scope_of(id) != loop) candidate.cost_in_branches += std::max(cost, 1);
    }
    return may_gain ? std::optional(candidate) : std::nullopt;
  }

  void find_last_readers() {
    last_readers_.resize(graph_.size());
    const auto note = [&](NodeId id, size_t reader) {
      last_readers_[index(id)] = std::max(last_readers_[index(id)], reader);
    };
    for (const graph::Output& output : graph_.outputs)
      note(outline_.resolve(output.node), SIZE_MAX);
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      const auto operands = outline_.operands(id);
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool is_next = graph_.op(id) == Op::Carry && i == 1;
        const NodeId reader = is_next                     ? graph_.end_of(graph_.inputs(id)[0])
                              : graph_.op(id) == Op::Loop ? graph_.end_of(id)
                                                          : id;
        note(operands[i], index(reader));
      }
      for (const NodeId bind : outline_.binds(id)) note(bind, n);
    }
  }

  // Whether each tensor that a Cond or a Carry takes has been made by then.
  bool are_all_specified() const {
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (outline_.role(id) != Role::Merge || outline_.is_scalar(id)) continue;
      const auto operands = outline_.operands(id);
      const bool is_cond = graph_.op(id) == Op::Cond;
      for (const bool is_first : {true, false}) {
        Premises premises(outline_);
        premises.enter(scope_of(id));
        if (is_cond) premises.assume(operands[0], is_first);
        if (!is_cond && !is_first)
          premises.assume(outline_.operands(graph_.inputs(id)[0])[0], true);
        if (!premises.has_run(operands[operands.size() - (is_first ? 2 : 1)])) return false;
      }
    }
    return true;
  }

  void copy(NodeId id) {
    if (!is_live(id) || rewriter_->has(id)) return;
    const Op op = graph_.op(id);
    std::vector<NodeId> inputs;
    if (op == Op::While) {
      const NodeId opener = graph_.inputs(id)[0];
      inputs = {opener, outline_.operands(opener)[0]};
      for (const NodeId carry : outline_.carries(scope_of(id))) {
        inputs.insert(inputs.end(), {carry, outline_.operands(carry)[1]});
      }
    } else {
      for (const NodeId input : graph_.inputs(id)) inputs.push_back(outline_.resolve(input));
    }
    const NodeId made = rewriter_->copy(id, inputs);
    if (outline_.is_watched(id)) add_effect(rewriter_->graph(), Op::Watch, made);
  }

  std::optional<Size> size_of(NodeId id) const {
    if (graph_.op(id) == Op::Constant) return graph_.constant(id).bits;
    return graph_.op(id) == Op::SizeValue ? std::optional(graph_.size_value(id)) : std::nullopt;
  }

  // Whether the tail does nothing but pause.
  bool only_pauses(const Candidate& candidate) const {
    const std::vector<NodeId>& tail = candidate.tail;
    if (tail.empty()) return true;
    const auto is_in_pause = [&](NodeId id) { return scope_of(id) != candidate.loop; };
    return tail.size() > 3 && graph_.op(tail[1]) == Op::And &&
           outline_.operands(tail[1])[1] == tail[0] && graph_.op(tail[2]) == Op::If &&
           outline_.operands(tail[2])[0] == tail[1] &&
           std::all_of(tail.begin() + 3, tail.end(), is_in_pause);
  }

  // Takes out of the core each step of a Carry that only adds invariants, as version counters do.
  std::map<NodeId, std::pair<NodeId, int64_t>> take_tallies(const Candidate& candidate,
                                                            NodeId counter,
                                                            std::vector<NodeId>& core) const {
    std::map<NodeId, std::pair<NodeId, int64_t>> tallies;  // Each next's Carry, and its step.
    for (const NodeId carry : outline_.carries(candidate.loop)) {
      if (carry == counter || graph_.dtype(carry) != graph::DType::Int64) continue;
      const NodeId next = outline_.operands(carry)[1];
      std::vector<NodeId> steps;
      int64_t total = 0;
      NodeId id = next;
      for (; graph_.op(id) == Op::Add && scope_of(id) == candidate.loop;
           id = outline_.operands(id)[0]) {
        const NodeId step = outline_.operands(id)[1];
        if (graph_.op(step) != Op::Constant || graph_.constant(step).bits != 1) break;
        steps.push_back(id);
        ++total;
      }
      if (id != carry || !graph_.shape(carry).empty()) continue;
      tallies[next] = {carry, total};
      for (const NodeId step : steps) std::erase(core, step);
    }
    return tallies;
  }

  bool vectorise(const Candidate& candidate) {
    const std::optional<Count> count = count_of(outline_, candidate.loop);
    if (!count || count->step != 1 || !only_pauses(candidate)) return false;
    const std::optional<Size> first = size_of(outline_.operands(count->counter)[0]);
    const std::optional<Size> limit = size_of(count->limit);
    if (!first || !limit) return false;
    const Size trips = max(*limit - *first, 1);
    if (trips.bounds().most < (trips.is_constant() ? kLeastTrips : kLeastSymbolicTrips))
      return false;

    const Scope& scope = outline_.scopes()[candidate.loop];
    copy_leaves(scope, candidate.loop);
    std::vector<NodeId> core = candidate.core;
    const auto tallies = take_tallies(candidate, count->counter, core);
    const Trip::Lanes lanes{count->counter, graph_.size_value(count->bind), *first, trips};
    Trip trip(outline_, *rewriter_, candidate.loop, lanes, may_speculate_);
    if (!trip.follow(core) || !trip.are_lanes_independent() ||
        trip.strided_accesses() * kCostPerStride > candidate.cost) {
      return false;
    }
    std::set<NodeId> nexts;
    for (const NodeId carry : outline_.carries(candidate.loop))
      nexts.insert(outline_.operands(carry)[1]);
    std::vector<NodeId> outlasting;
    for (size_t n = index(scope.opener); n < index(scope.closer); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (!is_inside(id, candidate.loop) || last_readers_[n] <= index(scope.closer)) continue;
      const bool is_known = outline_.is_scalar(id)
                                ? trip.has_scalar(id) || tallies.contains(id)
                                : nexts.contains(id) && graph_.op(id) != Op::Carry;
      if (!is_known) return false;
      outlasting.push_back(id);
    }
    trip.add_effects();
    // Scalars first, since they may read what the Updates replace.
    std::ranges::partition(outlasting, [&](NodeId id) { return outline_.is_scalar(id); });
    for (const NodeId id : outlasting) {
      const auto tally = tallies.find(id);
      const Value value = tally == tallies.end()
                              ? trip.result(id)
                              : (*rewriter_)[outline_.operands(tally->second.first)[0]] +
                                    as_value(rewriter_->graph(), trips * tally->second.second);
      rewriter_->replace(id, value.id);
    }
    return has_changed_ = true;
  }

  // Those that are in no scope, and the first values that were named only once the loop was open.
  void copy_leaves(const Scope& scope, int loop) {
    for (size_t n = index(scope.opener) + 1; n < index(scope.closer); ++n) {
      if (!is_inside(static_cast<NodeId>(n), loop)) copy(static_cast<NodeId>(n));
    }
    for (const NodeId carry : outline_.carries(loop)) copy(outline_.operands(carry)[0]);
  }

  // Whether it depends on an element, or on a number that an earlier trip's branch has chosen. A
  // branch on a counter is easy to predict.
  bool depends_on_data(NodeId id, int loop, int depth = 6) const {
    if (!is_inside(id, loop) || depth == 0) return false;
    if (graph_.op(id) == Op::Carry) {
      return is_integer(graph_.dtype(id)) && graph_.op(outline_.operands(id)[1]) == Op::Cond;
    }
    return graph_.op(id) == Op::View ||
           std::ranges::any_of(outline_.operands(id), [&](NodeId operand) {
             return depends_on_data(operand, loop, depth - 1);
           });
  }

  void copy_without_branches(const Candidate& candidate) {
    const Scope& scope = outline_.scopes()[candidate.loop];
    copy_leaves(scope, candidate.loop);
    copy(scope.opener);
    for (const NodeId carry : outline_.carries(candidate.loop)) copy(carry);
    const auto is_if = [&](NodeId id) { return graph_.op(id) == Op::If; };
    const auto is_erratic = [&](NodeId id) {
      return is_if(id) && depends_on_data(outline_.operands(id)[0], candidate.loop);
    };
    const auto branches = std::ranges::find_if(candidate.core, is_if);
    std::for_each(candidate.core.begin(), branches, [&](NodeId id) { copy(id); });
    const std::span<const NodeId> rest(branches, candidate.core.end());
    Trip trip(outline_, *rewriter_, candidate.loop, std::nullopt, may_speculate_);
    if (candidate.cost_in_branches <= kMostSpeculatedCost &&
        std::ranges::any_of(rest, is_erratic) && trip.follow(rest)) {
      trip.add_effects();
      for (const NodeId id : rest) {
        if (last_readers_[index(id)] > index(rest.back()))
          rewriter_->replace(id, trip.result(id).id);
      }
      has_changed_ = true;
    } else {
      for (const NodeId id : rest) copy(id);
    }
    for (const NodeId id : candidate.tail) copy(id);
    copy(scope.closer);
  }

  const Outline& outline_;
  const graph::Graph& graph_;
  std::optional<Rewriter> rewriter_;
  std::vector<size_t> last_readers_;  // By node.
  bool may_speculate_ = false, has_changed_ = false;
};

}  // namespace

std::optional<graph::Graph> flatten_loops(const Outline& outline) {
  return Flattener(outline).run();
}

}  // namespace dy2st::kernels::flow
