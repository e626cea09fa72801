#include "kernels/cpu/adapt.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/schedule.h"
#include "kernels/fusion/axes.h"
#include "kernels/fusion/copies.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int64_t kMostUnrolledTerms = 300;
constexpr int64_t kMostHeads = 8;
constexpr size_t kMostHeadsTerms = 600;

void keep_faster(Kernel& kernel, Kernel other, const loop::Machine& machine) {
  if (schedule(other, machine).cycles < schedule(kernel, machine).cycles) kernel = std::move(other);
}

// An innermost axis too short to fill a vector may do better as so many copies of the work.
void unroll_short_axis(Kernel& kernel, const loop::Machine& machine) {
  if (kernel.extents.size() < 2 || kernel.product_slot >= 0 || kernel.reduces()) return;
  if (!kernel.extents.back().is_constant()) return;
  const int64_t extent = kernel.extents.back().pin();
  if (extent > kShuffledStride || extent * std::ssize(kernel.terms) > kMostUnrolledTerms) return;
  Kernel unrolled = kernel;
  unroll_axis(unrolled, static_cast<int>(kernel.extents.size()) - 1);
  keep_faster(kernel, std::move(unrolled), machine);
}

// Copies of the work along a short axis, such as the heads of attention, can share one ragged pass,
// and so read its indices once.
void unroll_around_ragged_passes(Kernel& kernel, const loop::Machine& machine) {
  if (kernel.uneven_axes() == 0) return;
  AxisSet candidates = kernel.outer_axes() & ~kernel.uneven_axes();
  for (const Term& term : kernel.terms) candidates &= ~term.over;
  for (const int axis : members(candidates)) {
    const Size extent = kernel.extents[axis];
    if (!extent.is_constant() || extent.pin() > kMostHeads) continue;
    Kernel unrolled = kernel;
    unroll_axis(unrolled, axis);
    if (unrolled.terms.size() <= kMostHeadsTerms) keep_faster(kernel, std::move(unrolled), machine);
    return;
  }
}

// Where accesses disagree on which axis is adjacent, one such axis may do better as a pass, which
// lets the vectors along the other be transposed in tiles.
void tile_transposes(Kernel& kernel, const loop::Machine& machine) {
  if (kernel.product_slot >= 0 || kernel.reduces()) return;
  const AxisSet outer = kernel.outer_axes();
  if (std::ranges::count(kernel.stores, outer, &Store::axes) != std::ssize(kernel.stores)) return;
  AxisSet adjacent = 0;
  const auto note = [&](const Affine& address) {
    for (const auto& [axis, step] : address.parts) {
      if (identical(step, 1) && address.parts.size() > 1) adjacent |= only(axis) & outer;
    }
  };
  for (const Term& term : kernel.terms) note(term.address);
  for (const Store& store : kernel.stores) note(store.address);
  if (std::popcount(adjacent) < 2) return;
  for (const int axis : members(adjacent)) {
    Kernel tiled = kernel;
    tiled.row = outer & ~only(axis);
    keep_faster(kernel, std::move(tiled), machine);
  }
}

// Loads that do not move along an outer axis are repeated at each of its trips. If they outgrow the
// cache by then, that loop moves inwards, and stays outside only the runs of the last axis.
void reuse_in_cache(Kernel& kernel) {
  constexpr double kCacheBytes = 1 << 20, kShortestRun = 512, kLongestRun = 1 << 14;
  const auto is_scan = [](const Term& term) { return term.form == Form::Scan; };
  const int last = static_cast<int>(kernel.extents.size()) - 1;
  if (last < 2 || kernel.product_slot >= 0 || kernel.in_place || kernel.uneven_axes() != 0 ||
      std::ranges::any_of(kernel.terms, is_scan)) {
    return;
  }
  const double run = kernel.points(only(last));
  if (run < kShortestRun || run > kLongestRun) return;
  for (const int axis : members(kernel.outer_axes() & ~only(last))) {
    const AxisSet inside = kernel.all_axes() & ~(only(axis + 1) - 1);
    double repeated = 0;
    for (const Term& term : kernel.terms) {
      if (term.form == Form::Load && !has(term.axes, axis))
        repeated += kernel.points(term.axes & inside) * static_cast<double>(item_size(term.dtype));
    }
    if (repeated < kCacheBytes) continue;
    std::vector<int> order = members(kernel.all_axes() & ~only(axis));
    order.insert(order.end() - 1, axis);
    return reorder_axes(kernel, order);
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
    tile_transposes(copy.kernel, machine);
    program.steps.push_back({.kernel = std::move(copy.kernel)});
  }
  tidy_slots(kernel);
}

}  // namespace

void adapt_to_vectors(Program& program, const loop::Machine& machine) {
  for (Step& step : std::exchange(program.steps, {})) {
    if (step.kernel) {
      unroll_short_axis(*step.kernel, machine);
      unroll_around_ragged_passes(*step.kernel, machine);
      repack_strided_loads(program, *step.kernel, machine);
      tile_transposes(*step.kernel, machine);
      reuse_in_cache(*step.kernel);
    }
    program.steps.push_back(std::move(step));
  }
}

}  // namespace dy2st::kernels::cpu
