// Views, reshapes and updates. An IndexMap speaks of a source's axes and a Layout of its row-major
// elements; `flatten` and `locate` translate between the two.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "graph/attrs.h"
#include "graph/builder.h"
#include "graph/rules.h"

namespace dy2st::graph {
namespace {

using Sizes = std::span<const Size>;

Op op_of(Value x) { return x.graph->op(x.id); }
Value operand(Value x, size_t i = 0) { return {x.graph, x.graph->inputs(x.id)[i]}; }
Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }

IndexMap identity(size_t rank) {
  IndexMap map(rank, rank);
  for (size_t a = 0; a < rank; ++a) map.step(a, a) = 1;
  return map;
}

// An axis of size 1 takes no step, so that equal views have equal maps.
IndexMap canonical(IndexMap map, Sizes shape) {
  for (size_t v = 0; v < shape.size(); ++v) {
    for (size_t s = 0; shape[v] == 1 && s < map.offset.size(); ++s) map.step(s, v) = 0;
  }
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

// Whether the layout's positions, modulo `period`, are affine in its indices. Its first step along
// each axis fixes what the steps would have to be, so it is enough to see that they never wrap.
bool never_wraps(const Layout& layout, Size period) {
  const Size start = layout.offset % period;
  Size lowest = start, highest = start;
  for (size_t v = 0; v < layout.shape.size(); ++v) {
    if (layout.shape[v] == 1) continue;
    const Size step = (layout.offset + layout.strides[v]) % period - start;
    (step < 0 ? lowest : highest) += step * (layout.shape[v] - 1);
  }
  return lowest >= 0 && highest < period;
}

// The source's shape, with the fewest axes merged that let an IndexMap express the layout.
Shape merged_shape(Sizes source, const Layout& layout) {
  Shape merged;
  merged.reserve(source.size());
  Size period = element_count(source);
  for (const Size size : source) {
    if (merged.empty() || never_wraps(layout, period)) {
      merged.push_back(size);
    } else {
      merged.back() *= size;
    }
    period /= size;
  }
  return merged;
}

// For a source whose axes can express the layout.
IndexMap locate(Sizes source, const Layout& layout) {
  IndexMap map(source.size(), layout.shape.size());
  Size stride = 1;
  for (size_t s = source.size(); s-- > 0; stride *= source[s]) {
    map.offset[s] = layout.offset / stride % source[s];
    for (size_t v = 0; v < map.view_rank; ++v) {
      if (layout.shape[v] == 1) continue;
      map.step(s, v) = (layout.offset + layout.strides[v]) / stride % source[s] - map.offset[s];
    }
  }
  return map;
}

bool is_row_major(const Layout& layout) {
  Size stride = 1;
  for (size_t v = layout.shape.size(); v-- > 0; stride *= layout.shape[v]) {
    if (layout.shape[v] != 1 && layout.strides[v] != stride) return false;
  }
  return layout.offset == 0;
}

// The earliest value that has the same elements as x in the same order.
Value before_reshapes(Value x) {
  const auto keeps_order = [](Value view) {
    const Sizes source = operand(view).shape();
    return element_count(source) == element_count(view.shape()) &&
           is_row_major(flatten(source, view.shape(), view.graph->index_map(view.id)));
  };
  while (op_of(x) == Op::Reshape || (op_of(x) == Op::View && keeps_order(x))) x = operand(x);
  return x;
}

bool updates_through(Value x, Sizes shape, const IndexMap& map) {
  return op_of(x) == Op::Update && std::ranges::equal(operand(x, 1).shape(), shape) &&
         x.graph->index_map(x.id) == map;
}

Value emit_view(Value x, const Shape& shape, IndexMap map) {
  if (const auto c = as_constant(x)) return constant(*x.graph, *c, shape);
  if (op_of(x) == Op::View) {
    map = compose(x.graph->index_map(x.id), map);
    x = operand(x);
  }
  map = canonical(std::move(map), shape);
  if (std::ranges::equal(shape, x.shape()) && map == canonical(identity(shape.size()), shape)) {
    return x;
  }
  if (updates_through(x, shape, map)) return operand(x, 1);
  return emit(*x.graph, {Op::View, {&x.id, 1}, encode(map), {}, shape});
}

// The map of a View with its axes merged into `merged`, if each run of them steps evenly.
std::optional<IndexMap> merge_steps(Value view, Sizes merged) {
  const IndexMap map = view.graph->index_map(view.id);
  IndexMap result(map.offset.size(), merged.size());
  result.offset = map.offset;
  size_t v = view.rank();
  for (size_t m = merged.size(); m-- > 0;) {
    for (Size inside = 1; inside < merged[m]; inside *= view.shape()[v]) {
      if (view.shape()[--v] == 1) continue;
      for (size_t s = 0; s < map.offset.size(); ++s) {
        if (inside == 1) result.step(s, m) = map.step(s, v);
        if (map.step(s, v) != result.step(s, m) * inside) return std::nullopt;
      }
    }
  }
  return result;
}

// The base's elements, in a shape whose axes can express the layout.
Value reshaped_for(Value base, const Layout& layout) {
  require(layout.strides.size() == layout.shape.size(), "a layout needs a stride for each axis");
  Size lowest = layout.offset, highest = lowest;
  for (size_t v = 0; v < layout.shape.size(); ++v) {
    (layout.strides[v] < 0 ? lowest : highest) += layout.strides[v] * (layout.shape[v] - 1);
  }
  require(lowest >= 0 && highest < element_count(base.shape()), "a layout leaves its base");

  const Value x = before_reshapes(base);
  const Shape merged = merged_shape(x.shape(), layout);
  if (merged.size() == x.rank()) return x;
  if (const auto c = as_constant(x)) return constant(*x.graph, *c, merged);
  if (op_of(x) == Op::View) {
    if (const auto map = merge_steps(x, merged)) return emit_view(operand(x), merged, *map);
  }
  return emit(*x.graph, {Op::Reshape, {&x.id, 1}, {}, {}, merged});
}

// A part that fills its base is the base, once its axes are in the order and direction of memory.
Value in_memory_order(Value part, const Shape& strides) {
  std::vector<size_t> order(part.rank());
  std::iota(order.begin(), order.end(), 0);
  for (const size_t v : order) {
    const Size size = part.shape()[v];
    if (strides[v] < 0) part = slice(part, v, size - 1, size, -1);
  }
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t v) { return std::abs(strides[v]); });
  return permute(part, order);
}

}  // namespace

