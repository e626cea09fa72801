// Writes a scheduled kernel in the loop IR, as what one thread does.
#pragma once

#include <compare>
#include <optional>

#include "kernels/cuda/schedule.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cuda {

struct Task {
  // The one store combines its value into what it finds, in the row that a term names.
  struct Scatter {
    auto operator<=>(const Scatter&) const = default;

    graph::Combine combine;
    int row, row_count, row_length;  // Terms.
  };

  auto operator<=>(const Task&) const = default;

  fusion::Kernel kernel;
  std::optional<Scatter> scatter;
  int trap_slot = -1;  // To store a zero there is to fail an assertion.
  bool is_in_driver = false;
};

// Its words are a pointer for each of the kernel's slots, and then `sizes`.
struct Emitted {
  loop::Function function;
  graph::Shape sizes;
};

Emitted emit(const Task& task, const Schedule& schedule);

}  // namespace dy2st::kernels::cuda
