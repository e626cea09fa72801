#include "kernels/cpu/emit.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/tiles.h"
#include "kernels/loop/builder.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;
using loop::Value;
using loop::Variable;

// The most floats that are added one after another. Longer sums go by levels, as eager's do.
constexpr int64_t kLongestRun = 32;

// A symbolic length gets the levels of this many trips, and the top level takes any more.
constexpr int64_t kMostTrips = kLongestRun * kLongestRun * kLongestRun * kLongestRun;

int64_t most_trips(Size extent, int step) {
  return extent.is_constant() ? extent.pin() / step
                              : std::min(extent.bounds().most / step, kMostTrips);
}

graph::Scalar identity(Op op, DType dtype) {
  if (op == Op::Add || op == Op::Mul) return graph::Scalar::of_int(dtype, op == Op::Mul ? 1 : 0);
  if (is_float(dtype)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return graph::Scalar::of_float(dtype, op == Op::Min ? kInfinity : -kInfinity);
  }
  const int64_t largest = dtype == DType::Int32 ? INT32_MAX : INT64_MAX;
  return graph::Scalar::of_int(dtype, op == Op::Min ? largest : -largest - 1);
}

class KernelWriter {
 public:
  KernelWriter(const Kernel& kernel, const Schedule& schedule, const loop::Machine& machine)
      : kernel_(kernel),
        schedule_(schedule),
        b_(machine, summarize(kernel)),
        counters_(kernel.extents.size()),
        values_(kernel.terms.size()),
        kept_(kernel.terms.size()),
        scans_(kernel.terms.size()) {}

  Emitted run() && {
    for (int slot = 0; slot < std::ssize(kernel_.buffers); ++slot) {
      pointers_.push_back(field(0, slot));
    }
    if (kernel_.product_slot >= 0) {
      write_epilogue(schedule_.root.passes[0]);
    } else {
      write_body(schedule_.root, {});
    }
    return {b_.finish(), scratch_bytes_, std::move(sizes_)};
  }

 private:
  // The vector that the code being written works on.
  struct Vector {
    int axis = -1;
    int lanes = 1;
    Value active;  // How many of its lanes exist, unless all surely do. It may exceed them.
  };

  struct Range {
    Value begin, end;
  };

  using Accumulators = std::vector<Variable>;  // One for each of a nest's reductions.
  using Trip = std::function<void(Value counter, const Accumulators&)>;

  // Accesses that go to a tile buffer instead, by term and by store.
  struct Diverted {
    std::map<int, loop::Address> loads, stores;
  };

  DType dtype_of(const Store& store) const { return kernel_.terms[store.term].dtype; }

  Value field(int parameter, size_t word) {
    return b_.load(DType::Int64, {b_.parameter(parameter), word, true});
  }

  // Sums and multiples stay in view, so that they fold into addresses.
  Value size_of(Size size) {
    if (size.is_constant()) return b_.int64(size.pin());
    const auto [form, symbol, left, right] = formula_of(size);
    if (form == graph::Formula::Form::Sum) return size_of(left) + size_of(right);
    if (form == graph::Formula::Form::Product && (left.is_constant() || right.is_constant())) {
      return size_of(left) * size_of(right);
    }
    const size_t place = std::ranges::find(sizes_, size.bits(), &Size::bits) - sizes_.begin();
    if (place == sizes_.size()) sizes_.push_back(size);
    return field(0, kernel_.buffers.size() + place);
  }

  Value extent_of(int axis) { return size_of(kernel_.extents[axis]); }

  Value mask() { return vector_.active ? b_.first_lanes(vector_.active, vector_.lanes) : Value(); }

  // Of the first lane.
  Value position(const Affine& affine) {
    Value sum = size_of(affine.offset);
    for (const auto& [axis, step] : affine.parts) sum = sum + counters_[axis] * size_of(step);
    return sum;
  }

  Value lane_offsets(Size step) { return b_.iota({DType::Int64, vector_.lanes}) * size_of(step); }

  Value lane_positions(const Affine& affine) {
    const Size step = affine.step(vector_.axis);
    return identical(step, 0) ? position(affine) : lane_offsets(step) + position(affine);
  }

