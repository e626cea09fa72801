#include "kernels/cpu/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "kernels/cpu/packed.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int kScalar = -1;           // In place of a vector axis.
constexpr double kEnoughTasks = 512;  // To keep many threads about equally busy.
constexpr double kSmallTask = kCyclesPerThread / 8;
constexpr double kWorthRepacking = 8;  // Reads of each element.
constexpr double kFoldCost = 9;        // Of reducing the lanes of a vector.
constexpr double kGatherCost = 3;      // Of each lane.
constexpr double kTileCost = 6;        // Of each vector of a whole tile.
constexpr double kShortestTile = 5;

// A first call of fewer points says little of the calls that will take long, so its symbolic
// extents count as this long.
constexpr double kTellingPoints = 1 << 14, kLongExtent = 128;

constexpr double kPrefetchedBytes = 1 << 21, kPrefetchedBlockBytes = 1 << 20;
constexpr int kBlockRowsAhead = 3;
constexpr int64_t kColumnBytesAhead = 1024;
constexpr double kMostPrefetchedStreams = 64;
constexpr int kPrefetchingWork = 10;
constexpr int kMostUnrolledWork = 800;  // Bounds the time to compile a loop.
constexpr double kLoopCost = 2;         // Of entering one.
constexpr double kInstructionsPerCycle = 2;
constexpr double kBytesPerCycle = 24;

