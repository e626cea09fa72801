// What a run has replaced in one input, so that a run which fails can put it back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/arena.h"

namespace dy2st::kernels::cpu {

// It costs no more than the writes do, nor much more than one copy of the input.
class UndoLog {
 public:
  struct Axis {
    int64_t extent, stride;  // In bytes.
  };

  explicit UndoLog(std::span<std::byte> input) : input_(input) {}

  std::span<std::byte> input() const { return input_; }

  bool has_all() const { return has_all_; }

  // Saves `bytes` bytes at each point of the axes. Throws std::bad_alloc.
  void save(int64_t offset, std::span<const Axis> axes, int64_t bytes, const Arena::Loan& loan);
  void restore() const;

 private:
  struct Entry {  // Its bytes follow it.
    const Entry* previous;
    std::byte* place;
    size_t bytes;
  };

  void save_runs(std::byte* start, std::span<const Axis> axes, size_t bytes,
                 const Arena::Loan& loan);

  std::span<std::byte> input_;
  const Entry* last_ = nullptr;
  size_t logged_bytes_ = 0;
  bool has_all_ = false;
};

}  // namespace dy2st::kernels::cpu
