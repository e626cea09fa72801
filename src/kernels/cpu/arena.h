// Memory for temporaries: where each lies during a run, and the block that a thread's runs share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace dy2st::kernels::cpu {

// No machine has this much, so a larger need may be cut to it, which keeps sums from overflowing.
constexpr int64_t kTooManyBytes = int64_t{1} << 50;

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

// A stack of memory, one for each thread, which is freed when the thread ends. What is taken never
// moves, so a run may go on taking more, and its host may run other plans meanwhile.
class Arena {
 public:
  // When it ends, all that was taken since it began is given back.
  class Loan {
   public:
    Loan();  // From the calling thread's arena.
    Loan(const Loan&) = delete;
    ~Loan();

    // Aligned to kAlignment, and not initialised. Throws std::bad_alloc.
    template <typename T = std::byte>
    T* take(size_t count) const {
      return reinterpret_cast<T*>(arena_.take(count * sizeof(T)));
    }

   private:
    Arena& arena_;
    size_t blocks_;
    std::byte* top_;
  };

  Arena() = default;
  Arena(const Arena&) = delete;
  ~Arena() { unmap_from(0); }

 private:
  std::byte* take(size_t bytes);
  void move_to_next_block(size_t bytes);
  void unmap_from(size_t block);
  void settle();

  std::vector<std::span<std::byte>> blocks_;
  size_t used_blocks_ = 0;
  std::byte* top_ = nullptr;  // In the last of those.
  int loans_ = 0;

  size_t most_bytes_ = 0;   // Taken from one block since there were no loans.
  size_t first_bytes_ = 0;  // The least that the first block should have.
  int small_runs_ = 0;
};

}  // namespace dy2st::kernels::cpu