  Value mask_with(Value guard) { return guard && mask() ? guard & mask() : guard ? guard : mask(); }

  Value read(DType dtype, const loop::Address& address, Size step, Value guard = {}) {
    if (identical(step, 0)) return b_.load(dtype, address, guard);
    if (step.is_constant()) {
      return b_.load_strided({dtype, vector_.lanes}, address, step.pin(), mask_with(guard));
    }
    return b_.gather(dtype,
                     {loop::pointer_to(dtype, address), lane_offsets(step), address.read_only},
                     mask_with(guard));
  }

  void write(const loop::Address& address, Size step, Value value) {
    value = loop::broadcast(value, vector_.lanes);
    if (step.is_constant()) return b_.store_strided(address, step.pin(), value, mask());
    b_.scatter({loop::pointer_to(value.dtype(), address), lane_offsets(step)}, value, mask());
  }

  Value active_lanes() { return vector_.active ? vector_.active : b_.int64(vector_.lanes); }

  // Reads whole vectors and picks out the term's elements. Its neighbours, such as the other
  // columns of an [n, 4] array, ask for the same vectors, so that they are read once.
  Value load_interleaved(const Term& term, int64_t step) {
    std::set<int64_t> offsets;  // From the term's own.
    for (const Term& other : kernel_.terms) {
      if (other.slot != term.slot || other.address.parts != term.address.parts) continue;
      const Size offset = other.address.offset - term.address.offset;
      if (other.operands.empty() && offset.is_constant()) offsets.insert(offset.pin());
    }
    int64_t first = *offsets.begin();
    while (first + step <= 0) first = *offsets.lower_bound(first + step);
    const int64_t last = *std::prev(offsets.lower_bound(first + step));

    const Value start = position({term.address.offset + first, term.address.parts});
    const Value needed = (active_lanes() - 1) * step + (last - first + 1);
    std::vector<Value> packed;
    for (int64_t done = 0; done < step * vector_.lanes; done += vector_.lanes) {
      const loop::Address address{pointers_[term.slot], start + done, !kernel_.writes(term.slot)};
      packed.push_back(b_.load({term.dtype, vector_.lanes}, address,
                               b_.first_lanes(needed - done, vector_.lanes)));
    }
    return loop::deinterleave(packed)[-first];
  }

  Value load(const Term& term) {
    const Value base = pointers_[term.slot];
    const Size step = term.address.step(vector_.axis);
    if (term.slot == kernel_.product_slot) {
      return read(term.dtype, {base, counters_.back()}, step);
    }
    const bool read_only = !kernel_.writes(term.slot);
    if (term.operands.empty()) {
      if (shuffled_stride(step) != 0) return load_interleaved(term, step.pin());
      return read(term.dtype, {base, position(term.address), read_only}, step);
    }
    const Value moved = value_of(term.operands[0]);
    const Value guard = term.operands.size() > 1 ? value_of(term.operands[1]) : Value();
    if (moved.lanes() == 1) {
      return read(term.dtype, {base, position(term.address) + moved, read_only}, step, guard);
    }
    return b_.gather(term.dtype, {base, lane_positions(term.address) + moved, read_only},
                     mask_with(guard));
  }

  Value compute(int t) {
    const Term& term = kernel_.terms[t];
    switch (term.form) {
      case Form::Constant: return b_.constant(graph::Scalar{term.dtype, term.bits});
      case Form::Position: return lane_positions(term.address);
      case Form::Load: return load(term);
      case Form::Apply: {
        std::vector<Value> operands;
        operands.reserve(term.operands.size());
        for (const int operand : term.operands) operands.push_back(value_of(operand));
        return loop::apply(term.op, term.dtype, operands);
      }
      case Form::Scan: {
        const Value before = scans_[t].get();
        const Value total = before + cast(value_of(term.operands[0]), before.dtype());
        scans_[t].set(total);
        return cast(total, term.dtype);
      }
      case Form::Reduce: break;
    }
    throw graph::InternalError("a reduction is used before its pass");
  }

