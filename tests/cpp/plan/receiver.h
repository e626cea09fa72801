// A host for tests.
#pragma once

#include <deque>
#include <map>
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

  // A call has an Int64 count and that many Int32s. Its results are those in reverse, and the
  // count. It spoils the earlier results of its number, and raises float flags, as a library may.
  bool call(size_t number, std::span<const void* const> operands) override;
  const void* result(size_t number, size_t position) override;

  std::vector<size_t> calls;
  std::optional<int> exit;
  std::vector<std::string> values;  // Their bytes.

 private:
  struct Results {
    int64_t count;
    std::vector<int32_t> items;
  };

  std::map<size_t, std::deque<Results>> results_;
  const graph::Graph& graph_;
  Values symbols_;
};

// Adds a handed output.
void hand(std::vector<graph::Output>& outputs, graph::Value value);

}  // namespace dy2st::testing
