// Straight-line work for a GPU: kernels and library calls, in order on one stream.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/libraries.h"
#include "kernels/cuda/modules.h"
#include "kernels/cuda/replays.h"

namespace dy2st::kernels::cuda {

// All that differs between runs is in a *table* of words. Its first few are these, then come the
// program's buffers, and then the routine's entries.
enum TableWord : uint8_t { kZero, kLiterals, kArena, kFlag, kFirstBuffer };

// For a pointer or a size.
struct Recipe {
  int64_t in(std::span<const int64_t> table) const { return table[base] + table[extra] + constant; }

  int32_t base = kZero, extra = kZero;
  int64_t constant = 0;
};

struct Stage {
  enum class Kind : uint8_t { Kernel, Library, Check };

  Kind kind;
  std::vector<Recipe> words;

  int kernel = 0;  // Among the Modules, or in a driver among its functions.
  int threads = 0;
  Recipe blocks;
  int64_t usual_blocks = 0;

  std::vector<Stage> undo;  // Of a Check, which waits for the flag.
};

struct Routine {
  // A size, or the start of a pool, which has room for the largest of some earlier entries.
  struct Entry {
    graph::Size size;
    std::vector<int> needs;
    std::optional<size_t> word;  // Of the plan's Evaluator, for a size that is known at entry.
  };

  struct Launching {
    Gpu& gpu;
    const Modules& modules;
    std::span<const int64_t> table;
    Tf32 tf32;
    // If set, the kernels read their table from here. Then `table` need serve only the libraries
    // while a graph is captured.
    Pointer table_on_device = 0;
  };

  size_t table_size() const { return first_entry + entries.size(); }

  // Fills in the entries that are known at entry, for temporaries that start at the table's kArena.
  // Returns their bytes. Throws std::bad_alloc.
  int64_t lay_out(const int64_t* sizes, std::span<int64_t> table) const;

  // Returns false, with the parameters as they were, if a check fails or a library has no method.
  bool run(Queue& queue, const Launching& how) const;
  void add_to_graph(Handle graph, const Launching& how) const;  // The GPU's mutex is held.

  void add_library_words(std::span<const int64_t> table, Replays::Key& key) const;

  std::vector<Stage> stages;
  size_t first_entry = kFirstBuffer;
  std::vector<Entry> entries;  // The sizes, and then the pools.
  int64_t arena_bytes = 0;     // For the temporaries of constant size.
  int64_t literals = 0;        // Where they start, among the plan's.
  bool sets_flag = false;
  mutable Replays replays;
};

}  // namespace dy2st::kernels::cuda
