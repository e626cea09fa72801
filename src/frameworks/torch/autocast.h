// The thread's autocast settings, as a trace finds them and as its calls change them.
#pragma once

#include <optional>

#include "bytecode/framework.h"
#include "frameworks/torch/library.h"

namespace dy2st::frameworks::torch {

// For one type of device. All types share the last two.
struct Autocast {
  bool is_enabled;
  graph::DType dtype;
  bool is_caching;
  int depth;  // Of `with` blocks.

  bool operator==(const Autocast&) const = default;
};

// Guards that they stay as they are now. Refuses a dtype that does not compile.
Autocast guard_autocast(const Library& library, bytecode::GuardSink& guards, const Ref& device);

// What a trace has done to the CPU's settings, packed so that no change is 0.
using AutocastChanges = uint32_t;
constexpr AutocastChanges kClearsCache = 1;
AutocastChanges changes_between(const Autocast& start, const Autocast& now);
Autocast changed(Autocast start, AutocastChanges changes);

// Makes the changes to a thread that has the settings `start`.
void change_autocast(const Library& library, const Autocast& start, AutocastChanges changes);

}  // namespace dy2st::frameworks::torch
