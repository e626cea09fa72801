// A plan for the CPU: stages of generated code and products, run by the threads of one region.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/product.h"
#include "kernels/cpu/x86/code.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cpu {

// A place in memory, which only a run can turn into a pointer.
struct Location {
  static constexpr int kArena = -1, kLiterals = -2;

  int base;  // One of those, or a place among Plan::run's buffers.
  ptrdiff_t offset;
};

// A kernel, a product, or a product and its epilogue.
struct Stage {
  static constexpr size_t kMostSlots = 1024, kMostOperands = 4;

  x86::Code code;
  std::vector<Location> slots;
  std::vector<int64_t> task_counts;  // As in Schedule.

  std::shared_ptr<const Product> product;
  std::vector<Location> operands;
  Location result;
  size_t shared_offset = 0;  // Of the product's shared scratch, in the arena.

  int most_threads = 1;  // That it can keep busy.
};

// Stages that one parallel region runs, or else the calling thread.
struct Phase {
  std::vector<Stage> stages;
  bool is_threaded = false;
  bool starts_threads = false;  // Its only stage opens a region itself.

  // If set, an Int32 that is zero when a check has failed. The stages are the undo for that case.
  std::optional<Location> flag;
};

class CpuPlan final : public Plan {
 public:
  struct Parts {
    std::vector<Phase> phases;
    std::vector<std::byte> literals;
    size_t arena_bytes = 0;    // Without scratch,
    size_t scratch_bytes = 0;  // of which each thread has this much.
    bool is_quick = false;     // On one thread.
    std::vector<std::string> description;
  };

  explicit CpuPlan(Parts parts);

  bool run(const Run& run) const override;
  bool is_short(const int64_t*) const override { return parts_.is_quick && !is_threaded_; }
  std::vector<std::string> describe() const override { return parts_.description; }

 private:
  Parts parts_;
  bool is_threaded_;
};

}  // namespace dy2st::kernels::cpu
