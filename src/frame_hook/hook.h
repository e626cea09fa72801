// The PEP 523 hook.
#pragma once

#include <Python.h>

#include <optional>
#include <span>

#include "frame_hook/frames.h"

namespace dy2st::frame_hook {

// A plain function's frame that is about to run its first instruction.
struct StartingFrame {
  PyCodeObject* code;
  _PyInterpreterFrame* frame;

  // Borrows its slots, as frames.h lays them out. The locals past the arguments are null.
  void read_slots(std::span<PyObject*> slots) const;
  // For a handler that has taken the call over, so that the arguments can end when eager's would.
  void drop_arguments() const;
};

// Returns the call's result (null with an error set), or nothing to let CPython run the frame.
using Handler = std::optional<Ref> (*)(const StartingFrame& frame);

// Starts or, given null, stops intercepting frames. Returns false if another tool's hook is in
// the way, since chaining to torch.compile's crashes.
bool set_handler(Handler handler);

}  // namespace dy2st::frame_hook
