#include "kernels/cpu/schedule.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <ranges>
#include <tuple>
#include <utility>

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int kScalar = -1;          // In place of a vector axis.
constexpr Size kEnoughTasks = 512;   // To keep many threads about equally busy.
constexpr Size kWorthRepacking = 8;  // Reads of each element.
constexpr double kFoldCost = 9;      // Of reducing the lanes of a vector.
constexpr double kGatherCost = 3;    // Of each lane.
constexpr double kTileCost = 6;      // Of each vector of a whole tile.
constexpr Size kShortestTile = 5;
constexpr double kPrefetchedBytes = 1 << 21;
constexpr int kPrefetchingWork = 10;
constexpr double kLoopCost = 2;  // Of entering one.
constexpr double kInstructionsPerCycle = 2;
constexpr double kBytesPerCycle = 24;

Size divide_up(Size a, Size b) { return (a + b - 1) / b; }

bool suits_tiles(const Kernel& kernel, const Nest& pass, const Affine& address, int axis) {
  if (axis == kScalar || std::ranges::count(pass.axes, axis) != 0) return false;
  return address.step(pass.axes.back()) == 1 && std::abs(address.step(axis)) >= kShortestTile &&
         kernel.extents[pass.axes.back()] >= kShortestTile;
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const loop::Machine& machine)
      : kernel_(kernel), machine_(machine), width_(machine.lanes(narrowest_dtype())) {}

  Schedule run() && {
    Nest& root = result_.root = build_nests(kernel_);
    const bool is_epilogue = kernel_.product_slot >= 0;
    const double cost = is_epilogue ? vectorize_columns(root.passes[0]) : choose_axes(root, 0);
    result_.cycles = cost / kInstructionsPerCycle + bytes_moved() / kBytesPerCycle;
    find_repacks(root, 0, kScalar);
    for (Nest& rows : root.passes) add_prefetches(rows);
    const bool is_one_loop = !is_epilogue && root.stores.empty() && root.passes.size() == 1;
    if (is_one_loop && kernel_.outer_axes() != 0 && result_.cycles >= 2 * kCyclesPerThread) {
      divide_into_tasks(root.passes[0]);
    }
    return std::move(result_);
  }

 private:
  DType narrowest_dtype() const {
    const bool is_narrow = std::ranges::any_of(
        kernel_.terms, [](const Term& term) { return item_size(term.dtype) == 4; });
    const bool is_wide = std::ranges::any_of(
        kernel_.terms, [](const Term& term) { return item_size(term.dtype) == 8; });
    return is_wide && !is_narrow ? DType::Float64 : DType::Float32;
  }

  double bytes_moved() const {
    double bytes = 0;
    const auto count = [&](DType dtype, AxisSet axes) {
      bytes += static_cast<double>(item_size(dtype)) * static_cast<double>(kernel_.volume(axes));
    };
    for (const Term& term : kernel_.terms) {
      if (term.form == Form::Load) count(term.dtype, term.axes);
    }
    for (const Store& store : kernel_.stores) count(kernel_.terms[store.term].dtype, store.axes);
    return bytes;
  }

  static AxisSet within(const Nest& nest, AxisSet outside) {
    for (const int axis : nest.axes) outside |= only(axis);
    return outside;
  }

  bool is_worth_repacking(const Term& term, AxisSet loops, int axis) const {
    if (term.form != Form::Load || axis == kScalar || !term.operands.empty()) return false;
    const Size step = term.address.step(axis);
    return step != 0 && step != 1 && !kernel_.writes(term.slot) &&
           kernel_.volume(loops & ~term.axes) >= kWorthRepacking;
  }

  double access_cost(Size step, int axis) const {
    if (step == 0 || step == 1) return 1;
    if (step >= -1 && step <= kShuffledStride) return 1 + static_cast<double>(std::abs(step));
    return kGatherCost * static_cast<double>(std::min<Size>(width_, kernel_.extents[axis]));
  }

  double tile_cost(const Nest& pass) const {
    const Size extent = kernel_.extents[pass.axes.back()];
    return kTileCost * static_cast<double>(divide_up(extent, width_) * width_) /
           static_cast<double>(extent);
  }

  double term_cost(const Term& term, const Nest& nest, AxisSet loops, int axis) const {
    if (term.form != Form::Load || axis == kScalar) return cost_of(term.op);
    if (!term.operands.empty() && has(kernel_.terms[term.operands[0]].axes, axis)) {
      return access_cost(INT32_MAX, axis);
    }
    if (is_worth_repacking(term, loops, axis)) return 2;
    if (is_tiled(kernel_, nest, term, axis)) return tile_cost(nest);
    return access_cost(term.address.step(axis), axis);
  }

  // Of one trip, without the passes.
  double body_cost(const Nest& nest, AxisSet loops, int axis) const {
    auto cost = static_cast<double>(1 + nest.reductions.size() + nest.kept.size() +
                                    nest.recalled.size() + nest.stores.size());
    for (const int t : nest.computed) cost += term_cost(kernel_.terms[t], nest, loops, axis);
    if (axis == kScalar) return cost;
    for (const std::vector<int>& group : group_stores(kernel_, nest, axis)) {
      const Size step = kernel_.stores[group[0]].address.step(axis);
      if (step == 1) continue;
      if (is_tiled(kernel_, nest, kernel_.stores[group[0]], axis)) {
        cost += tile_cost(nest);
        continue;
      }
      cost += group.size() > 1 ? static_cast<double>(step * step)
                               : 2 * access_cost(step == -1 ? step : INT32_MAX, axis);
    }
    return cost;
  }

  double trips(const Nest& nest, int vector_axis) const {
    double count = 1;
    for (const int axis : nest.axes) {
      count *=
          static_cast<double>(divide_up(kernel_.extents[axis], axis == vector_axis ? width_ : 1));
    }
    return count;
  }

  double vector_cost(const Nest& nest, AxisSet outside, int axis) const {
    const AxisSet loops = within(nest, outside);
    double cost = body_cost(nest, loops, axis);
    for (const Nest& pass : nest.passes) cost += vector_cost(pass, loops, axis);
    return kLoopCost + cost * trips(nest, axis);
  }

  // Either an axis of this nest is the vector, or each of its passes chooses for itself.
  double choose_axes(Nest& nest, AxisSet outside) const {
    const AxisSet loops = within(nest, outside);
    double best = body_cost(nest, loops, kScalar);
    for (Nest& pass : nest.passes) best += choose_axes(pass, loops);
    best = kLoopCost + best * trips(nest, kScalar);
    const auto is_scan = [&](int t) { return kernel_.terms[t].form == Form::Scan; };
    if (std::ranges::any_of(nest.computed, is_scan)) return best;

    auto chosen = nest.axes.end();
    for (auto axis = nest.axes.end(); axis != nest.axes.begin();) {
      --axis;
      const double cost = vector_cost(nest, outside, *axis) +
                          kFoldCost * static_cast<double>(nest.reductions.size());
      // The axes come in the order that suits the caches, which takes a clear gain to upset.
      const bool is_in_order = axis + 1 == nest.axes.end();
      if (cost * (is_in_order ? 1 : 1.25) >= best) continue;
      best = cost;
      chosen = axis;
    }
    if (chosen != nest.axes.end()) {
      std::rotate(chosen, chosen + 1, nest.axes.end());
      vectorize(nest);
    }
    return best;
  }

  double vectorize_columns(Nest& nest) const {
    vectorize(nest);
    return vector_cost(nest, 0, nest.axes.back());
  }

  struct Work {
    int total = 0, longest_chain = 0;
  };

  Work work_in(const Nest& nest) const {
    Work work;
    std::vector<int> chains(kernel_.terms.size());
    for (const int t : nest.computed | std::views::reverse) {
      const Term& term = kernel_.terms[t];
      for (const int operand : term.operands) chains[t] = std::max(chains[t], chains[operand]);
      chains[t] += cost_of(term.op);
      work = {work.total + cost_of(term.op), std::max(work.longest_chain, chains[t])};
    }
    return work;
  }

  bool has_tiles(const Nest& nest, int axis) const {
    const auto loads = [&](int t) { return is_tiled(kernel_, nest, kernel_.terms[t], axis); };
    const auto stores = [&](int s) { return is_tiled(kernel_, nest, kernel_.stores[s], axis); };
    return std::ranges::any_of(nest.computed, loads) || std::ranges::any_of(nest.stores, stores);
  }

  // Several vectors at once hide each other's latency, as far as there are registers for them.
  // A body that is mostly one chain needs that most, and needs few registers.
  int best_unroll(const Nest& nest, int axis) const {
    const int registers = machine_.vector_registers;
    const auto [total, longest_chain] = work_in(nest);
    int unroll = total <= registers ? 4 : total <= 6 * registers ? 2 : 1;
    if (2 * total <= 3 * longest_chain) unroll = std::max(unroll, registers / 8);
    if (has_tiles(nest, axis)) unroll = std::min(unroll, 2);  // Each lane is a stream.
    for (const Nest& pass : nest.passes) unroll = std::min(unroll, best_unroll(pass, axis));
    return unroll;
  }

  static void clear_lanes(Nest& nest) {
    nest.lanes = 1;
    for (Nest& pass : nest.passes) clear_lanes(pass);
  }

  void vectorize(Nest& nest) const {
    clear_lanes(nest);
    const auto whole =
        static_cast<Size>(std::bit_ceil<uint64_t>(kernel_.extents[nest.axes.back()]));
    nest.lanes = static_cast<int>(std::clamp<Size>(whole, machine_.lanes(DType::Float64),
                                                   width_ * best_unroll(nest, nest.axes.back())));
  }

  // The first pass over a row waits for memory and the last one writes to it, while those between
  // leave it idle. So the longest fetches the next row, and the lines that will be written.
  void add_prefetches(Nest& rows) const {
    if (rows.lanes > 1 || rows.passes.size() < 2 || bytes_moved() < kPrefetchedBytes) return;
    Nest& longest = *std::ranges::max_element(
        rows.passes, {}, [&](const Nest& pass) { return work_in(pass).total; });
    if (longest.lanes == 1 || work_in(longest).total < kPrefetchingWork) return;
    const auto add = [&](int slot, DType dtype, Affine address, Size rows_ahead) {
      const bool is_streamed = address.axes() == within(longest, within(rows, 0)) &&
                               address.step(longest.axes.back()) == 1;
      address.offset += rows_ahead * address.step(rows.axes.back());
      if (is_streamed) longest.prefetches.push_back({slot, dtype, std::move(address)});
    };
    for (const Term& term : kernel_.terms) {
      if (term.form == Form::Load && term.operands.empty())
        add(term.slot, term.dtype, term.address, 1);
    }
    for (const Store& store : kernel_.stores) {
      add(store.slot, kernel_.terms[store.term].dtype, store.address, 1);
    }
  }

  void find_repacks(const Nest& nest, AxisSet outside, int axis) {
    const AxisSet loops = within(nest, outside);
    if (nest.lanes > 1) axis = nest.axes.back();
    for (const int t : nest.computed) {
      const bool is_new = std::ranges::count(result_.repacks, t, &Schedule::Repack::term) == 0;
      if (is_new && is_worth_repacking(kernel_.terms[t], loops, axis)) {
        result_.repacks.push_back({t, axis});
      }
    }
    for (const Nest& pass : nest.passes) find_repacks(pass, loops, axis);
  }

  void divide_into_tasks(const Nest& nest) {
    for (const int axis : nest.axes) {
      if (graph::element_count(result_.task_counts) >= kEnoughTasks) return;
      const int step = axis == nest.axes.back() ? nest.lanes : 1;
      result_.task_counts.push_back(divide_up(kernel_.extents[axis], step));
    }
  }

  const Kernel& kernel_;
  const loop::Machine& machine_;
  const int width_;  // The lanes of one register.
  Schedule result_;
};

}  // namespace

