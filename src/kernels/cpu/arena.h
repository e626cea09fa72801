// Memory for temporaries: where each lies during a run, and the block that a thread's runs share.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace dy2st::kernels::cpu {

constexpr size_t kAlignment = 64;
constexpr size_t aligned(size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Hands out offsets at compile time, reusing the smallest released range that fits.
class ArenaLayout {
 public:
  size_t take(size_t bytes);
  void release(size_t offset, size_t bytes);
  size_t size() const { return size_; }

 private:
  void add_gap(size_t offset, size_t bytes);
  void remove_gap(size_t offset, size_t bytes);

  size_t size_ = 0;
  std::map<size_t, size_t> gaps_;                 // From offset to bytes.
  std::set<std::pair<size_t, size_t>> by_bytes_;  // The same, the other way round.
};

// The calling thread's block, of at least this size. Its contents may be lost at any call. It is
// freed when the thread ends. Throws std::bad_alloc.
std::byte* thread_arena(size_t bytes);

}  // namespace dy2st::kernels::cpu