  Value value_of(int t) {
    if (!values_[t]) values_[t] = compute(t);
    return values_[t];
  }

  Tiles tiles_of(DType dtype, int slot, const Affine& address, Value columns, Value buffer) {
    return {loop::pointer_to(dtype, {pointers_[slot], position(address)}),
            dtype,
            size_of(address.step(vector_.axis)),
            active_lanes(),
            columns,
            buffer,
            vector_.lanes};
  }

  Value add_scratch(Size elements, DType dtype) {
    const Value start = b_.parameter(2) + size_of(scratch_bytes_);
    scratch_bytes_ += (elements * item_size(dtype) + (kAlignment - 1)) / kAlignment * kAlignment;
    return start;
  }

  // The last loop of a pass whose accesses go through tiles. Returns false if none does.
  bool write_tiled_loop(const Nest& nest, const Accumulators& totals) {
    const int axis = nest.axes.back(), side = b_.lanes(DType::Float32);
    std::map<int, Value> loads, stores;  // The tile buffer of each.
    for (const int t : nest.computed) {
      if (!is_tiled(kernel_, nest, kernel_.terms[t], vector_.axis)) continue;
      loads[t] = add_scratch(side * vector_.lanes, tile_dtype(kernel_.terms[t].dtype));
    }
    for (const int s : nest.stores) {
      if (!is_tiled(kernel_, nest, kernel_.stores[s], vector_.axis)) continue;
      stores[s] = add_scratch(side * vector_.lanes, tile_dtype(dtype_of(kernel_.stores[s])));
    }
    if (loads.empty() && stores.empty()) return false;

    const auto write_block = [&](Value first, Value count, const Accumulators& into) {
      counters_[axis] = first;
      for (const auto& [t, buffer] : loads) {
        const Term& load = kernel_.terms[t];
        load_tiles(tiles_of(load.dtype, load.slot, load.address, count, buffer));
      }
      b_.for_range(0, count, 1, [&](Value column) {
        counters_[axis] = first + column;
        Diverted diverted;
        for (const auto& [t, buffer] : loads) diverted.loads[t] = {buffer, column * vector_.lanes};
        for (const auto& [s, buffer] : stores)
          diverted.stores[s] = {buffer, column * vector_.lanes};
        write_body(nest, into, diverted);
      });
      counters_[axis] = first;
      for (const auto& [s, buffer] : stores) {
        const Store& store = kernel_.stores[s];
        store_tiles(tiles_of(dtype_of(store), store.slot, store.address, count, buffer));
      }
    };
    const Size extent = kernel_.extents[axis];
    const Value whole = extent_of(axis) & -side;
    write_loop(nest, b_.int64(0), whole, side, most_trips(extent, side), totals,
               [&](Value first, const Accumulators& into) {
                 subtotal(nest, into,
                          [&](const Accumulators& to) { write_block(first, b_.int64(side), to); });
               });
    if (possibly(extent % side != 0)) {
      const Value rest = extent_of(axis) - whole;
      b_.if_then(rest > 0, [&] { write_block(whole, rest, totals); });
    }
    return true;
  }

  // Where a pass keeps a term's value. Under an outer vector, each element is all of its lanes.
  std::pair<loop::Address, Size> scratch_element(const Nest& nest, int t) {
    std::vector<int> order = nest.axes;
    std::ranges::sort(order);
    const Affine packed = packed_address(order, kernel_.extents);
    const Value base = kept_[t];
    if (nest.lanes > 1) return {{base, position(packed)}, packed.step(vector_.axis)};
    return {{base, position(packed) * vector_.lanes}, vector_.lanes > 1 ? 1 : 0};
  }

  // Whether kept values need no mask, which would stop a load from taking a recent store's data.
  static bool is_padded(const Nest& nest) { return nest.lanes == 1 || nest.axes.size() == 1; }

