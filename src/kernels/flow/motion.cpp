#include "kernels/flow/motion.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "kernels/flow/premises.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {
namespace {

class Motion {
 public:
  explicit Motion(const Outline& outline)
      : outline_(outline),
        graph_(outline.graph()),
        scopes_(outline.scopes()),
        regions_(graph_.size()),
        readers_(graph_.size()),
        storers_(graph_.size()),
        stops_(scopes_.size()) {}

  std::vector<std::vector<Placed>> run() && {
    std::vector<NodeId> nodes;
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (outline_.role(id) == Role::Dead) continue;
      regions_[n] = outline_.region(id);
      if (is_movable(id)) nodes.push_back(id);
    }
    find_loop_bodies();
    for (size_t n = 0; n < graph_.size(); ++n) hoist(static_cast<NodeId>(n));
    note_markers();
    for (const NodeId id : nodes | std::views::reverse) sink(id);

    std::vector<std::vector<Placed>> placed(outline_.regions().size());
    for (const NodeId id : nodes) {
      const int home = region(id);
      if (outline_.role(id) == Role::Cheap) {
        region(id) = latest_source(id);
        placed[region(id)].push_back({id, true});
      }
      if (!is_only_inlined(id)) placed[home].push_back({id});
    }
    return placed;
  }

 private:
  // What has been met so far, in a loop, that may end the run.
  struct Stops {
    bool has_any = false, has_exit = false;
  };

  struct Readers {
    void add(const Readers& more) {
      first = std::min(first, more.first);
      last = std::max(last, more.last);
    }

    int first = INT_MAX, last = -1;  // Regions.
  };

  int& region(NodeId id) { return regions_[index(id)]; }
  int scope_of(int region) const { return outline_.regions()[region].scope; }

  bool is_movable(NodeId id) const {
    const Role role = outline_.role(id);
    return role != Role::Dead && role != Role::Marker && graph_.op(id) != Op::Carry;
  }

  bool is_only_inlined(NodeId id) const {
    return outline_.role(id) == Role::Cheap && !outline_.is_stored(id) && !outline_.is_watched(id);
  }

  int latest_source(NodeId id) {
    int latest = 0;
    for (const NodeId operand : outline_.operands(id)) latest = std::max(latest, region(operand));
    for (const NodeId bind : outline_.binds(id)) latest = std::max(latest, region(bind));
    return latest;
  }

  // A loop that tests before its body has that body in an If, which runs at every trip but the
  // last.
  void find_loop_bodies() {
    runs_each_trip_.resize(scopes_.size());
    for (int s = 1; s < std::ssize(scopes_); ++s) {
      const Scope& scope = scopes_[s];
      if (scope.loop < 0) continue;
      Premises premises(outline_);
      premises.assume(outline_.operands(scopes_[scope.loop].opener)[0], true);
      runs_each_trip_[s] =
          scope.loop == s || (runs_each_trip_[scope.parent] &&
                              premises.value_of(outline_.operands(scope.opener)[0]) == true);
    }
  }

  // Whether it may run even where the graph would not have reached it. A Check or a branch may be
  // all that keeps its sizes within bounds, or that keeps it from an unspecified tensor.
  bool is_harmless(NodeId id, int target) {
    const auto is_specified = [&](NodeId operand) {
      if (outline_.is_scalar(operand)) return true;
      return outline_.role(operand) != Role::Merge &&
             (is_only_inlined(operand) || outline_.contains(scope_of(region(operand)), target));
    };
    return outline_.binds(id).empty() && graph_.op(id) != Op::Bind &&
           std::ranges::all_of(outline_.operands(id), is_specified);
  }

  void hoist(NodeId id) {
    const Op op = graph_.op(id);
    const bool is_check = outline_.role(id) == Role::Check;
    if (outline_.role(id) == Role::Dead) return;
    const bool may_leave = is_movable(id) && op != Op::Poll && op != Op::Call;
    const int source = may_leave ? latest_source(id) : INT_MAX;
    for (int scope = scope_of(region(id)); runs_each_trip_[scope]; scope = scope_of(region(id))) {
      const int loop = scopes_[scope].loop, target = scopes_[loop].first_region - 1;
      if (source > target || (is_check && (scope != loop || stops_[loop].has_exit))) break;
      if ((scope != loop || stops_[loop].has_any) && !is_harmless(id, target)) break;
      region(id) = target;
    }
    if (!is_check && op != Op::Exit && op != Op::Call) return;
    for (int scope = scope_of(region(id)); scope > 0; scope = scopes_[scope].parent) {
      stops_[scope].has_any = true;
      stops_[scope].has_exit |= op == Op::Exit;
    }
  }