Value view(Value x, const Shape& shape, const IndexMap& map) {
  require(map.offset.size() == x.rank() && map.view_rank == shape.size(), "a map has wrong ranks");
  const std::vector<int64_t> attrs = encode(map);
  const Draft draft{Op::View, {&x.id, 1}, attrs, {}, shape};
  const Type type = infer(*x.graph, draft);
  if (element_count(shape) == 0) return emit(*x.graph, draft, type);
  // This view may not need the axes that an earlier Reshape merged.
  if (op_of(x) == Op::Reshape) return read_strided(x, flatten(x.shape(), shape, map));
  return emit_view(x, shape, map);
}

Value read_strided(Value base, const Layout& layout) {
  if (element_count(layout.shape) == 0) {
    return constant(*base.graph, {base.dtype(), 0}, layout.shape);
  }
  const bool same_shape = std::ranges::equal(layout.shape, base.shape());
  if (same_shape && layout.strides.size() == base.rank() && is_row_major(layout)) return base;
  const Value source = reshaped_for(base, layout);
  return emit_view(source, layout.shape, locate(source.shape(), layout));
}

Value reshape(Value x, const Shape& shape) {
  require(element_count(shape) == element_count(x.shape()), "a reshape changes the element count");
  return read_strided(x, {shape, row_major_strides(shape)});
}

Value broadcast_to(Value x, const Shape& shape) {
  if (std::ranges::equal(shape, x.shape())) return x;
  require(broadcast_shapes(x.shape(), shape) == shape, "a value does not broadcast to the shape");
  IndexMap map(x.rank(), shape.size());
  for (size_t s = 0; s < x.rank(); ++s) {
    map.step(s, shape.size() - x.rank() + s) = x.shape()[s] == 1 ? 0 : 1;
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
  require(map.offset.size() == base.rank() && map.view_rank == part.rank(),
          "a map has wrong ranks");
  Graph& graph = *base.graph;
  const IndexMap plain = canonical(map, part.shape());
  const std::vector<int64_t> attrs = encode(plain);
  NodeId inputs[] = {base.id, part.id};
  const Type type = infer(graph, {Op::Update, inputs, attrs});
  const Size count = element_count(part.shape());
  if (count == 0) return base;
  if (count == element_count(type.shape)) {
    const Layout layout = flatten(type.shape, part.shape(), plain);
    return reshape(in_memory_order(part, layout.strides), type.shape);
  }
  if (updates_through(base, part.shape(), plain)) inputs[0] = operand(base).id;
  return emit(graph, {Op::Update, inputs, attrs}, type);
}

Value write_strided(Value base, const Layout& layout, Value part) {
  require(std::ranges::equal(layout.shape, part.shape()), "the part has another shape");
  if (element_count(layout.shape) == 0) return base;
  const Value target = reshaped_for(base, layout);
  return reshape(update(target, locate(target.shape(), layout), part), shape_of(base));
}

}  // namespace dy2st::graph
