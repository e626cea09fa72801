// Finds or records the segment for a resume point, and runs it.
#pragma once

#include "runtime/cache.h"

namespace dy2st::runtime {

enum class Attempt {
  Returned,    // With `result`.
  Exited,      // With `slots`, at the segment's exit.
  Declined,    // Nothing ran. If there is a segment, its exit says why.
  Worthless,   // Nothing ran, since in global mode the code showed no tensor work.
  Failed,      // Nothing ran: a kernel met a bad value, or new guards did not hold.
  Skipped,     // Nothing ran, since that keeps happening.
  OverBudget,  // Nothing ran, and no more segments may be recorded here.
};

struct Outcome {
  Attempt attempt;
  std::shared_ptr<Segment> segment;
  Ref result;
  std::vector<Ref> slots;
  int end = bytecode::Program::kMainEnd;

  const bytecode::Exit& exit() const { return *segment->end(end).exit; }
};

// What fullgraph=True does not allow.
constexpr bool is_forbidden(bytecode::Reason reason) {
  return reason > bytecode::Reason::ValueExit && reason != bytecode::Reason::Raises;
}

// Only `is_entry` points can be Worthless. Throws PythonError.
Outcome run_segment(Cache& cache, ResumePoint& point, std::span<PyObject* const> slots,
                    bool is_entry, bool is_strict);

}  // namespace dy2st::runtime
