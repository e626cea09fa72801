// Takes a part of a graph out, as a graph that a back end can compile.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace dy2st::graph {

// The whole graph, with no Kind::Mark and no Blank left. Throws NotDifferentiable if the value of a
// Blank is needed.
Graph unmarked(const Graph& graph);

// A tensor, and the node among whose row-major elements it lies.
struct Port {
  NodeId node;
  Layout layout;
};

// The gradient of a port's tensor, dense and with its axes in the same order, from that of its
// node.
Port gradient_port(const Layout& layout, Value of_node);

struct Function {
  std::shared_ptr<const Graph> graph;
  Shape symbols;  // Those whose values a run is given: the entry symbols, and then inner ones.
  std::vector<Port> given, outputs;
  std::vector<Port> targets;  // The Blanks and Routes with respect to which it is differentiated.
  // It runs again the loops whose values it needs, so their symbols are given only for the ports.
  bool reruns_loops = false;
};

// Adds to `symbols` all the entry symbols, and those of the ports.
void add_symbols_of_ports(Function& function);
bool is_in_a_loop(const Graph& graph, NodeId id);

// A function with a graph and symbols of its own, and no marks. Its parameters are what is given.
struct Extract {
  Graph graph;
  std::vector<Port> given, outputs;
};
Extract extracted(const Function& function);

// Leaves only the outputs at those positions, and the targets that they depend on. It gives the
// positions that those had.
std::vector<size_t> keep_outputs(Function& function, std::span<const size_t> positions);

// It is also given a gradient for each output, which becomes one more target, and gives one for
// each of the old targets.
Function derivative(const Function& function);

}  // namespace dy2st::graph
