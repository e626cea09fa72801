#include "kernels/cpu/adapt.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/schedule.h"
#include "kernels/fusion/axes.h"
#include "kernels/fusion/copies.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr Size kMostUnrolledTerms = 300;

// An innermost axis too short to fill a vector may do better as so many copies of the work.
void unroll_short_axis(Kernel& kernel, const loop::Machine& machine) {
  if (kernel.extents.size() < 2 || kernel.product_slot >= 0 || kernel.reduces()) return;
  const Size extent = kernel.extents.back();
  if (extent > kShuffledStride || extent * std::ssize(kernel.terms) > kMostUnrolledTerms) return;
  Kernel unrolled = kernel;
  unroll_axis(unrolled, static_cast<int>(kernel.extents.size()) - 1);
  if (schedule(unrolled, machine).cycles < schedule(kernel, machine).cycles) {
    kernel = std::move(unrolled);
  }
}

// Adds the steps that make the copies.
void repack_strided_loads(Program& program, Kernel& kernel, const loop::Machine& machine) {
  for (const auto [t, axis] : schedule(kernel, machine).repacks) {
    Term& load = kernel.terms[t];
    std::vector<int> order = members(load.axes & ~only(axis));
    order.push_back(axis);
    Copy copy = copy_out(program, kernel.buffers[load.slot], load.address, order, kernel.extents);
    redirect(kernel, load, copy);
    program.steps.push_back({.kernel = std::move(copy.kernel)});
  }
  tidy_slots(kernel);
}

}  // namespace

void adapt_to_vectors(Program& program, const loop::Machine& machine) {
  for (Step& step : std::exchange(program.steps, {})) {
    if (step.kernel) {
      unroll_short_axis(*step.kernel, machine);
      repack_strided_loads(program, *step.kernel, machine);
    }
    program.steps.push_back(std::move(step));
  }
}

}  // namespace dy2st::kernels::cpu