  void write_stores(const Nest& nest, const Diverted& diverted) {
    for (const int s : nest.stores) value_of(kernel_.stores[s].term);  // They may be in place.
    for (const std::vector<int>& group : group_stores(kernel_, nest, vector_.axis)) {
      const Store& first = kernel_.stores[group[0]];
      if (diverted.stores.contains(group[0])) {
        const Value held = cast(values_[first.term], tile_dtype(dtype_of(first)));
        b_.store(diverted.stores.at(group[0]), loop::broadcast(held, vector_.lanes));
        continue;
      }
      const Value base = pointers_[first.slot], start = position(first.address);
      if (group.size() == 1) {
        write({base, start}, first.address.step(vector_.axis), values_[first.term]);
        continue;
      }
      std::vector<Value> columns;
      columns.reserve(group.size());
      for (const int s : group) {
        columns.push_back(loop::broadcast(values_[kernel_.stores[s].term], vector_.lanes));
      }
      const Value total = active_lanes() * group.size();
      int done = 0;
      for (const Value packed : loop::interleave(columns)) {
        b_.store({base, start + done}, packed, b_.first_lanes(total - done, vector_.lanes));
        done += vector_.lanes;
      }
    }
  }

  void prefetch(const Nest& nest) {
    for (const auto& [slot, dtype, address] : nest.prefetches) {
      const auto line = static_cast<int>(kAlignment / item_size(dtype));
      for (int lane = 0; lane < vector_.lanes; lane += line) {
        b_.prefetch(dtype, {pointers_[slot], position(address) + lane});
      }
    }
  }

  Value identity_of(int t, int lanes) {
    return b_.constant(identity(kernel_.terms[t].op, kernel_.terms[t].dtype), lanes);
  }

  void accumulate(int t, const Variable& total, Value value) {
    total.set(loop::apply(kernel_.terms[t].op, {total.get(), value}));
  }

  void write_body(const Nest& nest, const Accumulators& totals, const Diverted& diverted = {}) {
    const std::vector<Value> outside = values_;
    for (const auto& [t, address] : diverted.loads) {
      const DType dtype = kernel_.terms[t].dtype;
      values_[t] = cast(b_.load({tile_dtype(dtype), vector_.lanes}, address), dtype);
    }
    for (const int t : nest.recalled) {
      const auto [address, step] = scratch_element(nest, t);
      const DType dtype = kernel_.terms[t].dtype;
      values_[t] =
          is_padded(nest) ? b_.load({dtype, vector_.lanes}, address) : read(dtype, address, step);
    }
    for (const Nest& pass : nest.passes) write_nest(pass);
    prefetch(nest);
    for (const int t : nest.kept) {
      const auto [address, step] = scratch_element(nest, t);
      if (is_padded(nest)) {
        b_.store(address, loop::broadcast(value_of(t), vector_.lanes));
      } else {
        write(address, step, value_of(t));
      }
    }
    for (size_t r = 0; r < totals.size(); ++r) {
      const int t = nest.reductions[r];
      Value value = loop::broadcast(value_of(kernel_.terms[t].operands[0]), vector_.lanes);
      if (nest.lanes > 1 && mask()) value = select(mask(), value, identity_of(t, vector_.lanes));
      while (value.lanes() < nest.lanes) value = concat(value, identity_of(t, value.lanes()));
      accumulate(t, totals[r], value);
    }
    write_stores(nest, diverted);
    values_ = outside;
  }

  Accumulators start_totals(const Nest& nest) {
    Accumulators totals;
    const int lanes = nest.lanes > 1 ? nest.lanes : vector_.lanes;
    for (const int t : nest.reductions) totals.push_back(b_.variable(identity_of(t, lanes)));
    return totals;
  }

  // Runs `part` with totals of its own, and then adds those to `totals`.
  void subtotal(const Nest& nest, const Accumulators& totals,
                const std::function<void(const Accumulators&)>& part) {
    const Accumulators partial = start_totals(nest);
    part(partial);
    for (size_t r = 0; r < totals.size(); ++r) {
      accumulate(nest.reductions[r], totals[r], partial[r].get());
    }
  }

  bool sums_floats(const Nest& nest) const {
    return std::ranges::any_of(nest.reductions, [&](int t) {
      return kernel_.terms[t].op == Op::Add && is_float(kernel_.terms[t].dtype);
    });
  }

