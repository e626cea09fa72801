// Records the remaining trips of a loop as one loop of the graph.
//
// What a trip changes is found by trial: it is recorded with what is known to be carried, and if
// it leaves anything else different, it is undone and recorded again with that carried too.
#pragma once

#include <string>

#include "bytecode/joins.h"
#include "bytecode/paths.h"

namespace dy2st::bytecode {

// Thrown with everything as it was before the attempt.
struct Unrollable {
  std::string cause;
};

class Roller {
 public:
  // The frame is at the loop's head or, in a `for`, about to take an item. If the loop can be
  // unrolled, that is preferred to side exits that only rolling it would cause.
  Roller(Trace& trace, Walker& walker, const Loop& loop, bool can_unroll);

  Paths roll();  // Gives the paths that leave the loop.

 private:
  struct Variable {
    std::optional<Place> place;  // Or else it is a local.
    Loop::Variable local{};
    Sym first;
    Pattern pattern;
    bool is_dropped = false;  // A dead local that cannot be carried.
    Leaves carried;
  };

  Variable& add(std::optional<Place> place, Sym first);
  std::optional<Paths> try_trip();
  Syms positions();  // Of the iterators of a `for`.
  void open();
  std::optional<Path> take_latch(Paths& paths);
  Sym next_value(const Variable& variable, const Path& latch);
  bool widen(const Path& latch);
  void pause(Path latch, Value again);
  void close(const Path& latch, Value again, bool has_known_trips);
  void undo();
  std::string describe() const;

  Trace& t;
  Walker& walker_;
  Frame& frame_;
  const Loop& loop_;
  const bool can_unroll_;
  const Counted* const counted_;  // Of a `for`.
  const std::optional<Size> trips_;

  // How things stood before the loop.
  const Path start_;
  const std::vector<Progress> progress_;
  const Checkpoint checkpoint_;
  const size_t depth_, frame_count_, end_count_, conversion_count_, first_serial_;

  std::vector<Variable> variables_;
  Step trial_start_ = 0, undone_before_ = 0;
};

}  // namespace dy2st::bytecode
