// Views, reshapes and updates. An IndexMap speaks of a source's axes and a Layout of its row-major
// elements; `flatten` here and `locate` in placement.h translate between the two.
#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/attrs.h"
#include "graph/builder.h"
#include "graph/complex.h"
#include "graph/operands.h"
#include "graph/placement.h"
#include "graph/rules.h"

namespace dy2st::graph {
namespace {

using Sizes = std::span<const Size>;

bool expect_equal(Size a, Size b) { return expect(a == b); }

IndexMap identity(size_t rank) {
  IndexMap map(rank, rank);
  for (size_t a = 0; a < rank; ++a) map.step(a, a) = 1;
  return map;
}

// An axis of size 1 takes no step, so that equal views have equal maps.
IndexMap canonical(IndexMap map, Sizes shape) {
  for (size_t v = 0; v < shape.size(); ++v) {
    if (!surely(shape[v] == 1)) continue;
    for (size_t s = 0; s < map.offset.size(); ++s) map.step(s, v) = 0;
  }
  for (Size& size : map.offset) size = resolved(size);
  for (Size& size : map.steps) size = resolved(size);
  return map;
}

// The map of a view, by `outer`, of a view by `inner`.
IndexMap compose(const IndexMap& inner, const IndexMap& outer) {
  IndexMap map(inner.offset.size(), outer.view_rank);
  map.offset = inner.offset;
  for (size_t s = 0; s < map.offset.size(); ++s) {
    for (size_t between = 0; between < inner.view_rank; ++between) {
      const Size step = inner.step(s, between);
      map.offset[s] += step * outer.offset[between];
      for (size_t v = 0; v < map.view_rank; ++v) map.step(s, v) += step * outer.step(between, v);
    }
  }
  return map;
}

Layout flatten(Sizes source, Sizes shape, const IndexMap& map) {
  Layout layout{{shape.begin(), shape.end()}, Shape(shape.size())};
  for (size_t s = 0; s < source.size(); ++s) {
    layout.offset = layout.offset * source[s] + map.offset[s];
    for (size_t v = 0; v < shape.size(); ++v) {
      layout.strides[v] = layout.strides[v] * source[s] + map.step(s, v);
    }
  }
  return layout;
}

// The earliest value that has the same elements as x in the same order.
Value before_reshapes(Value x) {
  const auto keeps_order = [](Value view) {
    const Sizes source = operand(view).shape();
    return surely(element_count(source) == element_count(view.shape())) &&
           is_row_major(flatten(source, view.shape(), view.graph->index_map(view.id)));
  };
  while (op_of(x) == Op::Reshape || (op_of(x) == Op::View && keeps_order(x))) x = operand(x);
  return x;
}

bool updates_through(Value x, Sizes shape, const IndexMap& map) {
  return op_of(x) == Op::Update && surely_equal(operand(x, 1).shape(), shape) &&
         x.graph->index_map(x.id) == map;
}

// Which of the pairs' two parts a view stays in, if x is what as_pairs makes.
std::optional<size_t> part_viewed(Value x, const IndexMap& map) {
  if (op_of(x) != Op::Concat) return std::nullopt;
  const size_t last = x.rank() - 1;
  if (std::cmp_not_equal(x.graph->attrs(x.id)[0], last) || x.graph->inputs(x.id).size() != 2 ||
      !identical(operand(x).shape()[last], 1) || !identical(x.shape()[last], 2) ||
      !(identical(map.offset[last], 0) || identical(map.offset[last], 1))) {
    return std::nullopt;
  }
  for (size_t v = 0; v < map.view_rank; ++v) {
    if (!identical(map.step(last, v), 0)) return std::nullopt;
  }
  return map.offset[last].bits();
}

Value emit_view(Value x, const Shape& shape, IndexMap map) {
  if (is_complex(x.dtype())) {
    return on_parts([&](Value part) { return emit_view(part, shape, map); }, x);
  }
  if (const auto c = as_constant(x)) return constant(*x.graph, *c, shape);
  if (op_of(x) == Op::SizeValue) {
    return emit(*x.graph, {Op::SizeValue, {}, x.graph->attrs(x.id), x.dtype(), shape});
  }
  // Such a view has no elements either, though that may not be provable.
  if (is_empty(x.shape())) return constant(*x.graph, {x.dtype(), 0}, shape);
  if (op_of(x) == Op::View) {
    map = compose(x.graph->index_map(x.id), map);
    x = operand(x);
  }
  map = canonical(std::move(map), shape);
  if (identical(shape, x.shape()) && map == canonical(identity(shape.size()), shape)) {
    return x;
  }
  if (const auto part = part_viewed(x, map)) {
    map.offset.back() = 0;
    return view(operand(x, *part), shape, map);
  }
  if (updates_through(x, shape, map)) return relabel(operand(x, 1), shape);
  return emit(*x.graph, {Op::View, {&x.id, 1}, encode(map), {}, shape});
}

// The map of a View with its axes merged, if each run of them steps evenly.
std::optional<IndexMap> merge_steps(Value view, std::span<const size_t> run_lengths) {
  const IndexMap map = view.graph->index_map(view.id);
  IndexMap result(map.offset.size(), run_lengths.size());
  result.offset = map.offset;
  size_t v = view.rank();
  for (size_t m = run_lengths.size(); m-- > 0;) {
    Size inside = 1;
    for (size_t left = run_lengths[m]; left > 0; --left) {
      if (surely(view.shape()[--v] == 1)) continue;
      for (size_t s = 0; s < map.offset.size(); ++s) {
        if (identical(inside, 1)) result.step(s, m) = map.step(s, v);
        if (!surely(map.step(s, v) == result.step(s, m) * inside)) return std::nullopt;
      }
      inside *= view.shape()[v];
    }
  }
  return result;
}

Value merge_axes(Value x, std::span<const size_t> run_lengths) {
  if (run_lengths.size() == x.rank()) return x;
  Shape merged;
  Sizes rest = x.shape();
  for (const size_t length : run_lengths) {
    merged.push_back(element_count(rest.first(length)));
    rest = rest.subspan(length);
  }
  if (const auto c = as_constant(x)) return constant(*x.graph, *c, merged);
  if (op_of(x) == Op::View) {
    if (const auto map = merge_steps(x, run_lengths)) return emit_view(operand(x), merged, *map);
  }
  return emit(*x.graph, {Op::Reshape, {&x.id, 1}, {}, {}, merged});
}

// The base's elements, in a shape whose axes can express the layout, and the map that does.
std::pair<Value, IndexMap> reshaped_for(Value base, const Layout& layout) {
  require(layout.strides.size() == layout.shape.size(), "a layout needs a stride for each axis");
  const Reach reach = reach_of(layout.offset, layout.strides, layout.shape);
  require(
      possibly(element_count(layout.shape) == 0) ||
          (possibly(reach.lowest >= 0) && possibly(reach.highest < element_count(base.shape()))),
      "a layout leaves its base");
  const Value x = before_reshapes(base);
  Placement placement = locate(x.shape(), layout);
  return {merge_axes(x, placement.run_lengths), std::move(placement.map)};
}

// A part that fills its base is the base, once its axes are in the order and direction of memory.
// Gives nothing if that order is not sure.
std::optional<Value> in_memory_order(Value part, const Layout& layout) {
  std::vector<size_t> order(part.rank());
  std::iota(order.begin(), order.end(), 0);
  Size stride = 1;
  for (auto end = order.end(); end != order.begin(); stride *= layout.shape[*--end]) {
    const auto comes_next = [&](size_t v) {
      return surely(layout.shape[v] == 1) || surely(layout.strides[v] == stride) ||
             surely(layout.strides[v] == -stride);
    };
    const auto next = std::find_if(order.begin(), end, comes_next);
    if (next == end) return std::nullopt;
    const Size size = layout.shape[*next];
    if (!surely(layout.strides[*next] == stride)) part = slice(part, *next, size - 1, size, -1);
    std::rotate(next, next + 1, end);
  }
  return permute(part, order);
}

}  // namespace

Value view(Value x, const Shape& shape, const IndexMap& map) {
  if (is_complex(x.dtype())) return on_parts([&](Value part) { return view(part, shape, map); }, x);
  require(map.offset.size() == x.rank() && map.view_rank == shape.size(), "a map has wrong ranks");
  const std::vector<int64_t> attrs = encode(map);
  const Draft draft{Op::View, {&x.id, 1}, attrs, {}, shape};
  const Type type = infer(*x.graph, draft);
  if (is_empty(shape)) return emit(*x.graph, draft, type);
  // This view may not need the axes that an earlier Reshape merged.
  if (op_of(x) == Op::Reshape) return read_strided(x, flatten(x.shape(), shape, map));
  return emit_view(x, shape, map);
}

Value read_strided(Value base, const Layout& layout) {
  if (is_complex(base.dtype())) {
    return on_parts([&](Value part) { return read_strided(part, layout); }, base);
  }
  if (is_empty(layout.shape) ||
      (is_empty(base.shape()) && possibly(element_count(layout.shape) == 0))) {
    return constant(*base.graph, {base.dtype(), 0}, layout.shape);
  }
  const bool same_shape = identical(layout.shape, base.shape());
  if (same_shape && layout.strides.size() == base.rank() && is_row_major(layout)) return base;
  auto [source, map] = reshaped_for(base, layout);
  return emit_view(source, layout.shape, std::move(map));
}

Value reshape(Value x, const Shape& shape) {
  require(expect(element_count(shape) == element_count(x.shape())),
          "a reshape changes the element count");
  return read_strided(x, {shape, row_major_strides(shape)});
}

Value relabel(Value x, Sizes shape) {
  if (identical(shape, x.shape())) return x;
  require(std::ranges::equal(x.shape(), shape, expect_equal), "shapes disagree");
  return emit_view(x, {shape.begin(), shape.end()}, identity(shape.size()));
}

Value broadcast_to(Value x, const Shape& shape) {
  if (identical(shape, x.shape())) return x;
  require(x.rank() <= shape.size(), "a value has more axes than the shape it is broadcast to");
  IndexMap map(x.rank(), shape.size());
  for (size_t s = 0, v = shape.size() - x.rank(); s < x.rank(); ++s, ++v) {
    const bool is_stretched =
        stretches(x.shape()[s], shape[v]) || !expect(x.shape()[s] == shape[v]);
    require(!is_stretched || expect(x.shape()[s] == 1), "a value does not broadcast to the shape");
    map.step(s, v) = is_stretched ? 0 : 1;
  }
  return view(x, shape, map);
}

Value permute(Value x, std::span<const size_t> order) {
  require(order.size() == x.rank(), "a permutation has the wrong rank");
  Shape shape(x.rank());
  IndexMap map(x.rank(), x.rank());
  for (size_t v = 0; v < order.size(); ++v) {
    require(order[v] < x.rank() && std::ranges::count(order, order[v]) == 1, "not a permutation");
    shape[v] = x.shape()[order[v]];
    map.step(order[v], v) = 1;
  }
  return view(x, shape, map);
}

Value slice(Value x, size_t axis, Size start, Size length, Size step) {
  require(axis < x.rank(), "a slice's axis is out of range");
  Shape shape = shape_of(x);
  IndexMap map = identity(x.rank());
  shape[axis] = length;
  map.offset[axis] = start;
  map.step(axis, axis) = step;
  return view(x, shape, map);
}

Value update(Value base, const IndexMap& map, Value part) {
  if (is_complex(base.dtype())) {
    return on_parts([&](Value x, Value y) { return update(x, map, y); }, base, part);
  }
  require(map.offset.size() == base.rank() && map.view_rank == part.rank(),
          "a map has wrong ranks");
  Graph& graph = *base.graph;
  const IndexMap plain = canonical(map, part.shape());
  const std::vector<int64_t> attrs = encode(plain);
  NodeId inputs[] = {base.id, part.id};
  const Type type = infer(graph, {Op::Update, inputs, attrs});
  if (is_empty(part.shape()) || is_empty(type.shape)) return base;
  if (surely(element_count(part.shape()) == element_count(type.shape))) {
    const Layout layout = flatten(type.shape, part.shape(), plain);
    if (const auto whole = in_memory_order(part, layout)) return reshape(*whole, type.shape);
  }
  if (updates_through(base, part.shape(), plain)) inputs[0] = operand(base).id;
  return emit(graph, {Op::Update, inputs, attrs}, type);
}

Value write_strided(Value base, const Layout& layout, Value part) {
  if (is_complex(base.dtype())) {
    return on_parts([&](Value x, Value y) { return write_strided(x, layout, y); }, base, part);
  }
  part = relabel(part, layout.shape);
  if (is_empty(layout.shape)) return base;
  const auto [target, map] = reshaped_for(base, layout);
  return reshape(update(target, map, part), shape_of(base));
}

}  // namespace dy2st::graph