bool suits_tiles(const Kernel& kernel, const Nest& pass, const Affine& address, int axis) {
  if (axis == kScalar || std::ranges::count(pass.axes, axis) != 0) return false;
  return identical(address.step(pass.axes.back()), 1) &&
         magnitude(address.step(axis)) >= kShortestTile &&
         magnitude(kernel.extents[pass.axes.back()]) >= kShortestTile;
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const loop::Machine& machine)
      : kernel_(kernel),
        machine_(machine),
        width_(machine.lanes(narrowest_dtype())),
        uneven_(kernel.uneven_axes()) {
    const double hinted = Amount(kernel.all_axes(), kernel.extents).hinted;
    for (const Size extent : kernel.extents) {
      const double least = hinted < kTellingPoints ? std::min(Amount(extent).most, kLongExtent) : 0;
      extents_.push_back(std::max(magnitude(extent), least));
    }
  }

  Schedule run() && {
    Nest& root = result_.root = build_nests(kernel_);
    const bool is_epilogue = kernel_.product_slot >= 0;
    const double cost = is_epilogue ? vectorize_columns(root.passes[0]) : choose_axes(root, 0);
    result_.cycles = cost / kInstructionsPerCycle + bytes_moved() / kBytesPerCycle;
    result_.work = work_at_run_time();
    result_.width = width_;
    find_repacks(root, 0, kScalar);
    for (Nest& rows : root.passes) {
      add_prefetches(rows);
      prefetch_columns(rows);
    }
    if (is_epilogue) prefetch_for_blocks(root.passes[0]);
    const bool may_be_long = Amount(result_.work).most >= 2 * kCyclesPerThread;
    if (!is_epilogue && may_be_long && can_share_last_pass(kernel_, root))
      divide_into_tasks(root.passes.back());
    return std::move(result_);
  }

 private:
  DType narrowest_dtype() const {
    const bool is_narrow = std::ranges::any_of(
        kernel_.terms, [](const Term& term) { return item_size(widened(term.dtype)) == 4; });
    const bool is_wide = std::ranges::any_of(
        kernel_.terms, [](const Term& term) { return item_size(widened(term.dtype)) == 8; });
    return is_wide && !is_narrow ? DType::Float64 : DType::Float32;
  }

  double points(AxisSet axes) const {
    double count = 1;
    for (; axes != 0; axes &= axes - 1) count *= extents_[std::countr_zero(axes)];
    return count;
  }

  bool are_constant(AxisSet axes) const {
    return std::ranges::all_of(members(axes),
                               [&](int a) { return kernel_.extents[a].is_constant(); });
  }

  // Gives the bytes and the axes of each load and store.
  template <typename Visit>
  void for_each_access(Visit visit) const {
    for (const Term& term : kernel_.terms) {
      if (term.form == Form::Load) visit(static_cast<double>(item_size(term.dtype)), term.axes);
    }
    for (const Store& store : kernel_.stores) {
      visit(static_cast<double>(item_size(kernel_.terms[store.term].dtype)), store.axes);
    }
  }

  double bytes_moved() const {
    double total = 0;
    for_each_access([&](double bytes, AxisSet axes) { total += bytes * points(axes); });
    return total;
  }

  // The cycles that each point of some loops takes.
  void add_rates(const Nest& nest, AxisSet outside, int axis,
                 std::map<AxisSet, double>& rates) const {
    const AxisSet loops = within(nest, outside);
    if (nest.lanes > 1) axis = nest.axes.back();
    const double lanes =
        axis == kScalar ? 1
                        : std::min<double>(nest.is_packed ? nest.lanes : width_, extents_[axis]);
    if (loops != 0) rates[loops] += body_cost(nest, loops, axis) / lanes / kInstructionsPerCycle;
    for (const Nest& pass : nest.passes) add_rates(pass, loops, axis, rates);
  }

  Size work_at_run_time() const {
    constexpr double kMost = 1e15;
    if (std::ranges::all_of(kernel_.extents, &Size::is_constant)) {
      return static_cast<int64_t>(std::min(result_.cycles, kMost));
    }
    std::map<AxisSet, double> rates;
    add_rates(result_.root, 0, kScalar, rates);
    for_each_access([&](double bytes, AxisSet axes) { rates[axes] += bytes / kBytesPerCycle; });
    constexpr int kFraction = 16;
    Size total;
    for (const auto& [axes, rate] : rates) {
      total += kernel_.volume(axes) * static_cast<int64_t>(std::ceil(rate * kFraction));
    }
    return total / kFraction;
  }

  static AxisSet within(const Nest& nest, AxisSet outside) {
    for (const int axis : nest.axes) outside |= only(axis);
    return outside;
  }

  bool is_worth_repacking(const Term& term, AxisSet loops, int axis) const {
    if (term.form != Form::Load || axis == kScalar || !term.operands.empty()) return false;
    const Size step = term.address.step(axis);
    return !identical(step, 0) && !identical(step, 1) && !kernel_.writes(term.slot) &&
           points(loops & ~term.axes) >= kWorthRepacking;
  }

  double access_cost(Size step, int axis) const {
    if (identical(step, 0) || identical(step, 1)) return 1;
    if (identical(step, -1) || shuffled_stride(step) != 0) return 1 + magnitude(step);
    return kGatherCost * std::min<double>(width_, extents_[axis]);
  }

  double tile_cost(const Nest& pass) const {
    const double extent = extents_[pass.axes.back()];
    return kTileCost * std::ceil(extent / width_) * width_ / extent;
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
      if (identical(step, 1)) continue;
      if (is_tiled(kernel_, nest, kernel_.stores[group[0]], axis)) {
        cost += tile_cost(nest);
        continue;
      }
      cost += group.size() > 1 ? static_cast<double>(group.size() * group.size())
                               : 2 * access_cost(identical(step, -1) ? step : INT32_MAX, axis);
    }
    return cost;
  }

  double trips(const Nest& nest, int vector_axis) const {
    double count = 1;
    for (const int axis : nest.axes) {
      count *= std::ceil(extents_[axis] / (axis == vector_axis ? width_ : 1));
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
    if (has_scan(kernel_, nest)) return best;

    auto chosen = nest.axes.end();
    for (auto axis = nest.axes.end(); axis != nest.axes.begin();) {
      --axis;
      if (has(uneven_, *axis)) continue;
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
      pack(nest);
    }
    return nest.is_packed ? best * width_ / nest.lanes : best;
  }

  void pack(Nest& nest) const {
    const int size = packed_size(kernel_, nest, nest.axes.back());
    nest.is_packed = size != 0 && extents_[nest.axes.back()] * size >= machine_.vector_bytes;
    if (nest.is_packed) nest.lanes = machine_.vector_bytes / size;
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
    // The chains of math functions are so long that overlapping them repays any spills. A product's
    // blocks are too narrow for that.
    const auto is_function = [&](int t) {
      return cost_of(kernel_.terms[t].op) >= cost_of(Op::Exp);
    };
    if (kernel_.product_slot < 0 && std::ranges::any_of(nest.computed, is_function)) {
      unroll = std::max(unroll, 4 * total <= kMostUnrolledWork   ? 4
                                : 2 * total <= kMostUnrolledWork ? 2
                                                                 : 1);
    }
    if (has_tiles(nest, axis)) unroll = std::min(unroll, 2);  // Each lane is a stream.
    for (const Nest& pass : nest.passes) unroll = std::min(unroll, best_unroll(pass, axis));
    return unroll;
  }

  static void clear_lanes(Nest& nest) {
    nest.lanes = 1;
    nest.is_packed = false;
    for (Nest& pass : nest.passes) clear_lanes(pass);
  }

  void vectorize(Nest& nest) const {
    clear_lanes(nest);
    const auto most =
        std::clamp<int64_t>(kernel_.extents[nest.axes.back()].bounds().most, 1, kMostLanes);
    const bool overlaps = overlaps_last_vector(kernel_, nest, machine_);
    const uint64_t lanes =
        overlaps ? std::bit_floor<uint64_t>(most) : std::bit_ceil<uint64_t>(most);
    nest.lanes = std::clamp(static_cast<int>(lanes), machine_.lanes(DType::Float64),
                            width_ * best_unroll(nest, nest.axes.back()));
  }

  // The first pass over a row waits for memory and the last one writes to it, while those between
  // leave it idle. So the longest fetches the next row, and the lines that will be written.
  void add_prefetches(Nest& rows) const {
    if (rows.lanes > 1 || rows.passes.size() < 2 || bytes_moved() < kPrefetchedBytes) return;
    Nest& longest = *std::ranges::max_element(
        rows.passes, {}, [&](const Nest& pass) { return work_in(pass).total; });
    if (longest.lanes == 1 || work_in(longest).total < kPrefetchingWork) return;
    prefetch_rows(longest, within(longest, within(rows, 0)), rows.axes.back(), 1);
  }

  // A pass under an outer vector takes a few lines from each of many streams in turn, which the
  // processor does not follow. So the first to load each fetches what later vectors will need.
  void prefetch_columns(Nest& nest) const {
    if (nest.lanes == 1 || bytes_moved() < kPrefetchedBytes) return;
    const int axis = nest.axes.back();
    std::vector<int> fetched;
    for (Nest& pass : nest.passes) {
      if (pass.trips >= 0 || points(within(pass, 0)) > kMostPrefetchedStreams) continue;
      for (const int t : pass.computed) {
        const Term& term = kernel_.terms[t];
        if (term.form != Form::Load || !term.operands.empty() ||
            term.axes != within(pass, within(nest, 0)) || !identical(term.address.step(axis), 1) ||
            std::ranges::count(fetched, t) != 0) {
          continue;
        }
        fetched.push_back(t);
        Affine ahead = term.address;
        ahead.offset += kColumnBytesAhead / static_cast<int64_t>(item_size(term.dtype));
        pass.prefetches.push_back({term.slot, term.dtype, std::move(ahead)});
      }
    }
  }

  // The rows of a product's blocks are too short for the processor to see them as streams.
  void prefetch_for_blocks(Nest& nest) const {
    if (nest.axes.size() < 2 || bytes_moved() < kPrefetchedBlockBytes) return;
    prefetch_rows(nest, within(nest, 0), nest.axes.end()[-2], kBlockRowsAhead);
  }

  void prefetch_rows(Nest& nest, AxisSet loops, int row_axis, Size rows_ahead) const {
    const auto add = [&](int slot, DType dtype, Affine address) {
      const bool is_streamed = slot != kernel_.product_slot && address.axes() == loops &&
                               identical(address.step(nest.axes.back()), 1);
      address.offset += rows_ahead * address.step(row_axis);
      if (is_streamed) nest.prefetches.push_back({slot, dtype, std::move(address)});
    };
    for (const Term& term : kernel_.terms) {
      if (term.form == Form::Load && term.operands.empty())
        add(term.slot, term.dtype, term.address);
    }
    for (const Store& store : kernel_.stores) {
      add(store.slot, kernel_.terms[store.term].dtype, store.address);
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
    AxisSet shared = 0, rest = kernel_.all_axes();
    Size count = 1;
    for (const int axis : nest.axes) {
      const int step = axis == nest.axes.back() ? nest.lanes : 1;
      count *= result_.task_trips.emplace_back((kernel_.extents[axis] + step - 1) / step);
      shared |= only(axis);
      rest &= ~only(axis);
      if (static_cast<double>(count.bounds().least) >= kEnoughTasks) break;
      if (has(uneven_, axis) && extents_[axis] >= kEnoughTasks) break;
      if (are_constant(rest) && result_.cycles < kSmallTask * points(shared)) break;
    }
    result_.task_counts = {count};
  }

  const Kernel& kernel_;
  const loop::Machine& machine_;
  const int width_;
  const AxisSet uneven_;         // Lanes along one of these would not take the same trips.
  std::vector<double> extents_;  // As estimated.
  Schedule result_;
};

}  // namespace

