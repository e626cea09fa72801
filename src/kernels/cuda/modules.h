// Compiles a plan's kernels with NVRTC, and keeps them loaded.
#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/device.h"

namespace dy2st::kernels::cuda {

class Modules {
 public:
  static constexpr const char* kEntry = "ENTRY";  // What a kernel's text calls it.

  explicit Modules(Gpu& gpu) : gpu_(gpu) {}
  Modules(const Modules&) = delete;
  ~Modules();

  // The text may use the prelude. Its other names are its own. Gives its number.
  int add(std::string text);
  void load();  // All that were added. Throws Failure.

  Handle operator[](int kernel) const { return kernels_[kernel]; }

 private:
  Gpu& gpu_;
  std::vector<std::string> texts_;
  std::vector<Handle> modules_, kernels_;
};

}  // namespace dy2st::kernels::cuda
