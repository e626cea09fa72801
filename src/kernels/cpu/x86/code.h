// The x86-64 back end of the loop IR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/loop/ir.h"
#include "kernels/target.h"

namespace dy2st::kernels::cpu::x86 {

// What to give loop::Builder.
loop::Machine machine(Isa isa);

// A C function in pages of its own, which are never writable and executable at once, and are
// unmapped with the last copy of this object. Any number of threads may call it.
class Code {
 public:
  // The traffic that the register allocator added inside innermost loops.
  struct Overhead {
    int moves = 0, spills = 0, reloads = 0;
  };

  Code() = default;
  // `aside` lies somewhere after `image`, and keeps that distance. What is between takes no memory.
  Code(std::span<const uint8_t> image, std::span<const uint8_t> aside, size_t entry_offset,
       Overhead overhead);

  explicit operator bool() const { return entry_ != nullptr; }

  // As in `code.as<void(const float*, float*, int64_t)>()(in, out, count)`.
  template <typename Signature>
  Signature* as() const {
    return reinterpret_cast<Signature*>(entry_);
  }
  const void* entry() const { return entry_; }
  const Overhead& overhead() const { return overhead_; }

 private:
  std::shared_ptr<void> pages_;
  void* entry_ = nullptr;
  Overhead overhead_;
};

// For the instruction set whose machine() the function was built with.
Code generate(const loop::Function& function);

}  // namespace dy2st::kernels::cpu::x86
