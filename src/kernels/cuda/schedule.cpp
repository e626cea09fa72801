#include "kernels/cuda/schedule.h"

#include <algorithm>
#include <map>

#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::cuda {
namespace {

using namespace fusion;

constexpr int kUsualThreads = 256, kMostThreads = 1024;
constexpr double kThreadsToFillAGpu = 1 << 16;
constexpr int kMostCostOfFour = 200;  // Four points of more would not fit in registers.
constexpr double kFewTrips = 8;
constexpr int kThreadsOnASector = 4;  // Each of the 8 groups of a warp then reads its own 4 bytes.

AxisSet axes_of(const Nest& nest) {
  AxisSet axes = 0;
  for (const int axis : nest.axes) axes |= only(axis);
  return axes;
}

// How many of the accesses that move with `within` are adjacent along an axis.
int adjacent_accesses(const Kernel& kernel, int axis, AxisSet within) {
  const auto is_adjacent = [&](const auto& access) {
    return access.slot >= 0 && (access.axes & within) != 0 &&
           identical(access.address.step(axis), 1);
  };
  return static_cast<int>(std::ranges::count_if(kernel.terms, is_adjacent) +
                          std::ranges::count_if(kernel.stores, is_adjacent));
}

// `threads` would share the nest.
void widen_if_it_pays(const Kernel& kernel, Nest& nest, double threads) {
  if (!nest.passes.empty() || nest.trips >= 0 || has_scan(kernel, nest)) return;
  int cost = 0;
  for (const int t : nest.computed) cost += cost_of(kernel.terms[t].op);
  const int last = nest.axes.back();
  if (cost <= kMostCostOfFour && surely(kernel.extents[last] % 4 == 0) &&
      kernel.points(axes_of(nest)) >= 4 * threads &&
      adjacent_accesses(kernel, last, only(last)) > 0) {
    nest.lanes = 4;
  }
}

// A group grows until the machine is full. Where a row's elements are adjacent it is a warp at
// least, and then grows until they stay in registers between passes.
int choose_group(const Kernel& kernel, const Nest& row, double threads, int most) {
  const double rows = kernel.points(axes_of(row));
  double length = 1;
  int along = 0, across = 0;
  for (const Nest& pass : row.passes) {
    if (pass.trips >= 0) continue;
    length = std::max(length, kernel.points(axes_of(pass)));
    along += adjacent_accesses(kernel, pass.axes.back(), axes_of(pass));
    if (!row.axes.empty()) across += adjacent_accesses(kernel, row.axes.back(), axes_of(pass));
    if (has_scan(kernel, pass)) most = kWarp;
  }
  int group = 1;
  const auto gains = [&] {
    if (across > along) return rows * group < (group < kThreadsOnASector ? threads : threads / 16);
    return rows * group < threads || (group < kWarp && length > 4 * group) ||
           (threads > kMostThreads && group < kUsualThreads && length > 2 * kFewTrips * group);
  };
  while (group < most && group < length && gains()) group *= 2;
  return group;
}

Size blocks_for(Size trips, int64_t trips_each) { return (trips + (trips_each - 1)) / trips_each; }

}  // namespace

Size trips_of(const Kernel& kernel, const Nest& nest) {
  Size trips = 1;
  for (const int axis : nest.axes) {
    trips *= kernel.extents[axis] / (axis == nest.axes.back() ? nest.lanes : 1);
  }
  return trips;
}

Schedule schedule(const Kernel& kernel, bool is_in_driver) {
  Schedule chosen{build_nests(kernel, false)};
  Nest& root = chosen.root;
  const double threads = is_in_driver ? kDriverThreads : kThreadsToFillAGpu;
  const bool can_share = can_share_last_pass(kernel, root);
  chosen.has_rows =
      root.stores.empty() && root.passes.size() == 1 && !has_scan(kernel, root.passes[0]);
  chosen.spreads_last_pass = !chosen.has_rows && can_share && !is_in_driver;

  Nest& row = chosen.has_rows ? root.passes[0] : root;
  chosen.group = choose_group(kernel, row, threads, is_in_driver ? kDriverThreads : kMostThreads);
  if (chosen.spreads_last_pass) chosen.group = std::min(chosen.group, kUsualThreads);
  chosen.threads = is_in_driver      ? kDriverThreads
                   : chosen.has_rows ? std::max(chosen.group, kUsualThreads)
                                     : std::max(chosen.group, kWarp);
  if (chosen.has_rows) widen_if_it_pays(kernel, row, threads / 2);
  for (Nest& pass : row.passes) widen_if_it_pays(kernel, pass, chosen.group);

  if (chosen.spreads_last_pass) {
    chosen.blocks = blocks_for(trips_of(kernel, row.passes.back()), chosen.group);
  } else if (chosen.has_rows && !is_in_driver) {
    chosen.blocks = blocks_for(trips_of(kernel, row), chosen.threads / chosen.group);
  }
  return chosen;
}

Size work_of(const Kernel& kernel) {
  std::map<AxisSet, int64_t> costs;
  for (const Term& term : kernel.terms) costs[term.axes | term.over] += cost_of(term.op);
  for (const Store& store : kernel.stores) ++costs[store.axes];
  Size work = 0;
  for (const auto& [axes, cost] : costs) work += kernel.volume(axes) * cost;
  return work;
}

}  // namespace dy2st::kernels::cuda
