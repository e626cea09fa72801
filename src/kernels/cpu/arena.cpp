#include "kernels/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <new>

namespace dy2st::kernels::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

// One unusually large run must not hold its memory for good. Mapping it again is slow, so a block
// this large is given up only after so many runs in a row have left most of it unused.
constexpr size_t kLargeBlock = 64 << 20;
constexpr int kMostSmallRuns = 1000;

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  ~Mapping() { unmap(); }

  std::byte* at_least(size_t bytes) {
    const bool is_oversized = bytes_ >= kLargeBlock && bytes < bytes_ / 4;
    small_runs_ = is_oversized ? small_runs_ + 1 : 0;
    if (bytes > bytes_ || small_runs_ > kMostSmallRuns) remap(bytes);
    return static_cast<std::byte*>(start_);
  }

 private:
  void remap(size_t bytes) {
    unmap();
    // Pages cost nothing until they are touched, so a generous size saves growing again.
    bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* const start =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    if (bytes > kHugePage) madvise(start, bytes, MADV_HUGEPAGE);
    start_ = start;
    bytes_ = bytes;
  }

  void unmap() {
    if (bytes_ > 0) munmap(start_, std::exchange(bytes_, 0));
  }

  void* start_ = nullptr;
  size_t bytes_ = 0;
  int small_runs_ = 0;
};

}  // namespace

void ArenaLayout::add_gap(size_t offset, size_t bytes) {
  if (bytes == 0) return;
  gaps_[offset] = bytes;
  by_bytes_.emplace(bytes, offset);
}

void ArenaLayout::remove_gap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  by_bytes_.erase({bytes, offset});
}

size_t ArenaLayout::take(size_t bytes) {
  bytes = aligned(bytes);
  const auto fit = by_bytes_.lower_bound({bytes, 0});
  if (fit != by_bytes_.end()) {
    const auto [room, offset] = *fit;
    remove_gap(offset, room);
    add_gap(offset + bytes, room - bytes);
    return offset;
  }
  size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(offset, size_ - offset);
  }
  size_ = offset + bytes;
  return offset;
}

void ArenaLayout::release(size_t offset, size_t bytes) {
  if (bytes == 0) return;
  size_t end = offset + aligned(bytes);
  const auto after = gaps_.find(end);
  if (after != gaps_.end()) {
    end += after->second;
    remove_gap(after->first, after->second);
  }
  const auto next = gaps_.lower_bound(offset);
  if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
    offset = std::prev(next)->first;
    remove_gap(offset, std::prev(next)->second);
  }
  add_gap(offset, end - offset);
}

std::byte* thread_arena(size_t bytes) {
  thread_local Mapping mapping;
  return mapping.at_least(bytes);
}

}  // namespace dy2st::kernels::cpu
