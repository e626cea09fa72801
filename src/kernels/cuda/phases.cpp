// Each node goes to the first phase that needs it. So random draws come before all the kernels,
// which then fuse as if there were none.
#include "kernels/cuda/phases.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/builder.h"

namespace dy2st::kernels::cuda {
namespace {

using graph::Graph;
using graph::NodeId;
using graph::Op;
using Place = Phases::Place;

constexpr size_t kNever = SIZE_MAX;

class Divider {
 public:
  Divider(const Graph& graph, const Residence& residence)
      : graph_(graph), residence_(residence), facts_(graph.size()) {}

  Phases run() && {
    survey();
    made_.phases.resize(calls_.size() + 1);
    roots_.resize(made_.phases.size());
    for (size_t p = 0; p < calls_.size(); ++p) add_call(p);
    add_end();
    find_phases();
    for (size_t p = 0; p < made_.phases.size(); ++p) build_phase(p);
    build_host();
    return std::move(made_);
  }

 private:
  struct Facts {
    bool needs_device = false, reads_host = false;
    size_t first = kNever, last = 0;  // The phases that need it.
    std::optional<Place> place;       // On the device.
  };

  // A Check, or a value with a buffer.
  struct Root {
    NodeId node;
    std::optional<Place> place;
    int overwrites = -1;
  };

  Facts& facts(NodeId id) { return facts_[index(id)]; }
  graph::Size bytes_of(NodeId id) const {
    return element_count(graph_.shape(id)) * item_size(graph_.dtype(id));
  }
  bool is_scalar(NodeId id) const { return identical(element_count(graph_.shape(id)), 1); }
  bool is_hosts(NodeId id) {
    return facts(id).reads_host && !facts(id).needs_device && is_scalar(id);
  }

  // Each phase that reads it makes it again.
  bool is_free(NodeId id) {
    const Op op = graph_.op(id);
    return !is_given(id) && (op == Op::View || op == Op::Reshape || graph_.inputs(id).empty());
  }
  bool is_given(NodeId id) {
    return graph_.op(id) == Op::Input || graph_.op(id) == Op::Result || is_hosts(id);
  }

  void survey() {
    const std::vector<bool> is_live = live_nodes(graph_);
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      const Op op = graph_.op(id);
      Facts& own = facts(id);
      for (const NodeId input : graph_.inputs(id)) {
        own.needs_device |= facts(input).needs_device;
        own.reads_host |= facts(input).reads_host;
      }
      if (op == Op::Input) {
        const auto position = static_cast<size_t>(graph_.attrs(id)[0]);
        own.reads_host = residence_.parameters.has(position);
        own.needs_device = !own.reads_host;
        if (own.needs_device) own.place = {Place::Kind::Buffer, position};
      }
      if (!is_live[n]) continue;
      if (op == Op::Call) calls_.push_back(id), own.needs_device = true;
      if (op == Op::Check) checks_.push_back(id);
      if (op != Op::Result) continue;
      const NodeId call = graph_.inputs(id)[0];
      own.place = {Place::Kind::Result, made_.results.size()};
      results_of_[call].push_back(made_.results.size());
      made_.results.push_back(
          {static_cast<size_t>(graph_.attrs(call)[0]), static_cast<size_t>(graph_.attrs(id)[0])});
    }
  }

  size_t host_output(NodeId id) {
    const auto [found, is_new] = host_outputs_.try_emplace(id, host_roots_.size());
    if (is_new) host_roots_.push_back(id);
    return found->second;
  }

  Place add_stored(NodeId id) {
    made_.stored.push_back(bytes_of(id));
    return {Place::Kind::Stored, made_.stored.size() - 1};
  }

  // At the end, a parameter may have been overwritten, so even that is stored.
  void deliver(size_t phase, NodeId id, bool is_for_host, std::optional<size_t> buffer = {}) {
    Place from{Place::Kind::Computed, 0};
    if (is_for_host && !facts(id).needs_device) {
      from.index = host_output(id);
    } else if (facts(id).place && phase < calls_.size()) {
      from = *facts(id).place;
    } else {
      from = add_stored(id);
      roots_[phase].push_back({id, from});
    }
    made_.phases[phase].deliveries.push_back({from, bytes_of(id), is_for_host, buffer});
  }

  void add_call(size_t p) {
    const NodeId call = calls_[p];
    const int64_t number = graph_.attrs(call)[0];
    made_.phases[p].call = number;
    made_.phases[p].results = results_of_[call];
    const auto operands = graph_.inputs(call);
    for (size_t i = 0; i < operands.size(); ++i)
      deliver(p, operands[i], residence_.operands(number).has(i));
  }

