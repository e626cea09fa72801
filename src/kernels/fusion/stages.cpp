#include "kernels/fusion/stages.h"

#include <algorithm>
#include <utility>

#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Value;

// Rows of partial results to aim for: a few for each thread of a large machine.
constexpr int64_t kPartialRows = 256;
constexpr int64_t kShortestPartialRow = 4096;

// Summing columns reads this many rows side by side, which the prefetchers can still follow.
constexpr int64_t kRowsSideBySide = 16;

// So few columns give threads nothing to share.
constexpr double kColumnsOfOneThread = 64;

// A divisor of `extent` near `wanted` if there is one, since it leaves no remainder.
int64_t chunk_count(int64_t extent, int64_t wanted) {
  for (int64_t distance = 0; distance <= std::min<int64_t>(wanted / 2, 256); ++distance) {
    if (extent % (wanted + distance) == 0) return wanted + distance;
    if (extent % (wanted - distance) == 0) return wanted - distance;
  }
  return extent / (extent / wanted);
}

// Not the builder's, which takes Amin and Amax to have an element: a part of x may have none.
Value reduce_at_once(Op op, Value x, std::span<const size_t> axes) {
  Shape shape = shape_of(x);
  std::vector<int64_t> attrs;
  Size length = 1;
  for (const size_t axis : axes) {
    if (!identical(shape[axis], 1)) attrs.push_back(static_cast<int64_t>(axis));
    length *= std::exchange(shape[axis], 1);
  }
  if (length.is_constant()) return reduce(op, x, axes);
  return {x.graph, x.graph->add(op, x.dtype(), shape, {&x.id, 1}, attrs)};
}

}  // namespace

// A guess at the axis along which x's data lies adjacent in memory, or -1.
int Stages::adjacent_axis(Value x) {
  for (size_t n = adjacent_axes_.size(); n <= index(x.id); ++n) {
    adjacent_axes_.push_back(guess_adjacent_axis(static_cast<NodeId>(n)));
  }
  return adjacent_axes_[index(x.id)];
}

int Stages::guess_adjacent_axis(NodeId id) const {
  const auto shape = graph_.shape(id);
  const auto inputs = graph_.inputs(id);
  if (graph_.op(id) == Op::Constant || graph_.op(id) == Op::SizeValue) return -1;
  if (is_elementwise(graph_.op(id))) {
    int last = -1;
    for (const NodeId input : inputs) last = std::max(last, adjacent_axes_[index(input)]);
    return last;
  }
  std::optional<graph::IndexMap> map;
  if (graph_.op(id) == Op::View) map = graph_.index_map(id);
  const int source_axis = map ? adjacent_axes_[index(inputs[0])] : 0;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && source_axis >= 0; --axis) {
    if (!identical(shape[axis], 1) && (!map || !identical(map->step(source_axis, axis), 0)))
      return axis;
  }
  return -1;
}

// How many elements a partial result should cover. Nothing means a single stage.
std::optional<int64_t> Stages::partial_length(Value x, std::span<const size_t> axes) {
  Amount length = Size(1), results = Size(1);
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    (std::ranges::count(axes, axis) != 0 ? length : results) *= x.shape()[axis];
  }
  const Amount count = Amount(length) *= results;
  const int adjacent = adjacent_axis(x);
  double wanted = kShortestPartialRow, fewest = 2;
  if (adjacent < 0 || std::ranges::count(axes, static_cast<size_t>(adjacent)) != 0) {
    if (!starves_threads(results, count)) return std::nullopt;
    wanted = std::max(wanted, length.typical * results.typical / kPartialRows);
  } else {
    const bool is_narrow = results.most <= kColumnsOfOneThread;
    if ((is_narrow ? count.most : count.typical) < kThreadedElements) return std::nullopt;
    wanted = std::max<double>(kRowsSideBySide, wanted / magnitude(x.shape()[adjacent]));
    fewest = 4;
  }
  return length.most < fewest * wanted ? std::nullopt : std::optional<int64_t>(wanted);
}

Value Stages::first_stage(Op op, Value rows, std::span<const size_t> axes) {
  const Value partial = reduce_at_once(op, rows, axes);
  prepared_.partial_results.insert(partial.id);
  return partial;
}

// A symbolic length would always seem worth another stage.
Value Stages::later_stages(Op op, Value x, std::span<const size_t> axes) {
  const auto is_constant = [&](size_t axis) { return x.shape()[axis].is_constant(); };
  return std::ranges::all_of(axes, is_constant) ? reduce(op, x, axes) : reduce_at_once(op, x, axes);
}

Value Stages::reduce(Op op, Value x, std::span<const size_t> axes) {
  const std::optional<int64_t> wanted = partial_length(x, axes);
  if (!wanted) return reduce_at_once(op, x, axes);

  // Outer axes are left whole for the second stage, as far as that leaves enough within them. The
  // next is cut into chunks.
  const auto length_from = [&](size_t first) {
    Size length = 1;
    for (const size_t axis : axes.subspan(first)) length *= x.shape()[axis];
    return length;
  };
  const auto leaves_enough = [&](size_t first) {
    const Size extent = x.shape()[axes[first]], inner = length_from(first + 1);
    if (inner.is_constant()) return inner.pin() >= *wanted;
    return extent.is_constant() && extent.pin() < kEnoughRows;
  };
  size_t first = 0;
  while (leaves_enough(first)) ++first;
  const std::span<const size_t> inner_axes = axes.subspan(first);
  if (surely(length_from(first) < 2 * *wanted)) {
    return later_stages(op, first_stage(op, x, inner_axes), axes);
  }

  const size_t axis = axes[first];
  const Size extent = x.shape()[axis];
  Size chunk = *wanted / max(length_from(first + 1), 1), chunks;
  if (length_from(first).is_constant()) {
    chunks = chunk_count(extent.pin(), std::min(extent.pin(), length_from(first).pin() / *wanted));
    chunk = extent / chunks;
  } else {
    chunk = max(chunk, 1);
    chunks = extent / chunk;
  }

  Shape chunked = shape_of(x), reduced = shape_of(x);
  chunked[axis] = chunk;
  chunked.insert(chunked.begin() + static_cast<ptrdiff_t>(axis), chunks);
  graph::IndexMap map(x.rank(), x.rank() + 1);
  for (size_t a = 0; a < x.rank(); ++a) map.step(a, a < axis ? a : a + 1) = 1;
  map.step(axis, axis) = chunk;
  std::vector<size_t> within(inner_axes.begin(), inner_axes.end());
  for (size_t& inner : within) reduced[inner++] = 1;
  reduced[axis] = chunks;

  const Value partial = first_stage(op, view(x, chunked, map), within);
  graph::IndexMap squeeze(x.rank() + 1, x.rank());
  for (size_t a = 0; a < x.rank(); ++a) squeeze.step(a <= axis ? a : a + 1, a) = 1;
  const Value total = later_stages(op, view(partial, reduced, squeeze), axes);
  const Size whole = chunks * chunk;
  if (surely(whole == extent)) return total;
  return apply(combining_op(op), total,
               later_stages(op, slice(x, axis, whole, extent - whole), axes));
}

}  // namespace dy2st::kernels::fusion
