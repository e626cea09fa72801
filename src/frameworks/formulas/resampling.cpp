#include "frameworks/formulas/resampling.h"

#include <cmath>
#include <vector>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::formulas {
namespace {

constexpr double kSharpCubic = -0.75, kSmoothCubic = -0.5;  // Slopes at a distance of 1.

// Keys's cubic, at distances up to 1 and from 1 to 2.
Value near_cubic(Value d, double slope) { return ((slope + 2) * d - (slope + 3)) * d * d + 1; }
Value far_cubic(Value d, double slope) {
  return ((slope * d - 5 * slope) * d + 8 * slope) * d - 4 * slope;
}

Value floor(Value x) { return apply(Op::Floor, x); }
Value clamped(Value x, Size size) {
  return hard_tanh(x, scalar_like(x, 0), size_like(x, size - 1));
}

struct Tap {
  Value position, weight;  // Both are floats.
};

// For the point that lies `past` beyond the element at `before`.
std::vector<Tap> taps_around(Value before, Value past, Filter filter) {
  if (filter == Filter::Linear) return {{before, 1 - past}, {before + 1, past}};
  return {{before - 1, far_cubic(past + 1, kSharpCubic)},
          {before, near_cubic(past, kSharpCubic)},
          {before + 1, near_cubic(1 - past, kSharpCubic)},
          {before + 2, far_cubic(2 - past, kSharpCubic)}};
}

Value step_of(Value x, const Resizing& resizing, DType dtype) {
  const auto number = [&](Size size) { return cast(as_value(*x.graph, size), dtype); };
  const Size size = x.shape()[resizing.axis];
  if (resizing.aligns_corners) {
    return select(as_value(*x.graph, resizing.size == 1), 0,
                  number(size - 1) / number(resizing.size - 1));
  }
  if (!resizing.step) return number(size) / number(resizing.size);
  return constant(*x.graph, graph::Scalar::of_float(dtype, *resizing.step));
}

Value counting(Value like, Size count) { return cast(iota(*like.graph, {count}, 0), like.dtype()); }

Value reflected(Value at, Size size, bool aligns_corners) {
  const double low = aligns_corners ? 0 : -0.5;
  const Value period = size_like(at, 2 * (aligns_corners ? size - 1 : size));
  const Value distance = abs(at - low);
  const Value rest = distance - floor(distance / period) * period;
  const Value inside = select(equal(period, 0), 0, minimum(rest, period - rest) + low);
  return with_gradient(inside, at, [&](Value g, Value) {
    return select(equal(period, 0), 0, where(equal(at < low, rest < period * 0.5), -g, g));
  });
}

Value brought_inside(Value at, Size size, const Sampling& sampling) {
  if (sampling.surround == Surround::Zeros) return at;
  const bool reflects = sampling.surround == Surround::Reflection;
  return clamped(reflects ? reflected(at, size, sampling.aligns_corners) : at, size);
}

std::vector<Tap> taps_at(Value coordinate, Size size, const Sampling& sampling) {
  Value at = sampling.aligns_corners ? (coordinate + 1) * (size_like(coordinate, size - 1) / 2)
                                     : (coordinate + 1) * (size_like(coordinate, size) / 2) - 0.5;
  if (sampling.filter != Filter::Cubic) at = brought_inside(at, size, sampling);
  if (sampling.filter == Filter::Nearest) return {{apply(Op::Round, at), scalar_like(at, 1)}};
  std::vector<Tap> taps = taps_around(floor(at), at - floor(at), sampling.filter);
  if (sampling.filter == Filter::Linear) return taps;
  for (Tap& tap : taps) tap.position = brought_inside(tap.position, size, sampling);
  return taps;
}

// The weighted sum over every choice of a tap for each axis that `indices` has yet to name.
Value sum_taps(Value x, const std::vector<std::vector<Tap>>& taps, std::vector<Value> indices,
               Value is_inside) {
  const size_t axis = indices.size();
  if (axis == x.rank()) return where(is_inside, take(x, 0, indices), scalar_like(x, 0));
  const Size size = x.shape()[axis];
  std::optional<Value> total;
  for (const auto& [position, weight] : taps[axis - 2]) {
    const Value nearest = clamped(position, size);
    indices.resize(axis);
    indices.push_back(cast(cast(nearest, DType::Int32), DType::Int64));
    const Value term = sum_taps(x, taps, indices, is_inside & equal(position, nearest)) * weight;
    total = total ? *total + term : term;
  }
  return total.value();
}

}  // namespace

