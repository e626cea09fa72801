// Straight-line work for the CPU: stages of generated code and products, and the threads and
// temporaries that they need.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/product_family.h"
#include "kernels/cpu/x86/code.h"

namespace dy2st::kernels::cpu {

// Opening a parallel region has to be repaid by this much work that threads can share.
constexpr double kCyclesPerRegion = 20000;

// A constant, plus one of the words in which a run is given the values of symbolic sizes.
struct Quantity {
  bool is_constant() const { return word < 0; }
  int64_t in(const int64_t* words) const { return word < 0 ? constant : constant + words[word]; }

  int64_t constant = 0;
  int word = -1;
};

// A place in memory, which only a run can turn into a pointer.
struct Location {
  using Spot = fusion::Allotment::Spot;
  static constexpr int kNumber = -1;  // The offset is a size that a kernel takes.
  static constexpr int kLiterals = Spot::kLiterals, kArena = Spot::kArena;
  static constexpr int kFirstPool = Spot::kFirstPool;

  int base = kNumber;  // One of those, or a place among the run's buffers.
  Quantity offset;
};

// A kernel, a product, or a product and its epilogue.
struct Stage {
  static constexpr size_t kMostSlots = 1024, kMostOperands = 5;

  bool is_product() const { return product != nullptr || family >= 0; }
  bool has_tasks() const { return is_product() || tasks.constant != 1; }  // To share out.

  x86::Code code;
  const loop::Function* function = nullptr;  // What `code` is made of, while the Assembler lives.
  std::vector<Location> slots;
  bool takes_pointers = false;  // Its three slots are the code's own arguments.
  Quantity tasks = {1};
  bool is_uneven = false;  // Some tasks may take far longer than others.
  Quantity cycles;         // Of the code.

  std::shared_ptr<const Product> product;  // If its sizes are constant,
  int family = -1;                         // and else a place in Routine::families.
  std::vector<Location> operands;
  Location result, shared;
};

// Stages that one parallel region runs, or else the calling thread.
struct Phase {
  std::vector<Stage> stages;
  bool starts_threads = false;  // Its only stage opens a region itself.

  // If set, an Int32 that is zero when a check has failed. The stages are the undo for that case.
  std::optional<Location> flag;
  bool is_for_float_flags = false;  // It goes by those instead.
};

// How many threads work of this many cycles and tasks can keep busy.
int most_threads(double cycles, int64_t tasks);

struct Routine {
  struct Call {
    void* const* buffers;
    const int64_t* words;
    int threads;
    double* cycles = nullptr;  // If set, an estimate of the work is added to it.
    double alone_below = 0;    // For a phase of fewer cycles, one thread stands in for the team.
  };

  // Memory for whichever is largest of some symbolic numbers of bytes.
  using Pool = std::vector<Quantity>;

  struct Family {
    std::shared_ptr<const Product> at(const int64_t* words) const;

    std::shared_ptr<const ProductFamily> products;
    std::vector<Quantity> sizes;
  };

  // Returns false if a check fails. It takes all its memory before it writes anything.
  bool run(const Call& call) const;

  std::vector<Phase> phases;
  std::vector<Family> families;
  std::vector<std::byte> literals;

  size_t arena_bytes = 0;  // For the temporaries of constant size.
  std::vector<Pool> pools;
  size_t scratch_bytes = 0;  // Each thread has the largest of this and of `scratch`.
  Pool scratch;
  bool may_use_threads = false;
  double least_shared_cycles = kCyclesPerRegion;  // For which a phase opens a region.
  bool is_watched = false;  // The float flags of its threads are added to those of the caller.
};

}  // namespace dy2st::kernels::cpu
