#include "kernels/fusion/prepare.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/builder.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Graph;
using graph::Kind;
using graph::Scalar;
using graph::Value;

// Rows of partial results to aim for: a few for each thread of a large machine.
constexpr int64_t kPartialRows = 256;
constexpr int64_t kShortestPartialRow = 4096;

// Summing columns reads this many rows side by side, which the prefetchers can still follow.
constexpr int64_t kRowsSideBySide = 16;

// So few columns give threads nothing to share.
constexpr double kColumnsOfOneThread = 64;

Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }

// A divisor of `extent` near `wanted` if there is one, since it leaves no remainder.
int64_t chunk_count(int64_t extent, int64_t wanted) {
  for (int64_t distance = 0; distance <= std::min<int64_t>(wanted / 2, 256); ++distance) {
    if (extent % (wanted + distance) == 0) return wanted + distance;
    if (extent % (wanted - distance) == 0) return wanted - distance;
  }
  return extent / (extent / wanted);
}

class Rewriter {
 public:
  explicit Rewriter(const Graph& source) : source_(source), copies_(source.size()) {}

  Prepared run() && {
    for (const NodeId id : source_.parameters) {
      const auto shape = source_.shape(id);
      copies_[index(id)] = input(graph(), source_.dtype(id), {shape.begin(), shape.end()}).id;
    }
    copy_checks();
    std::vector<NodeId> results;
    results.reserve(source_.outputs.size());
    for (const graph::Output& output : source_.outputs) results.push_back(output.node);
    copy_ancestors(results);
    for (const graph::Output& output : source_.outputs) {
      graph().outputs.push_back({copy_of(output.node).id, output.overwrites});
    }
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }
  Value copy_of(NodeId id) { return {&graph(), *copies_[index(id)]}; }

  void copy_checks() {
    std::vector<NodeId> conditions;
    for (size_t n = 0; n < source_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (source_.op(id) == Op::Check) conditions.push_back(source_.inputs(id)[0]);
    }
    copy_ancestors(conditions);
    for (const NodeId id : conditions) {
      const Value condition = copy_of(id);
      std::vector<size_t> axes(condition.rank());
      std::iota(axes.begin(), axes.end(), 0);
      Value passed = reshape(reduce_in_stages(Op::Amin, cast(condition, DType::Int32), axes), {});
      if (result_.passed) passed = Value{&graph(), *result_.passed} & passed;
      result_.passed = passed.id;
    }
  }

  void copy_ancestors(std::span<const NodeId> roots) {
    if (roots.empty()) return;
    std::vector<bool> needed(source_.size());
    for (const NodeId root : roots) needed[index(root)] = true;
    for (size_t n = source_.size(); n-- > 0;) {
      if (!needed[n]) continue;
      for (const NodeId input : source_.inputs(static_cast<NodeId>(n))) needed[index(input)] = true;
    }
    for (size_t n = 0; n < source_.size(); ++n) {
      if (needed[n] && !copies_[n]) copies_[n] = rewrite(static_cast<NodeId>(n)).id;
    }
  }

  Value rewrite(NodeId id) {
    const Op op = source_.op(id);
    const auto attrs = source_.attrs(id);
    std::vector<Value> inputs;
    for (const NodeId input : source_.inputs(id)) inputs.push_back(copy_of(input));

    if (op == Op::MatMul) {
      if (const std::optional<Value> product = multiply_pointwise(inputs[0], inputs[1])) return *product;
    }
    if (op == Op::Pad) return pad_by_concat(id, inputs[0]);
    if (graph::info(op).kind == Kind::Reduce) {
      return reduce_in_stages(op, inputs[0], std::vector<size_t>(attrs.begin(), attrs.end()));
    }

    std::vector<NodeId> ids;
    ids.reserve(inputs.size());
    for (const Value input : inputs) ids.push_back(input.id);
    return {&graph(), graph().add(op, source_.dtype(id), source_.shape(id), ids, attrs)};
  }

