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
constexpr Size kPartialRows = 256;
constexpr Size kShortestPartialRow = 4096;

// Summing columns reads this many rows side by side, which the prefetchers can still follow.
constexpr Size kRowsSideBySide = 16;

Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }

// A divisor of `extent` near `wanted` if there is one, since it leaves no remainder.
Size chunk_count(Size extent, Size wanted) {
  for (Size distance = 0; distance <= std::min<Size>(wanted / 2, 256); ++distance) {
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

    if (op == Op::Pad) return pad_by_concat(id, inputs[0]);
    if (graph::info(op).kind == Kind::Reduce) {
      return reduce_in_stages(op, inputs[0], {attrs.begin(), attrs.end()});
    }

    std::vector<NodeId> ids;
    ids.reserve(inputs.size());
    for (const Value input : inputs) ids.push_back(input.id);
    return {&graph(), graph().add(op, source_.dtype(id), source_.shape(id), ids, attrs)};
  }

  Value pad_by_concat(NodeId id, Value x) {
    const Scalar fill = source_.constant(id);
    const auto padded = source_.shape(id);
    for (size_t axis = x.rank(); axis-- > 0;) {
      const Size low = source_.attrs(id)[1 + axis];
      const Size high = padded[axis] - low - x.shape()[axis];
      if (low == 0 && high == 0) continue;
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
    if (graph().op(id) == Op::Constant) return -1;
    if (is_elementwise(graph().op(id))) {
      int last = -1;
      for (const NodeId input : inputs) last = std::max(last, adjacent_axes_[index(input)]);
      return last;
    }
    std::optional<graph::IndexMap> map;
    if (graph().op(id) == Op::View) map = graph().index_map(id);
    const int source_axis = map ? adjacent_axes_[index(inputs[0])] : 0;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && source_axis >= 0; --axis) {
      if (shape[axis] > 1 && (!map || map->step(source_axis, axis) != 0)) return axis;
    }
    return -1;
  }

  // How many partial results each result should have. One means a single stage.
  Size partial_count(Value x, std::span<const size_t> axes) {
    Size length = 1;
    for (const size_t axis : axes) length *= x.shape()[axis];
    const Size count = graph::element_count(x.shape()), results = count / length;
    if (count < kThreadedElements) return 1;
    const int adjacent = adjacent_axis(x);
    if (adjacent < 0 || std::ranges::find(axes, static_cast<size_t>(adjacent)) != axes.end()) {
      if (results >= kEnoughRows) return 1;
      return std::min(kPartialRows / results, length / kShortestPartialRow);
    }
    const Size rows = std::max(kRowsSideBySide, kShortestPartialRow / x.shape()[adjacent]);
    return length < 4 * rows ? 1 : length / rows;
  }

  Value reduce_in_stages(Op op, Value x, const std::vector<size_t>& axes) {
    Size wanted = partial_count(x, axes);
    if (wanted < 2) return reduce(op, x, axes);
    const auto first_stage = [&](Value rows, const std::vector<size_t>& within) {
      const Value partial = reduce(op, rows, within);
      result_.partial_results.insert(partial.id);
      return partial;
    };

    // Short outer axes are left whole for the second stage, and the next is cut into chunks.
    auto first = axes.begin();
    while (x.shape()[*first] <= wanted) wanted /= x.shape()[*first++];
    if (wanted < 2) return reduce_in_stages(op, first_stage(x, {first, axes.end()}), axes);

    const size_t axis = *first;
    const Size extent = x.shape()[axis], chunks = chunk_count(extent, wanted);
    const Size whole = extent / chunks * chunks;
    Shape chunked = shape_of(x), reduced = shape_of(x);
    chunked[axis] = extent / chunks;
    chunked.insert(chunked.begin() + static_cast<ptrdiff_t>(axis), chunks);
    std::vector<size_t> within(first, axes.end());
    for (size_t& inner : within) reduced[inner++] = 1;
    reduced[axis] = chunks;

    const Value partial = first_stage(reshape(slice(x, axis, 0, whole), chunked), within);
    const Value total = reduce_in_stages(op, reshape(partial, reduced), axes);
    if (whole == extent) return total;
    const Value rest = reduce_in_stages(op, slice(x, axis, whole, extent - whole), axes);
    return apply(combining_op(op), total, rest);
  }

  const Graph& source_;
  Prepared result_;
  std::vector<std::optional<NodeId>> copies_;  // By node of the source.
  std::vector<int> adjacent_axes_;             // By node of the result, filled on demand.
};

}  // namespace

Prepared prepare(const Graph& source) { return Rewriter(source).run(); }

}  // namespace dy2st::kernels::fusion
