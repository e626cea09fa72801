#include "kernels/fusion/prepare.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "graph/builder.h"
#include "kernels/fusion/borders.h"
#include "kernels/fusion/segments.h"
#include "kernels/fusion/stages.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Graph;
using graph::Kind;
using graph::Scalar;
using graph::Value;

constexpr int64_t kNarrowColumns = 4;

constexpr int64_t kMostParts = 4, kShortestPart = 256, kMostPartialResults = 1 << 16;
constexpr int64_t kWorthParts = 1 << 19;  // Multiply-adds.

Shape resolved(std::span<const Size> sizes) {
  Shape result(sizes.size());
  std::ranges::transform(sizes, result.begin(), graph::resolved);
  return result;
}

class Rewriter {
 public:
  Rewriter(const Graph& source, Processor processor)
      : source_(source), processor_(processor), copies_(source.size()) {}

  Prepared run() && {
    for (const NodeId id : source_.parameters) {
      copies_[index(id)] = input(graph(), source_.dtype(id), resolved(source_.shape(id))).id;
    }
    copy_checks();
    std::vector<NodeId> results;
    results.reserve(source_.outputs.size());
    for (const graph::Output& output : source_.outputs) results.push_back(output.node);
    copy_ancestors(results);
    for (const graph::Output& output : source_.outputs) {
      graph().outputs.push_back({copy_of(output.node).id, output.overwrites});
    }
    spare_gathered_terms(result_);
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }
  Value copy_of(NodeId id) { return {&graph(), *copies_[index(id)]}; }

  void copy_checks() {
    const std::vector<bool> is_live = live_nodes(source_);  // One in an abandoned scope is not.
    std::vector<NodeId> conditions;
    for (size_t n = 0; n < source_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (source_.op(id) == Op::Check && is_live[n]) conditions.push_back(source_.inputs(id)[0]);
    }
    copy_ancestors(conditions);
    for (const NodeId id : conditions) {
      const Value condition = copy_of(id);
      if (identical(graph::element_count(condition.shape()), 0)) continue;
      std::vector<size_t> axes(condition.rank());
      std::iota(axes.begin(), axes.end(), 0);
      Value passed = reshape(stages_.reduce(Op::Amin, cast(condition, DType::Int32), axes), {});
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
      if (needed[n] && !copies_[n]) copies_[n] = with_border(rewrite(static_cast<NodeId>(n))).id;
    }
  }

  Value with_border(Value x) {
    if (!is_made_afresh(graph(), x.id)) return x;
    const auto store = [&](NodeId id) {
      while (graph().op(id) == Op::View || graph().op(id) == Op::Reshape)
        id = graph().inputs(id)[0];
      if (!is_generated(graph().op(id))) result_.stored.insert(id);
    };
    store(graph().inputs(x.id)[0]);
    x = within_border(x);
    store(x.id);
    return x;
  }

  Value rewrite(NodeId id) {
    const Op op = source_.op(id);
    const auto attrs = source_.attrs(id);
    std::vector<Value> inputs;
    for (const NodeId input : source_.inputs(id)) inputs.push_back(copy_of(input));

    bool is_stale = false;
    source_.for_each_size(id,
                          [&](Size size) { is_stale |= !identical(size, graph::resolved(size)); });
    for (size_t i = 0; i < inputs.size(); ++i) {
      is_stale |= !identical(inputs[i].shape(), source_.shape(source_.inputs(id)[i]));
    }
    const Shape shape = resolved(source_.shape(id));
    if (is_stale) {
      if (const std::optional<Value> rebuilt = rebuild(id, shape, inputs)) return *rebuilt;
    }

    if (op == Op::MatMul) {
      if (const std::optional<Value> product = multiply_pointwise(inputs[0], inputs[1]))
        return *product;
      if (const std::optional<Value> product = multiply_in_parts(inputs[0], inputs[1]))
        return *product;
      read_halves(inputs[0], inputs[1]);
    }
    if (op == Op::Scatter) {
      const auto combine = static_cast<graph::Combine>(attrs[0]);
      if (const auto reduced = by_segments(result_, inputs, combine, may_sort())) return *reduced;
      inputs.resize(3);
      if (graph().op(inputs[2].id) == Op::Constant) inputs[2] = as_repeated_scalar(inputs[2]);
    }
    if (op == Op::Pad) return pad_by_concat(id, inputs[0]);
    if (graph::info(op).kind == Kind::Reduce) {
      return stages_.reduce(op, inputs[0], std::vector<size_t>(attrs.begin(), attrs.end()));
    }

    std::vector<NodeId> ids;
    ids.reserve(inputs.size());
    for (const Value input : inputs) ids.push_back(input.id);
    return {&graph(), graph().add(op, source_.dtype(id), shape, ids, attrs)};
  }

  // Watching by flags relies on a Scatter to compute all of its source.
  bool may_sort() {
    if (!may_sort_) {
      may_sort_ = processor_ == Processor::Cpu;
      for (uint32_t n = 0; n < source_.size(); ++n)
        *may_sort_ &= source_.op(NodeId{n}) != Op::Watch;
    }
    return *may_sort_;
  }

  // For a node that is older than an assumption of what its sizes equal. The builder folds any that
  // are now 0 or 1.
  std::optional<Value> rebuild(NodeId id, const Shape& shape, std::span<const Value> inputs) {
    if (surely(graph::element_count(shape) == 0))
      return constant(graph(), {source_.dtype(id), 0}, shape);
    const auto axis = [&] { return static_cast<size_t>(source_.attrs(id)[0]); };
    switch (source_.op(id)) {
      case Op::Iota: return iota(graph(), shape, axis());
      case Op::SizeValue:
        return broadcast_to(as_value(graph(), graph::resolved(source_.size_value(id))), shape);
      case Op::View: return view(inputs[0], shape, source_.index_map(id));
      case Op::Reshape: return reshape(inputs[0], shape);
      case Op::Update: return update(inputs[0], source_.index_map(id), inputs[1]);
      case Op::Concat: return concat(inputs, axis());
      case Op::Gather: return gather(inputs[0], inputs.subspan(1));
      default: break;
    }
    if (!is_scan(source_.op(id))) return std::nullopt;
    return scan(source_.op(id), inputs[0], axis());
  }

