#include "graph/autodiff/function.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "graph/autodiff/marks.h"
#include "graph/autodiff/replay.h"
#include "graph/autodiff/shares.h"
#include "graph/autodiff/sweep.h"
#include "graph/operands.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

// Copies nodes, and has each loop count its trips and stack its values where they are asked for.
class Lowering {
 public:
  Lowering(const Graph& source, Graph& target, std::span<const NodeId> nodes, bool keeps_marks)
      : copier(source, target), source_(source), target_(target), keeps_marks_(keeps_marks) {
    for (const NodeId id : nodes) {
      const Op op = source.op(id);
      if (op == Op::Count || op == Op::Trips) loops_[source.inputs(id)[0]].readers.push_back(id);
    }
  }

  void lower(NodeId id) {
    const Op op = source_.op(id);
    if (op == Op::Count || op == Op::Trips) return;
    if (op == Op::Blank && !keeps_marks_)
      throw NotDifferentiable{"a gradient needs a value that a loop cannot keep"};
    if ((op == Op::Route || op == Op::Rule) && !keeps_marks_)
      return copier.replace(id, copier[source_.inputs(id)[0]]);
    const auto loop = loops_.find(op == Op::While ? source_.inputs(id)[0] : id);
    if (loop == loops_.end()) return void(copier.copy(id));
    if (op == Op::While) return void(copier.copy(id, end_trip(loop->first, loop->second)));
    loop->second.no_trips = as_value(target_, Size(0));
    for (const NodeId reader : loop->second.readers) {
      if (source_.op(reader) == Op::Trips) loop->second.empty[reader] = rows_of(reader, 0);
    }
    copier.copy(id);
  }

  Copier copier;

 private:
  struct Kept {
    std::vector<NodeId> readers;
    Value no_trips;
    std::map<NodeId, Value> empty;
  };

  Value rows_of(NodeId trips, Size count) {
    Shape shape = copier.shape(source_.shape(trips).subspan(1));
    shape.insert(shape.begin(), count);
    return zeros(target_, source_.dtype(trips), shape);
  }

  Value row_for(NodeId trips, NodeId loop) {
    const NodeId kept = source_.inputs(trips)[1];
    Value row = copier[kept];
    for (NodeId scope = *source_.scope(kept); scope != loop; scope = *source_.scope(scope)) {
      row = cond(copier[source_.inputs(scope)[0]], row, constant_like(row, 0));
    }
    IndexMap map(row.rank(), row.rank() + 1);
    for (size_t axis = 0; axis < row.rank(); ++axis) map.step(axis, axis + 1) = 1;
    return view(row, shape_of(rows_of(trips, 1)), map);
  }

  // Gives the new Carries, each followed by its next.
  std::vector<NodeId> end_trip(NodeId loop, const Kept& kept) {
    const auto carry = [&](Value first, std::span<const Size> shape) {
      const NodeId inputs[] = {copier[loop].id, first.id};
      const int64_t serial[] = {static_cast<int64_t>(target_.size())};
      return Value{&target_, target_.add(Op::Carry, first.dtype(), shape, inputs, serial)};
    };
    const Value before = carry(kept.no_trips, {}), after = before + 1;
    const Size count = as_size(before, 2, 0, int64_t{1} << 40);
    std::vector nexts{before.id, after.id};
    for (const NodeId reader : kept.readers) {
      Value result = after;
      if (source_.op(reader) == Op::Trips) {
        const Value rows = carry(kept.empty.at(reader), rows_of(reader, count).shape());
        result = concat(std::array{rows, row_for(reader, loop)}, 0);
        if (op_of(result) != Op::Constant) nexts.insert(nexts.end(), {rows.id, result.id});
      }
      copier.replace(reader, result);
    }
    return nexts;
  }

  const Graph& source_;
  Graph& target_;
  bool keeps_marks_;
  std::map<NodeId, Kept> loops_;
};

// Makes the function's symbols entry symbols of the current table.
void import_symbols(const Function& function, Copier& copier) {
  const std::shared_ptr<Symbols>& old = function.graph->symbols();
  for (const Size size : function.symbols) {
    const auto [symbol, hint, bounds] = [&] {
      const Symbols::Frozen anywhere(old);
      return std::tuple(formula_of(size).symbol, size.hint(), size.bounds());
    }();
    const int64_t least = std::max(bounds.least, Size::kLeast);
    copier.rename(symbol, Symbols::current()->add_entry(std::clamp(hint, least, bounds.most), least,
                                                        bounds.most));
  }
  for (const Fact& fact : old ? old->assumptions() : std::vector<Fact>()) {
    expect({fact.relation, copier.size(fact.left), copier.size(fact.right)});
  }
}