Schedule schedule(const Kernel& kernel, const loop::Machine& machine) {
  return Scheduler(kernel, machine).run();
}

bool is_tiled(const Kernel& kernel, const Nest& pass, const Term& term, int axis) {
  return term.form == Form::Load && term.operands.empty() &&
         suits_tiles(kernel, pass, term.address, axis);
}

bool is_tiled(const Kernel& kernel, const Nest& pass, const Store& store, int axis) {
  return suits_tiles(kernel, pass, store.address, axis);
}

std::vector<std::vector<int>> group_stores(const Kernel& kernel, const Nest& nest, int axis) {
  std::vector<int> order = nest.stores;
  std::ranges::sort(order, {}, [&](int s) {
    const Store& store = kernel.stores[s];
    return std::tie(store.slot, store.address.offset);
  });
  std::vector<std::vector<int>> groups;
  for (auto first = order.begin(); first != order.end(); first += std::ssize(groups.back())) {
    const Store& store = kernel.stores[*first];
    const Size step = store.address.step(axis);
    Affine next = store.address;
    auto end = first;
    while (end != order.end() && end - first < std::min(step, kShuffledStride) &&
           kernel.stores[*end].slot == store.slot && kernel.stores[*end].address == next) {
      ++end;
      ++next.offset;
    }
    groups.emplace_back(first, step > 1 && end - first == step ? end : first + 1);
  }
  return groups;
}

}  // namespace dy2st::kernels::cpu
