#include "kernels/cuda/expand.h"

#include <array>
#include <functional>

#include "graph/autodiff/products.h"
#include "graph/operands.h"
#include "graph/product_kinds.h"
#include "kernels/flow/rewriter.h"

namespace dy2st::kernels::cuda {
namespace {

using namespace graph;

// A product of no more multiply-adds takes about as long as a launch, so it had better fuse.
constexpr int64_t kMostFusedProduct = 1 << 20;

// Its last axis becomes the last or the one before it, of two.
Value along(Value x, bool is_last) {
  Shape shape = shape_of(x);
  shape.insert(shape.end() - (is_last ? 1 : 0), 1);
  return reshape(x, shape);
}

Value positions(Graph& graph, Size count, bool is_last) {
  return along(iota(graph, {count}, 0), is_last);
}

Value sum_of_last(Value x) {
  const Shape shape(x.shape().begin(), x.shape().end() - 1);
  return reshape(reduce(Op::Sum, x, std::array{x.rank() - 1}), shape);
}

Value count_of_last(Value mask) {
  return cast(sum_of_last(cast(mask, DType::Int32)), DType::Int64);
}

Value is_before(Value a, Value b) {
  return is_float(a.dtype()) ? (a < b) | (apply(Op::Eq, a, a) & apply(Op::Ne, b, b)) : a < b;
}

// Each element counts those that come before it, and each place looks for its count.
Value sort_by_counting(Value x, bool is_descending, Size count) {
  Graph& graph = *x.graph;
  const Size length = x.shape().back();
  x = cast(x, x.dtype() == DType::Bool ? DType::Int32 : widened(x.dtype()));
  const Value own = along(x, is_descending), other = along(x, !is_descending);
  const Value is_earlier = positions(graph, length, true) < positions(graph, length, false);
  const Value ranks = count_of_last(is_before(other, own) | (~is_before(own, other) & is_earlier));
  const Value is_found = apply(Op::Eq, along(ranks, true), positions(graph, count, false));
  return sum_of_last(cast(is_found, DType::Int64) * positions(graph, length, true));
}

Value search_by_counting(Value sorted, Value values, bool is_right) {
  sorted = along(sorted, true);
  values = along(values, false);
  return count_of_last(is_right ? ~is_before(values, sorted) : is_before(sorted, values));
}

Value or_nowhere(Value condition, Value rows) {
  return where(condition, rows, constant_like(rows, -1));
}

// For each of `count` rows, the last position that names it, or else `otherwise`.
Value last_positions(Value rows, Size count, int64_t otherwise) {
  const Value base = constant(*rows.graph, {DType::Int64, otherwise}, {count, 1});
  const Value own = positions(*rows.graph, rows.shape()[0], false);
  return reshape(scatter(base, rows, own, Combine::Max), {count});
}

Value nonzero_by_scan(Value mask, Size count) {
  return last_positions(or_nowhere(mask, cumsum(cast(mask, DType::Int64), 0) - 1), count, 0);
}

// Threads write in any order, and combine only whole words.
std::optional<Value> orderly_scatter(Value base, Value rows, Value source, Combine combine) {
  if (combine == Combine::Replace) {
    if (surely(rows.shape()[0] <= 1) || as_constant(source)) return std::nullopt;
    const Value last = gather(last_positions(rows, base.shape()[0], -1), std::array{rows});
    const Value is_last = apply(Op::Eq, last, iota(*rows.graph, shape_of(rows), 0));
    return scatter(base, or_nowhere(is_last, rows), source, combine);
  }
  const DType wide = base.dtype() == DType::Bool ? DType::Int32 : widened(base.dtype());
  if (wide == base.dtype()) return std::nullopt;
  const Value wide_base = cast(base, wide);
  return cast(scatter(wide_base, rows, cast(source, wide), combine), base.dtype());
}

std::optional<Value> without_rare_product(const Graph& source, NodeId id,
                                          std::span<const Value> in) {
  if (is_attention(source.op(id)))
    return written_out(source.op(id), in, source.attention_options(id));
  const auto attrs = source.attrs(id);
  switch (source.op(id)) {
    case Op::ArgSort: return sort_by_counting(in[0], attrs[0] != 0, source.shape(id).back());
    case Op::Search: return search_by_counting(in[0], in[1], attrs[0] != 0);
    case Op::NonZero: return nonzero_by_scan(in[0], source.shape(id).back());
    case Op::Scatter: return orderly_scatter(in[0], in[1], in[2], static_cast<Combine>(attrs[0]));
    default: return std::nullopt;
  }
}

std::optional<Value> without_small_matmul(const Graph& source, NodeId id,
                                          std::span<const Value> in) {
  if (source.op(id) != Op::MatMul) return std::nullopt;
  const Size work = element_count(source.shape(id)) * in[0].shape().back();
  if (work.bounds().most > kMostFusedProduct) return std::nullopt;
  return summed_products(in[0], in[1]);
}

Graph rewritten(const Graph& source,
                std::optional<Value> (*replace)(const Graph&, NodeId, std::span<const Value>)) {
  flow::Rewriter rewriter(source);
  const std::vector<bool> is_live = live_nodes(source);
  for (size_t n = 0; n < source.size(); ++n) {
    const auto id = static_cast<NodeId>(n);
    if (!is_live[n] || rewriter.has(id)) continue;
    std::optional<Value> replacement;
    if (info(source.op(id)).kind == Kind::Product) {
      std::vector<Value> operands;
      for (const NodeId input : source.inputs(id)) operands.push_back(rewriter[input]);
      replacement = replace(source, id, operands);
    }
    if (replacement) {
      rewriter.replace(id, relabel(*replacement, source.shape(id)).id);
    } else {
      rewriter.copy(id);
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace

Graph expand_products(const Graph& graph) {
  return rewritten(rewritten(graph, without_rare_product), without_small_matmul);
}

Size burden_of(const Graph& graph, NodeId id) {
  constexpr int64_t kOfAScore = 4, kOfAStepInAScan = 256;
  const auto shape = [&](size_t operand) { return graph.shape(graph.inputs(id)[operand]); };
  const Op op = graph.op(id);
  if (op == Op::ArgSort) return element_count(shape(0)) * shape(0).back();
  if (op == Op::Search) return element_count(shape(1)) * shape(0).back();
  if (op == Op::NonZero) return shape(0).back() * kOfAStepInAScan;
  if (info(op).kind == Kind::Scan) return shape(0)[graph.attrs(id)[0]] * kOfAStepInAScan;
  if (op != Op::Attention) return 0;
  return element_count(shape(0).first(shape(0).size() - 1)) * shape(1).end()[-2] * kOfAScore;
}

}  // namespace dy2st::kernels::cuda
