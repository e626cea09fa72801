// A CUDA device, with torch's stream and allocator. The GIL is held throughout.
#pragma once

#include <string>

#include "frame_hook/ref.h"
#include "kernels/cuda/device.h"

namespace dy2st::frameworks::torch {

// One for each device, and never destroyed.
class Gpu final : public kernels::cuda::Device {
 public:
  static bool is_enabled();  // Whether CUDA tensors are compiled at all.

  // For tests without a GPU. CPU tensors pass for a device's, but for float32 scalars that need no
  // gradient, and `bindings` stands in for dy2st._cuda.
  static void emulate(const std::string& library, Ref bindings);
  static bool is_emulated() { return is_emulated_; }

  // These throw PythonError where torch has no CUDA.
  static Ref binding(const char* name);
  static Gpu& current();

  // For a run that has failed, and that eager cannot repeat. A shortage is torch's own error.
  [[noreturn]] void raise_failure();
  void forget_failure() { failure_ = {}; }  // Before such a run.

  void copy(void* to, const void* from, int64_t bytes);
  void clear(void* memory, int64_t bytes);

  int ordinal() const override { return ordinal_; }
  kernels::cuda::Handle stream() override;
  kernels::cuda::Pointer allocate(size_t bytes) override;
  void release(kernels::cuda::Pointer memory) noexcept override;
  bool allows_tf32(bool in_convolution) override;

  const Ref object, generator;  // Its torch.device, and its default generator.

 private:
  explicit Gpu(int ordinal);

  static inline bool is_emulated_ = false;

  int ordinal_;
  Ref number_, stream_, allocate_, release_, precision_, failure_;
};

}  // namespace dy2st::frameworks::torch
