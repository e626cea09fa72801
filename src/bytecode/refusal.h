// Every reason for which the recorder ends a segment early.
#pragma once

#include <string>

namespace dy2st::bytecode {

enum class Reason {
  Pause,        // A long loop lets signals and other threads be served, and goes on where it was.
  LibraryCall,  // It ends nothing, but is reported as the others are.
  // The runtime performs the one operation, and compiled code goes on after it.
  ValueExit,  // A tensor's value decides a branch, or a loop is taken one trip at a time.
  EagerOp,    // A tensor operation, or arguments to one, that no table row covers.
  Break,      // Any other operation that cannot be modelled.
  // CPython runs the rest of the call.
  Raises,    // The operation will raise, and the error has to be eager's own.
  HandBack,  // A state in which nothing further could compile, or a spent budget.
};

constexpr bool ends_compilation(Reason reason) { return reason >= Reason::Raises; }

// Thrown while recording. `cause` completes "cannot compile: ...".
struct Refusal {
  Reason reason;
  std::string cause;
};

// Thrown where the whole segment has to be recorded again, with less left to the plan.
struct Unconvertible {
  std::string cause;
};

}  // namespace dy2st::bytecode
