#include "graph/autodiff/sweep.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/autodiff/marks.h"
#include "graph/autodiff/primitives.h"
#include "graph/autodiff/replay.h"
#include "graph/autodiff/shares.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

using Pending = std::map<NodeId, Shares>;

// A scope that is being gone through backwards, or the top level.
struct Level {
  std::optional<NodeId> scope;
  Pending inside, outside;
};

// The gradient of a Carry, which the backward loop carries the other way.
struct Returning {
  NodeId carry, next;
  Value value, reached;
  bool is_zeroed;
  std::vector<std::pair<size_t, Value>> sizes;  // The axes that vary, and their Carries.
};

class Sweep {
 public:
  Sweep(Flow& flow, std::span<const Value> targets, bool passes_targets)
      : flow_(flow), graph_(flow.graph()), passes_targets_(passes_targets) {
    for (const Value target : targets) targets_.insert(target.id);
  }

  Gradients run(std::span<const Seed> seeds, std::span<const Value> targets) && {
    std::vector<NodeId> outputs;
    for (const Seed& seed : seeds) outputs.push_back(seed.output.id);
    find_active(outputs);
    Level top;
    for (const Seed& seed : seeds) give(top, seed.output.id, {seed.gradient, flow_.reached({})});
    go_through(top);

    Gradients found{.labels = std::move(labels_)};
    std::ranges::sort(found.labels);
    found.labels.erase(std::ranges::unique(found.labels).begin(), found.labels.end());
    for (const Value target : targets) {
      const auto shares = arrived_.find(target.id);
      found.of_targets.push_back(shares == arrived_.end()
                                     ? std::nullopt
                                     : std::optional(total_of(target.id, shares->second)));
    }
    return found;
  }

 private:
  Value value(NodeId id) const { return {&graph_, id}; }
  Value zeros_like(NodeId id) const { return zeros(graph_, graph_.dtype(id), graph_.shape(id)); }
  bool is_active(NodeId id) const { return active_.contains(id); }
  bool stops_at(NodeId id) const {
    return carries_.contains(id) || (!passes_targets_ && targets_.contains(id));
  }