  // Dot products and outer products reuse nothing that they load, so they may as well fuse. Nor
  // does a vector reuse a narrow matrix, which then need not be stored.
  std::optional<Value> multiply_pointwise(Value a, Value b) {
    const size_t last = a.rank() - 1;
    if (identical(a.shape()[last], 1)) return a * b + 0.0;  // A sum starts from +0.0.
    const Size rows = a.shape()[last - 1], columns = b.shape()[last];
    if (identical(rows, 1) && surely(columns <= kNarrowColumns)) {
      const size_t depth = last - 1;
      std::vector<size_t> order(a.rank());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[depth], order[last]);
      if (identical(columns, 1)) return stages_.reduce(Op::Sum, a * permute(b, order), {&last, 1});
      if (is_elementwise(graph().op(b.id)) && possibly(a.shape()[last] > kNarrowColumns)) {
        return stages_.reduce(Op::Sum, permute(a, order) * b, {&depth, 1});
      }
    }
    return std::nullopt;
  }

  // A weight's gradient sums over many rows of two activations. If threads shared its small result,
  // each would read the rows that all the others wrote. So they share the depth.
  std::optional<Value> multiply_in_parts(Value a, Value b) {
    if (processor_ != Processor::Cpu) return {};
    if (a.rank() != 2 || graph().op(a.id) != Op::View || graph().op(b.id) == Op::Cast) return {};
    const Size depth = a.shape()[1], results = a.shape()[0] * b.shape()[1];
    const graph::IndexMap map = graph().index_map(a.id);
    if (!are_constant(depth, results) || map.offset.empty() ||
        !identical(map.step(map.offset.size() - 1, 0), 1) || results > kMostPartialResults ||
        results * depth < kWorthParts) {
      return {};
    }
    int64_t parts = std::min(depth.pin() / kShortestPart, kMostParts);
    while (parts > 1 && (parts % 2 != 0 || depth % parts != 0)) --parts;
    if (parts < 2) return {};
    const Value left = reshape(a, {a.shape()[0], parts, depth / parts});
    const Value right = reshape(b, {parts, depth / parts, b.shape()[1]});
    const Value partial = matmul(permute(left, std::array<size_t, 3>{1, 0, 2}), right);
    return reshape(reduce(Op::Sum, partial, std::array<size_t, 1>{0}),
                   {a.shape()[0], b.shape()[1]});
  }

  // The halves of which a Float32 is a widened copy.
  std::optional<Value> as_halves(Value x) {
    const Op op = graph().op(x.id);
    if (op != Op::Cast && op != Op::View && op != Op::Reshape) return std::nullopt;
    const Value source{&graph(), graph().inputs(x.id)[0]};
    if (op == Op::Cast) {
      const bool is_half = is_float(source.dtype()) && is_narrow(source.dtype());
      return is_half && x.dtype() == DType::Float32 ? std::optional(source) : std::nullopt;
    }
    const std::optional<Value> halves = as_halves(source);
    if (!halves) return std::nullopt;
    return op == Op::View ? view(*halves, shape_of(x), graph().index_map(x.id))
                          : reshape(*halves, shape_of(x));
  }

  // The product then widens them as it reads: a CPU's only a large `b`, and a GPU's both or
  // neither. Only here do a MatMul's operands differ in dtype from its result.
  void read_halves(Value& a, Value& b) {
    constexpr int64_t kLeastElements = 1 << 14;
    if (processor_ == Processor::Cpu) {
      if (graph::element_count(b.shape().last(2)).hint() >= kLeastElements)
        b = as_halves(b).value_or(b);
      return;
    }
    const std::optional<Value> left = as_halves(a), right = as_halves(b);
    if (left && right && left->dtype() == right->dtype()) std::tie(a, b) = std::pair(*left, *right);
  }

  // So that one element is stored. The builder would fold this view.
  Value as_repeated_scalar(Value repeated) {
    const NodeId one = constant(graph(), graph().constant(repeated.id)).id;
    return {&graph(), graph().add(Op::View, repeated.dtype(), repeated.shape(), {&one, 1})};
  }

  Value pad_by_concat(NodeId id, Value x) {
    const Scalar fill = source_.constant(id);
    const Shape padded = resolved(source_.shape(id)), lows = resolved(source_.low_pads(id));
    for (size_t axis = x.rank(); axis-- > 0;) {
      const Size low = lows[axis];
      const Size high = padded[axis] - low - x.shape()[axis];
      if (identical(low, 0) && identical(high, 0)) continue;
      const auto border = [&](Size width) {
        Shape shape(x.shape().begin(), x.shape().end());
        shape[axis] = width;
        return constant(graph(), fill, shape);
      };
      const Value parts[] = {border(low), x, border(high)};
      x = concat(parts, axis);
    }
    return x;
  }

  const Graph& source_;
  const Processor processor_;
  std::optional<bool> may_sort_;
  Prepared result_;
  Stages stages_{result_};
  std::vector<std::optional<NodeId>> copies_;  // By node of the source.
};

}  // namespace

Prepared prepare(const Graph& source, Processor processor) {
  return Rewriter(source, processor).run();
}

}  // namespace dy2st::kernels::fusion
