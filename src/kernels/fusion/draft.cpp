#include "kernels/fusion/draft.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/fusion/segments.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Kind;

// These bound the depth of recursion over a kernel, its code, and the cost of a replay.
constexpr size_t kFullDemands = 300;
constexpr size_t kMostDemands = 600;
constexpr size_t kMostTargets = 8;
constexpr size_t kMostWrites = 40;

constexpr int64_t kMostUnrolled = 4;  // Such as the coordinates of a point.

// A row this short stays in cache even if its elements lie far apart.
constexpr double kShortRow = 64;

// Where each part of a Concat starts, then where the last one ends.
Shape boundaries_of(const graph::Graph& graph, NodeId concat) {
  Shape boundaries = {0};
  for (const NodeId part : graph.inputs(concat)) {
    boundaries.push_back(boundaries.back() + graph.shape(part)[graph.attrs(concat)[0]]);
  }
  return boundaries;
}

}  // namespace

bool suits_one_draft(const graph::Graph& graph, NodeId concat) {
  const Shape boundaries = boundaries_of(graph, concat);
  const auto is_inside = [&](Size at) {
    return surely(at >= 0) && surely(at <= boundaries.back());
  };
  return graph.inputs(concat).size() <= kMostRanges && std::ranges::all_of(boundaries, is_inside);
}

Draft::Draft(const Survey& survey, Readers& readers, int position, NodeId root, BufferId buffer,
             std::span<const Size> strides, Size offset)
    : survey_(survey), graph_(survey.graph()), readers_(readers), position_(position) {
  Index index = decided_.space.add_axes(graph_.shape(root));
  index.push_back(address_of(index, strides, offset));
  decided_.targets.push_back({root, buffer, std::move(index)});
  add_writes(decided_.targets.back());
}

std::span<const int> Draft::demands_on(NodeId node) const {
  const auto found = demands_by_node_.find(node);
  return found == demands_by_node_.end() ? std::span<const int>() : found->second;
}

Draft::Element Draft::element_of(NodeId node, Index index) {
  while (graph_.op(node) == Op::View) {
    index = source_index(index, graph_.index_map(node));
    node = graph_.inputs(node)[0];
  }
  return {node, &*indices_.insert(std::move(index)).first};
}

int Draft::add_demand(NodeId node, Index index, AxisSet loops) {
  const auto [base, within] = element_of(node, std::move(index));
  return add_demand(base, within, space().axes_of(*within), loops);
}

int Draft::add_demand(NodeId node, const Index* index, AxisSet axes, AxisSet loops) {
  if (graph_.op(node) == Op::View) return add_demand(node, *index, loops);
  if (const auto same = known_.find({node, index}); same != known_.end()) return same->second;
  const auto [entry, is_new] = demands_by_node_.try_emplace(node);
  if (is_new) readers_[graph::index(node)].push_back(this);
  for (const int id : entry->second) {
    if (demands_[id].index != index) continue;
    demands_[id].loops |= loops;
    return id;
  }
  entry->second.push_back(static_cast<int>(demands_.size()));
  demands_.push_back({node, index, axes, loops});
  return entry->second.back();
}

void Draft::add_writes(const Target& target) {
  for (Piece& piece : space().pieces(space().axes_of(target.index), target.index)) {
    Affine address = std::move(piece.index.back());
    piece.index.pop_back();
    const int value = add_demand(target.node, std::move(piece.index), piece.axes);
    writes_.push_back({value, target.buffer, piece.axes, std::move(address)});
  }
}

bool Draft::replay() {
  demands_.clear();
  indices_.clear();
  for (auto& [node, ids] : demands_by_node_) ids.clear();
  looked_up_.clear();
  known_.clear();
  decided_.space.clear_lookups();
  writes_.clear();
  for (const Target& target : decided_.targets) add_writes(target);
  return std::ranges::all_of(absorbed_, [&](NodeId node) { return expand(node); });
}

void Draft::restore(Decisions decisions) {
  decided_ = std::move(decisions);
  if (!replay()) throw graph::InternalError("a kernel cannot repeat its decisions");
}