Value resize_nearest(Value x, const Resizing& resizing, bool goes_by_centre, DType precision) {
  const Value step = step_of(x, resizing, precision), index = counting(step, resizing.size);
  const Value at = cast((goes_by_centre ? index + 0.5 : index) * step, DType::Float32);
  return take(x, resizing.axis, cast(clamped(at, x.shape()[resizing.axis]), DType::Int64));
}

Value resize(Value x, const Resizing& resizing, Filter filter) {
  const Size size = x.shape()[resizing.axis];
  const Value step = step_of(x, resizing, x.dtype()), index = counting(x, resizing.size);
  Value at = resizing.aligns_corners ? step * index : step * (index + 0.5) - 0.5;
  // A linear filter leaves alone an axis whose size stays, whatever the step.
  const Value stays = as_value(*x.graph, size == resizing.size);
  if (filter == Filter::Linear) at = where(stays, index, at_least(at, 0));
  const Value before = minimum(floor(at), size_like(at, size - 1));
  std::optional<Value> total;
  for (auto [position, weight] : taps_around(before, at_most(at - before, 1), filter)) {
    if (filter == Filter::Linear) position = where(stays, index, position);
    const Value term = take(x, resizing.axis, cast(clamped(position, size), DType::Int64)) *
                       with_unit_axes(weight, 0, x.rank() - 1 - resizing.axis);
    total = total ? *total + term : term;
  }
  return total.value();
}

Value resize_smoothly(Value x, const Resizing& resizing, Filter filter) {
  const size_t axis = resizing.axis;
  const Size size = x.shape()[axis];
  if (size.pin() == resizing.size.pin()) return x;
  const Value step = step_of(x, resizing, x.dtype()), stretch = at_least(step, 1);
  const Value reach = stretch * (filter == Filter::Linear ? 1 : 2);
  const auto most = static_cast<int64_t>(2 * std::ceil(as_constant(reach).value().as_float()) + 1);
  const Value centre = with_unit_axes(step * (counting(x, resizing.size) + 0.5), 0, 1);
  const Value at = at_least(floor(centre - reach + 0.5), 0) + counting(x, min(most, size));
  const Value is_inside = at < minimum(floor(centre + reach + 0.5), size_like(x, size));

  const Value distance = abs((at - centre + 0.5) * (1 / stretch));
  Value weights = filter == Filter::Linear
                      ? at_least(1 - distance, 0)
                      : where(distance < 1, near_cubic(distance, kSmoothCubic),
                              select(distance >= 2, 0, far_cubic(distance, kSmoothCubic)));
  weights = select(~is_inside, 0, weights);
  const Value total = sum(weights, {1});
  weights = weights / select(equal(total, 0), 1, total);

  const size_t after = x.rank() - 1 - axis;
  const Value terms = take(x, axis, cast(at, DType::Int64)) * with_unit_axes(weights, 0, after);
  Shape shape = shape_of(x);
  shape[axis] = resizing.size;
  return reshape(sum(select(with_unit_axes(~is_inside, 0, after), 0, terms), {axis + 1}), shape);
}

Value sample_grid(Value x, Value grid, const Sampling& sampling) {
  graph::Graph& graph = *x.graph;
  const size_t spatial = x.rank() - 2;
  Shape points = shape_of(grid);
  points.pop_back();
  points.insert(points.begin() + 1, 1);
  std::vector<std::vector<Tap>> taps;
  for (size_t i = 0; i < spatial; ++i) {
    const Value coordinate = reshape(slice(grid, grid.rank() - 1, spatial - 1 - i, 1), points);
    taps.push_back(taps_at(coordinate, x.shape()[i + 2], sampling));
  }
  const Value image = with_unit_axes(iota(graph, {x.shape()[0]}, 0), 0, spatial + 1);
  const Value channel = with_unit_axes(iota(graph, {x.shape()[1]}, 0), 0, spatial);
  return sum_taps(x, taps, {image, channel}, constant(graph, {DType::Bool, 1}));
}

Value affine_grid(Value matrices, const Shape& sizes, bool aligns_corners) {
  const size_t spatial = sizes.size();
  Shape shape(spatial + 2, 1);
  shape.front() = matrices.shape()[0];
  shape.back() = spatial;
  const auto column = [&](size_t which) { return reshape(slice(matrices, 2, which, 1), shape); };
  Value grid = column(spatial);
  for (size_t i = 0; i < spatial; ++i) {
    const Value last = size_like(matrices, sizes[i] - 1);
    const Value base = (2 * counting(matrices, sizes[i]) - last) /
                       size_like(matrices, aligns_corners ? max(sizes[i] - 1, 1) : sizes[i]);
    grid = grid + with_unit_axes(base, 0, spatial - i) * column(spatial - 1 - i);
  }
  return grid;
}

}  // namespace dy2st::frameworks::formulas
