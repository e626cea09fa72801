#include <algorithm>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

bool is_value(const Graph& graph, NodeId id) {
  constexpr Op kNoValue[] = {Op::Check, Op::Watch, Op::If,  Op::EndIf,
                             Op::Loop,  Op::While, Op::Exit};
  return index(id) < graph.size() && std::ranges::count(kNoValue, graph.op(id)) == 0;
}

// Whether the value is there by the time that the run comes to `point`.
bool is_ready(const Graph& graph, NodeId value, NodeId point) {
  if (graph.op(value) == Op::Carry) return graph.inputs(value)[0] < point;
  return value < point || (info(graph.op(value)).kind == Kind::Leaf && !graph.scope(value));
}

void verify_outputs(const Graph& graph, std::span<const Output> outputs) {
  std::vector<bool> overwritten(graph.parameters.size());
  for (const auto [node, overwrites, is_handed] : outputs) {
    require(is_value(graph, node), "an output is not a value");
    if (overwrites < 0) {
      require(is_handed || std::ranges::all_of(graph.shape(node), &Size::is_known_at_entry),
              "the size of an output's buffer is not known at entry");
      continue;
    }
    require(!is_handed && overwrites < std::ssize(overwritten) && !overwritten[overwrites],
            "an output overwrites no free input");
    overwritten[overwrites] = true;
    const NodeId target = graph.parameters[overwrites];
    require(graph.dtype(target) == graph.dtype(node) &&
                possibly(element_count(graph.shape(target)) == element_count(graph.shape(node))),
            "an output does not fit the input that it overwrites");
  }
}

void verify_exit(const Graph& graph, NodeId id) {
  const auto position = static_cast<size_t>(graph.attrs(id)[0]);
  require(position < graph.exits.size(), "an Exit has no outputs");
  verify_outputs(graph, graph.exits[position]);
  for (const Output& output : graph.exits[position]) {
    require(output.is_handed || output.overwrites >= 0, "an output of an Exit has nowhere to go");
    require(is_ready(graph, output.node, id), "an Exit comes before its output");
  }
}

void verify_type(const Graph& graph, NodeId id) {
  const Op op = graph.op(id);
  const Type type =
      infer(graph, {op, graph.inputs(id), graph.attrs(id), graph.dtype(id), graph.shape(id)});
  // The form of a quotient depends on what was known when it was made.
  const auto agree = [&](Size a, Size b) {
    return op == Op::Conv ? possibly(a == b) : identical(a, b);
  };
  require(type.dtype == graph.dtype(id) && std::ranges::equal(type.shape, graph.shape(id), agree),
          "a node does not have the type that its rule gives");
}

void verify_node(const Graph& graph, NodeId id) {
  for (const NodeId input : graph.inputs(id)) {
    require(input < id, "a node comes before its input");
  }
  verify_type(graph, id);
  graph.for_each_size(id, [&](Size size) {
    for_each_symbol(size, [&](SymbolId symbol) {
      require(graph.symbols()->entry_position(symbol) || graph.bind_of(symbol).value_or(id) < id,
              "a node comes before the Bind of its symbol");
    });
  });
  switch (graph.op(id)) {
    case Op::Input: {
      const auto position = static_cast<size_t>(graph.attrs(id)[0]);
      require(position < graph.parameters.size() && graph.parameters[position] == id,
              "an Input is not the parameter that it names");
      break;
    }
    case Op::If:
    case Op::Loop: graph.end_of(id); break;
    case Op::Carry:
      require(id < graph.end_of(graph.inputs(id)[0]), "a Carry is outside its loop");
      require(is_ready(graph, graph.inputs(id)[1], graph.inputs(id)[0]),
              "a loop starts before the first value of its Carry");
      break;
    default: break;
  }
}

}  // namespace

void verify(const Graph& graph) {
  const Symbols::Frozen frozen(graph.symbols());
  for (uint32_t i = 0; i < graph.size(); ++i) verify_node(graph, NodeId{i});
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    const NodeId id = graph.parameters[i];
    require(index(id) < graph.size() && graph.op(id) == Op::Input &&
                static_cast<size_t>(graph.attrs(id)[0]) == i,
            "a parameter is not the Input of its position");
  }
  verify_outputs(graph, graph.outputs);
  for (uint32_t i = graph.size(); i-- > 0;) {
    const NodeId id{i};
    if (graph.op(id) == Op::Exit) verify_exit(graph, id);
    if (ends_abandoned_scope(graph, id)) i = index(graph.inputs(id)[0]);
  }
  const std::vector<bool> live = live_nodes(graph);
  for (uint32_t i = 0; i < graph.size(); ++i) {
    require(!live[i] || !ends_abandoned_scope(graph, NodeId{i}), "an abandoned node is used");
    require(!live[i] || !is_complex(graph.dtype(NodeId{i})), "a complex node is used");
  }
}

}  // namespace dy2st::graph