  // Dot products and outer products reuse nothing that they load, so they may as well fuse.
  std::optional<Value> multiply_pointwise(Value a, Value b) {
    const size_t last = a.rank() - 1;
    if (identical(a.shape()[last], 1)) return a * b + 0.0;  // A sum starts from +0.0.
    if (!identical(a.shape()[last - 1], 1) || !identical(b.shape()[last], 1)) return std::nullopt;
    std::vector<size_t> order(a.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[last - 1], order[last]);
    return reduce_in_stages(Op::Sum, a * permute(b, order), {&last, 1});
  }

  Value pad_by_concat(NodeId id, Value x) {
    const Scalar fill = source_.constant(id);
    const auto padded = source_.shape(id);
    const Shape lows = source_.low_pads(id);
    for (size_t axis = x.rank(); axis-- > 0;) {
      const Size low = lows[axis];
      const Size high = padded[axis] - low - x.shape()[axis];
      if (identical(low, 0) && identical(high, 0)) continue;
      const auto border = [&](Size width) {
        Shape shape = shape_of(x);
        shape[axis] = width;
        return constant(graph(), fill, shape);
      };
      const Value parts[] = {border(low), x, border(high)};
      x = concat(parts, axis);
    }
    return x;
  }

  // A guess at the axis along which x's data lies adjacent in memory, or -1.
  int adjacent_axis(Value x) {
    for (size_t n = adjacent_axes_.size(); n <= index(x.id); ++n) {
      adjacent_axes_.push_back(guess_adjacent_axis(static_cast<NodeId>(n)));
    }
    return adjacent_axes_[index(x.id)];
  }

  int guess_adjacent_axis(NodeId id) {
    const auto shape = graph().shape(id);
    const auto inputs = graph().inputs(id);
    if (graph().op(id) == Op::Constant || graph().op(id) == Op::SizeValue) return -1;
    if (is_elementwise(graph().op(id))) {
      int last = -1;
      for (const NodeId input : inputs) last = std::max(last, adjacent_axes_[index(input)]);
      return last;
    }
    std::optional<graph::IndexMap> map;
    if (graph().op(id) == Op::View) map = graph().index_map(id);
    const int source_axis = map ? adjacent_axes_[index(inputs[0])] : 0;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && source_axis >= 0; --axis) {
      if (!identical(shape[axis], 1) && (!map || !identical(map->step(source_axis, axis), 0)))
        return axis;
    }
    return -1;
  }

  // How many elements a partial result should cover. Nothing means a single stage.
  std::optional<int64_t> partial_length(Value x, std::span<const size_t> axes) {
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

  // Not the builder's, which takes Amin and Amax to have an element: a part of x may have none.
  Value reduce_part(Op op, Value x, std::span<const size_t> axes) {
    Shape shape = shape_of(x);
    std::vector<int64_t> attrs;
    Size length = 1;
    for (const size_t axis : axes) {
      if (!identical(shape[axis], 1)) attrs.push_back(static_cast<int64_t>(axis));
      length *= std::exchange(shape[axis], 1);
    }
    if (length.is_constant()) return reduce(op, x, axes);
    return {&graph(), graph().add(op, x.dtype(), shape, {&x.id, 1}, attrs)};
  }

  Value first_stage(Op op, Value rows, std::span<const size_t> axes) {
    const Value partial = reduce_part(op, rows, axes);
    result_.partial_results.insert(partial.id);
    return partial;
  }

  // A symbolic length would always seem worth another stage.
  Value later_stages(Op op, Value x, std::span<const size_t> axes) {
    const auto is_constant = [&](size_t axis) { return x.shape()[axis].is_constant(); };
    return std::ranges::all_of(axes, is_constant) ? reduce_in_stages(op, x, axes)
                                                  : reduce_part(op, x, axes);
  }

  Value reduce_in_stages(Op op, Value x, std::span<const size_t> axes) {
    const std::optional<int64_t> wanted = partial_length(x, axes);
    if (!wanted) return reduce_part(op, x, axes);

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
      chunks =
          chunk_count(extent.pin(), std::min(extent.pin(), length_from(first).pin() / *wanted));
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

  const Graph& source_;
  Prepared result_;
  std::vector<std::optional<NodeId>> copies_;  // By node of the source.
  std::vector<int> adjacent_axes_;             // By node of the result, filled on demand.
};

}  // namespace

Prepared prepare(const Graph& source) { return Rewriter(source).run(); }

}  // namespace dy2st::kernels::fusion
