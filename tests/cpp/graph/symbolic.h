// A fixture that has symbols and a graph, and runs the graph for given values of the symbols.
#pragma once

#include "graph/evaluated.h"

namespace dy2st::graph {

constexpr int64_t kLargestSize = int64_t{1} << 36;

struct HostWithoutCalls : kernels::Host {
  bool call(size_t /*number*/, std::span<const void* const> /*operands*/) override { return false; }
  const void* result(size_t /*number*/, size_t /*position*/) override { return nullptr; }
};

// Keeps what it is handed. All of that is taken to be Float64.
struct Receiver final : HostWithoutCalls {
  bool should_pause() override { return ++polls == pause_at; }
  void receive(int taken, std::span<const void* const> values) override {
    exit = taken;
    for (size_t i = 0; i < values.size(); i += 2) {
      const auto* const first = static_cast<const double*>(values[i + 1]);
      received.emplace_back(first, first + *static_cast<const int64_t*>(values[i]));
    }
  }

  int polls = 0, pause_at = 0;
  std::optional<int> exit;
  std::vector<Numbers> received;
};

struct Symbolic {
  Symbolic() {
    symbols->check_in_plan = [this](Fact fact) { check(as_value(graph, fact)); };
  }

  Size entry(int64_t hint, int64_t least = 2, int64_t most = kLargestSize) {
    return symbols->add_entry(hint, least, most);
  }
  // An inner symbol that takes the value of a new entry symbol.
  Size inner(int64_t hint, std::optional<Size> least, std::optional<Size> most) {
    const Value hidden = as_value(graph, entry(hint, INT64_MIN, INT64_MAX));
    return as_size(cast(cast(hidden, DType::Float64), DType::Int64), hint, least, most);
  }
  Value number(double n) { return constant(graph, Scalar::of_float(DType::Float64, n)); }

  // Each element is its row-major position, plus `first`.
  Value counting(const Shape& shape, double first = 0) {
    Value sum = constant(graph, {DType::Int64, 0}, shape);
    for (size_t a = 0; a < shape.size(); ++a) {
      sum = sum * as_value(graph, shape[a]) + iota(graph, shape, a);
    }
    return cast(sum, DType::Float64) + first;
  }

  // As a Receiver takes it: the count of the elements, and then the elements.
  std::vector<Output> handed(Value x) {
    return {{.node = as_value(graph, element_count(x.shape())).id, .is_handed = true},
            {.node = cast(x, DType::Float64).id, .is_handed = true}};
  }

  // Gives nothing if a Check fails.
  std::optional<Numbers> run(Value x, const std::vector<int64_t>& values = {}) {
    graph.outputs = handed(x);
    verify(graph);
    host.received.clear();
    if (!kernels::reference::evaluate(graph, {nullptr, 1, values.data(), &host})) return {};
    return host.received.at(0);
  }

  std::string printed(Value x) {
    graph.outputs = {{.node = x.id, .is_handed = true}};
    verify(graph);
    return print(graph);
  }

  std::string assumed() const {
    std::string text;
    for (const Fact& fact : symbols->assumptions())
      text += (text.empty() ? "" : "; ") + print(fact);
    return text;
  }

  size_t count_live(Op op) const {
    const std::vector<bool> live = live_nodes(graph);
    size_t count = 0;
    for (uint32_t i = 0; i < graph.size(); ++i) count += live[i] && graph.op(NodeId{i}) == op;
    return count;
  }

  std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
  Symbols::Use use{symbols};
  Graph graph;
  Receiver host;
};

}  // namespace dy2st::graph
