// Where each of a program's buffers lies during a run. Temporaries take turns in the same memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "kernels/fusion/program.h"

namespace dy2st::kernels::fusion {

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

// It is asked about the steps in order.
class Allotment {
 public:
  struct Spot {
    static constexpr int kLiterals = -2, kArena = -3, kFirstPool = -4;  // Pool i is kFirstPool - i.

    int base;  // One of those, or a place among the run's buffers.
    int64_t offset = 0;
  };

  // Memory for whichever is largest of some symbolic numbers of bytes.
  using Pool = std::set<Size, graph::ByBits>;

  explicit Allotment(const Program& program);

  Spot find(BufferId id);
  Spot take_briefly(size_t bytes);  // For the present step, once all its buffers have been found.
  void end_step(size_t step);

  size_t arena_bytes() const { return layout_.size(); }  // For the temporaries of constant size.
  const std::vector<Pool>& pools() const { return pools_; }
  const std::vector<std::byte>& literals() const { return literals_; }

 private:
  Size bytes_of(BufferId id) const;
  Spot allocate(BufferId id);
  int take_pool(Size bytes);

  const Program& program_;
  ArenaLayout layout_;
  std::vector<std::byte> literals_;
  std::vector<Pool> pools_;
  std::vector<int64_t> hints_;  // By pool.
  std::vector<int> free_pools_;
  std::vector<size_t> last_uses_;  // By buffer, as are the spots.
  std::vector<std::optional<Spot>> spots_;
};

// Moves the offset of each slot's first access out of the kernel, so that kernels which work on
// different slices are equal. Returns those offsets.
Shape take_offsets(Kernel& kernel);

}  // namespace dy2st::kernels::fusion
