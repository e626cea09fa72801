// A script as one kernel of one block. Its threads all compute the scalars and take the branches,
// and share the work of small blocks. For a large block or a Call, it is suspended and started
// again.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "kernels/cuda/assemble.h"

namespace dy2st::kernels::cuda {

struct Driver {
  // The kernel's words are these, then the run's buffers, and then the words of the Evaluator.
  enum Word : uint8_t {
    kMail,     // Two words, then the scalars that have to lie in memory, and then the request.
    kRequest,  // A large block's table, or else a pointer and a count of bytes for each operand.
    kState,
    kCells,  // The first memory of those of constant size.
    kLiteralsOfAll,
    kTemporaries,
    kHeap,
    kHeapEnd,
    kBuffers,
  };
  enum Mail : uint8_t { kOutcome, kHeapTop, kFirstScalar };

  // An outcome is a place in `ends`, driver::kFailed, or one of these. Suspensions count downward,
  // and a graph's cases start from the first.
  static constexpr int64_t kNoMemory = -2, kFirstCase = -3, kFirstForHost = -(1 << 30);

  // Its parameter. The last two are for the form that runs in a graph.
  struct Start {
    Pointer words;
    uint64_t goes_on = 0, next_case = 0;
  };

  struct Output {
    bool is_for_host;
    std::optional<int> buffer;  // Unless it is handed over.
    size_t bytes = 0;           // Of the buffer: a word of the Evaluator.
  };
  struct End {
    int exit;
    std::vector<Output> outputs;
  };

  struct Call {
    size_t number;
    std::vector<Output> operands;
    std::map<size_t, size_t> results;  // For each position, the word of the mail that points to it.
  };

  // Where the host can tell that a large block's buffer will lie.
  struct Steady {
    std::optional<int> buffer;
    int64_t in_cells = 0;
  };
  struct Block {
    const Routine* routine;
    std::vector<Steady> buffers;
  };

  explicit Driver(Gpu& gpu) : shared(gpu) {}

  Shared shared;
  int kernel = 0;
  std::optional<int> kernel_in_graph;

  std::deque<Routine> routines;
  std::vector<Block> cases;
  std::map<int64_t, const Routine*> blocks;  // By outcome, as are the calls.
  std::map<int64_t, Call> calls;
  std::vector<End> ends;

  size_t buffer_count = 0;
  std::map<int, size_t> host_parameters;  // The bytes of each.
  size_t mail_words = kFirstScalar, request_words = 0, state_words = 0;
  int64_t cell_bytes = 0;

  mutable std::atomic<int64_t> heap_bytes = 0;  // Enough for the latest runs. It stays 0 if unused.
  mutable Replays graphs;
};

}  // namespace dy2st::kernels::cuda
