#include "frameworks/formulas/windows.h"

#include <algorithm>
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::formulas {
namespace {

using graph::Scalar;

Scalar lowest(DType dtype) {
  if (is_float(dtype)) return Scalar::of_float(dtype, -kInfinity);
  const size_t spare_bits = 64 - 8 * item_size(dtype);
  return Scalar::of_int(dtype, is_unsigned(dtype) ? 0 : INT64_MIN >> spare_bits);
}

// Reduces the last `count` axes away.
Value reduce_last(Op op, Value x, size_t count) {
  Shape shape = shape_of(x);
  shape.resize(x.rank() - count);
  return reshape(reduced(op, x, axis_range(shape.size(), x.rank())), shape);
}

// How many elements each position of the window covers, of `size` and `margin` on either side.
Value covered_counts(graph::Graph& graph, const Window& window, Size size, Size margin) {
  const Size last_end = (window.count - 1) * window.stride - window.padding + window.size;
  if (surely(margin == window.padding) &&
      (surely(window.overhang == 0) || surely(last_end <= size + margin))) {
    return as_value(graph, window.size);
  }
  const auto number = [&](Size n) { return as_value(graph, n); };
  const Value start =
      iota(graph, {window.count}, 0) * number(window.stride) - number(window.padding);
  return minimum(start + number(window.size), number(size + margin)) -
         maximum(start, number(-margin));
}

// The index of each position of window `i` out of `spatial`, and of each element within it.
Value window_index(graph::Graph& graph, Size count, size_t i, size_t spatial) {
  return with_unit_axes(iota(graph, {count}, 0), 0, 2 * spatial - 1 - i);
}
Value element_index(graph::Graph& graph, Size size, size_t i, size_t spatial) {
  return with_unit_axes(iota(graph, {size}, 0), 0, spatial - 1 - i);
}

Value elements_at(Value x, const Taps& taps, Scalar fill) {
  const size_t spatial = taps.positions.size(), leading = x.rank() - spatial;
  std::vector<Value> indices;
  for (size_t axis = 0; axis < leading; ++axis) {
    const size_t after = leading - 1 - axis + 2 * spatial;
    indices.push_back(with_unit_axes(iota(*x.graph, {x.shape()[axis]}, 0), 0, after));
  }
  indices.insert(indices.end(), taps.positions.begin(), taps.positions.end());
  return where(taps.inside, take(x, 0, indices), constant(*x.graph, fill));
}

// Which elements are the largest of their windows. None is, where there is a NaN.
Value are_largest(Value elements, Value largest) {
  return equal(elements, with_unit_axes(largest, 0, elements.rank() - largest.rank()));
}

// The least key of the largest elements in each window, or the greatest of its NaNs.
Value key_of_largest(Value elements, Value is_largest, Value keys, size_t spatial) {
  // One minimum finds both: a NaN's key is made negative, and lower the later it lies.
  const int64_t none = keys.dtype() == DType::Int32 ? INT32_MAX : INT64_MAX;
  Value candidates = where(is_largest, keys, constant(*keys.graph, {keys.dtype(), none}));
  if (is_float(elements.dtype())) candidates = where(is_nan(elements), ~keys, candidates);
  const Value key = reduce_last(Op::Amin, candidates, spatial);
  return where(key < 0, ~key, key);
}

// Row-major positions among these sizes. Narrow ones fill as many vector lanes as floats do.
Value merged_positions(const std::vector<Value>& positions, std::span<const Size> sizes) {
  Value position = positions[0];
  for (size_t i = 1; i < sizes.size(); ++i)
    position = position * size_like(position, sizes[i]) + positions[i];
  return surely(graph::element_count(sizes) < INT32_MAX) ? cast(position, DType::Int32) : position;
}

// Numbers the elements of a window in row-major order.
Value element_keys(Value elements, size_t spatial) {
  const std::span<const Size> sizes = elements.shape().last(spatial);
  std::vector<Value> indices;
  indices.reserve(spatial);
  for (size_t i = 0; i < spatial; ++i)
    indices.push_back(element_index(*elements.graph, sizes[i], i, spatial));
  return merged_positions(indices, sizes);
}

// One element of each window gets all of its gradient.
Value largest_among(Value elements, Value inside, size_t spatial) {
  const Value largest = reduce_last(Op::Amax, elements, spatial);
  return with_gradient(largest, elements, [&](Value g, Value) {
    const Value keys = element_keys(elements, spatial);
    const Value chosen =
        key_of_largest(elements, are_largest(elements, largest) & inside, keys, spatial);
    return select(not_equal(keys, with_unit_axes(chosen, 0, spatial)), 0,
                  with_unit_axes(g, 0, spatial));
  });
}

// Gives each element of x the sum of g over the windows whose chosen key is its own. It looks only
// at the few that can reach it: for element q * stride + r, those from q - lead on.
Value gathered_from_windows(Value g, Value chosen, Value x, const Windows& windows) {
  graph::Graph& graph = *x.graph;
  const size_t spatial = windows.size(), first = x.rank() - spatial;
  Shape low(x.rank()), high(x.rank()), merged = shape_of(x),
                                       shape(merged.begin(), merged.begin() + first);
  shape.resize(first + 3 * spatial);  // Then each axis's q and r, and then each one's windows.
  graph::IndexMap map(x.rank(), shape.size());
  for (size_t axis = 0; axis < first; ++axis) map.step(axis, axis) = 1;
  Value key = constant(graph, {DType::Int64, 0}), is_inside = constant(graph, {DType::Bool, 1});
  for (size_t i = 0; i < spatial; ++i) {
    const auto [size, stride, padding, dilation, count, overhang] = windows[i];
    const size_t axis = first + i, q = first + 2 * i, which = first + 2 * spatial + i;
    const Size lead = (size - 1 - padding) / stride, trail = (stride - 1 + padding) / stride;
    shape[q] = (x.shape()[axis] + stride - 1) / stride;
    shape[q + 1] = stride;
    shape[which] = lead + trail + 1;
    map.step(axis, q) = map.step(axis, which) = 1;
    merged[axis] = shape[q] * stride;
    low[axis] = lead;
    high[axis] = max(shape[q] + trail - count, 0);
    const auto along = [&](size_t v) {
      return with_unit_axes(iota(graph, {shape[v]}, 0), 0, shape.size() - 1 - v);
    };
    const Value tap = along(q + 1) + as_value(graph, padding + lead * stride) -
                      along(which) * as_value(graph, stride);
    is_inside = is_inside & (tap >= 0) & (tap < as_value(graph, size));
    key = key * as_value(graph, size) + tap;
  }
  const auto spread = [&](Value one) {
    return view(pad(one, low, high, Scalar::of_int(one.dtype(), 0)), shape, map);
  };
  const Value own = cast(select(~is_inside, -1, key), chosen.dtype());
  Value sums = reshape(
      reduce_last(Op::Sum, select(not_equal(spread(chosen), own), 0, spread(g)), spatial), merged);
  for (size_t axis = first; axis < x.rank(); ++axis) sums = slice(sums, axis, 0, x.shape()[axis]);
  return sums;
}

// Between [leading..., counts..., sizes...] and [leading..., sizes..., counts...].
Value exchanged(Value x, size_t spatial) {
  Axes order = axis_range(0, x.rank());
  const auto count = static_cast<ptrdiff_t>(spatial);
  std::rotate(order.end() - 2 * count, order.end() - count, order.end());
  return permute(x, order);
}

Value padded_along(Value x, size_t axis, Size low, Size high) {
  Shape lows(x.rank()), highs(x.rank());
  lows[axis] = low;
  highs[axis] = high;
  return pad(x, lows, highs, Scalar::of_int(x.dtype(), 0));
}

// Puts zeros between the elements.
Value dilated(Value x, size_t axis, Size dilation) {
  Shape split = shape_of(x), merged = split;
  split.insert(split.begin() + axis + 1, 1);
  merged[axis] *= dilation;
  const Value spread = reshape(padded_along(reshape(x, split), axis + 1, 0, dilation - 1), merged);
  return slice(spread, axis, 0, merged[axis] - dilation + 1);
}

// Along one axis. The result lies along `places`, and `taps`, an earlier axis, stays with size 1.
// Element q * stride + r is the sum over j of tap j * stride + r at place q - j.
Value overlap_add_along(Value x, size_t taps, size_t places, const Window& window, Size size) {
  const Size stride = window.stride;
  const bool is_unit = surely(stride == 1);
  if (!is_unit && !surely(window.dilation == 1)) x = dilated(x, taps, window.dilation);
  const Size step = is_unit ? window.dilation : 1;
  const Size terms = (x.shape()[taps] + stride - 1) / stride, lead = (terms - 1) * step;
  const Size first = window.padding / stride;
  const Size end = (window.padding + size + stride - 1) / stride;
  x = padded_along(x, taps, 0, terms * stride - x.shape()[taps]);
  x = padded_along(x, places, lead, max(end - window.count, 0));

  Shape shape = shape_of(x);
  shape[taps] = terms;
  shape[places] = end - first;
  shape.insert(shape.begin() + places + 1, stride);
  graph::IndexMap map(x.rank(), shape.size());
  for (size_t axis = 0; axis < x.rank(); ++axis)
    map.step(axis, axis > places ? axis + 1 : axis) = 1;
  map.step(taps, taps) = stride;
  map.step(taps, places + 1) = 1;
  map.step(places, taps) = -step;
  map.offset[places] = lead + first;
  const Value phases =
      reduced(x.dtype() == DType::Bool ? Op::Amax : Op::Sum, view(x, shape, map), {taps});

  shape.erase(shape.begin() + places + 1);
  shape[taps] = 1;
  shape[places] *= stride;
  return slice(reshape(phases, shape), places, window.padding % stride, size);
}

}  // namespace

Value under_windows(Value x, const Windows& windows, Scalar fill) {
  const size_t rank = x.rank(), first = rank - windows.size();
  Shape low(rank), high(rank), shape = shape_of(x);
  graph::IndexMap map(rank, rank + windows.size());
  for (size_t axis = 0; axis < first; ++axis) map.step(axis, axis) = 1;
  for (size_t axis = first; axis < rank; ++axis) {
    const Window& window = windows[axis - first];
    low[axis] = window.padding;
    const Size excess =
        (window.count - 1) * window.stride + window.span() - window.padding - shape[axis];
    // A constant amount makes simpler code, even if some of it goes unread.
    high[axis] = excess.is_constant() ? max(excess, 0) : window.padding + window.overhang;
    map.step(axis, axis) = window.stride;
    map.step(axis, shape.size()) = window.dilation;
    shape[axis] = window.count;
    shape.push_back(window.size);
  }
  const Value elements = view(pad(x, low, high, fill), shape, map);
  const auto is_apart = [](const Window& one) {
    return surely(one.span() <= one.stride) || surely(one.count == 1);
  };
  if (std::ranges::all_of(windows, is_apart)) return elements;
  return with_gradient(elements, x, [&](Value g, Value) {
    return overlap_add(exchanged(g, windows.size()), windows,
                       Shape(x.shape().begin() + first, x.shape().end()));
  });
}

Value overlap_add(Value parts, const Windows& windows, const Shape& sizes) {
  const size_t spatial = windows.size(), leading = parts.rank() - 2 * spatial;
  Value sums = parts;
  // The last axis comes last, when there is least left to interleave.
  for (size_t i = 0; i < spatial; ++i) {
    sums = overlap_add_along(sums, leading + i, leading + spatial + i, windows[i], sizes[i]);
  }
  Shape shape = shape_of(sums);
  shape.erase(shape.begin() + leading, shape.end() - spatial);
  return with_gradient(reshape(sums, shape), parts, [&](Value g, Value) {
    return exchanged(under_windows(g, windows, Scalar::of_int(g.dtype(), 0)), spatial);
  });
}

Value max_pool(Value x, const Windows& windows) {
  const Value elements = under_windows(x, windows, lowest(x.dtype()));
  const size_t spatial = windows.size();
  const auto is_plain = [](const Window& one) {
    return one.size.is_constant() && surely(one.dilation == 1);
  };
  if (!std::ranges::all_of(windows, is_plain))
    return largest_among(elements, taps_of(x, windows).inside, spatial);
  const Value largest = reduce_last(Op::Amax, elements, spatial);
  return with_gradient(largest, x, [&](Value g, Value) {
    // So that the padding does not tie with minus infinity.
    const Value comparable = under_windows(x, windows, Scalar::of_float(x.dtype(), std::nan("")));
    const Value keys = element_keys(elements, spatial);
    return gathered_from_windows(
        g, key_of_largest(elements, are_largest(comparable, largest), keys, spatial), x, windows);
  });
}

Value average_pool(Value x, const Windows& windows, bool counts_padding,
                   std::optional<Size> divisor) {
  Value count = size_like(x, divisor.value_or(1));
  for (size_t i = 0; !divisor && i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Size size = x.shape()[x.rank() - windows.size() + i];
    const Value counts =
        covered_counts(*x.graph, window, size, counts_padding ? window.padding : 0);
    count = count * with_unit_axes(cast(counts, x.dtype()), 0, windows.size() - 1 - i);
  }
  const Value elements = under_windows(x, windows, Scalar::of_int(x.dtype(), 0));
  return reduce_last(Op::Sum, elements, windows.size()) / count;
}

Taps taps_of(Value x, const Windows& windows) {
  graph::Graph& graph = *x.graph;
  const size_t spatial = windows.size();
  Taps taps{{}, constant(graph, {DType::Bool, 1})};
  for (size_t i = 0; i < spatial; ++i) {
    const Window& window = windows[i];
    const Value at =
        window_index(graph, window.count, i, spatial) * as_value(graph, window.stride) +
        element_index(graph, window.size, i, spatial) * as_value(graph, window.dilation) -
        as_value(graph, window.padding);
    taps.positions.push_back(at);
    if (surely(window.padding + window.overhang == 0)) continue;
    taps.inside = taps.inside & (at >= 0) & (at < size_like(at, x.shape()[x.rank() - spatial + i]));
  }
  return taps;
}

Taps adaptive_taps(Value x, const Shape& counts) {
  graph::Graph& graph = *x.graph;
  const size_t spatial = counts.size();
  Taps taps{{}, constant(graph, {DType::Bool, 1})};
  for (size_t i = 0; i < spatial; ++i) {
    const Size size = x.shape()[x.rank() - spatial + i], count = counts[i];
    const Value which = window_index(graph, count, i, spatial);
    const Value whole = as_value(graph, size), parts = as_value(graph, count);
    const Size longest = min(size, (size + 2 * count - 2) / count);
    const Value at = which * whole / parts + element_index(graph, longest, i, spatial);
    taps.positions.push_back(at);
    taps.inside = taps.inside & (at * parts < (which + 1) * whole);
  }
  return taps;
}

Taps taps_from(const std::vector<Value>& starts, const Shape& sizes) {
  graph::Graph& graph = *starts[0].graph;
  const size_t spatial = sizes.size();
  Taps taps{{}, constant(graph, {DType::Bool, 1})};
  for (size_t i = 0; i < spatial; ++i) {
    Shape shape = shape_of(starts[i]);
    shape.insert(shape.end() - 1, i, 1);
    const Value start = with_unit_axes(reshape(starts[i], shape), 0, 2 * spatial - 1 - i);
    taps.positions.push_back(start + element_index(graph, sizes[i], i, spatial));
  }
  return taps;
}

Value adaptive_average(Value x, size_t first, const Shape& counts) {
  // One axis at a time: the last one takes a gather for each element, and by then they are few.
  for (size_t axis = first; axis < first + counts.size(); ++axis) {
    const Taps taps = adaptive_taps(swap_with_last(x, axis), {counts[axis - first]});
    const Value inside = with_unit_axes(taps.inside, 0, x.rank() - 1 - axis);
    Shape shape = shape_of(x);
    shape[axis] = counts[axis - first];
    const Value total = sum(select(~inside, 0, take(x, axis, taps.positions[0])), {axis + 1});
    x = reshape(total / sum(cast(inside, x.dtype()), {1}), shape);
  }
  return x;
}

Value largest_of(Value x, const Taps& taps) {
  return largest_among(elements_at(x, taps, lowest(x.dtype())), taps.inside, taps.positions.size());
}

Value position_of_largest(Value x, const Taps& taps) {
  const size_t spatial = taps.positions.size();
  const Value elements = elements_at(x, taps, lowest(x.dtype()));
  const Value positions = merged_positions(taps.positions, x.shape().last(spatial));
  const Value is_largest =
      are_largest(elements, reduce_last(Op::Amax, elements, spatial)) & taps.inside;
  return cast(key_of_largest(elements, is_largest, positions, spatial), DType::Int64);
}

}  // namespace dy2st::frameworks::formulas