std::optional<AxisSet> Draft::row() const {
  return decided_.row ? std::optional(space().leaves(*decided_.row)) : std::nullopt;
}

AxisSet Draft::loops_around(const Demand& demand) const {
  const std::optional<AxisSet> outer = row();
  return outer && covers(*outer, demand.axes) ? *outer : demand.loops;
}

AxisSet Draft::common_axes() const {
  AxisSet common = ~AxisSet{0};
  for (const Write& write : writes_) common &= write.axes;
  return common;
}

bool Draft::leads(AxisSet axes) const {
  return std::ranges::all_of(writes_, [&](const Write& write) {
    double outer = INFINITY, inner = 0;
    for (const auto& [axis, step] : write.address.parts) {
      if (has(axes, axis)) {
        outer = std::min(outer, magnitude(step));
      } else {
        inner = std::max(inner, magnitude(step));
      }
    }
    return outer > inner;
  });
}

bool Draft::is_full() const { return demands_.size() > kFullDemands || space().is_crowded(); }

bool Draft::is_oversized() const {
  return demands_.size() > kMostDemands || writes_.size() > kMostWrites;
}

double Draft::work(NodeId node) const {
  if (identical(survey_.count(node), 1)) return demands(node) ? 1 : 0;  // It leaves every loop.
  double elements = 0;
  for (const int id : demands_on(node)) {
    elements += space().amount(loops_around(demands_[id])).typical;
  }
  return elements;
}

bool Draft::try_row(AxisSet axes, AxisSet loops) {
  if (decided_.row) return row() == axes;
  if (!covers(common_axes(), axes)) return false;
  const bool suits_caches = leads(axes) || space().amount(loops & ~axes).typical <= kShortRow;
  if (suits_caches && !starves_threads(space().amount(axes), space().amount(loops))) {
    decided_.row = axes;
  }
  return decided_.row.has_value();
}

void Draft::try_hoisting(NodeId node) {
  for (const int id : demands_on(node)) {
    if (demands_[id].axes != demands_[id].loops) try_row(demands_[id].axes, demands_[id].loops);
  }
}

void Draft::try_unrolling(NodeId node, double most_work) {
  const double before = work(node);
  if (before <= most_work || before > kMostUnrolled * most_work) return;
  AxisSet repeated = 0;
  for (const int id : demands_on(node)) repeated |= loops_around(demands_[id]) & ~demands_[id].axes;
  const Size repeats = volume(repeated, space().extents());
  if (repeated == 0 || (repeated & (scanned_ | space().ragged_axes())) != 0 ||
      !repeats.is_constant() || repeats.pin() > kMostUnrolled ||
      demands_.size() * repeats.pin() > kFullDemands) {
    return;
  }
  Decisions old = decided_;
  for (const int axis : members(repeated)) decided_.space.unroll(axis);
  if (!replay() || is_oversized() || work(node) > most_work) restore(std::move(old));
}

bool Draft::absorb(NodeId node) {
  if (is_full()) return false;
  const Op op = graph_.op(node);
  if (graph::info(op).kind == Kind::Reduce && !can_reduce(node)) return false;
  if (is_elementwise(op) || op == Op::Gather) {
    absorb_root(node);
    return true;
  }
  const Decisions before = decided_;
  if (refine_for(node)) {
    absorbed_.push_back(node);
    if (expand(node) && !is_oversized()) return true;
    absorbed_.pop_back();
  } else if (op == Op::Reshape && identical(space().extents(), before.space.extents())) {
    return false;
  }
  restore(before);
  return false;
}

void Draft::absorb_root(NodeId node) {
  if (is_scan(graph_.op(node))) {
    scanned_ = decided_.targets[0].index[graph_.attrs(node)[0]].axes();
    decided_.row = common_axes() & ~scanned_;
  }
  if (!refine_for(node) || !expand(node))
    throw graph::InternalError("a kernel cannot compute its own root");
  absorbed_.push_back(node);
}

