// What happened: the totals behind stats(), and the events behind explain() and DY2ST_LOG.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cache.h"

namespace dy2st::runtime {

struct Totals {
  uint64_t compiles, runs, breaks, exits, eager_ops, library_calls;
  double compile_seconds;
};
inline Totals totals{};

struct Journal {
  std::vector<std::shared_ptr<Segment>> runs;
  std::vector<std::pair<bytecode::Exit, uint64_t>> exits;  // And how many times.
};
// Set while explain() runs a call on this thread.
inline thread_local Journal* journal = nullptr;

void note_recording(const Segment& segment, double seconds);
void note_miss(const Segment& segment, const guards::Guard& failed);
void note_run(const std::shared_ptr<Segment>& segment);
void note_exit(const bytecode::Exit& exit, uint64_t times = 1);

// Sets dy2st.CaptureError.
void raise_capture_error(const bytecode::Exit& exit);

// The exit's stack as a list of (file, line, function).
Ref stack_of(const bytecode::Exit& exit);

}  // namespace dy2st::runtime