  // A loop that is accurate for up to `trips` trips.
  void write_loop(const Nest& nest, Value begin, Value end, int64_t step, int64_t trips,
                  const Accumulators& totals, const Trip& trip) {
    if (trips <= kLongestRun || !sums_floats(nest)) {
      return b_.for_range(begin, end, step, [&](Value counter) { trip(counter, totals); });
    }
    int64_t block = kLongestRun;
    while (block * kLongestRun < trips) block *= kLongestRun;
    b_.for_range(begin, end, block * step, [&](Value first) {
      subtotal(nest, totals, [&](const Accumulators& partial) {
        write_loop(nest, first, min(first + block * step, end), step, block, partial, trip);
      });
    });
  }

  // Whole vectors in [begin, end), and the axis's last few elements if the range includes them.
  void write_vector_loop(const Nest& nest, Value begin, Value end, const Accumulators& totals) {
    const int axis = nest.axes.back();
    const Size extent = kernel_.extents[axis];
    const Value whole = extent_of(axis) & -nest.lanes;
    const auto trip = [&](Value counter, int lanes, Value active, const Accumulators& into) {
      counters_[axis] = counter;
      vector_ = {axis, lanes, active};
      write_body(nest, into);
      vector_ = {};
    };
    if (const int64_t trips = most_trips(extent, nest.lanes); trips > 0) {
      write_loop(
          nest, begin, min(end, whole), nest.lanes, trips, totals,
          [&](Value counter, const Accumulators& into) { trip(counter, nest.lanes, {}, into); });
    }
    const Size rest = extent % nest.lanes;
    if (surely(rest == 0)) return;
    if (rest.is_constant()) {
      const int lanes =
          std::max(static_cast<int>(std::bit_ceil<uint64_t>(rest.pin())), b_.lanes(DType::Float64));
      const Value active = rest.pin() < lanes ? size_of(rest) : Value();
      return b_.if_then((begin <= whole) & (whole < end),
                        [&] { trip(whole, lanes, active, totals); });
    }
    // It may be nearly as long as a whole trip, or very short, so it goes one register at a time.
    const int lanes = std::min(nest.lanes, schedule_.width);
    const bool is_masked = possibly(extent % lanes != 0);
    b_.for_range(max(begin, whole), min(end, extent_of(axis)), lanes, [&](Value counter) {
      trip(counter, lanes, is_masked ? extent_of(axis) - counter : Value(), totals);
    });
  }

  // `tasks` is those to run, of the ones that lie within the enclosing loops' present trip.
  void write_loops(const Nest& nest, size_t depth, const Accumulators& totals, Range tasks) {
    if (depth == nest.axes.size()) return write_body(nest, totals);
    const int axis = nest.axes[depth];
    const bool is_last = depth + 1 == nest.axes.size();
    const std::span<const Size> task_trips = schedule_.task_trips;
    Range trips{b_.int64(0), extent_of(axis)};
    Value tasks_each;
    if (tasks.begin && depth + 1 < task_trips.size()) {
      tasks_each = size_of(graph::element_count(task_trips.subspan(depth + 1)));
      trips = {tasks.begin / tasks_each, (tasks.end + tasks_each - 1) / tasks_each};
    } else if (tasks.begin) {
      const int step = is_last ? nest.lanes : 1;
      trips = {tasks.begin * step, tasks.end * step};
    }
    if (is_last && nest.lanes > 1) return write_vector_loop(nest, trips.begin, trips.end, totals);
    if (is_last && write_tiled_loop(nest, totals)) return;

    double run = 1;
    for (const int inner : std::span(nest.axes).subspan(depth)) {
      run *= static_cast<double>(most_trips(kernel_.extents[inner], 1));
    }
    const bool is_long = !is_last && sums_floats(nest) && run > kLongestRun * nest.lanes;
    write_loop(nest, trips.begin, trips.end, 1, most_trips(kernel_.extents[axis], 1), totals,
               [&](Value counter, const Accumulators& into) {
                 counters_[axis] = counter;
                 Range within;
                 if (tasks_each) {
                   const Value done = counter * tasks_each;
                   within = {max(tasks.begin - done, 0), min(tasks.end - done, tasks_each)};
                 }
                 const auto inner = [&](const Accumulators& to) {
                   write_loops(nest, depth + 1, to, within);
                 };
                 is_long ? subtotal(nest, into, inner) : inner(into);
               });
  }