  void note(NodeId value, int reader, bool needs_memory = true) {
    readers_[index(value)].add({reader, reader});
    if (needs_memory) storers_[index(outline_.storage(value))].add({reader, reader});
  }

  void note_markers() {
    for (const graph::Output& output : graph_.outputs) {
      note(outline_.resolve(output.node), scopes_[0].last_region);
    }
    for (int r = 0; r < scopes_[0].last_region; ++r) {
      const NodeId marker = *outline_.regions()[r].ender;
      const bool is_loop = graph_.op(marker) == Op::Loop;
      const int loop = scope_of(r + 1);
      for (const NodeId operand : outline_.operands(marker)) {
        note(operand, is_loop ? scopes_[loop].last_region : r);
      }
      if (!is_loop) continue;
      for (const NodeId carry : outline_.carries(loop)) {
        note(outline_.operands(carry)[0], r);
        note(outline_.operands(carry)[1], scopes_[loop].last_region);
      }
    }
  }

  // The latest region that runs before all the readers, and no more often than `home`.
  int latest_region(int home, const Readers& readers) const {
    int target = readers.first;
    for (int scope = scope_of(readers.first); scope != scope_of(home);
         scope = scopes_[scope].parent) {
      if (outline_.contains(scope, home)) return home;  // They come after the end of its scope.
      if (scopes_[scope].loop == scope || !outline_.contains(scope, readers.last)) {
        target = scopes_[scope].first_region - 1;
      }
    }
    return std::max(target, home);
  }

  // Whether a run that reaches `home` goes on to the later region, unless it fails.
  bool surely_follows(int later, int home) const {
    const auto between = std::span(outline_.regions()).subspan(home, later - home);
    const auto exits = [&](const Region& region) { return graph_.op(*region.ender) == Op::Exit; };
    return scope_of(later) == scope_of(home) && std::ranges::none_of(between, exits);
  }

  // Logic that is read only after its scope has ended would take a register all through it.
  void leave_ended_scopes(NodeId id, const Readers& readers) {
    const Op op = graph_.op(id);
    if ((op != Op::Not && op != Op::And) || outline_.role(id) != Role::Scalar ||
        graph_.dtype(id) != graph::DType::Bool) {
      return;
    }
    for (int scope = scope_of(region(id)); scopes_[scope].last_region < readers.first;
         scope = scopes_[scope].parent) {
      region(id) = scopes_[scope].last_region + 1;
    }
  }

  void sink(NodeId id) {
    const Op op = graph_.op(id);
    const bool is_cheap = outline_.role(id) == Role::Cheap;
    const Readers readers = (is_cheap ? storers_ : readers_)[index(id)];
    const bool stays = op == Op::Check || op == Op::Bind || op == Op::Poll ||
                       graph::info(op).kind == graph::Kind::Host || readers.last < 0;
    if (!stays) {
      leave_ended_scopes(id, readers);
      const int target = latest_region(region(id), readers);
      // Within its own scope, a node moves only in order to fuse with its readers.
      const bool may_fuse = fusion::is_elementwise(op) && !outline_.is_stored(id) &&
                            !outline_.is_scalar(id) && readers.last == target;
      if ((may_fuse || scope_of(target) != scope_of(region(id))) &&
          outline_.regions()[target].start <= outline_.deadline(id) &&
          (!outline_.is_watched(id) || surely_follows(target, region(id)))) {
        region(id) = target;
      }
    }
    const auto operands = outline_.operands(id);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_cheap) readers_[index(operands[i])].add(readers_[index(id)]);
      const bool needs_memory =
          op == Op::Cond || op == Op::Call || (outline_.role(id) == Role::Append && i == 0);
      if (!is_only_inlined(id)) note(operands[i], region(id), needs_memory);
    }
  }

  const Outline& outline_;
  const graph::Graph& graph_;
  const std::vector<Scope>& scopes_;
  std::vector<int> regions_;  // By node, as are the readers.
  std::vector<Readers> readers_;
  std::vector<Readers> storers_;  // Those that cannot inline it.
  std::vector<Stops> stops_;      // By scope, as is the next.
  std::vector<bool> runs_each_trip_;
};

}  // namespace

std::vector<std::vector<Placed>> place_nodes(const Outline& outline) {
  return Motion(outline).run();
}

}  // namespace dy2st::kernels::flow
