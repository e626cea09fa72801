// Runs plans on the emulated GPU.
#pragma once

#include <gtest/gtest.h>

#include "emulator/emulator.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/plan.h"
#include "plan/arguments.h"

namespace dy2st::testing {

// Its memory starts as garbage, ends at a page that faults, and is unmapped in the stream's order.
class EmulatedDevice final : public kernels::cuda::Device {
 public:
  int ordinal() const override { return number; }
  kernels::cuda::Handle stream() override { return this; }
  kernels::cuda::Pointer allocate(size_t bytes) override;
  void release(kernels::cuda::Pointer memory) noexcept override;
  bool allows_tf32(bool /*in_convolution*/) override { return has_tf32; }

  int number = 0;
  bool has_tf32 = false;
  size_t most_bytes = size_t{1} << 32;
  bool reuses_memory = false;  // As a caching allocator does.
  std::map<kernels::cuda::Pointer, size_t> in_use, cached;
};

// The emulator starts afresh for each test, with an empty cache of binaries.
class CudaTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // As kernels::cuda::compile, but a run waits for the stream before its host sees any value.
  std::unique_ptr<kernels::Plan> compile(const graph::Graph& graph,
                                         const kernels::cuda::Residence& residence = {});
  // As the function of that name. Each run is made twice, since the threads then take another
  // order.
  std::string disagreement(const graph::Graph& graph, Trial trial = {},
                           const kernels::cuda::Residence& residence = {});

  emulator::State& state_ = emulator::state();
  EmulatedDevice device_;
  std::string cache_;
};

}  // namespace dy2st::testing