  void write_nest(const Nest& nest) {
    for (const int t : nest.invariants) value_of(t);
    for (const int t : nest.kept) {
      Size elements = vector_.lanes;
      for (const int axis : nest.axes) elements *= kernel_.extents[axis];
      kept_[t] = add_scratch(elements + kMostLanes, kernel_.terms[t].dtype);
    }
    for (const int t : nest.computed) {
      if (kernel_.terms[t].form != Form::Scan) continue;
      // Eager keeps a running sum of floats in double precision.
      const DType dtype =
          is_float(kernel_.terms[t].dtype) ? DType::Float64 : kernel_.terms[t].dtype;
      scans_[t] = b_.variable(b_.constant(identity(Op::Add, dtype), vector_.lanes));
    }
    const Accumulators totals = start_totals(nest);
    const bool has_tasks = &nest == schedule_.root.passes.data() && !schedule_.task_trips.empty();
    write_loops(nest, 0, totals, has_tasks ? Range{field(1, 0), field(1, 1)} : Range{});
    for (size_t r = 0; r < totals.size(); ++r) {
      const int t = nest.reductions[r];
      values_[t] = nest.lanes > 1 ? reduce(kernel_.terms[t].op, totals[r].get()) : totals[r].get();
    }
  }

  Value block_field(size_t offset) { return field(1, offset / sizeof(int64_t)); }

  void write_epilogue(const Nest& nest) {
    const Term& product = *std::ranges::find(kernel_.terms, kernel_.product_slot, &Term::slot);
    const int columns = nest.axes.back();
    const Value first_column = block_field(offsetof(Block, first_column));
    const Value end_column = first_column + block_field(offsetof(Block, columns));
    const Value first_row = block_field(offsetof(Block, batch)) * size_of(kernel_.product_rows) +
                            block_field(offsetof(Block, first_row));
    for (const int t : nest.invariants) value_of(t);

    b_.for_range(0, block_field(offsetof(Block, rows)), 1, [&](Value row) {
      Value rest = first_row + row;
      for (int axis = columns - 1; axis > 0; --axis) {
        counters_[axis] = rest % extent_of(axis);
        rest = rest / extent_of(axis);
      }
      counters_[0] = rest;
      pointers_[kernel_.product_slot] = loop::pointer_to(
          product.dtype, {block_field(offsetof(Block, values)),
                          row * block_field(offsetof(Block, row_stride)) - first_column});
      // A block may have any width, so the last columns go one register at a time, under a mask.
      const auto write_columns = [&](Value begin, Value end, int lanes, bool is_masked) {
        b_.for_range(begin, end, lanes, [&](Value column) {
          counters_[columns] = column;
          vector_ = {columns, lanes, is_masked ? end - column : Value()};
          write_body(nest, {});
        });
      };
      const Value whole = end_column - ((end_column - first_column) & (nest.lanes - 1));
      const int register_lanes = b_.lanes(product.dtype);
      if (nest.lanes > register_lanes) write_columns(first_column, whole, nest.lanes, false);
      write_columns(nest.lanes > register_lanes ? whole : first_column, end_column, register_lanes,
                    true);
    });
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  loop::Builder b_;
  Vector vector_;
  std::vector<Value> pointers_;  // By slot.
  std::vector<Value> counters_;  // By axis.

  // By term.
  std::vector<Value> values_;
  std::vector<Value> kept_;  // Its scratch.
  std::vector<Variable> scans_;

  Size scratch_bytes_;
  Shape sizes_;
};

}  // namespace

Emitted emit(const Kernel& kernel, const Schedule& schedule, const loop::Machine& machine) {
  return KernelWriter(kernel, schedule, machine).run();
}

}  // namespace dy2st::kernels::cpu
