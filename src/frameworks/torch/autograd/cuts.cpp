#include "frameworks/torch/autograd/cuts.h"

#include <algorithm>
#include <unordered_set>

#include "graph/autodiff/marks.h"
#include "graph/autodiff/replay.h"

namespace dy2st::frameworks::torch {
namespace {

constexpr size_t kNobody = SIZE_MAX, kShared = SIZE_MAX - 1;
// A backward pass is cut once it has given this many bytes of gradients, and this part of them all.
constexpr int64_t kLeastBytes = 4 << 20, kMostParts = 8;

std::set<TensorId> with_bases(Objects& objects, std::span<const TensorId> escaping) {
  std::set<TensorId> all;
  std::vector waiting(escaping.begin(), escaping.end());
  while (!waiting.empty()) {
    const Tensor& tensor = objects.tensor(waiting.back());
    waiting.pop_back();
    if (tensor.is_empty_series() || !all.insert(tensor.id).second) continue;
    if (tensor.origin == Origin::View) waiting.push_back(tensor.parent);
    if (tensor.origin == Origin::Merged)
      std::ranges::copy(objects.bases_of(tensor), std::back_inserter(waiting));
  }
  return all;
}

bool needs_a_piece(Recording& recording, const Tensor& tensor) {
  if (!tensor.traits.requires_grad || recording.tape->is_source(tensor)) return false;
  return tensor.origin != Origin::View &&
         !std::ranges::all_of(recording.memory.sites_of(tensor.storage),
                              [&](StorageId site) { return recording.objects.is_imported(site); });
}

// A view is made by as_strided, which shares its gradient out among elements at the same place.
void check_views(Objects& objects, const std::set<TensorId>& visible) {
  for (const TensorId id : visible) {
    const Tensor& view = objects.tensor(id);
    cover(view.origin != Origin::View || !view.traits.requires_grad ||
              has_kind(view, ViewKind::WithoutGrad) ||
              !may_overlap_itself(objects.tensor(view.parent).layout),
          "a view of an expanded tensor needs a gradient");
  }
}

int64_t bytes_of(const graph::Graph& graph, NodeId id) {
  return graph::element_count(graph.shape(id)).hint() *
         static_cast<int64_t>(item_size(graph.dtype(id)));
}

class Cutter {
 public:
  explicit Cutter(Recording& recording)
      : recording_(recording),
        objects_(recording.objects),
        tape_(*recording.tape),
        graph_(recording.graph()) {}

  Cuts run(const std::set<TensorId>& visible) && {
    cuts_.visible = visible;
    int64_t all_bytes = 0;
    for (const auto& [id, blank] : tape_.blanks()) {
      cuts_.tensors[blank.id] = id;
      all_bytes += bytes_of(graph_, blank.id);
    }
    most_bytes_ = std::max(kLeastBytes, all_bytes / kMostParts);
    for (const TensorId id : visible) start_at(objects_.tensor(id));
    while (!pending_.empty()) {
      const auto [id, owner] = *pending_.rbegin();
      if (graph_.scope(id)) {
        go_through_scope(id);
      } else {
        pending_.erase(id);
        go_through(id, owner);
      }
    }
    for (const TensorId id : cuts_.visible) derive_from_nearest(*objects_.find(id));
    return std::move(cuts_);
  }

 private:
  void start_at(const Tensor& tensor) {
    cover(!tape_.is_private(tensor.storage),
          "a tensor on a custom Function's ctx outlives the call");
    if (!tensor.traits.requires_grad) return;
    cover(!tensor.length, "a list of tensors that require grad comes out of a loop");
    const Tensor& root = tape_.root_of(tensor);
    if (root.origin != Origin::Imported && tape_.is_source(root)) {
      cuts_.visible.insert(root.id);
      if (std::ranges::count(cuts_.leaves, root.id) == 0) cuts_.leaves.push_back(root.id);
    }
    if (!needs_a_piece(recording_, tensor)) return;
    const NodeId output = recording_.memory.contents(tensor.storage).id;
    const size_t piece = add_piece(tensor.id, output);
    if (tensor.origin == Origin::Allocated && !graph_.scope(output) && tape_.entry_of(output)) {
      cuts_.tensors[output] = tensor.id;
      starts_[output] = piece;
      pending_.try_emplace(output, kNobody);
      return;
    }
    const auto may_be_a_new_leaf = [&](StorageId site) {
      return site != kEarlierTrip && !objects_.is_imported(site) &&
             tape_.is_source(objects_.tensor(objects_.owner_of(site)));
    };
    cover(!tensor.may_be_detached &&
              std::ranges::none_of(recording_.memory.sites_of(tensor.storage), may_be_a_new_leaf),
          "a new leaf comes out of a branch or a loop");
    from_scopes_[tensor.id] = piece;
    if (!cuts_.pieces[piece].raises()) reach(output, piece);
  }

  size_t add_piece(TensorId tensor, NodeId output) {
    const Tape::Entry* const entry = tape_.entry_of(output);
    cuts_.pieces.push_back(
        {tensor, output, is_spent(output), entry != nullptr && entry->is_spoilt});
    bytes_.push_back(0);
    return cuts_.pieces.size() - 1;
  }

  bool is_spent(NodeId output) {
    if (tape_.backward_passes == 0) return false;
    std::unordered_set<NodeId> seen;
    for (std::vector waiting{output}; !waiting.empty();) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      const Tape::Entry* const entry = tape_.entry_of(id);
      if (!seen.insert(id).second || (entry != nullptr && !entry->is_released)) continue;
      if (entry != nullptr && entry->saves && entry->is_sure) return true;
      for_each_receiver(graph_, id, [&](NodeId input) { waiting.push_back(input); });
    }
    return false;
  }