std::vector<NodeId> nodes_of(const Function& function, bool keeps_marks) {
  const Graph& graph = *function.graph;
  const Symbols::Use use(graph.symbols());
  std::unordered_set<NodeId> given;
  for (const Port& port : function.given) given.insert(port.node);
  for (const Size symbol : function.symbols) {
    const std::optional<NodeId> bind = graph.bind_of(formula_of(symbol).symbol);
    if (bind && !(function.reruns_loops && is_in_a_loop(graph, *bind))) given.insert(*bind);
  }
  std::vector<NodeId> roots;
  for (const Port& port : function.outputs) roots.push_back(port.node);
  return closure(graph, roots, keeps_marks, [&](NodeId id) { return given.contains(id); });
}

// Copies the function into an empty graph, whose symbols are the current ones. With `targets`, it
// keeps the marks, and gives a Blank for each target there.
Extract copied(const Function& function, std::vector<Port>* targets) {
  const Graph& source = *function.graph;
  Extract made;
  Graph& graph = made.graph;
  const std::vector<NodeId> nodes = nodes_of(function, targets != nullptr);
  Lowering lowering(source, graph, nodes, targets != nullptr);
  Copier& copier = lowering.copier;
  import_symbols(function, copier);
  const auto port_for = [&](const Port& old, const auto& make) {
    const Value value = make(graph, source.dtype(old.node), copier.shape(source.shape(old.node)));
    const auto& [shape, strides, offset] = old.layout;
    return Port{value.id, {copier.shape(shape), copier.shape(strides), copier.size(offset)}};
  };
  for (const Port& port : function.given) made.given.push_back(port_for(port, input));
  for (const Port& port : function.outputs) made.outputs.push_back(port_for(port, zeros));
  std::map<NodeId, Value> blanks;
  for (const Port& port : targets != nullptr ? function.targets : std::vector<Port>()) {
    blanks[port.node] = {&graph, targets->emplace_back(port_for(port, blank)).node};
  }
  const auto lead_to_blank = [&](NodeId id, Value value) {
    const auto found = blanks.find(id);
    copier.replace(id, found == blanks.end() ? value : route(value, found->second, kNoLabel));
  };
  for (size_t i = 0; i < made.given.size(); ++i) {
    lead_to_blank(function.given[i].node, {&graph, made.given[i].node});
  }
  for (const NodeId id : nodes) {
    if (!blanks.contains(id)) {
      lowering.lower(id);
    } else if (source.op(id) == Op::Blank) {
      copier.replace(id, blanks.at(id));
    } else {
      lead_to_blank(id, copier[source.inputs(id)[0]]);
    }
  }
  for (size_t i = 0; i < made.outputs.size(); ++i) {
    NodeId& node = made.outputs[i].node;
    node = renamed(copier[function.outputs[i].node], graph.shape(node)).id;
    graph.outputs.push_back({node});
  }
  return made;
}

}  // namespace

Graph unmarked(const Graph& source) {
  const Symbols::Frozen anywhere(source.symbols());
  Graph graph;
  const std::vector<bool> live = live_nodes(source);
  std::vector<NodeId> nodes;
  for (uint32_t i = 0; i < source.size(); ++i) {
    if (live[i] && source.op(NodeId{i}) != Op::Input) nodes.push_back(NodeId{i});
  }
  Lowering lowering(source, graph, nodes, false);
  for (const NodeId id : source.parameters) graph.parameters.push_back(lowering.copier.copy(id).id);
  const auto copy_of = [&](std::vector<Output> outputs) {
    for (Output& output : outputs) output.node = lowering.copier[output.node].id;
    return outputs;
  };
  for (const NodeId id : nodes) lowering.lower(id);
  graph.exits.resize(source.exits.size());
  for (const NodeId id : nodes) {
    if (source.op(id) != Op::Exit) continue;
    const size_t exit = source.attrs(id)[0];
    graph.exits[exit] = copy_of(source.exits[exit]);
  }
  graph.outputs = copy_of(source.outputs);
  return graph;
}

