// Buffers for running a graph, and comparisons of a plan with the reference evaluator.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/plan.h"

namespace dy2st::testing {

// Every instruction set that this machine runs.
std::vector<kernels::Isa> plan_isas();

using Values = std::vector<int64_t>;  // Of a graph's entry symbols.

// The graph's Symbols must be current.
int64_t value_at(graph::Size size, const Values& symbols);
bool keeps_assumptions(const graph::Graph& graph, const Values& symbols);

// Each buffer ends where a page that faults begins, so that an access past its end crashes.
class Arguments {
 public:
  // Floats are multiples of 1/4 in [-4, 4], but for a few special values if `specials` is set.
  Arguments(const graph::Graph& graph, unsigned seed, bool specials = false,
            const Values& symbols = {});

  void* const* buffers() const { return pointers_.data(); }

  template <typename T>
  T* data(size_t buffer) const {
    return static_cast<T*>(pointers_[buffer]);
  }

  // Empty if the first `count` buffers agree. With no tolerance, zeros must agree in sign.
  std::string difference(const Arguments& expected, size_t count, double tolerance) const;
  size_t size() const { return pointers_.size(); }

 private:
  struct Buffer {
    graph::DType dtype;
    int64_t count;
    std::shared_ptr<void> pages;
  };

  void add(graph::DType dtype, int64_t count);

  std::vector<Buffer> buffers_;
  std::vector<void*> pointers_;
};

struct Trial {
  unsigned seed = 0;
  bool specials = false;
  double tolerance = 0;  // Both absolute and relative.
  std::vector<int> threads = {1, 3};
  std::vector<Values> runs = {{}};  // Those that break an assumption of the graph are left out.

  // By flags, a run may fail on them where the reference passes. Those that pass are counted.
  kernels::Watching watching = kernels::Watching::Exactly;
  int* passed_runs = nullptr;

  std::function<std::unique_ptr<kernels::Plan>()> compile;  // If set, in place of the CPU's plans.
};

// Empty if the graph's plans do what the reference evaluator does, at each width and thread count,
// and if compiling them assumes nothing.
std::string disagreement(const graph::Graph& graph, const Trial& trial = {});

}  // namespace dy2st::testing
