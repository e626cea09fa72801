#include "kernels/cpu/x86/code.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <system_error>

namespace dy2st::kernels::cpu::x86 {

loop::Machine machine(Isa isa) {
  if (isa == Isa::Avx2) return {.vector_bytes = 32, .vector_registers = 16};
  return {.vector_bytes = 64,
          .vector_registers = 32,
          .has_scale = true,
          .has_int64_ops = true,
          .has_scatter = true,
          .has_masked_bytes = true};
}

Code::Code(std::span<const uint8_t> image, std::span<const uint8_t> aside, size_t entry_offset,
           Overhead overhead)
    : overhead_(overhead) {
  const size_t distance = aside.empty() ? image.size() : aside.data() - image.data();
  const size_t bytes = distance + aside.size();
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | (aside.empty() ? MAP_POPULATE : 0), -1, 0);
  if (pages == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  pages_.reset(pages, [bytes](void* mapped) { munmap(mapped, bytes); });
  std::memcpy(pages, image.data(), image.size());
  std::memcpy(static_cast<uint8_t*>(pages) + distance, aside.data(), aside.size());
  if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
  entry_ = static_cast<uint8_t*>(pages) + entry_offset;
}

}  // namespace dy2st::kernels::cpu::x86
