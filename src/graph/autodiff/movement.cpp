#include "graph/autodiff/movement.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/autodiff/shares.h"
#include "graph/autodiff/sweep.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

Value reshaped(Value x, const Shape& shape) {
  return read_strided(x, {shape, row_major_strides(shape)});
}

Value zeros_like(Value x) { return constant_like(x, 0); }

bool takes_steps(const IndexMap& map, size_t v) {
  for (size_t s = 0; s < map.offset.size(); ++s) {
    if (!identical(map.step(s, v), 0)) return true;
  }
  return false;
}

// The shortest axis of a view that may lead to an element that another one leads to too, as those
// of a sliding window do.
std::optional<size_t> overlapping_axis(const IndexMap& map, std::span<const Size> shape) {
  const auto magnitude = [](Size step) { return max(step, -step); };
  for (size_t s = 0; s < map.offset.size(); ++s) {
    std::vector<size_t> axes;
    for (size_t v = 0; v < shape.size(); ++v) {
      if (!identical(map.step(s, v), 0) && possibly(shape[v] > 1)) axes.push_back(v);
    }
    std::ranges::sort(axes, {}, [&](size_t v) { return magnitude(map.step(s, v)).hint(); });
    Size reach = 0;
    for (const size_t v : axes) {
      if (!identical(reach, 0) && !surely(magnitude(map.step(s, v)) > reach))
        return std::ranges::min(axes, {}, [&](size_t one) { return shape[one].hint(); });
      reach += magnitude(map.step(s, v)) * (shape[v] - 1);
    }
  }
  return std::nullopt;
}

// Adds up the rows of `g` at the places that `indices` name along the source's leading axes.
Value scattered(Value source, std::span<const Value> indices, Value g) {
  Graph& graph = *source.graph;
  const std::span<const Size> leading = source.shape().first(indices.size());
  const Size width = element_count(source.shape().subspan(indices.size()));
  Value row = zeros_like(indices[0]);
  for (size_t s = 0; s < indices.size(); ++s) {
    const Value size = as_value(graph, leading[s]);
    row = row * size + apply(Op::Max, apply(Op::Min, indices[s], size - 1), zeros_like(row));
  }
  const Size count = element_count(row.shape());
  const Value base = constant(graph, {g.dtype(), 0}, {element_count(leading), width});
  return reshaped(scatter(base, reshaped(row, {count}), reshaped(g, {count, width}), Combine::Add),
                  shape_of(source));
}

void through_view(Value source, const IndexMap& map, Value g, const Receiver& receiver) {
  Graph& graph = *source.graph;
  const std::optional<size_t> axis = overlapping_axis(map, g.shape());
  if (!axis) {
    if (!surely(element_count(g.shape()) == element_count(source.shape())))
      return receiver.takes(source.id, g, map);
    return receiver.takes(source.id, update(zeros_like(source), map, g), {});
  }
  constexpr int64_t kMostTaps = 7;
  const Size taps = g.shape()[*axis];
  if (taps.is_constant() && taps.bits() <= kMostTaps) {
    for (int64_t tap = 0; tap < taps.bits(); ++tap) {
      IndexMap shifted = map;
      for (size_t s = 0; s < map.offset.size(); ++s)
        shifted.offset[s] += std::exchange(shifted.step(s, *axis), 0) * tap;
      through_view(source, shifted, slice(g, *axis, tap, 1), receiver);
    }
    return;
  }
  std::vector<Value> indices;
  for (size_t s = 0; s < map.offset.size(); ++s) {
    Value index = broadcast_to(as_value(graph, map.offset[s]), shape_of(g));
    for (size_t v = 0; v < g.rank(); ++v)
      index = index + iota(graph, shape_of(g), v) * as_value(graph, map.step(s, v));
    indices.push_back(index);
  }
  receiver.takes(source.id, scattered(source, indices, g), {});
}

void through_view(Value node, Value g, const Receiver& receiver) {
  const IndexMap map = node.graph->index_map(node.id);
  std::vector<size_t> repeated;
  for (size_t v = 0; v < g.rank(); ++v) {
    if (!takes_steps(map, v) && !surely(g.shape()[v] == 1)) repeated.push_back(v);
  }
  through_view(operand(node), map, repeated.empty() ? g : reduce(Op::Sum, g, repeated), receiver);
}

