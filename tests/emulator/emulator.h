// Stands in for NVIDIA's driver, NVRTC, cuBLASLt and cuDNN. It is built against their own headers,
// and aborts where a call breaks their rules. The device's memory is the host's.
#pragma once

#include <cstdint>
#include <functional>

namespace dy2st::emulator {

// tests/cuda/emulation.py has the same fields.
struct State {
  int64_t defers = 1;        // Work waits in its stream until the host waits for it, as on a GPU.
  int64_t runs_kernels = 1;  // Or every stream seems to be captured, so that plans do not run.
  int64_t uses_nvrtc = 0;    // Each source is also compiled by the real one, for sm_80 and sm_90.
  int64_t driver_version = 13000;
  int64_t refuses_graphs = 0, refuses_sources = 0, refuses_products = 0;

  int64_t error = 0;  // It stays, as after a failed assertion.
  int64_t compiles = 0, kernels = 0, launches = 0, graph_launches = 0, waits = 0;
  int64_t products = 0, biased_products = 0, half_products = 0, tf32_products = 0;
  int64_t live_objects = 0;  // Modules and graphs.
  int64_t last_stream = 0;
};

}  // namespace dy2st::emulator

extern "C" __attribute__((visibility("default"))) dy2st::emulator::State* emulator_state();

namespace dy2st::emulator {

inline State& state() { return *emulator_state(); }

// In order with all other work on the stream, or into the graph that it is capturing.
__attribute__((visibility("default"))) void enqueue(void* stream, std::function<void()> work);
__attribute__((visibility("default"))) void finish(void* stream);

void demand(bool condition, const char* rule);

// Runs `thread` once for each thread of a grid.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

}  // namespace dy2st::emulator
