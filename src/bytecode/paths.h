// Walks the paths through one frame, turning the jumps that the plan decides into its branches.
//
// A jump on a late condition forks the path. The path of the lowest rank always goes next, inside
// a branch of the graph if others are waiting, and paths that reach one instruction are merged. So
// `if`, `and`, `break`, an early `return` and the rest are all one mechanism, and need no source.
#pragma once

#include <optional>
#include <vector>

#include "bytecode/interpreter.h"
#include "bytecode/structure.h"

namespace dy2st::bytecode {

struct Path {
  std::optional<Value> when;  // Given that the scope which holds it runs. Nothing for always.
  Syms locals, stack;
  size_t next = 0;
  Sym handling = nullptr;
  uint32_t mode = 0;
  const Loop* latch = nullptr;  // It has just taken a back edge of this loop.
  bool has_item = false;        // As Interpreter's.
  bool has_returned = false;    // Then it has no locals, and its stack holds just the result.
};
using Paths = std::vector<Path>;

class Walker {
 public:
  explicit Walker(Trace& trace) : t(trace), frame(trace.frames.back()), interpreter_(trace) {}

  // Runs until the frame returns or yields. Raised leaves it only if no handler takes it.
  Sym run(const std::function<Sym()>& pending_result);
  bool has_yielded() const { return interpreter_.has_yielded; }

 private:
  friend class Roller;
  static constexpr Rank kReturned = UINT32_MAX;

  // Takes the frame's path, and all that fork from it, until each has reached `limit` or ended.
  Paths advance(Rank limit, const Loop* latch = nullptr);
  // The same, but only up to the first fork.
  Paths run_straight(Rank limit, const Loop* latch);
  std::optional<Paths> step();
  Paths forked();
  std::optional<Paths> split();

  const Structure& structure();
  Rank rank_of(const Path& path);
  Path save(size_t next);  // As if the current instruction had led there.
  void load(Path path);
  bool merge(Path& into, const Path& other);
  Path take_lowest(Paths& waiting);

  // loops.cpp
  Progress& progress_of(size_t head);
  void enter_loop();
  void note_varying_test();
  std::optional<Paths> go_round(const Loop& loop);
  std::optional<Paths> take_item();

  Trace& t;
  Frame& frame;
  Interpreter interpreter_;
  const Structure* structure_ = nullptr;
  const std::function<Sym()>* pending_result_ = nullptr;
};

Value both(std::optional<Value> a, Value b);

}  // namespace dy2st::bytecode