bool Draft::absorb_and_store(NodeId node, BufferId buffer, double most_work) {
  if (is_full() || decided_.targets.size() == kMostTargets || scanned_ != 0) return false;
  if (work(node) > most_work) return false;
  const Decisions before = decided_;
  std::optional<Index> index = index_for_storing(node);
  if (!index) return false;
  index->push_back(address_of(*index, graph::row_major_strides(graph_.shape(node))));
  decided_.targets.push_back({node, buffer, std::move(*index)});
  add_writes(decided_.targets.back());
  if (work(node) <= most_work && !is_oversized() && absorb(node)) return true;
  restore(before);
  return false;
}

// An index that meets each element of the node once, in loops that the kernel has anyway.
std::optional<Index> Draft::index_for_storing(NodeId node) {
  const auto shape = graph_.shape(node);
  for (const int id : demands_on(node)) {
    const Demand& demand = demands_[id];
    const Affine position = position_in(demand);
    if (demand.axes != loops_around(demand) || !identical(position.offset, 0)) continue;
    if (!packed_order(position, space().extents()) || position.axes() != demand.axes) continue;
    if (!identical(volume(demand.axes, space().extents()), survey_.count(node))) continue;
    const bool is_beside =
        std::ranges::all_of(writes_, [&](const Write& write) { return write.axes == demand.axes; });
    // Otherwise it lies in a reduction's loop, which has to stay within the stores' loops.
    if (decided_.row || is_beside) return *demand.index;
    if (!covers(demand.axes, common_axes())) continue;
    decided_.row = common_axes();
    return *demand.index;
  }

  const Target& root = decided_.targets[0];
  const auto root_shape = graph_.shape(root.node);
  if (shape.size() != root_shape.size()) return std::nullopt;
  Index index(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (identical(shape[i], 1)) continue;
    if (!identical(shape[i], root_shape[i])) return std::nullopt;
    index[i] = root.index[i];
  }
  if (identical(shape, root_shape)) return index;
  if (!survey_.facts(node).from_reduce) return std::nullopt;
  const auto pieces = space().pieces(space().axes_of(index), index);
  const bool is_row = pieces.size() == 1 && try_row(pieces[0].axes, writes_[0].axes);
  return is_row ? std::optional(index) : std::nullopt;
}

Affine Draft::position_in(const Demand& demand) const {
  return address_of(*demand.index, graph::row_major_strides(graph_.shape(demand.node)));
}

std::optional<std::pair<NodeId, Index>> Draft::source_of(const Demand& demand) const {
  const auto inputs = graph_.inputs(demand.node);
  Index index;
  if (graph_.op(demand.node) == Op::Reshape) {
    for (const auto& [position, shape] :
         merged_axes(*demand.index, graph_.shape(demand.node), graph_.shape(inputs[0]))) {
      const std::optional<Index> within = space().unflatten(position, shape);
      if (!within) return std::nullopt;
      index.insert(index.end(), within->begin(), within->end());
    }
    return std::pair(inputs[0], std::move(index));
  }
  const Shape boundaries = boundaries_of(graph_, demand.node);
  index = *demand.index;
  Affine& along = index[graph_.attrs(demand.node)[0]];
  const std::optional<size_t> part = space().range_of(along, boundaries);
  if (!part) return std::nullopt;
  along.offset -= boundaries[*part];
  return std::pair(inputs[*part], std::move(index));
}

