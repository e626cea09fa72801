// Machine code for guards that are checked often. It takes Python's objects to lie as they did in
// one check, and stops at the first guard for which they do not.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "frame_hook/ref.h"
#include "kernels/cpu/x86/code.h"

namespace dy2st::guards {

struct Guard;

class Shortcut {
 public:
  // For the guards that have no code of their own. It returns 0 unless the guard holds.
  using Test = int64_t(void* context, const Guard* guard);

  // `slots` are those of a check that has just passed.
  Shortcut(std::span<const Guard> program, void* const* slots, Test* test, kernels::Isa isa);

  // How many guards are known to hold.
  size_t run(void** slots, void* context) const {
    return code_.as<int64_t(void**, void*)>()(slots, context);
  }

 private:
  kernels::cpu::x86::Code code_;
  std::vector<Ref> kept_;  // Objects whose addresses are in the code.
};

}  // namespace dy2st::guards