  void add_end() {
    const size_t last = calls_.size();
    size_t next_buffer = graph_.parameters.size();
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto& [node, overwrites, is_handed] = graph_.outputs[i];
      std::optional<size_t> buffer;
      if (!is_handed) buffer = overwrites >= 0 ? overwrites : next_buffer++;
      const bool is_for_host = residence_.has_output(Host::kEnd, i, graph_.outputs[i]);
      if (is_handed || is_for_host) {
        deliver(last, node, is_for_host, buffer);
      } else {
        roots_[last].push_back({node, Place{Place::Kind::Buffer, *buffer}, overwrites});
      }
    }
    for (const NodeId check : checks_) {
      if (!facts(check).needs_device && !is_index_check(graph_, check)) {
        host_checks_.push_back(check);
        continue;
      }
      made_.only_checks_indices &= is_index_check(graph_, check);
      roots_[last].push_back({check});
    }
  }

  void find_phases() {
    const auto need = [&](NodeId id, size_t first, size_t last) {
      facts(id).first = std::min(facts(id).first, first);
      facts(id).last = std::max(facts(id).last, last);
    };
    for (size_t p = 0; p < roots_.size(); ++p) {
      for (const Root& root : roots_[p]) need(root.node, p, p);
    }
    for (size_t n = graph_.size(); n-- > 0;) {
      const auto id = static_cast<NodeId>(n);
      const auto [first, last] = std::pair(facts(id).first, facts(id).last);
      if (first == kNever) continue;
      if (is_hosts(id)) facts(id).place = {Place::Kind::Uploaded, host_output(id)};
      if (is_given(id)) continue;
      for (const NodeId input : graph_.inputs(id)) need(input, first, is_free(id) ? last : first);
      if (last == first || is_free(id)) continue;
      facts(id).place = add_stored(id);
      roots_[first].push_back({id, facts(id).place});
    }
  }

  // Copies the roots and what they need, as far as the nodes for which `boundary` gives a copy.
  template <typename Boundary>
  std::map<NodeId, NodeId> copy(std::vector<NodeId> waiting, Graph& into,
                                const Boundary& boundary) {
    std::map<NodeId, NodeId> copies;
    std::vector<NodeId> inner;
    while (!waiting.empty()) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (!copies.emplace(id, NodeId{}).second) continue;
      if (const std::optional<NodeId> given = boundary(id)) {
        copies[id] = *given;
      } else {
        inner.push_back(id);
        std::ranges::copy(graph_.inputs(id), std::back_inserter(waiting));
      }
    }
    std::ranges::sort(inner);
    for (const NodeId id : inner) {
      std::vector<NodeId> inputs;
      for (const NodeId input : graph_.inputs(id)) inputs.push_back(copies.at(input));
      copies[id] =
          into.add(graph_.op(id), graph_.dtype(id), graph_.shape(id), inputs, graph_.attrs(id));
    }
    return copies;
  }

  NodeId add_parameter(Graph& into, NodeId like) const {
    const int64_t position[] = {std::ssize(into.parameters)};
    return into.parameters.emplace_back(
        into.add(Op::Input, graph_.dtype(like), graph_.shape(like), {}, position));
  }

  void build_phase(size_t p) {
    Phases::Phase& phase = made_.phases[p];
    std::vector<NodeId> wanted;
    for (const Root& root : roots_[p]) {
      wanted.push_back(root.node);
      if (root.overwrites >= 0) wanted.push_back(graph_.parameters[root.overwrites]);
    }
    const auto copies = copy(wanted, phase.graph, [&](NodeId id) -> std::optional<NodeId> {
      if (!is_given(id) && (is_free(id) || facts(id).first == p)) return std::nullopt;
      phase.buffers.push_back(facts(id).place.value());
      return add_parameter(phase.graph, id);
    });
    for (const auto& [node, place, overwrites] : roots_[p]) {
      if (!place) continue;
      graph::Output& output = phase.graph.outputs.emplace_back(graph::Output{copies.at(node)});
      if (overwrites < 0) {
        phase.buffers.push_back(*place);
      } else {
        output.overwrites =
            static_cast<int>(phase.graph.attrs(copies.at(graph_.parameters[overwrites]))[0]);
      }
    }
  }

  void build_host() {
    Graph& host = made_.host;
    for (const NodeId id : graph_.parameters) add_parameter(host, id);
    std::vector<NodeId> wanted = host_roots_;
    wanted.insert(wanted.end(), host_checks_.begin(), host_checks_.end());
    const auto copies = copy(wanted, host, [&](NodeId id) {
      return graph_.op(id) == Op::Input ? std::optional(host.parameters[graph_.attrs(id)[0]])
                                        : std::nullopt;
    });
    for (const NodeId id : host_roots_) host.outputs.push_back({copies.at(id)});
  }

  const Graph& graph_;
  const Residence& residence_;
  Phases made_;
  std::vector<Facts> facts_;
  std::vector<NodeId> calls_, checks_, host_checks_, host_roots_;
  std::map<NodeId, size_t> host_outputs_;
  std::map<NodeId, std::vector<size_t>> results_of_;
  std::vector<std::vector<Root>> roots_;  // By phase.
};

}  // namespace

Phases divide(const Graph& graph, const Residence& residence) {
  return Divider(graph, residence).run();
}

}  // namespace dy2st::kernels::cuda
