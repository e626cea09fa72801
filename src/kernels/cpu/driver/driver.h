// A script as machine code, and the tables that a run of it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/driver/thread_trial.h"
#include "kernels/cpu/routine.h"
#include "kernels/cpu/workload.h"
#include "kernels/driver/writer.h"

namespace dy2st::kernels::cpu {

class Session;

// It has a word for each driver::Field, in their order. A run's frame starts with its cells.
struct Cell {
  const std::byte* data;
  std::byte* own;
  int64_t capacity, bytes;
  const std::byte* saved = nullptr;
};

struct Driver {
  // Returns a place in `ends`, or kFailed. `sizes` has the words of the Evaluator below.
  using Function = int64_t(std::byte* frame, Session* session, void* const* buffers,
                           const int64_t* sizes);
  static constexpr int64_t kFailed = driver::kFailed;

  struct Buffer {
    int position;  // Among Run::buffers.
    size_t bytes;  // A word of `sizes`.
  };

  struct End {
    struct Output {
      std::optional<Buffer> buffer;  // Unless it is handed over.
      bool may_hold_others;          // Its buffer is an input, or has been the memory of a cell.
      bool may_be_held;              // Its value may lie in such a buffer.
    };

    int exit;
    std::vector<Output> outputs;
    size_t sources;  // Where the frame has a pointer to each.
  };

  // A block that is not part of the code. It is given its buffers, followed by its words.
  struct Block {
    Routine routine;
    size_t buffer_count;
  };

  // A cell's first memory is the buffer, or else in the frame.
  struct CellStart {
    size_t offset = 0;
    int64_t bytes = 0;
    std::optional<Buffer> buffer;
  };

  x86::Code code;
  std::deque<Block> blocks;
  std::vector<End> ends;

  graph::Evaluator sizes;  // Those that are known at entry.
  size_t frame_bytes = 0;
  std::vector<CellStart> cells;
  std::vector<Buffer> changeable_inputs;

  bool is_watched = false;  // By the float flags.

  mutable ThreadTrial::Findings findings;
  Workload workload;
  std::vector<std::string> description;
};

}  // namespace dy2st::kernels::cpu
