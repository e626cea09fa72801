// Makes routines of fused programs. Those of one plan share their kernels.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/emit.h"
#include "kernels/cuda/routine.h"

namespace dy2st::kernels::cuda {

// What the routines of a plan have in common at run time.
struct Shared {
  explicit Shared(Gpu& gpu) : gpu(gpu), modules(gpu) {}

  Tf32 tf32(Device& device) const {
    return {has_matmul && device.allows_tf32(false), has_convolution && device.allows_tf32(true)};
  }

  Gpu& gpu;
  Modules modules;
  graph::Evaluator sizes;
  std::vector<std::byte> literals;
  bool has_matmul = false, has_convolution = false;
};

class Assembler {
 public:
  // Who starts the kernels, and what a failed check does.
  enum class Way : uint8_t {
    Waiting,    // The host, which waits for the flag.
    Trapping,   // The host. The kernel fails an assertion.
    ForDriver,  // The host or a graph, with a driver's table. The driver reads the flag afterwards.
    InDriver,   // As functions of the driver's own kernel.
  };

  explicit Assembler(Shared& shared) : shared_(shared) {}

  // The program has no epilogues. Unless it is in a driver, it is adapted to the libraries.
  Routine assemble(const fusion::Program& program, Way way);

  static std::string function_name(int number) { return "stage" + std::to_string(number); }
  const std::string& functions() const { return functions_; }  // For the driver.

 private:
  class Job;

  struct Kernel {
    int number, threads;
    graph::Shape sizes;
    graph::Size blocks;
  };

  const Kernel& find(Task task, bool reads_table);

  Shared& shared_;
  std::map<Task, Kernel> kernels_;
  std::string functions_;
};

}  // namespace dy2st::kernels::cuda
