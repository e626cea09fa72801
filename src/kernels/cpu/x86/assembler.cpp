#include "kernels/cpu/x86/assembler.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace dy2st::kernels::cpu::x86 {
namespace {

constexpr size_t kCacheLine = 64;

uint8_t* align_down(uint8_t* pointer, size_t alignment) {
  return pointer - reinterpret_cast<uintptr_t>(pointer) % alignment;
}

}  // namespace

ImageBuffer::ImageBuffer(size_t pool_bytes, size_t code_bytes)
    : storage(std::make_unique_for_overwrite<uint8_t[]>(pool_bytes + code_bytes + 2 * kCacheLine)),
      entry(align_down(storage.get() + pool_bytes + 2 * kCacheLine, kCacheLine)) {}

Assembler::Assembler(size_t pool_bytes, size_t code_bytes)
    : ImageBuffer(pool_bytes, 2 * code_bytes),
      CodeGenerator(2 * code_bytes, entry),
      pool_(entry),
      aside_start_(code_bytes),
      other_end_(code_bytes) {
  setDefaultJmpNEAR(true);
}

Xbyak::RegRip Assembler::pooled(const void* data, size_t bytes) {
  auto known = pooled_.find({static_cast<const char*>(data), bytes});
  if (known == pooled_.end()) {
    uint8_t* const place = align_down(pool_ - bytes, std::min(std::bit_ceil(bytes), kCacheLine));
    if (place < storage.get() + kCacheLine) throw graph::InternalError("x86: the pool is full");
    std::memset(place, 0, pool_ - place);
    std::memcpy(place, data, bytes);
    pool_ = place;
    known = pooled_.emplace(std::string_view(reinterpret_cast<char*>(place), bytes), place).first;
  }
  return rip + static_cast<const void*>(known->second);
}

void Assembler::change_section() {
  setSize(std::exchange(other_end_, getSize()));
  is_aside_ = !is_aside_;
}

Code Assembler::finish(Code::Overhead overhead) const {
  uint8_t* const start = align_down(pool_, kCacheLine);
  std::fill(start, pool_, 0);
  return {{start, getCurr()},
          {entry + aside_start_, entry + other_end_},
          static_cast<size_t>(entry - start),
          overhead};
}

}  // namespace dy2st::kernels::cpu::x86
