// A graph compiled to something that runs. This is all that the later folders use of kernels/.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"

namespace dy2st::kernels {

namespace cuda {
class Device;
}

// What a running plan needs of its caller. It is called on the calling thread, outside any
// parallel region, must not throw, and may run other plans.
class Host {
 public:
  static constexpr int kEnd = -1;

  // Asked for Poll nodes, about once in a millisecond of work.
  virtual bool should_pause() = 0;

  // The last thing that a run does, if it takes an Exit or if the graph's outputs include handed
  // ones. `values` has the handed outputs in order, dense and row-major, valid during the call.
  virtual void receive(int exit, std::span<const void* const> values) = 0;

  // For a Call node, whose operands are dense and row-major. Returns false to fail the run.
  virtual bool call(size_t number, std::span<const void* const> operands) = 0;
  // For a Result node. It is dense and row-major, and stays until that call is made again.
  virtual const void* result(size_t number, size_t position) = 0;

  virtual void idle_during(const std::function<void()>& wait) { wait(); }  // For a device.

 protected:
  ~Host() = default;
};

struct Run {
  // The graph's parameters, then each output that is not handed and overwrites no input. All are
  // dense and row-major, and aligned only to their item size. An overwritten input overlaps no
  // other buffer. After an Exit, the outputs' buffers hold nothing of use.
  void* const* buffers;
  int threads = 1;
  const int64_t* symbols = nullptr;  // The values of the entry symbols.
  Host* host = nullptr;              // Needed only for Call, Poll, Exit and handed outputs.
  bool* has_raised_flags = nullptr;  // Set if the run fails on the processor's float flags.
  cuda::Device* device = nullptr;    // For a plan of cuda/plan.h.
};

// Immutable, so any number of threads may run one plan at once.
class Plan {
 public:
  virtual ~Plan() = default;

  // Returns false when a Check failed; no input has changed then. So does std::bad_alloc leave
  // them.
  [[nodiscard]] virtual bool run(const Run& run) const = 0;

  // A short run ignores `threads`, and is not worth releasing the GIL for. A loop whose trips are
  // not known counts as one trip: its Poll lets the host release the GIL later.
  virtual bool is_short(const int64_t* symbols) const = 0;

  // One line for each kernel, in order, such as "matmul f32[9,1536] + add erf mul". The lines "if"
  // and "loop" come before their bodies, which are indented, and an Exit is "exit 0" and so on.
  virtual std::vector<std::string> describe() const = 0;
};

// How a plan deals with Watch nodes.
enum class Watching : uint8_t {
  ByFlags,  // It costs next to nothing, but may fail a run that the conditions would have passed.
  Exactly,
};

// The plan keeps no reference to the graph or to its Symbols, and assumes nothing of the symbols
// beyond their bounds.
std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa,
                              Watching watching = Watching::Exactly);

}  // namespace dy2st::kernels
