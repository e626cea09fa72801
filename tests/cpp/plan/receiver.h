// A host for tests.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "plan/arguments.h"

namespace dy2st::testing {

// Keeps a copy of what it is handed. An output whose shape has inner symbols must come right after
// its element count, as hand() arranges.
class Receiver : public kernels::Host {
 public:
  explicit Receiver(const graph::Graph& graph, Values symbols = {})
      : graph_(graph), symbols_(std::move(symbols)) {}
  virtual ~Receiver() = default;

  bool should_pause() override { return false; }
  void receive(int taken, std::span<const void* const> handed) override;
  bool call(size_t /*number*/, std::span<const void* const> /*operands*/) override { return false; }
  const void* result(size_t /*number*/, size_t /*position*/) override { return nullptr; }

  std::optional<int> exit;
  std::vector<std::string> values;  // Their bytes.

 private:
  const graph::Graph& graph_;
  Values symbols_;
};

// Adds a handed output.
void hand(std::vector<graph::Output>& outputs, graph::Value value);

}  // namespace dy2st::testing