  void reach(NodeId id, size_t owner) {
    if (graph_.op(id) == graph::Op::Blank) {
      if (owner < kShared) bytes_[owner] += bytes_of(graph_, id);
      return;
    }
    size_t& known = pending_.try_emplace(id, owner).first->second;
    known = known == kNobody || known == owner ? owner : kShared;
  }

  // The visible tensor of which the node is a lens, unless its own Route or Blank serves as the
  // cut.
  const Tensor* seen_through(NodeId id) {
    const auto lens = tape_.lenses().find(id);
    if (lens == tape_.lenses().end() || !cuts_.visible.contains(lens->second.tensor))
      return nullptr;
    const Tensor& tensor = objects_.tensor(lens->second.tensor);
    const bool needs_one = tensor.origin == Origin::View || tensor.origin == Origin::Merged ||
                           from_scopes_.contains(tensor.id);
    return needs_one && !tape_.is_source(tensor) ? &tensor : nullptr;
  }

  // Which tensor comes out of a branch or a loop, and which of them it has met, only a run can
  // tell.
  void allow_sharing() const {
    cover(from_scopes_.empty(), "results of a branch or a loop share a part of their gradient");
  }

  void go_through(NodeId id, size_t owner) {
    const Tensor* const seen = seen_through(id);
    if (seen != nullptr &&
        tape_.lenses().at(id).contents == recording_.memory.contents(seen->storage).id) {
      cuts_.tensors[id] = seen->id;
      return;
    }
    if (const auto start = starts_.find(id); start != starts_.end()) {
      owner = start->second;
    } else if (const Tape::Entry* const entry = tape_.entry_of(id);
               entry != nullptr && is_worth_a_cut(id, *entry, owner)) {
      const Tensor& hidden =
          objects_.add_holder(recording_.species({.requires_grad = true}), {&graph_, id});
      cuts_.tensors[id] = hidden.id;
      owner = add_piece(hidden.id, id);
    }
    if (owner < kShared && cuts_.pieces[owner].raises()) return;
    for_each_receiver(graph_, id, [&](NodeId input) { reach(input, owner); });
  }

  bool is_worth_a_cut(NodeId id, const Tape::Entry& entry, size_t owner) {
    if (owner == kShared) allow_sharing();
    if (owner == kShared || entry.is_spoilt || (entry.is_released && is_spent(id))) return true;
    if (bytes_[owner] < most_bytes_ || !from_scopes_.empty()) return false;
    // Where a skip connection passes by, its start would be shared, and need one more cut.
    return bytes_[owner] >= 2 * most_bytes_ ||
           std::ranges::count(pending_, owner, &decltype(pending_)::value_type::second) == 0;
  }

  void go_through_scope(NodeId last) {
    NodeId scope = last;
    while (graph_.scope(scope)) scope = *graph_.scope(scope);
    std::vector<NodeId> waiting;
    size_t owner = pending_.at(last);
    for (auto at = pending_.upper_bound(scope); at != pending_.end();) {
      const auto entry = at++;
      if (!lies_in(graph_, entry->first, scope)) continue;
      if (entry->second != owner) owner = kShared;
      waiting.push_back(entry->first);
      pending_.erase(entry);
    }
    if (owner == kShared) allow_sharing();
    for (std::unordered_set<NodeId> seen; !waiting.empty();) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (!seen.insert(id).second) continue;
      if (graph_.op(id) == graph::Op::Blank || !lies_in(graph_, id, scope)) {
        reach(id, owner);
        continue;
      }
      if (const Tensor* const tensor = seen_through(id)) {
        const auto own = from_scopes_.find(tensor->id);
        cover(own != from_scopes_.end() && own->second == owner,
              "a tensor that outlives the compiled code is read in a branch or a loop");
      }
      for_each_receiver(graph_, id, [&](NodeId input) { waiting.push_back(input); });
    }
  }

  // The gradient of a view goes by way of the view that it was taken from.
  void derive_from_nearest(Tensor& view) {
    if (view.origin != Origin::View || !view.traits.requires_grad || tape_.is_source(view)) return;
    const Tensor* from = &objects_.tensor(view.taken_from);
    while (from->origin == Origin::View && !cuts_.visible.contains(from->id))
      from = &objects_.tensor(from->taken_from);
    if (from->origin == Origin::View && from->dtype == view.dtype) view.parent = from->id;
  }

  Recording& recording_;
  Objects& objects_;
  Tape& tape_;
  graph::Graph& graph_;
  Cuts cuts_;
  std::map<NodeId, size_t> pending_;  // With the piece that each belongs to.
  std::map<NodeId, size_t> starts_;
  std::map<TensorId, size_t> from_scopes_;  // Their outputs are no Routes at the top level.
  std::vector<int64_t> bytes_;
  int64_t most_bytes_ = 0;
};

}  // namespace

Cuts find_cuts(Recording& recording, std::span<const TensorId> escaping) {
  const std::set<TensorId> visible = with_bases(recording.objects, escaping);
  Cuts cuts = recording.tape->is_empty() ? Cuts() : Cutter(recording).run(visible);
  check_views(recording.objects, visible);
  return cuts;
}

bool needs_nodes(Recording& recording, std::span<const TensorId> escaping) {
  Tape& tape = *recording.tape;
  return !tape.is_empty() &&
         std::ranges::any_of(with_bases(recording.objects, escaping), [&](TensorId id) {
           const Tensor& tensor = recording.objects.tensor(id);
           const Tensor& root = tape.root_of(tensor);
           return needs_a_piece(recording, tensor) ||
                  (root.origin != Origin::Imported && tape.is_source(root));
         });
}

}  // namespace dy2st::frameworks::torch
