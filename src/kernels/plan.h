// A graph compiled to something that runs. This is all that the later folders use of kernels/.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"

namespace dy2st::kernels {

// Immutable, so any number of threads may run one plan at once.
class Plan {
 public:
  virtual ~Plan() = default;

  // `buffers` points to the graph's parameters, then to each output that overwrites no input.
  // All are dense and row-major, and aligned only to their item size. An overwritten input
  // overlaps no other buffer. Returns false when a Check failed; no input has changed then.
  [[nodiscard]] virtual bool run(void* const* buffers, int threads) const = 0;

  // A short plan ignores `threads`, and is not worth releasing the GIL for.
  virtual bool is_short() const = 0;

  // One line for each kernel, in order, such as "matmul f32[9,1536] + add erf mul".
  virtual std::vector<std::string> describe() const = 0;
};

// The plan keeps no reference to the graph.
std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa);

}  // namespace dy2st::kernels
