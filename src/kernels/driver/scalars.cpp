#include "kernels/driver/scalars.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/flow/elements.h"

namespace dy2st::kernels::driver {
namespace {

using flow::Outline;
using flow::Statement;
using graph::NodeId;
using graph::Op;
using loop::Value;

Value compute(Writer& writer, const Statement& statement) {
  const graph::Graph& graph = writer.outline().graph();
  loop::Builder& b = writer.builder();
  const NodeId id = statement.node;
  switch (graph.op(id)) {
    case Op::Input: return b.load(graph.dtype(id), {writer.buffer(graph.attrs(id)[0])});
    case Op::Result: return b.load(graph.dtype(id), {writer.result(id)});
    case Op::Constant: return b.constant(graph.constant(id));
    case Op::Literal: return b.constant(graph::Scalar{graph.dtype(id), graph.attrs(id)[0]});
    case Op::Iota: return b.int64(0);
    case Op::SizeValue: return writer.size(graph.size_value(id));
    case Op::Bind:
    case Op::View:
    case Op::Reshape: return writer.scalar(statement.operands[0]);
    default: writer.spend(fusion::cost_of(graph.op(id))); return writer.apply(id);
  }
}

bool is_zero(const graph::Graph& graph, NodeId id) {
  return graph.op(id) == Op::Constant && graph.constant(id).bits == 0;
}

struct Bounded {
  NodeId index, extent;
};

// If the condition is 0 <= index < extent, for an extent that is not negative.
std::optional<Bounded> as_bounds(const Outline& outline, NodeId condition) {
  const graph::Graph& graph = outline.graph();
  if (graph.op(condition) != Op::And) return std::nullopt;
  NodeId low = outline.operands(condition)[0], high = outline.operands(condition)[1];
  if (graph.op(low) != Op::Le) std::swap(low, high);
  if (graph.op(low) != Op::Le || graph.op(high) != Op::Lt) return std::nullopt;
  const NodeId index = outline.operands(high)[0], extent = outline.operands(high)[1];
  if (graph.dtype(index) != graph::DType::Int64 || outline.operands(low)[1] != index ||
      !is_zero(graph, outline.operands(low)[0])) {
    return std::nullopt;
  }
  const bool is_extent = graph.op(extent) == Op::Constant
                             ? graph.constant(extent).bits >= 0
                             : graph.op(extent) == Op::SizeValue &&
                                   graph.size_value(extent).is_known_at_entry() &&
                                   surely(graph.size_value(extent) >= 0);
  return is_extent ? std::optional(Bounded{index, extent}) : std::nullopt;
}

// The x of an index that is x < 0 ? x + extent : x.
std::optional<NodeId> before_wrapping(const Outline& outline, const Bounded& bounds) {
  const graph::Graph& graph = outline.graph();
  if (graph.op(bounds.index) != Op::Where) return std::nullopt;
  const auto operands = outline.operands(bounds.index);
  const NodeId test = operands[0], sum = operands[1], x = operands[2];
  const NodeId terms[] = {x, bounds.extent};
  const bool wraps = graph.op(test) == Op::Lt && outline.operands(test)[0] == x &&
                     is_zero(graph, outline.operands(test)[1]) && graph.op(sum) == Op::Add &&
                     std::ranges::is_permutation(outline.operands(sum), terms);
  return wraps ? std::optional(x) : std::nullopt;
}

}  // namespace

void write_computation(Writer& writer, Cells& cells, const Statement& statement) {
  const Outline& outline = writer.outline();
  const NodeId id = statement.node;
  if (!outline.is_scalar(id)) {
    const Value bytes = writer.size(outline.bytes(id));
    return cells.point_to(id, writer.result(id), bytes, statement.copies);
  }
  if (writer.put_off(id)) return;
  const Value value = compute(writer, statement);
  writer.define(id, value);
  if (outline.is_watched(id)) writer.builder().keep(value);
}

void write_scalar_choice(Writer& writer, Cells& cells, const Statement& choice) {
  const Outline& outline = writer.outline();
  const NodeId test = choice.operands[0], first = choice.operands[1], second = choice.operands[2];
  const Value a = cells.first_element(first), b = cells.first_element(second);
  // Python's min and max, even if the comparison has other uses.
  if (outline.graph().op(test) == Op::Lt) {
    const NodeId low = outline.operands(test)[0], high = outline.operands(test)[1];
    if (low == first && high == second) return writer.define(choice.node, lesser(a, b));
    if (low == second && high == first) return writer.define(choice.node, greater(a, b));
  }
  writer.define(choice.node, select(writer.scalar(test), a, b));
}

void write_check(Writer& writer, NodeId condition) {
  const Outline& outline = writer.outline();
  loop::Builder& b = writer.builder();
  const Op op = outline.graph().op(condition);
  if (!writer.is_put_off(condition) || (op != Op::And && op != Op::Or)) {
    return writer.fail_if(~writer.scalar(condition));
  }
  if (op == Op::Or) {  // The first is the usual reason to pass.
    const auto parts = outline.operands(condition);
    const bool is_both = outline.graph().op(parts[0]) == Op::And && writer.is_put_off(parts[0]);
    for (const NodeId reason : is_both ? outline.operands(parts[0]) : parts.first(1)) {
      b.if_rarely(~writer.scalar(reason), [&] { write_check(writer, parts[1]); });
    }
    return;
  }
  const std::optional<Bounded> bounds = as_bounds(outline, condition);
  if (!bounds || !writer.has(bounds->index) || !writer.has(bounds->extent)) {
    for (const NodeId part : outline.operands(condition)) write_check(writer, part);
    return;
  }
  const Value extent = writer.scalar(bounds->extent), wrapped = writer.scalar(bounds->index);
  const std::optional<NodeId> plain = before_wrapping(outline, *bounds);
  if (!plain || !writer.has(*plain)) return writer.fail_if(~below(wrapped, extent));
  // Most indices are not negative, and then one comparison does for both the wrap and the check.
  const loop::Variable index = b.variable(writer.scalar(*plain));
  b.if_rarely(~below(index.get(), extent), [&] {
    index.set(index.get() + extent);
    writer.fail_if(~below(index.get(), extent));
  });
  writer.define(bounds->index, index.get());
}

Value position_of(Writer& writer, NodeId id) {
  return writer.size(flow::layout_of(writer.outline().graph(), id).offset);
}

void write_load(Writer& writer, Cells& cells, const Statement& load) {
  const loop::Address address{cells.pointer(load.operands[0]), position_of(writer, load.node)};
  const graph::DType dtype = writer.outline().graph().dtype(load.node);
  writer.define(load.node, writer.builder().load(dtype, address));
}

void write_store(Writer& writer, Cells& cells, const Statement& store) {
  cells.transfer(store.transfers[0]);
  const graph::Layout element{{}, {}, flow::layout_of(writer.outline().graph(), store.node).offset};
  const Value data = cells.make_changeable(store.node, {&element, 1});
  writer.store({data, writer.size(element.offset)}, writer.scalar(store.operands[1]));
}

}  // namespace dy2st::kernels::driver
