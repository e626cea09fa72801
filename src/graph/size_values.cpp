// Turns sizes into values of the graph, and values into sizes.
#include "graph/builder.h"
#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

// The size that a scalar is known to equal. Int64 arithmetic wraps, so it must surely not overflow.
std::optional<Size> known_size(const Graph& graph, NodeId id, int depth) {
  const Op op = graph.op(id);
  if (op == Op::Constant) return graph.constant(id).bits;
  if (op == Op::SizeValue) return graph.size_value(id);
  if (const auto bind = graph.reusable_bind(id)) return graph.size_value(*bind);
  if (depth == 0 || (op != Op::Add && op != Op::Sub && op != Op::Mul)) return std::nullopt;
  try {
    const std::optional<Size> a = known_size(graph, graph.inputs(id)[0], depth - 1);
    const std::optional<Size> b = known_size(graph, graph.inputs(id)[1], depth - 1);
    if (!a || !b) return std::nullopt;
    const Size size = op == Op::Add ? *a + *b : op == Op::Sub ? *a - *b : *a * *b;
    return size.surely_fits() ? std::optional(size) : std::nullopt;
  } catch (const SizeOverflow&) {
    return std::nullopt;
  }
}

}  // namespace

Value as_value(Graph& graph, Size size) {
  const int64_t bits[] = {resolved(size).bits()};
  const Op op = Size::from_bits(bits[0]).is_constant() ? Op::Constant : Op::SizeValue;
  return emit(graph, {op, {}, bits, DType::Int64});
}

Value as_value(Graph& graph, Fact fact) {
  if (const bool is_sure = surely(fact); is_sure || !possibly(fact)) {
    return constant(graph, Scalar::of_int(DType::Bool, is_sure));
  }
  constexpr Op kOps[] = {Op::Eq, Op::Ne, Op::Lt, Op::Le};
  const Value left = as_value(graph, fact.left), right = as_value(graph, fact.right);
  return apply(kOps[static_cast<size_t>(fact.relation)], left, right);
}

Size as_size(Value scalar, int64_t hint, std::optional<Size> least, std::optional<Size> most) {
  require(scalar.rank() == 0 && scalar.dtype() == DType::Int64, "a size must be an Int64 scalar");
  Graph& graph = *scalar.graph;
  constexpr int kArithmeticDepth = 3;
  if (const auto size = known_size(graph, scalar.id, kArithmeticDepth)) {
    if (size->is_known_at_entry()) return *size;
    if (least) symbolic::vouch(*size >= *least);
    if (most) symbolic::vouch(*size <= *most);
    return *size;
  }
  require(graph.symbols() != nullptr, "the graph has no symbols");
  const Size symbol = graph.symbols()->add_inner(hint, least, most);
  const int64_t attrs[] = {symbol.bits()};
  emit(graph, {Op::Bind, {&scalar.id, 1}, attrs});
  return symbol;
}

}  // namespace dy2st::graph