bool is_constant_along(Value index, size_t axis, int depth) {
  const Graph& graph = *index.graph;
  switch (op_of(index)) {
    case Op::Constant:
    case Op::SizeValue: return true;
    case Op::Iota: return std::cmp_not_equal(graph.attrs(index.id)[0], axis);
    case Op::View: return !takes_steps(graph.index_map(index.id), axis);
    default: break;
  }
  const Kind kind = info(op_of(index)).kind;
  return depth > 0 && (kind == Kind::Pointwise || kind == Kind::Compare) &&
         std::ranges::all_of(graph.inputs(index.id), [&](NodeId id) {
           return is_constant_along({index.graph, id}, axis, depth - 1);
         });
}

// Trailing axes that are taken whole, as an embedding's rows are, are scattered as rows.
Value through_gather(Value node, Value g) {
  constexpr int kDepth = 4;
  const Value source = operand(node);
  std::vector<Value> indices;
  for (size_t s = 0; s < source.rank(); ++s) indices.push_back(operand(node, 1 + s));
  size_t rank = g.rank();
  for (; indices.size() > 1 && rank > 0; --rank) {
    const Value last = indices.back();
    const auto is_the_same_for_all = [&](Value one) {
      return is_constant_along(one, rank - 1, kDepth);
    };
    const Size size = g.shape()[rank - 1];
    const bool counts_up =
        surely(size == 1) || (op_of(last) == Op::Iota && !is_the_same_for_all(last));
    if (!counts_up || !surely(size == source.shape()[indices.size() - 1]) ||
        !std::all_of(indices.begin(), indices.end() - 1, is_the_same_for_all)) {
      break;
    }
    indices.pop_back();
  }
  IndexMap first(g.rank(), rank);
  for (size_t axis = 0; axis < rank; ++axis) first.step(axis, axis) = 1;
  for (Value& index : indices)
    index = view(index, {g.shape().begin(), g.shape().begin() + rank}, first);
  return scattered(source, indices, g);
}

// As in eager, each of several writes to one place gets that place's gradient.
Value through_scatter(Value node, Value g, bool is_for_base) {
  Graph& graph = *node.graph;
  const auto combine = static_cast<Combine>(graph.attrs(node.id)[0]);
  if (combine != Combine::Add && combine != Combine::Replace)
    throw NotDifferentiable{"a scatter that neither adds nor replaces has no gradient"};
  const Value rows = operand(node, 1), source = operand(node, 2);
  if (is_for_base)
    return combine == Combine::Add ? g : scatter(g, rows, zeros_like(source), combine);
  IndexMap along(1, 2);
  along.step(0, 0) = 1;
  const Value row = view(rows, shape_of(source), along);
  return where((row >= 0) & (row < as_value(graph, g.shape()[0])),
               gather(g, std::array{row, iota(graph, shape_of(source), 1)}), zeros_like(source));
}

}  // namespace

void move_back(Value node, Value g, const Receiver& receiver) {
  Graph& graph = *node.graph;
  const auto give = [&](size_t i, const auto& gradient) {
    const NodeId input = operand(node, i).id;
    if (receiver.wants(input)) receiver.takes(input, gradient(), {});
  };
  switch (op_of(node)) {
    case Op::View: return through_view(node, g, receiver);
    case Op::Reshape: return give(0, [&] { return reshaped(g, shape_of(operand(node))); });
    case Op::Gather: return give(0, [&] { return through_gather(node, g); });
    case Op::Pad: {
      const Shape low = graph.low_pads(node.id);
      for (size_t a = 0; a < low.size(); ++a) g = slice(g, a, low[a], operand(node).shape()[a]);
      return give(0, [&] { return g; });
    }
    case Op::Concat: {
      const size_t axis = graph.attrs(node.id)[0];
      Size start = 0;
      for (size_t i = 0; i < graph.inputs(node.id).size(); ++i) {
        const Size length = operand(node, i).shape()[axis];
        give(i, [&] { return slice(g, axis, start, length); });
        start += length;
      }
      return;
    }
    case Op::Update: {
      const IndexMap map = graph.index_map(node.id);
      give(1, [&] { return view(g, shape_of(operand(node, 1)), map); });
      return give(0, [&] { return update(g, map, zeros_like(operand(node, 1))); });
    }
    default:
      give(2, [&] { return through_scatter(node, g, false); });
      give(0, [&] { return through_scatter(node, g, true); });
  }
}

}  // namespace dy2st::graph