Port gradient_port(const Layout& layout, Value of_node) {
  std::vector<size_t> order(layout.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t a) { return std::pair(-layout.strides[a].hint(), a); });
  const Value stored = permute(read_strided(of_node, layout), order);
  Shape strides(order.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= max(stored.shape()[i], 1))
    strides[order[i]] = stride;
  // An axis of size 1 keeps its stride, as it does in eager's gradient of a leaf.
  for (size_t axis = 0; axis < order.size(); ++axis) {
    if (identical(layout.shape[axis], 1) && surely(layout.strides[axis] > 0))
      strides[axis] = layout.strides[axis];
  }
  return {stored.id, {layout.shape, strides}};
}

bool is_in_a_loop(const Graph& graph, NodeId id) {
  std::optional<NodeId> scope = graph.scope(id);
  while (scope && graph.op(*scope) != Op::Loop) scope = graph.scope(*scope);
  return scope.has_value();
}

void add_symbols_of_ports(Function& function) {
  if (!function.graph->symbols()) return;
  const Symbols::Tables& tables = function.graph->symbols()->tables();
  const auto add = [&](const symbolic::Symbol& symbol) {
    const Size size = tables[symbol.atom].size;
    if (std::ranges::count(function.symbols, size.bits(), &Size::bits) == 0)
      function.symbols.push_back(size);
  };
  for (const symbolic::Symbol& symbol : tables.symbols) {
    if (!symbolic::is_inner(symbol.atom)) add(symbol);
  }
  const auto add_all = [&](std::span<const Size> sizes) {
    for (const Size size : sizes)
      for_each_symbol(size, [&](SymbolId id) { add(tables.symbols[index(id)]); });
  };
  for (const auto* ports : {&function.given, &function.outputs, &function.targets}) {
    for (const auto& [node, layout] : *ports) {
      for (const auto sizes : {function.graph->shape(node), std::span(layout.shape),
                               std::span(layout.strides), std::span(&layout.offset, 1)})
        add_all(sizes);
    }
  }
}

Extract extracted(const Function& function) {
  const Symbols::Use use(std::make_shared<Symbols>());
  return copied(function, nullptr);
}

std::vector<size_t> keep_outputs(Function& function, std::span<const size_t> positions) {
  const std::vector<Port> outputs = std::exchange(function.outputs, {});
  std::vector<NodeId> roots;
  for (const size_t i : positions) roots.push_back(function.outputs.emplace_back(outputs[i]).node);
  // Past what is given too: eager gives zeros, and not None, to what only decides a mask.
  const std::vector<NodeId> nodes =
      closure(*function.graph, roots, true, [](NodeId) { return false; });
  const std::vector<Port> targets = std::exchange(function.targets, {});
  std::vector<size_t> kept;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!std::ranges::binary_search(nodes, targets[i].node)) continue;
    function.targets.push_back(targets[i]);
    kept.push_back(i);
  }
  return kept;
}

Function derivative(const Function& function) {
  const Symbols::Use use(std::make_shared<Symbols>());
  Function made;
  Extract extract = copied(function, &made.targets);
  const auto graph = std::make_shared<Graph>(std::move(extract.graph));
  Symbols::current()->check_in_plan = [](Fact) {};  // They are sizes that the forward run has had.
  made.graph = graph;
  made.given = std::move(extract.given);
  std::vector<Value> targets;
  for (const Port& port : made.targets) targets.push_back({graph.get(), port.node});
  std::vector<Seed> seeds;
  for (const auto& [node, layout] : extract.outputs) {
    const Value output{graph.get(), node};
    const Value given = input(*graph, output.dtype(), shape_of(output));
    const Value target = blank(*graph, output.dtype(), shape_of(output));
    made.given.push_back({given.id, layout});
    made.targets.push_back({target.id, layout});
    seeds.push_back({output, route(given, target, kNoLabel)});
  }
  Flow flow(*graph);
  const Gradients gradients = differentiate(flow, seeds, targets, false);
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::optional<Gradient>& found = gradients.of_targets[i];
    made.outputs.push_back(
        gradient_port(made.targets[i].layout, found ? found->value : constant_like(targets[i], 0)));
  }
  add_symbols_of_ports(made);
  return made;
}

}  // namespace dy2st::graph
