// Recorded segments, kept by the point at which they start.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "bytecode/recorder.h"

namespace dy2st::runtime {

constexpr size_t kMaxSegmentsPerPoint = 128;
constexpr size_t kMaxCallShapes = 128;  // Counts of arguments and names of keywords, per callable.

constexpr size_t kMaxPoints = 2048;  // Each stack of calls in which an exit was taken is one.

struct ResumePoint;

struct Segment : bytecode::Segment {
  bool runs_kernels = false;
  size_t most_outputs = 0;  // Of any of its ends.
  // Where each exit leads, once taken: on to the next instruction, or to the jump's target. The
  // main one comes first.
  std::vector<std::array<ResumePoint*, 2>> successors;
  size_t surplus_failures = 0;  // Runs that were rolled back, less those that were not.
  size_t calls_to_skip = 0;     // They are left to CPython, since the runs before them failed.
};

struct ResumePoint {
  std::vector<frame_hook::FrameShape> frames;  // Empty for a call.
  Ref keywords;                                // Of a call.
  size_t slot_count = 0;

  // Most recently used first. A running segment is shared, since another thread may drop it.
  std::vector<std::shared_ptr<Segment>> segments;
  size_t recordings = 0;
  size_t surplus_misses = 0;  // Misses less hits, once no more may be recorded.
  guards::History history;
  bool keeps_rolling_back = false;  // So its segments are no longer converted.
};

// The segments of one compiled callable or, under enable(), of one code object.
class Cache {
 public:
  enum class Mode {
    Lenient,
    FullGraph,
    Global,  // Nobody asked for this code in particular, so it must show that it is worth it.
  };

  explicit Cache(Mode mode, guards::Dynamism dynamism = guards::Dynamism::OnceVaried);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache();

  const Mode mode;
  const guards::Dynamism dynamism;

  // Points last as long as the cache. Each gives null past its budget.
  ResumePoint* call_point(size_t slot_count, PyObject* keywords);
  ResumePoint* frame_point(std::span<const frame_hook::FrameShape> frames,
                           std::span<PyObject* const> slots);

  static void drop_all_segments();

 private:
  // The frames' code and shapes, and which slots are null. Guards rely on all but the code.
  using Key = std::pair<std::vector<frame_hook::FrameShape>, std::vector<uintptr_t>>;

  std::vector<std::unique_ptr<ResumePoint>> calls_;
  std::map<Key, ResumePoint> points_;
};

}  // namespace dy2st::runtime
