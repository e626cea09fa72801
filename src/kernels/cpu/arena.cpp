#include "kernels/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

namespace dy2st::kernels::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

// One unusually large run must not hold its memory for good. Mapping it again is slow, so a block
// this large is given up only after so many runs in a row have left most of it unused.
constexpr size_t kLargeBlock = 64 << 20;
constexpr int kMostSmallRuns = 1000;

Arena& thread_arena() {
  thread_local Arena arena;
  return arena;
}

}  // namespace

Arena::Loan::Loan() : arena_(thread_arena()), blocks_(arena_.used_blocks_), top_(arena_.top_) {
  ++arena_.loans_;
}

Arena::Loan::~Loan() {
  arena_.used_blocks_ = blocks_;
  arena_.top_ = top_;
  if (--arena_.loans_ == 0) arena_.settle();
}

std::byte* Arena::take(size_t bytes) {
  bytes = aligned(bytes);
  if (used_blocks_ == 0 ||
      bytes > static_cast<size_t>(std::to_address(blocks_[used_blocks_ - 1].end()) - top_)) {
    move_to_next_block(bytes);
  }
  top_ += bytes;
  most_bytes_ = std::max<size_t>(most_bytes_, top_ - blocks_[used_blocks_ - 1].data());
  return top_ - bytes;
}

void Arena::move_to_next_block(size_t bytes) {
  if (used_blocks_ == blocks_.size() || blocks_[used_blocks_].size() < bytes) {
    // Pages cost nothing until they are touched, so a generous size saves growing again.
    const size_t last = blocks_.empty() ? 0 : blocks_.back().size();
    bytes = std::max({bytes, std::exchange(first_bytes_, 0), last + last / 4, kHugePage});
    // A huge page is resident as a whole, so the last part, which is less than one, has small ones.
    const size_t huge_bytes = bytes > kHugePage ? bytes / kHugePage * kHugePage : 0;
    bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    unmap_from(used_blocks_);
    blocks_.reserve(used_blocks_ + 1);
    void* const start =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    if (huge_bytes > 0) madvise(start, huge_bytes, MADV_HUGEPAGE);
    blocks_.emplace_back(static_cast<std::byte*>(start), bytes);
  }
  top_ = blocks_[used_blocks_++].data();
}

void Arena::unmap_from(size_t block) {
  for (; blocks_.size() > block; blocks_.pop_back()) {
    munmap(blocks_.back().data(), blocks_.back().size());
  }
}

// Between runs, several blocks give way to one that is as large as all of them.
void Arena::settle() {
  const size_t bytes = blocks_.empty() ? 0 : blocks_[0].size();
  const bool is_oversized = std::exchange(most_bytes_, 0) < bytes / 4 && bytes >= kLargeBlock;
  small_runs_ = is_oversized ? small_runs_ + 1 : 0;
  if (blocks_.size() > 1) {
    for (const std::span<std::byte> block : blocks_) first_bytes_ += block.size();
  }
  if (blocks_.size() > 1 || small_runs_ > kMostSmallRuns) unmap_from(0);
}

}  // namespace dy2st::kernels::cpu
