#include "kernels/cpu/emit.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "kernels/cpu/arena.h"
#include "kernels/cpu/cursor.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/packed.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/search.h"
#include "kernels/cpu/tiles.h"
#include "kernels/cpu/totals.h"
#include "kernels/loop/builder.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;
using loop::Value;
using loop::Variable;

// In trips. A search that stops early pays for a branch that cannot be predicted.
constexpr int64_t kShortestSearch = 8;

// Whether some operands of a modest size raise a float flag.
bool has_domain(Op op) {
  constexpr Op kOps[] = {Op::Div,   Op::Sqrt,  Op::Exp, Op::Expm1, Op::Log, Op::Log2,
                         Op::Log10, Op::Log1p, Op::Pow, Op::Fmod,  Op::Cast};
  return std::ranges::count(kOps, op) != 0;
}

class KernelWriter {
 public:
  KernelWriter(const Kernel& kernel, const Schedule& schedule, const loop::Machine& machine)
      : kernel_(kernel),
        schedule_(schedule),
        b_(machine, summarize(kernel)),
        at_(kernel, b_),
        totals_(kernel, b_, at_),
        values_(kernel.terms.size()),
        kept_(kernel.terms.size()),
        scans_(kernel.terms.size()) {}

  Emitted run() && {
    if (kernel_.product_slot >= 0) {
      write_epilogue(schedule_.root.passes[0]);
    } else {
      write_body(schedule_.root, {});
    }
    return {b_.finish(), scratch_bytes_, at_.sizes()};
  }

 private:
  struct Range {
    Value begin, end;
  };

  // Accesses that go to a tile buffer instead, by term and by store.
  struct Diverted {
    std::map<int, loop::Address> loads, stores;
  };

  DType dtype_of(const Store& store) const { return kernel_.terms[store.term].dtype; }

  std::vector<Value> operands_of(const Term& term) {
    std::vector<Value> operands;
    operands.reserve(term.operands.size());
    for (const int operand : term.operands) operands.push_back(value_of(operand));
    return operands;
  }

  // Lanes past the end hold zeros, or whatever came of those. No op raises a float flag for ones.
  std::vector<Value> quiet_operands_of(const Term& term) {
    std::vector<Value> operands = operands_of(term);
    if (!b_.machine().is_watched || !at_.vector.active || !has_domain(term.op)) return operands;
    for (Value& operand : operands) {
      if (is_float(operand.dtype()) && operand.lanes() > 1)
        operand = select(at_.mask(), operand, 1);
    }
    return operands;
  }