Schedule schedule(const Kernel& kernel, const loop::Machine& machine) {
  return Scheduler(kernel, machine).run();
}

bool overlaps_last_vector(const Kernel& kernel, const Nest& nest, const loop::Machine& machine) {
  if (!nest.only_stores() || kernel.in_place || kernel.product_slot >= 0) return false;
  bool has_small = false;
  for (const int s : nest.stores)
    has_small |= item_size(kernel.terms[kernel.stores[s].term].dtype) < 4;
  for (const int t : nest.computed) {
    const Term& term = kernel.terms[t];
    if (term.form != Form::Load) continue;
    if (kernel.writes(term.slot)) return false;
    has_small |= item_size(term.dtype) < 4;
  }
  return nest.is_packed || (has_small && !machine.has_masked_bytes);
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
    return std::pair(store.slot, store.address.offset.hint());
  });
  std::vector<std::vector<int>> groups;
  for (auto first = order.begin(); first != order.end(); first += std::ssize(groups.back())) {
    const Store& store = kernel.stores[*first];
    const int64_t step = shuffled_stride(store.address.step(axis));
    Affine next = store.address;
    auto end = first;
    while (end != order.end() && end - first < step && kernel.stores[*end].slot == store.slot &&
           kernel.stores[*end].address == next) {
      ++end;
      next.offset += 1;
    }
    groups.emplace_back(first, step > 1 && end - first == step ? end : first + 1);
  }
  return groups;
}

}  // namespace dy2st::kernels::cpu