  // Adds the nodes that lie between the outputs and a target.
  void find_active(std::span<const NodeId> outputs) {
    std::unordered_multimap<NodeId, NodeId> readers;
    std::vector<NodeId> waiting, found;
    const auto meet = [&](NodeId id) {
      if (is_active(id) || targets_.contains(id)) found.push_back(id);
      if (seen_.insert(id).second && !stops_at(id)) waiting.push_back(id);
    };
    std::ranges::for_each(outputs, meet);
    while (!waiting.empty()) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      for_each_receiver(graph_, id, [&](NodeId input) {
        readers.emplace(input, id);
        meet(input);
      });
    }
    while (!found.empty()) {
      const NodeId id = found.back();
      found.pop_back();
      active_.insert(id);
      const auto [first, end] = readers.equal_range(id);
      for (auto reader = first; reader != end; ++reader) found.push_back(reader->second);
      readers.erase(first, end);
    }
  }

  void give(Level& level, NodeId id, Share share) {
    if (!is_active(id)) return;
    const bool is_inside = !level.scope || (lies_in(graph_, id, *level.scope) && !stops_at(id));
    (is_inside ? level.inside : level.outside)[id].push_back(std::move(share));
  }

  Gradient total_of(NodeId id, const Shares& shares) {
    return {added(flow_, zeros_like(id), shares), any_reached(flow_, shares)};
  }

  void go_through(Level& level) {
    while (!level.inside.empty()) {
      const NodeId id = level.inside.rbegin()->first;
      std::optional<NodeId> scope;
      for (auto around = graph_.scope(id); around != level.scope; around = graph_.scope(*around)) {
        scope = around;
      }
      if (!scope) {
        pass_on(level, id, std::move(level.inside.extract(id).mapped()));
        continue;
      }
      Pending seeds;
      for (auto at = level.inside.upper_bound(*scope); at != level.inside.end();) {
        const auto entry = at++;
        if (lies_in(graph_, entry->first, *scope)) seeds.insert(level.inside.extract(entry));
      }
      if (graph_.op(*scope) == Op::If) {
        through_branch(level, {scope, std::move(seeds)});
      } else {
        through_loop(level, *scope, std::move(seeds));
      }
    }
  }

  void pass_on(Level& level, NodeId id, Shares shares) {
    const Op op = graph_.op(id);
    const std::span<const NodeId> inputs = graph_.inputs(id);
    if (targets_.contains(id)) {
      if (level.scope) throw NotDifferentiable{"a gradient is wanted inside a branch or a loop"};
      std::ranges::copy(shares, std::back_inserter(arrived_[id]));
      if (!passes_targets_ || op != Op::Route ||
          std::ranges::none_of(inputs.subspan(1), [&](NodeId one) { return is_active(one); })) {
        return;
      }
    }
    if (op == Op::Route) {
      if (graph_.attrs(id)[0] != kNoLabel) labels_.push_back(graph_.attrs(id)[0]);
      const Value reached = any_reached(flow_, shares);
      for (const NodeId other : inputs.subspan(2)) give(level, other, {zeros_like(other), reached});
      for (Share& share : shares) give(level, inputs[1], std::move(share));
      return;
    }
    const auto [gradient, reached] = total_of(id, shares);
    if (op == Op::Cond) {
      give(level, inputs[1], {gradient, reached & value(inputs[0]), false});
      return give(level, inputs[2], {gradient, reached & ~value(inputs[0]), false});
    }
    // Zero times infinity would be NaN, where eager never comes.
    const bool needs_mask = !is_true(reached) && info(op).kind != Kind::Movement && op != Op::Add;
    const auto takes = [&](NodeId input, Value share, std::optional<IndexMap> place) {
      if (needs_mask) {
        // Where fuses, but only Cond tells a second derivative that the path is not taken.
        const Value nothing = constant_like(share, 0);
        share = route(where(reached, share, nothing), cond(reached, share, nothing), kNoLabel);
      }
      give(level, input, {share, reached, true, std::move(place)});
    };
    pass_back(value(id), gradient, {[&](NodeId input) { return is_active(input); }, takes});
  }

  void through_branch(Level& outer, Level branch) {
    const Value condition = value(graph_.inputs(*branch.scope)[0]);
    flow_.open_if(condition);
    go_through(branch);
    flow_.close_if();
    for (auto& [id, shares] : branch.outside) {
      for (Share& share : shares)
        give(outer, id, {share.value, condition & share.reached, false, std::move(share.place)});
    }
  }

  // What the last trip gave to later readers is often the next of a Carry. Its gradient is then the
  // first that is carried back.
  Returning first_of(NodeId carry, NodeId loop, Pending& seeds) {
    NodeId next = graph_.next_of(carry);
    while (!seeds.contains(next) && graph_.op(next) == Op::Route &&
           graph_.inputs(next).size() == 2 && graph_.inputs(next)[0] == graph_.inputs(next)[1]) {
      next = graph_.inputs(next)[0];
    }
    if (seeds.contains(next) && graph_.scope(next) == loop) {
      const auto [total, reached] = total_of(next, seeds.extract(next).mapped());
      return {carry, next, total, reached, true};
    }
    Shape shape = shape_of(value(carry));
    const auto varies = [&](Size size) { return varies_in(graph_, size, loop); };
    const bool has_one_shape = std::ranges::none_of(shape, varies);
    std::ranges::replace_if(shape, varies, 0);
    return {carry, graph_.next_of(carry), zeros(graph_, graph_.dtype(carry), shape),
            ~flow_.reached({}), has_one_shape};
  }

  void carry_back(Returning& one, NodeId loop, std::span<const Value> first_sizes) {
    Shape shape = shape_of(value(one.carry));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!varies_in(graph_, shape[axis], loop)) continue;
      one.sizes.emplace_back(axis, flow_.carry(first_sizes[axis], {}));
      shape[axis] = as_size(one.sizes.back().second, shape[axis].hint(), 0, int64_t{1} << 48);
    }
    one.value = flow_.carry(one.value, shape);
    one.reached = flow_.carry(one.reached, {});
  }

  void through_loop(Level& outer, NodeId loop, Pending seeds) {
    std::vector<Returning> returning;
    std::vector<std::vector<Value>> first_sizes;
    for (size_t i = index(loop); i < index(graph_.end_of(loop)); ++i) {
      const NodeId id{static_cast<uint32_t>(i)};
      if (!is_active(id)) continue;
      // A sum over the trips starts from zeros that are there before the loop.
      for_each_receiver(graph_, id, [&](NodeId input) {
        if (input < loop && is_active(input)) zeros_like(input);
      });
      if (graph_.op(id) != Op::Carry || graph_.scope(id) != loop || graph_.next_of(id) == id)
        continue;
      first_sizes.emplace_back();
      for (const Size size : returning.emplace_back(first_of(id, loop, seeds)).value.shape())
        first_sizes.back().push_back(as_value(graph_, size));
    }
    std::vector<NodeId> roots;
    for (const auto& [id, shares] : seeds) roots.push_back(id);
    for (const Returning& one : returning) roots.insert(roots.end(), {one.carry, one.next});

    Replay replay(flow_, loop, roots);
    Level trip{flow_.markers().back()};
    for (const Returning& one : returning) {
      carries_.insert(replay[one.carry].id);
      active_.insert(replay[one.carry].id);
    }
    for (NodeId& root : roots) root = replay[root].id;
    find_active(roots);
    for (auto& [id, shares] : seeds) {
      for (Share& share : shares) {
        give(trip, replay[id].id,
             {share.value, replay.is_last_trip() & share.reached, false, std::move(share.place)});
      }
    }
    for (size_t i = 0; i < returning.size(); ++i) {
      Returning& one = returning[i];
      carry_back(one, loop, first_sizes[i]);
      give(trip, replay[one.next].id, {one.value, one.reached, one.is_zeroed});
    }
    go_through(trip);

    std::vector<std::pair<NodeId, Gradient>> leaving;
    for (const Returning& one : returning) {
      const Value start = replay[one.carry];
      const Gradient total = total_of(start.id, trip.outside[start.id]);
      trip.outside.erase(start.id);
      flow_.set_next(one.value, total.value);
      flow_.set_next(one.reached, total.reached);
      for (const auto& [axis, size] : one.sizes)
        flow_.set_next(size, as_value(graph_, start.shape()[axis]));
      leaving.emplace_back(graph_.inputs(one.carry)[1], total);
    }
    for (const auto& [id, shares] : trip.outside)
      leaving.emplace_back(id, sum_over_trips(id, shares));
    replay.close();
    for (const auto& [id, total] : leaving) give(outer, id, {total.value, total.reached});
  }

  Gradient sum_over_trips(NodeId id, const Shares& shares) {
    const Value nothing = zeros_like(id);
    if (lies_in(graph_, nothing.id, flow_.markers().back()))
      throw NotDifferentiable{"a loop reads a tensor whose size is not known before it"};
    const Value before = flow_.carry(nothing, shape_of(nothing));
    const Value was_reached = flow_.carry(~flow_.reached({}), {});
    const Gradient after{added(flow_, before, shares), was_reached | any_reached(flow_, shares)};
    flow_.set_next(before, after.value);
    flow_.set_next(was_reached, after.reached);
    return after;
  }

  Flow& flow_;
  Graph& graph_;
  bool passes_targets_;
  std::unordered_set<NodeId> targets_, seen_, active_;
  std::unordered_set<NodeId> carries_;  // As replayed trips have them.
  Pending arrived_;
  std::vector<int64_t> labels_;
};

}  // namespace

Gradients differentiate(Flow& flow, std::span<const Seed> seeds, std::span<const Value> targets,
                        bool passes_targets) {
  require(flow.depth() == 0, "a gradient is taken inside a scope");
  return Sweep(flow, targets, passes_targets).run(seeds, targets);
}

}  // namespace dy2st::graph