// Refines the axes until every demand on the node is an affine index into one of its inputs.
bool Draft::refine_for(NodeId node) {
  const Op op = graph_.op(node);
  if (op == Op::Segments) {
    reduced_[node] = {decided_.space.claim_ragged(survey_.segment_length(node))};
    return true;
  }
  if (graph::info(op).kind == Kind::Reduce) return claim_axes(node);
  if (op != Op::Reshape && op != Op::Concat) return true;

  Space& axes = decided_.space;
  const auto refine = [&](const Index& index) {
    if (op == Op::Concat) {
      return axes.cut_at(index[graph_.attrs(node)[0]], boundaries_of(graph_, node),
                         scanned_ | row().value_or(0));
    }
    const auto groups =
        merged_axes(index, graph_.shape(node), graph_.shape(graph_.inputs(node)[0]));
    return std::ranges::any_of(groups, [&](const Merged& group) {
      return !axes.unflatten(group.position, group.shape) &&
             axes.split_to_unflatten(group.position, group.shape, scanned_);
    });
  };
  while (true) {
    const auto ids = demands_on(node);
    const auto unmet = std::ranges::find_if(ids, [&](int id) { return !source_of(demands_[id]); });
    if (unmet == ids.end()) return true;
    if (space().is_crowded() || is_oversized()) return false;
    if (!refine(*demands_[*unmet].index) || !replay()) return false;
  }
}

bool Draft::can_reduce(NodeId node) const {
  Amount rows = Size(1);
  for (const Write& write : writes_) {
    const Amount own = space().amount(row().value_or(write.axes));
    rows.typical = std::max(rows.typical, own.typical);
    rows.hinted = std::max(rows.hinted, own.hinted);
    rows.most = std::max(rows.most, own.most);
  }
  const bool is_ragged = graph_.op(node) == Op::Segments;
  Amount length = is_ragged ? survey_.segment_length(node) : Size(1);
  for (const int64_t axis : is_ragged ? std::span<const int64_t>() : graph_.attrs(node))
    length *= graph_.shape(graph_.inputs(node)[0])[axis];
  return std::ranges::all_of(demands_on(node), [&](int id) {
    const Demand& demand = demands_[id];
    if (demand.axes != loops_around(demand)) return false;
    if (is_ragged && (demand.axes & space().ragged_axes()) != 0) return false;  // They share axes.
    // On its own it might keep more threads busy.
    Amount own = space().amount(demand.axes);
    const bool has_more_rows = own.typical > rows.typical || own.most > rows.most;
    return !has_more_rows || !starves_threads(rows, own *= length);
  });
}

bool Draft::claim_axes(NodeId node) {
  AxisSet taken = 0;
  for (const int id : demands_on(node)) taken |= loops_around(demands_[id]);
  const auto source = graph_.shape(graph_.inputs(node)[0]);
  std::vector<int>& axes = reduced_[node] = {};
  double length = 1, longest = 1;
  for (const int64_t reduced : graph_.attrs(node)) {
    axes.push_back(decided_.space.claim(source[reduced], taken));
    const double extent = source[reduced].is_constant() ? magnitude(source[reduced]) : INFINITY;
    length *= extent;
    longest = std::max(longest, extent);
  }
  const auto is_constant = [&](int axis) { return space().extent(axis).is_constant(); };
  const bool is_short = length <= kMostUnrolled || (longest <= 3 && length <= 27);
  if (!is_short || (taken & scanned_) != 0) return true;
  bool is_shared = false;
  for (const int axis : axes) {
    const AxisSet leaves = space().leaves(only(axis));
    if (!std::ranges::all_of(members(leaves), is_constant)) continue;
    is_shared |= std::ranges::any_of(
        demands_, [&](const Demand& demand) { return (demand.loops & leaves) != 0; });
    decided_.space.unroll(axis);
  }
  return !is_shared || replay();
}

void Draft::add_operand(int id, NodeId input, Index index, AxisSet over) {
  const int operand = add_demand(input, std::move(index), loops_around(demands_[id]) | over);
  demands_[id].operands.push_back(operand);
  demands_[id].over.push_back(over);
}

