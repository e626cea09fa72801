// A segment keeps its roots alive to its end. These are the ones for which that would show.
#pragma once

#include <utility>
#include <vector>

#include "bytecode/trace.h"

namespace dy2st::bytecode {

class Mortals {
 public:
  // Counts references, so it must come before anything else takes one.
  Mortals(const Start& start, const Framework& framework);

  void add_to(Trace& t) const;

 private:
  std::vector<size_t> owned_;  // The slots whose objects only the frames hold.
  // Those that something else holds too, which is guarded, each with the count of its slots.
  std::vector<std::pair<size_t, Py_ssize_t>> shared_;
};

}  // namespace dy2st::bytecode
