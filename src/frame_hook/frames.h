// Real interpreter frames for calls that the recorder inlined.
#pragma once

#include <Python.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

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

  // Whether something holds a frame or its locals() now, so that only CPython can go on.
  bool are_held() const;

  // Puts the references back where the constructor took them.
  void take_back(std::span<Ref> slots);

  // Pushes `values` on the innermost frame, and lets CPython go on at `next` to the end of the
  // outermost. If an error is set, it is raised at the current instruction instead.
  Ref finish(std::span<Ref> values, int next);

 private:
  void pop();

  std::span<const FrameShape> shapes_;
  std::unique_ptr<PyObject*[]> memory_;
  std::vector<_PyInterpreterFrame*> frames_;
};

}  // namespace dy2st::frame_hook
