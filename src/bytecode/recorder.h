// Records one segment. This is all that runtime/ uses of the recorder.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bytecode/code.h"
#include "bytecode/framework.h"
#include "bytecode/recipe.h"
#include "frame_hook/frames.h"
#include "guards/guards.h"
#include "guards/history.h"

namespace dy2st::bytecode {

// For dy2st's own tests.
struct TestSwitches {
  uint32_t exit_step = 0;  // Unless it is zero, every segment ends at this step at the latest.
  Reason exit_reason = Reason::Break;
  bool keeps_everything = false;  // Under enable(), run even code that has no tensors compiled.
  bool converts = true;           // Without it, every test of a tensor's value is a value exit.
  bool pauses_always = false;     // A compiled loop pauses after each trip.
};
inline TestSwitches test_switches;

struct Options {
  Framework& framework;
  // The type of what dy2st.compile returns, which is traced as the callable at `target_offset`.
  PyTypeObject* wrapper_type;
  size_t target_offset;
  bool needs_tensors;  // Give up early on code that meets none.
  guards::History& history;
  guards::Dynamism dynamism;
  std::string why_unconverted;  // If it is set, the graph gets no branch, loop or late number.

  bool computes_from_sizes =
      true;  // The graph may work out floats from sizes, which makes them late.

  bool converts() const { return why_unconverted.empty(); }
};

// Where a segment starts: at a call, or in suspended frames.
struct Start {
  // A callable and its arguments, or the slots of the frames. These are the guards' roots.
  std::span<PyObject* const> slots;
  std::span<const frame_hook::FrameShape> frames;  // Empty for a call.
  PyObject* keywords = nullptr;                    // A call's tuple of keyword names, or null.
};

struct Location {
  std::string file, function;
  int line;
};

// Why a segment ended before the call returned.
struct Exit {
  Refusal refusal;
  std::vector<Location> stack;  // Of the refusal, outermost first.
  // The innermost is about to run `instruction`. With no frames, nothing at all was recorded.
  std::vector<frame_hook::FrameShape> frames;
  Instruction instruction{};
  // It only makes a loop's iterator real, and a later segment will meet the refusal itself.
  bool is_detour = false;
  // The next segment may start at `instruction`, since this one has got past its own start.
  bool can_resume = false;
  bool has_fixed_slots = true;  // Which of them are null is the same on every run.
};

// One way in which a segment ends.
struct End {
  Recipe recipe;
  std::optional<Exit> exit;  // Nothing if the call returns.
};

// For DY2ST_LOG=source: what became of a statement.
struct Converted {
  Location location;
  std::string outcome;
};

struct Segment {
  const End& end(int taken) const { return taken == Program::kMainEnd ? main : side_ends[taken]; }

  guards::Guards guards;
  std::vector<guards::Source> held;  // What has to stay alive while the program runs.
  std::unique_ptr<Program> program;  // May be null.
  End main;
  std::vector<End> side_ends;  // By the program's numbers.
  std::vector<Exit> library_calls;
  std::vector<Converted> conversions;
  bool met_tensor = false;
  // Whether its writes rest on what it read, so that no other thread may come between the two.
  bool is_atomic = false;
  bool is_converted = false;  // As Trace's.
};

// Has no effect on the program's state. Throws PythonError only for the likes of KeyboardInterrupt.
Segment record(const Start& start, Options options);

}  // namespace dy2st::bytecode
