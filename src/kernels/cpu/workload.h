// An estimate of a plan's work from the entry symbols, with each loop counted as one trip.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "kernels/cpu/routine.h"

namespace dy2st::kernels::cpu {

class Workload {
 public:
  void add(double cycles, bool is_shared);  // Whether threads can share it.
  void add(graph::Size cycles);
  void add(const std::shared_ptr<const ProductFamily>& family);

  bool is_short(const int64_t* symbols) const;  // As Plan::is_short.

 private:
  double cycles_ = 0, shared_cycles_ = 0;
  bool is_unknown_ = false;  // It depends on an inner symbol.

  // What is symbolic counts as shared. Each has the number of times that it was added.
  graph::Evaluator sizes_;
  std::map<size_t, int> words_;
  std::map<const ProductFamily*, std::pair<Routine::Family, int>> families_;
};

}  // namespace dy2st::kernels::cpu
