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
constexpr Size kLongestRun = 32;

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
    return {b_.finish(), scratch_bytes_};
  }

 private:
  // The vector that the code being written works on.
  struct Vector {
    int axis = -1;
    int lanes = 1;
    Value active;  // How many of its lanes exist, if not all.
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

  Value mask() { return vector_.active ? b_.first_lanes(vector_.active, vector_.lanes) : Value(); }

  // Of the first lane.
  Value position(const Affine& affine) {
    Value sum = b_.int64(affine.offset);
    for (const auto& [axis, step] : affine.parts) sum = sum + counters_[axis] * step;
    return sum;
  }

  Value lane_positions(const Affine& affine) {
    const Size step = affine.step(vector_.axis);
    if (step == 0) return position(affine);
    return b_.iota({DType::Int64, vector_.lanes}) * step + position(affine);
  }

  Value read(DType dtype, const loop::Address& address, Size step) {
    if (step == 0) return b_.load(dtype, address);
    if (step == 1) return b_.load({dtype, vector_.lanes}, address, mask());
    return b_.load_strided({dtype, vector_.lanes}, address, step, mask());
  }

  void write(const loop::Address& address, Size step, Value value) {
    value = loop::broadcast(value, vector_.lanes);
    if (step == 0 || step == 1) return b_.store(address, value, mask());
    b_.store_strided(address, step, value, mask());
  }

  Value active_lanes() { return vector_.active ? vector_.active : b_.int64(vector_.lanes); }

  // Reads whole vectors and picks out the term's elements. Its neighbours, such as the other
  // columns of an [n, 4] array, ask for the same vectors, so that they are read once.
  Value load_interleaved(const Term& term, Size step) {
    std::set<Size> offsets;
    for (const Term& other : kernel_.terms) {
      const bool is_alike = other.slot == term.slot && other.address.parts == term.address.parts;
      if (is_alike && other.operands.empty()) offsets.insert(other.address.offset);
    }
    Size first = *offsets.begin();
    while (first + step <= term.address.offset) first = *offsets.lower_bound(first + step);
    const Size last = *std::prev(offsets.lower_bound(first + step));

    const Value start = position({first, term.address.parts});
    const Value needed = (active_lanes() - 1) * step + (last - first + 1);
    std::vector<Value> packed;
    for (Size done = 0; done < step * vector_.lanes; done += vector_.lanes) {
      const loop::Address address{pointers_[term.slot], start + done, !kernel_.writes(term.slot)};
      packed.push_back(b_.load({term.dtype, vector_.lanes}, address,
                               b_.first_lanes(needed - done, vector_.lanes)));
    }
    return loop::deinterleave(packed)[term.address.offset - first];
  }

  Value load(const Term& term) {
    const Value base = pointers_[term.slot];
    const Size step = term.address.step(vector_.axis);
    if (term.slot == kernel_.product_slot) {
      return read(term.dtype, {base, counters_.back()}, step);
    }
    const bool read_only = !kernel_.writes(term.slot);
    if (term.operands.empty()) {
      if (step > 1 && step <= kShuffledStride) return load_interleaved(term, step);
      return read(term.dtype, {base, position(term.address), read_only}, step);
    }
    const Value moved = value_of(term.operands[0]);
    if (moved.lanes() == 1) {
      return read(term.dtype, {base, position(term.address) + moved, read_only}, step);
    }
    return b_.gather(term.dtype, {base, lane_positions(term.address) + moved, read_only}, mask());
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

  Tiles tiles_of(DType dtype, int slot, const Affine& address, int columns, Value buffer) {
    return {loop::pointer_to(dtype, {pointers_[slot], position(address)}),
            dtype,
            address.step(vector_.axis),
            static_cast<int>(active_lanes().as_int().value()),
            columns,
            buffer,
            vector_.lanes};
  }

  Value add_scratch(Size elements, DType dtype) {
    const size_t offset =
        std::exchange(scratch_bytes_, scratch_bytes_ + aligned(elements * item_size(dtype)));
    return b_.parameter(2) + offset;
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

    const auto write_block = [&](Value first, int count, const Accumulators& into) {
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
    const Size extent = kernel_.extents[axis], whole = extent / side * side;
    write_loop(nest, b_.int64(0), b_.int64(whole), side, whole / side, totals,
               [&](Value first, const Accumulators& into) {
                 subtotal(nest, into,
                          [&](const Accumulators& to) { write_block(first, side, to); });
               });
    if (whole < extent) write_block(b_.int64(whole), static_cast<int>(extent - whole), totals);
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
      Size done = 0;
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

  // A loop of at most `trips` trips.
  void write_loop(const Nest& nest, Value begin, Value end, Size step, Size trips,
                  const Accumulators& totals, const Trip& trip) {
    if (trips <= kLongestRun || !sums_floats(nest)) {
      return b_.for_range(begin, end, step, [&](Value counter) { trip(counter, totals); });
    }
    Size block = kLongestRun;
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
    const Size extent = kernel_.extents[axis], whole = extent / nest.lanes * nest.lanes;
    const auto trip = [&](Value counter, int lanes, Value active, const Accumulators& into) {
      counters_[axis] = counter;
      vector_ = {axis, lanes, active};
      write_body(nest, into);
      vector_ = {};
    };
    if (whole > 0) {
      write_loop(
          nest, begin, min(end, whole), nest.lanes, whole / nest.lanes, totals,
          [&](Value counter, const Accumulators& into) { trip(counter, nest.lanes, {}, into); });
    }
    if (whole == extent) return;
    const auto rest = static_cast<int>(extent - whole);
    const int lanes =
        std::max(static_cast<int>(std::bit_ceil<unsigned>(rest)), b_.lanes(DType::Float64));
    const Value active = rest < lanes ? b_.int64(rest) : Value();
    b_.if_then(end > whole, [&] { trip(b_.int64(whole), lanes, active, totals); });
  }

  void write_loops(const Nest& nest, size_t depth, const Accumulators& totals) {
    if (depth == nest.axes.size()) return write_body(nest, totals);
    const int axis = nest.axes[depth];
    const bool is_last = depth + 1 == nest.axes.size();
    const size_t task_loops =
        &nest == schedule_.root.passes.data() ? schedule_.task_counts.size() : 0;
    if (depth + 1 < task_loops) {
      counters_[axis] = field(1, depth);
      return write_loops(nest, depth + 1, totals);
    }
    Value begin = b_.int64(0), end = b_.int64(kernel_.extents[axis]);
    if (depth + 1 == task_loops) {
      begin = field(1, depth) * (is_last ? nest.lanes : 1);
      end = field(1, depth + 1) * (is_last ? nest.lanes : 1);
    }
    if (is_last && nest.lanes > 1) return write_vector_loop(nest, begin, end, totals);
    if (is_last && write_tiled_loop(nest, totals)) return;

    Size run = 1;
    for (size_t d = depth; d < nest.axes.size(); ++d) run *= kernel_.extents[nest.axes[d]];
    const bool is_long = !is_last && sums_floats(nest) && run > kLongestRun * nest.lanes;
    write_loop(nest, begin, end, 1, kernel_.extents[axis], totals,
               [&](Value counter, const Accumulators& into) {
                 counters_[axis] = counter;
                 const auto inner = [&](const Accumulators& to) {
                   write_loops(nest, depth + 1, to);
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
    write_loops(nest, 0, totals);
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
    const Value first_row = block_field(offsetof(Block, batch)) * kernel_.product_rows +
                            block_field(offsetof(Block, first_row));
    for (const int t : nest.invariants) value_of(t);

    b_.for_range(0, block_field(offsetof(Block, rows)), 1, [&](Value row) {
      Value rest = first_row + row;
      for (int axis = columns - 1; axis > 0; --axis) {
        counters_[axis] = rest % kernel_.extents[axis];
        rest = rest / kernel_.extents[axis];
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

  size_t scratch_bytes_ = 0;
};

}  // namespace

Emitted emit(const Kernel& kernel, const Schedule& schedule, const loop::Machine& machine) {
  return KernelWriter(kernel, schedule, machine).run();
}

}  // namespace dy2st::kernels::cpu