bool Draft::expand(NodeId node) {
  const Op op = graph_.op(node);
  const auto inputs = graph_.inputs(node);
  for (const int id : demands_on(node)) {
    const Index& index = *demands_[id].index;
    if (is_elementwise(op)) {
      const AxisSet loops = loops_around(demands_[id]);
      for (const NodeId input : inputs) {
        const int operand = add_demand(input, &index, demands_[id].axes, loops);
        demands_[id].operands.push_back(operand);
      }
    } else if (op == Op::Reshape || op == Op::Concat) {
      auto source = source_of(demands_[id]);
      if (!source) return false;
      add_operand(id, source->first, std::move(source->second));
    } else if (op == Op::Gather) {
      expand_gather(id);
    } else if (is_scan(op)) {
      add_operand(id, inputs[0], index, scanned_);
    } else if (op == Op::Segments) {
      expand_segments(id);
    } else if (graph::info(op).kind == Kind::Reduce) {
      expand_reduction(id);
    } else {
      throw graph::InternalError("a kernel cannot compute " + std::string(graph::info(op).name));
    }
  }
  return true;
}

Affine Draft::look_up(Lookup lookup, Size extent) {
  int axis = kMaxAxes;
  const int end = kMaxAxes + static_cast<int>(looked_up_.size());
  while (axis < end && (looked_up(axis) != lookup || !identical(space().extent(axis), extent)))
    ++axis;
  if (axis == end) {
    const AxisSet ragged = lookup.ragged_axis < 0 ? 0 : only(lookup.ragged_axis);
    decided_.space.add_lookup(extent, demands_[lookup.demand].axes | ragged);
    looked_up_.push_back(lookup);
  }
  return Affine::of_axis(axis);
}

void Draft::expand_gather(int id) {
  const auto inputs = graph_.inputs(demands_[id].node);
  const auto source = graph_.shape(inputs[0]);
  Index index(source.size());
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (identical(source[axis], 1)) continue;
    const int value = add_demand(inputs[axis + 1], *demands_[id].index, loops_around(demands_[id]));
    const Demand& picker = demands_[value];
    if (graph_.op(picker.node) == Op::Iota) {
      index[axis] = (*picker.index)[graph_.attrs(picker.node)[0]];
      // Whether this holds must not change as the axes are refined, so it ignores the demand.
      if (surely(graph_.shape(picker.node)[graph_.attrs(picker.node)[0]] <= source[axis])) continue;
    }
    index[axis] = look_up({value}, source[axis]);
  }
  add_operand(id, inputs[0], std::move(index));
}

void Draft::expand_reduction(int id) {
  const NodeId node = demands_[id].node;
  Index index = *demands_[id].index;
  AxisSet over = 0;
  const std::vector<int>& axes = reduced_.at(node);
  for (size_t i = 0; i < axes.size(); ++i) {
    index[graph_.attrs(node)[i]] = Affine::of_axis(axes[i]);
    over |= only(axes[i]);
  }
  for (Piece& piece : space().pieces(over, std::move(index))) {
    add_operand(id, graph_.inputs(node)[0], std::move(piece.index), piece.axes);
  }
}

// Its operands are the term and the count.
void Draft::expand_segments(int id) {
  const NodeId node = demands_[id].node;
  const auto inputs = graph_.inputs(node);
  const int ragged = reduced_.at(node)[0];
  const AxisSet outer = loops_around(demands_[id]), inner = outer | only(ragged);
  const Size length = graph_.shape(inputs[segments::Source])[0];
  Index index = *demands_[id].index;
  const Index segment{index[0]};
  const Affine place =
      look_up({add_demand(inputs[segments::Starts], segment, outer), ragged}, length);
  index[0] = place;
  if (inputs.size() > segments::Order) {
    index[0] = look_up({add_demand(inputs[segments::Order], {place}, inner)}, length);
    const auto equate = [&](size_t of_writes, int demand) {
      // The one element of a broadcast vector may be read outside the segment too.
      const Element element = element_of(inputs[of_writes], {index[0]});
      if (has(space().axes_of(*element.second), ragged)) known_.try_emplace(element, demand);
    };
    equate(segments::Rows, add_demand(inputs[segments::Owners], segment, outer));
    if (inputs.size() > segments::Others)
      equate(segments::Others, add_demand(inputs[segments::SortedOthers], {place}, inner));
  }
  add_operand(id, inputs[segments::Source], std::move(index), only(ragged));
  add_operand(id, inputs[segments::Counts], segment);
}

}  // namespace dy2st::kernels::fusion
