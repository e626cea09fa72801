#include "graph/autodiff/shares.h"

#include <algorithm>
#include <utility>

#include "graph/autodiff/copier.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

// A condition that is no Not, and which way it has to go.
using Literal = std::pair<NodeId, bool>;

Literal literal_of(Value flag) {
  return op_of(flag) == Op::Not ? Literal(operand(flag).id, false) : Literal(flag.id, true);
}

void add_conjuncts(Value flag, std::vector<Value>& conjuncts) {
  if (op_of(flag) != Op::And) return conjuncts.push_back(flag);
  add_conjuncts(operand(flag, 0), conjuncts);
  add_conjuncts(operand(flag, 1), conjuncts);
}

bool is_zero(Value x) {
  const std::optional<Scalar> known = as_constant(x);
  return known && known->bits == 0;
}

Value plus(Value a, Value b) { return is_zero(a) ? b : is_zero(b) ? a : a + b; }

Value with_share(Value total, const Share& share) {
  if (!share.place) return plus(total, renamed(share.value, total.shape()));
  const Value old = view(total, shape_of(share.value), *share.place);
  return update(total, *share.place, plus(old, share.value));
}

// A share that fills a range of one axis, and all of the others.
struct Slab {
  size_t axis;
  Size start;
  Value value;
};

std::optional<Slab> as_slab(const Share& share, std::span<const Size> whole) {
  IndexMap map = *share.place;
  Shape box(whole.begin(), whole.end());
  std::optional<size_t> axis;
  Size start = 0;
  for (size_t s = 0; s < whole.size(); ++s) {
    const auto steps = std::span(map.steps).subspan(s * map.view_rank, map.view_rank);
    const auto [lowest, highest] = reach_of(map.offset[s], steps, share.value.shape());
    if (surely(lowest == 0) && surely(highest + 1 == whole[s])) continue;
    if (std::exchange(axis, s) || !lowest.is_known_at_entry()) return std::nullopt;
    box[s] = highest + 1 - (start = lowest);
    map.offset[s] -= start;
  }
  if (!axis || !surely(element_count(box) == element_count(share.value.shape())))
    return std::nullopt;
  const Value nothing = zeros(*share.value.graph, share.value.dtype(), box);
  return Slab{*axis, start, update(nothing, map, share.value)};
}

// The pieces of a split, and the rows that an unrolled loop reads, make one Concat. That fuses,
// where each Update would be a pass of its own.
std::optional<Value> side_by_side(const Shares& parts, Value like) {
  std::vector<Slab> slabs;
  for (const Share& part : parts) {
    const std::optional<Slab> slab = as_slab(part, like.shape());
    if (!slab || (!slabs.empty() && slab->axis != slabs[0].axis)) return std::nullopt;
    slabs.push_back(*slab);
  }
  std::ranges::sort(slabs, {}, [](const Slab& slab) { return slab.start.hint(); });
  const size_t axis = slabs[0].axis;
  std::vector<Value> pieces;
  Size end = 0;
  const auto fill_to = [&](Size start) {
    Shape gap = shape_of(like);
    gap[axis] = start - end;
    if (possibly(gap[axis] > 0)) pieces.push_back(zeros(*like.graph, like.dtype(), gap));
  };
  for (const Slab& slab : slabs) {
    const Size slab_end = slab.start + slab.value.shape()[axis];
    if (!pieces.empty() && identical(slab_end, end) &&
        identical(slab.value.shape(), pieces.back().shape())) {
      pieces.back() = pieces.back() + slab.value;
      continue;
    }
    if (!surely(slab.start >= end)) return std::nullopt;
    fill_to(slab.start);
    pieces.push_back(slab.value);
    end = slab_end;
  }
  fill_to(like.shape()[axis]);
  return renamed(concat(pieces, axis), like.shape());
}

}  // namespace

Value zeros(Graph& graph, DType dtype, std::span<const Size> shape) {
  return constant(graph, {dtype, 0}, {shape.begin(), shape.end()});
}

bool is_true(Value flag) { return as_constant(flag) && !is_zero(flag); }

Value simplified(const Flow& flow, Value flag) {
  if (as_constant(flag) || flow.depth() == 0) return flag;
  std::vector<Value> known, wanted, open;
  for (const Value condition : flow.path()) add_conjuncts(condition, known);
  add_conjuncts(flag, wanted);
  for (const Value conjunct : wanted) {
    const auto [atom, way] = literal_of(conjunct);
    if (std::ranges::count(known, Literal(atom, !way), literal_of) > 0)
      return constant_like(flag, 0);
    if (std::ranges::count(known, Literal(atom, way), literal_of) == 0) open.push_back(conjunct);
  }
  return open.size() == wanted.size() ? flag : flow.reached(open);
}

Value any_reached(Flow& flow, const Shares& shares) {
  Value any = constant(flow.graph(), {DType::Bool, 0});
  for (const Share& share : shares) {
    const Value flag = simplified(flow, share.reached);
    if (flag.id != any.id)
      any = literal_of(flag) == literal_of(~any) ? flow.reached({}) : any | flag;
  }
  return any;
}

Value added(Flow& flow, Value total, Shares shares) {
  const bool is_new = is_zero(total);
  Shares parts, doubtful;
  for (Share& share : shares) {
    share.reached = simplified(flow, share.reached);
    if (is_zero(share.reached) || is_zero(share.value)) continue;
    if (!share.is_zeroed && !is_true(share.reached)) {
      doubtful.push_back(std::move(share));
    } else if (share.place) {
      parts.push_back(std::move(share));
    } else {
      total = with_share(total, share);
    }
  }
  if (const auto whole = is_new && !parts.empty() ? side_by_side(parts, total) : std::nullopt) {
    total = plus(total, *whole);
  } else {
    for (const Share& part : parts) total = with_share(total, part);
  }
  for (const Share& share : doubtful) {
    flow.open_if(share.reached);
    const Value more = with_share(total, share);
    flow.close_if();
    total = cond(share.reached, more, total, shape_of(total));
  }
  return total;
}

}  // namespace dy2st::graph
