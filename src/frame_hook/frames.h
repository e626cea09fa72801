// Real interpreter frames for calls that the recorder inlined.
#pragma once

#include <Python.h>

#include <cstddef>
#include <span>

#include "frame_hook/ref.h"

struct _PyInterpreterFrame;  // NOLINT(bugprone-reserved-identifier)

namespace dy2st::frame_hook {

// A suspended call is a flat list of slots: for each frame, outermost first, its function, its
// code, its locals and its value stack.
constexpr size_t kFunctionSlot = 0, kCodeSlot = 1, kFirstLocalSlot = 2;

// Offsets count code units.
struct FrameShape {
  int current;  // The instruction in progress: where tracebacks point and handlers are looked up.
  int next;     // Where the frame goes on.
  size_t slots;

  auto operator<=>(const FrameShape&) const = default;
};

// While it lives, the frames are on this thread's stack, as if CPython had been running them.
class RealFrames {
 public:
  // Takes the references out of `slots`.
  RealFrames(std::span<const FrameShape> shapes, std::span<Ref> slots);
  RealFrames(const RealFrames&) = delete;
  RealFrames& operator=(const RealFrames&) = delete;
  ~RealFrames();

  enum class Attention {
    None,
    Seen,  // Something has looked at a frame, and may have bound one of its variables.
    Held,  // Something holds a frame or its locals() now, so only CPython can go on.
  };
  Attention attention() const;

  // Puts the references back where the constructor took them.
  void take_back(std::span<Ref> slots);

  // Pushes `values` on the innermost frame, and lets CPython go on at `next` to the end of the
  // outermost. If an error is set, it is raised at the current instruction instead, whose
  // end must then be its shape's `next`.
  Ref finish(std::span<Ref> values, int next);
  // The same, but only to the end of the innermost.
  Ref finish_innermost(std::span<Ref> values, int next);
  size_t count() const { return count_; }

 private:
  _PyInterpreterFrame* unlink();
  void pop_all();

  PyThreadState* thread_;
  std::span<const FrameShape> shapes_;
  size_t count_ = 0;
};

}  // namespace dy2st::frame_hook
