// xbyak over a plain buffer, with a pool of constants that the code addresses relative to itself.
#pragma once

#include <xbyak/xbyak.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "kernels/cpu/x86/code.h"

namespace dy2st::kernels::cpu::x86 {

// The pool grows down from the entry point and the code up, so that no address needs patching.
struct ImageBuffer {
  ImageBuffer(size_t pool_bytes, size_t code_bytes);

  std::unique_ptr<uint8_t[]> storage;
  uint8_t* entry;
};

class Assembler : private ImageBuffer, public Xbyak::CodeGenerator {
 public:
  Assembler(size_t pool_bytes, size_t code_bytes);

  // Where these bytes are in the pool, aligned to their size up to a cache line.
  Xbyak::RegRip pooled(const void* data, size_t bytes);

  // From memory or the lowest lane of a register.
  void broadcast(const Xbyak::Xmm& to, const Xbyak::Operand& from, graph::DType dtype) {
    item_size(dtype) == 8 ? vpbroadcastq(to, from) : vpbroadcastd(to, from);
  }

  // Rare code goes aside, to a section that starts where the main one must have ended.
  void change_section();
  bool is_aside() const { return is_aside_; }

  Code finish(Code::Overhead overhead) const;

 private:
  uint8_t* pool_;
  const size_t aside_start_;
  size_t other_end_;  // Of the section that is not being written.
  bool is_aside_ = false;
  std::unordered_map<std::string_view, const uint8_t*> pooled_;
};

// An operand that may be either a register or memory.
class Source {
 public:
  Source(const Xbyak::Reg& reg) : reg_(reg) {}
  Source(const Xbyak::Address& address) : address_(address), is_memory_(true) {}

  operator const Xbyak::Operand&() const {
    return is_memory_ ? static_cast<const Xbyak::Operand&>(address_) : reg_;
  }

 private:
  Xbyak::Reg reg_;
  Xbyak::Address address_{0, false, Xbyak::RegExp()};
  bool is_memory_ = false;
};

// The vector register of this number that holds this many bytes.
inline Xbyak::Xmm vector_register(int number, int bytes) {
  if (bytes > 32) return Xbyak::Zmm(number);
  return bytes > 16 ? Xbyak::Ymm(number) : Xbyak::Xmm(number);
}
inline Xbyak::Xmm xmm_of(const Xbyak::Reg& reg) { return Xbyak::Xmm(reg.getIdx()); }
inline Xbyak::Ymm ymm_of(const Xbyak::Reg& reg) { return Xbyak::Ymm(reg.getIdx()); }
inline Xbyak::Zmm zmm_of(const Xbyak::Reg& reg) { return Xbyak::Zmm(reg.getIdx()); }

constexpr bool fits_int32(int64_t number) { return number == static_cast<int32_t>(number); }

}  // namespace dy2st::kernels::cpu::x86