  Value compute(int t) {
    const Term& term = kernel_.terms[t];
    switch (term.form) {
      case Form::Constant: return b_.constant(graph::Scalar{term.dtype, term.bits});
      case Form::Position: return at_.lane_positions(term.address, term.dtype);
      case Form::Load: return at_.load(term, operands_of(term));
      case Form::Apply: return loop::apply(term.op, term.dtype, quiet_operands_of(term));
      case Form::Scan: {
        const Value before = scans_[t].get();
        const Value total =
            loop::apply(term.op, {before, cast(value_of(term.operands[0]), before.dtype())});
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

  Value add_scratch(Size elements, DType dtype) {
    const Value start = b_.parameter(2) + at_.value_of(scratch_bytes_);
    scratch_bytes_ += (elements * item_size(dtype) + (kAlignment - 1)) / kAlignment * kAlignment;
    return start;
  }

  // The last loop of a pass whose accesses go through tiles. Returns false if none does.
  bool write_tiled_loop(const Nest& nest, const Accumulators& totals) {
    const int axis = nest.axes.back(), side = b_.lanes(DType::Float32);
    std::map<int, Value> loads, stores;  // The tile buffer of each.
    for (const int t : nest.computed) {
      if (!is_tiled(kernel_, nest, kernel_.terms[t], at_.vector.axis)) continue;
      loads[t] = add_scratch(side * at_.vector.lanes, tile_dtype(kernel_.terms[t].dtype));
    }
    for (const int s : nest.stores) {
      if (!is_tiled(kernel_, nest, kernel_.stores[s], at_.vector.axis)) continue;
      stores[s] = add_scratch(side * at_.vector.lanes, tile_dtype(dtype_of(kernel_.stores[s])));
    }
    if (loads.empty() && stores.empty()) return false;

    const auto write_block = [&](Value first, Value count, const Accumulators& into) {
      at_.counters[axis] = first;
      for (const auto& [t, buffer] : loads) {
        const Term& load = kernel_.terms[t];
        load_tiles(at_.tiles(load.dtype, load.slot, load.address, count, buffer));
      }
      b_.for_range(0, count, 1, [&](Value column) {
        at_.counters[axis] = first + column;
        Diverted diverted;
        for (const auto& [t, buffer] : loads)
          diverted.loads[t] = {buffer, column * at_.vector.lanes};
        for (const auto& [s, buffer] : stores)
          diverted.stores[s] = {buffer, column * at_.vector.lanes};
        write_body(nest, into, diverted);
      });
      at_.counters[axis] = first;
      for (const auto& [s, buffer] : stores) {
        const Store& store = kernel_.stores[s];
        store_tiles(at_.tiles(dtype_of(store), store.slot, store.address, count, buffer));
      }
    };
    const Size extent = kernel_.extents[axis];
    const Value whole = at_.extent(axis) & -side;
    totals_.write_loop(nest, b_.int64(0), whole, side, most_trips(extent, side), totals,
                       [&](Value first, const Accumulators& into) {
                         totals_.subtotal(nest, into, [&](const Accumulators& to) {
                           write_block(first, b_.int64(side), to);
                         });
                       });
    if (possibly(extent % side != 0)) {
      const Value rest = at_.extent(axis) - whole;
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
    if (nest.lanes > 1) return {{base, at_.position(packed)}, packed.step(at_.vector.axis)};
    return {{base, at_.position(packed) * at_.vector.lanes}, at_.vector.lanes > 1 ? 1 : 0};
  }

  // Whether kept values need no mask, which would stop a load from taking a recent store's data.
  static bool is_padded(const Nest& nest) { return nest.lanes == 1 || nest.axes.size() == 1; }

  void write_stores(const Nest& nest, const Diverted& diverted) {
    for (const int s : nest.stores) value_of(kernel_.stores[s].term);  // They may be in place.
    for (const std::vector<int>& group : group_stores(kernel_, nest, at_.vector.axis)) {
      const Store& first = kernel_.stores[group[0]];
      if (diverted.stores.contains(group[0])) {
        const Value held = cast(values_[first.term], tile_dtype(dtype_of(first)));
        b_.store(diverted.stores.at(group[0]), loop::broadcast(held, at_.vector.lanes));
        continue;
      }
      std::vector<Value> columns;
      columns.reserve(group.size());
      for (const int s : group) columns.push_back(values_[kernel_.stores[s].term]);
      at_.store(first, columns);
    }
  }

  void prefetch(const Nest& nest) {
    for (const auto& [slot, dtype, address] : nest.prefetches) {
      const auto line = static_cast<int>(kAlignment / item_size(dtype));
      for (int lane = 0; lane < at_.vector.lanes; lane += line) {
        b_.prefetch(dtype, {at_.pointers[slot], at_.position(address) + lane});
      }
    }
  }

  void recall(const Nest& nest) {
    for (const int t : nest.recalled) {
      const auto [address, step] = scratch_element(nest, t);
      const DType dtype = kernel_.terms[t].dtype;
      values_[t] = is_padded(nest) ? b_.load({dtype, at_.vector.lanes}, address)
                                   : at_.read(dtype, address, step);
    }
  }

  // Of the whole vectors, those that a search has to look into. The ones after its first find give
  // nothing less, provided that no position wraps or exceeds the alternative.
  Range narrow_search(const Nest& nest, const Search& search, Value whole) {
    const int axis = nest.axes.back();
    const std::vector<Value> outside = values_;
    at_.counters[axis] = whole;
    const Value end_position = at_.position(kernel_.terms[search.position].address);
    const Value is_ordered =
        (end_position >= whole) & (end_position <= cast(value_of(search.otherwise), DType::Int64));
    const Variable begin = b_.variable(b_.int64(0)), end = b_.variable(whole);
    b_.if_then(is_ordered & (whole > 0), [&] {
      begin.set(find_vector(whole, nest.lanes, [&](Value counter) {
        at_.counters[axis] = counter;
        at_.vector = {axis, nest.lanes};
        recall(nest);
        return value_of(search.condition);
      }));
      end.set(begin.get() + nest.lanes);
    });
    at_.vector = {};
    values_ = outside;
    return {begin.get(), end.get()};
  }

  void write_body(const Nest& nest, const Accumulators& totals, const Diverted& diverted = {}) {
    const std::vector<Value> outside = values_;
    for (const auto& [t, address] : diverted.loads) {
      const DType dtype = kernel_.terms[t].dtype;
      values_[t] = cast(b_.load({tile_dtype(dtype), at_.vector.lanes}, address), dtype);
    }
    recall(nest);
    for (const Nest& pass : nest.passes) write_nest(pass);
    prefetch(nest);
    for (const int t : nest.kept) {
      const auto [address, step] = scratch_element(nest, t);
      if (is_padded(nest)) {
        b_.store(address, loop::broadcast(value_of(t), at_.vector.lanes));
      } else {
        at_.write(address, step, value_of(t));
      }
    }
    for (size_t r = 0; r < totals.size(); ++r) {
      const int t = nest.reductions[r];
      Value value = loop::broadcast(value_of(kernel_.terms[t].operands[0]), at_.vector.lanes);
      if (nest.lanes > 1 && at_.mask())
        value = select(at_.mask(), value, totals_.identity_of(t, at_.vector.lanes));
      while (value.lanes() < nest.lanes)
        value = concat(value, totals_.identity_of(t, value.lanes()));
      totals_.accumulate(t, totals[r], value);
    }
    const bool is_shared = &nest == &schedule_.root && !schedule_.task_trips.empty();
    b_.if_then(is_shared ? at_.word(1, 0) == 0 : b_.constant(DType::Bool, 1),
               [&] { write_stores(nest, diverted); });
    values_ = outside;
  }

  // Whole vectors in [begin, end), and the axis's last few elements if the range includes them.
  void write_vector_loop(const Nest& nest, Value begin, Value end, const Accumulators& totals) {
    const int axis = nest.axes.back();
    const Size extent = kernel_.extents[axis];
    const Size rest = extent % nest.lanes;
    const bool overlaps = possibly(rest != 0) && possibly(extent > nest.lanes) &&
                          overlaps_last_vector(kernel_, nest, b_.machine());
    Value whole = at_.extent(axis) & -nest.lanes;
    if (overlaps) whole = select(whole > 0, at_.extent(axis), whole);
    const auto trip = [&](Value counter, int lanes, Value active, const Accumulators& into) {
      at_.counters[axis] = counter;
      at_.vector = {axis, lanes, active};
      if (nest.is_packed && lanes == nest.lanes) {
        const std::vector<Value> outside = values_;
        write_packed_body(kernel_, nest, at_, [&](int t) { return value_of(t); });
        values_ = outside;
      } else {
        write_body(nest, into);
      }
      at_.vector = {};
    };
    if (const int64_t trips = most_trips(extent, nest.lanes); trips > 0) {
      Range range{begin, min(end, whole)};
      const std::optional<Search> search =
          trips >= kShortestSearch ? as_search(kernel_, nest) : std::nullopt;
      if (search) range = narrow_search(nest, *search, whole);
      totals_.write_loop(nest, range.begin, range.end, nest.lanes, trips, totals,
                         [&](Value counter, const Accumulators& into) {
                           trip(overlaps ? min(counter, whole - nest.lanes) : counter, nest.lanes,
                                {}, into);
                         });
    }
    if (surely(rest == 0) || (overlaps && surely(extent >= nest.lanes))) return;
    if (rest.is_constant() && !overlaps && !nest.is_packed) {
      const int lanes =
          std::max(static_cast<int>(std::bit_ceil<uint64_t>(rest.pin())), b_.lanes(DType::Float64));
      const Value active = rest.pin() < lanes ? at_.value_of(rest) : Value();
      return b_.if_then((begin <= whole) & (whole < end),
                        [&] { trip(whole, lanes, active, totals); });
    }
    // It may be nearly as long as a whole trip, or very short, so it goes one register at a time.
    const int lanes = std::min(nest.lanes, schedule_.width);
    const bool is_masked = possibly(extent % lanes != 0);
    b_.for_range(max(begin, whole), min(end, at_.extent(axis)), lanes, [&](Value counter) {
      trip(counter, lanes, is_masked ? at_.extent(axis) - counter : Value(), totals);
    });
  }

  // The trips after a segment's last are those of the next segments, so it fetches for them too.
  void fetch_ahead(const Lookahead& ahead, int axis, Value counter) {
    const std::vector<Value> outside = values_;
    const std::vector<Value> counters = at_.counters;
    const Term& load = kernel_.terms[ahead.load];
    for (const int inner : members(ahead.inner_axes)) at_.counters[inner] = b_.int64(0);
    at_.counters[axis] = counter + ahead.trips;
    const Value first = at_.position(load.address) + value_of(load.operands[0]);
    for (const int64_t offset : ahead.offsets)
      b_.prefetch(load.dtype, {at_.pointers[load.slot], first + offset});
    at_.counters = counters;
    values_ = outside;
  }

  // Its terms are added one after another, as eager's scatters add them.
  void write_ragged_loop(const Nest& nest, const Accumulators& totals) {
    const int axis = nest.axes[0];
    b_.for_range(0, value_of(nest.trips), 1, [&](Value counter) {
      for (const Lookahead& ahead : lookaheads(kernel_, nest, at_.vector.axis, at_.vector.lanes))
        fetch_ahead(ahead, axis, counter);
      at_.counters[axis] = counter;
      write_body(nest, totals);
    });
  }

  // `tasks` is those to run, of the ones that lie within the enclosing loops' present trip.
  void write_loops(const Nest& nest, size_t depth, const Accumulators& totals, Range tasks) {
    if (nest.trips >= 0) return write_ragged_loop(nest, totals);
    if (depth == nest.axes.size()) return write_body(nest, totals);
    const int axis = nest.axes[depth];
    const bool is_last = depth + 1 == nest.axes.size();
    const std::span<const Size> task_trips = schedule_.task_trips;
    Range trips{b_.int64(0), at_.extent(axis)};
    Value tasks_each;
    if (tasks.begin && depth + 1 < task_trips.size()) {
      tasks_each = at_.value_of(graph::element_count(task_trips.subspan(depth + 1)));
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
    const bool is_long = !is_last && totals_.sums_floats(nest) && run > kLongestRun * nest.lanes;
    totals_.write_loop(nest, trips.begin, trips.end, 1, most_trips(kernel_.extents[axis], 1),
                       totals, [&](Value counter, const Accumulators& into) {
                         at_.counters[axis] = counter;
                         Range within;
                         if (tasks_each) {
                           const Value done = counter * tasks_each;
                           within = {max(tasks.begin - done, 0), min(tasks.end - done, tasks_each)};
                         }
                         const auto inner = [&](const Accumulators& to) {
                           write_loops(nest, depth + 1, to, within);
                         };
                         is_long ? totals_.subtotal(nest, into, inner) : inner(into);
                       });
  }

  void write_nest(const Nest& nest) {
    for (const int t : nest.invariants) value_of(t);
    for (const int t : nest.kept) {
      Size elements = at_.vector.lanes;
      for (const int axis : nest.axes) elements *= kernel_.extents[axis];
      kept_[t] = add_scratch(elements + kMostLanes, kernel_.terms[t].dtype);
    }
    for (const int t : nest.computed) {
      if (kernel_.terms[t].form != Form::Scan) continue;
      const Term& scan = kernel_.terms[t];
      scans_[t] =
          b_.variable(b_.constant(identity(scan.op, running_dtype(scan)), at_.vector.lanes));
    }
    const Accumulators totals = totals_.start(nest);
    const bool has_tasks = !schedule_.task_trips.empty() && &nest == &schedule_.root.passes.back();
    write_loops(nest, 0, totals, has_tasks ? Range{at_.word(1, 0), at_.word(1, 1)} : Range{});
    for (size_t r = 0; r < totals.size(); ++r) {
      const int t = nest.reductions[r];
      values_[t] = nest.lanes > 1 ? reduce(kernel_.terms[t].op, totals[r].get()) : totals[r].get();
    }
  }

  Value block_field(size_t offset) { return at_.word(1, offset / sizeof(int64_t)); }

  void write_epilogue(const Nest& nest) {
    const Term& product = *std::ranges::find(kernel_.terms, kernel_.product_slot, &Term::slot);
    const int columns = nest.axes.back();
    const Value first_column = block_field(offsetof(Block, first_column));
    const Value end_column = first_column + block_field(offsetof(Block, columns));
    const Value first_row =
        block_field(offsetof(Block, batch)) * at_.value_of(kernel_.product_rows) +
        block_field(offsetof(Block, first_row));
    for (const int t : nest.invariants) value_of(t);

    b_.for_range(0, block_field(offsetof(Block, rows)), 1, [&](Value row) {
      Value rest = first_row + row;
      for (int axis = columns - 1; axis > 0; --axis) {
        at_.counters[axis] = rest % at_.extent(axis);
        rest = rest / at_.extent(axis);
      }
      at_.counters[0] = rest;
      at_.pointers[kernel_.product_slot] = loop::pointer_to(
          product.dtype, {block_field(offsetof(Block, values)),
                          row * block_field(offsetof(Block, row_stride)) - first_column});
      // A block may have any width, so the last columns go one register at a time, under a mask.
      const auto write_columns = [&](Value begin, Value end, int lanes, bool is_masked) {
        b_.for_range(begin, end, lanes, [&](Value column) {
          at_.counters[columns] = column;
          at_.vector = {columns, lanes, is_masked ? end - column : Value()};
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
  Cursor at_;
  Totals totals_;

  // By term.
  std::vector<Value> values_;
  std::vector<Value> kept_;  // Its scratch.
  std::vector<Variable> scans_;

  Size scratch_bytes_;
};

}  // namespace

Emitted emit(const Kernel& kernel, const Schedule& schedule, const loop::Machine& machine) {
  return KernelWriter(kernel, schedule, machine).run();
}

}  // namespace dy2st::kernels::cpu
