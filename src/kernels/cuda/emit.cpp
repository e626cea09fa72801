// The threads of a block all take the same trips, so that they can meet at barriers and shuffles.
// One that has no point of its own repeats the last, and neither stores nor adds to a total.
#include "kernels/cuda/emit.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <tuple>
#include <utility>

#include "kernels/cuda/groups.h"
#include "kernels/cuda/print.h"
#include "kernels/loop/narrow.h"

namespace dy2st::kernels::cuda {
namespace {

using namespace fusion;
using loop::Value;
using loop::Variable;

constexpr int64_t kMostUnrolledTrips = 4;

class KernelWriter {
 public:
  KernelWriter(const Task& task, const Schedule& schedule)
      : task_(task),
        kernel_(task.kernel),
        schedule_(schedule),
        b_(kMachine, summarize(kernel_)),
        counters_(kernel_.extents.size()),
        values_(kernel_.terms.size()),
        scans_(kernel_.terms.size()) {}

  Emitted run() && {
    const Value thread = call(b_, "thread_index", DType::Int64);
    const Value group = shift_right(thread, std::countr_zero<unsigned>(schedule_.group));
    lane_ = thread & (schedule_.group - 1);
    const Nest& row = schedule_.row();
    if (!schedule_.has_rows) {
      is_live_ = schedule_.group == schedule_.threads ? truth(true) : group == 0;
      write_row(row);
    } else {
      is_live_ = truth(true);
      for (const int t : row.invariants) lanes_of(t);
      share_out(row, group, schedule_.threads / schedule_.group, !task_.is_in_driver,
                [&](Value /*is_own*/) { write_row(row); });
    }
    return {b_.finish(), std::move(sizes_)};
  }

 private:
  using Lanes = std::vector<Value>;  // One, or one for each of the points that are taken together.
  using Totals = std::vector<Variable>;

  Value truth(bool value) { return b_.constant(DType::Bool, value ? 1 : 0); }

  Value value_of(Size size) {
    if (size.is_constant()) return b_.int64(size.pin());
    const size_t place = std::ranges::find(sizes_, size.bits(), &Size::bits) - sizes_.begin();
    if (place == sizes_.size()) sizes_.push_back(size);
    return word(b_, kernel_.buffers.size() + place);
  }

  Value position(const Affine& affine, int lane) {
    Value sum = value_of(affine.offset);
    for (const auto& [axis, step] : affine.parts) {
      sum = sum + (counters_[axis] + (axis == wide_axis_ ? lane : 0)) * value_of(step);
    }
    return sum;
  }

  int width(AxisSet axes) const { return wide_axis_ >= 0 && has(axes, wide_axis_) ? 4 : 1; }
  bool is_adjacent(const Affine& address) const {
    return wide_axis_ >= 0 && identical(address.step(wide_axis_), 1);
  }

  Value at(int t, int lane) {
    const Lanes& lanes = lanes_of(t);
    return lanes[lanes.size() > 1 ? lane : 0];
  }

  Value compute(int t, int lane) {
    const Term& term = kernel_.terms[t];
    std::vector<Value> operands;
    for (const int operand : term.operands) operands.push_back(at(operand, lane));
    switch (term.form) {
      case Form::Constant: return b_.constant(graph::Scalar{term.dtype, term.bits});
      case Form::Position: return cast(position(term.address, lane), term.dtype);
      case Form::Load: {
        const Value index =
            position(term.address, lane) + (operands.empty() ? b_.int64(0) : operands[0]);
        return b_.load(term.dtype, {word(b_, term.slot), index},
                       operands.size() > 1 ? operands[1] : Value());
      }
      case Form::Apply: return loop::apply(term.op, term.dtype, operands);
      case Form::Scan: {
        const Value before = scans_[t].get();
        const Value own = unless_spare(cast(operands[0], before.dtype()), term.op);
        const Value total =
            loop::apply(term.op, {before, scan_group(term.op, own, lane_, sharers_)});
        scans_[t].set(last_of_group(total, sharers_));
        return cast(total, term.dtype);
      }
      case Form::Reduce: break;
    }
    throw graph::InternalError("a reduction is used before its pass");
  }

  Lanes fetch(const Term& load) {
    const DType moved = loop::moved_as(load.dtype);
    const Value index =
        position(load.address, 0) + (load.operands.empty() ? b_.int64(0) : at(load.operands[0], 0));
    const Value four = call(b_, "fetch<" + element_type(moved) + ">", DType::Int64,
                            {loop::pointer_to(load.dtype, {word(b_, load.slot), index})});
    Lanes lanes;
    for (int lane = 0; lane < 4; ++lane) {
      const Value item = call(b_, "item", moved, {four, b_.int64(lane)});
      lanes.push_back(moved == load.dtype ? item : loop::from_moved(item, load.dtype));
    }
    return lanes;
  }

  const Lanes& lanes_of(int t) {
    if (!values_[t].empty()) return values_[t];
    const Term& term = kernel_.terms[t];
    const bool is_unmoved =
        term.operands.empty() ||
        (term.operands.size() == 1 && width(kernel_.terms[term.operands[0]].axes) == 1);
    if (term.form == Form::Load && is_adjacent(term.address) && is_unmoved)
      return values_[t] = fetch(term);
    Lanes lanes;
    for (int lane = 0; lane < width(term.axes); ++lane) lanes.push_back(compute(t, lane));
    return values_[t] = std::move(lanes);
  }

  Value unless_spare(Value value, Op op) {
    return is_own_ ? select(is_own_, value, b_.constant(identity(op, value.dtype()))) : value;
  }

  void scatter(const Store& store, int lane) {
    const auto [combine, row_term, count_term, length_term] = *task_.scatter;
    const Value row = at(row_term, lane), value = at(store.term, lane);
    b_.if_then(below(row, at(count_term, 0)), [&, combine = combine, length = length_term] {
      const Value index = position(store.address, lane) + row * at(length, 0);
      combine_at({word(b_, store.slot), index}, value, combine);
    });
  }

  void write_store(const Store& store) {
    const DType dtype = kernel_.terms[store.term].dtype, moved = loop::moved_as(dtype);
    const auto address = [&](int lane) {
      return loop::Address{word(b_, store.slot), position(store.address, lane)};
    };
    if (store.slot == task_.trap_slot) call(b_, "demand", DType::Bool, {at(store.term, 0) != 0});
    if (!task_.scatter && is_adjacent(store.address)) {
      const auto item = [&](int lane) {
        const Value value = at(store.term, lane);
        return loop::before_narrowing(moved == dtype ? value : loop::to_moved(value));
      };
      const Value four = call(b_, "pack<" + element_type(moved) + ">", DType::Int64,
                              {item(0), item(1), item(2), item(3)});
      call(b_, "put", DType::Int64, {loop::pointer_to(dtype, address(0)), four});
      return;
    }
    for (int lane = 0; lane < width(store.axes); ++lane) {
      task_.scatter ? scatter(store, lane) : b_.store(address(lane), at(store.term, lane));
    }
  }

  // All that they need is loaded first, since they may be in place.
  void write_stores(const Nest& nest, Value condition, bool meets_first = false) {
    if (nest.stores.empty()) return;
    for (const int s : nest.stores) lanes_of(kernel_.stores[s].term);
    if (meets_first) call(b_, "barrier", DType::Int64);
    const std::vector<Lanes> outside = values_;
    b_.if_then(condition, [&] {
      for (const int s : nest.stores) write_store(kernel_.stores[s]);
    });
    values_ = outside;
  }

  void write_body(const Nest& nest, const Totals& totals) {
    for (const Nest& pass : nest.passes) write_pass(pass, 1);
    for (size_t r = 0; r < totals.size(); ++r) {
      const Term& term = kernel_.terms[nest.reductions[r]];
      const auto of = [&](int lane) { return at(term.operands[0], lane); };
      const auto join = [&](Value a, Value b) { return loop::apply(term.op, {a, b}); };
      const Value part = nest.lanes == 1 ? of(0) : join(join(of(0), of(1)), join(of(2), of(3)));
      totals[r].set(join(totals[r].get(), unless_spare(part, term.op)));
    }
    write_stores(nest, is_live_);
  }

  // Sets the counters to those of a trip. Most kernels are small enough to divide in 32 bits.
  void go_to(const Nest& nest, Value trip) {
    const bool is_short = trips_of(kernel_, nest).bounds().most <= INT32_MAX;
    trip = cast(trip, is_short ? DType::Int32 : DType::Int64);
    for (const int axis : nest.axes | std::views::reverse) {
      const int lanes = axis == nest.axes.back() ? nest.lanes : 1;
      Value counter = trip;
      if (axis != nest.axes.front()) {
        const Value extent = cast(value_of(kernel_.extents[axis] / lanes), trip.dtype());
        trip = call(b_, "quotient", trip.dtype(), {trip, extent});
        counter = counter - trip * extent;
      }
      counters_[axis] = cast(counter, DType::Int64) * lanes;
    }
    wide_axis_ = nest.lanes > 1 ? nest.axes.back() : -1;
  }

  // Shares the nest's trips among `width` of a block's threads or groups, of which this is `own`.
  void share_out(const Nest& nest, Value own, int width, bool among_blocks,
                 const std::function<void(Value is_own)>& body) {
    const Size trips = trips_of(kernel_, nest);
    const Value count = value_of(trips), was_live = is_live_;
    const std::vector<Lanes> outside = values_;
    const auto take = [&](Value first) {
      const bool is_full = surely(trips % width == 0) ||
                           (first.as_int() && surely(*first.as_int() + width <= trips));
      const Value trip = first + own, is_own = is_full ? truth(true) : trip < count;
      go_to(nest, is_full ? trip : lesser(trip, count - 1));
      is_live_ = was_live & is_own;
      body(is_own);
    };
    if (among_blocks) {
      const Variable first = b_.variable(call(b_, "block_index", DType::Int64) * width);
      const Value step = call(b_, "block_count", DType::Int64) * width;
      b_.while_loop([&] { return first.get() < count; },
                    [&] {
                      const Value now = first.get();
                      take(now);
                      first.set(now + step);
                    });
    } else if (nest.passes.empty() && &nest != &schedule_.row() && trips.is_constant() &&
               trips.pin() <= kMostUnrolledTrips * width) {
      // A later pass over the same points finds what this one has loaded and computed.
      for (int64_t first = 0; first < trips.pin(); first += width) {
        std::vector<Lanes>& known = unrolled_[{nest.axes, nest.lanes, first}];
        values_ = outside;
        for (size_t t = 0; t < known.size(); ++t) {
          if (values_[t].empty()) values_[t] = known[t];
        }
        take(b_.int64(first));
        known = values_;
      }
    } else {
      b_.for_range(0, count, width, take);
    }
    values_ = outside;
    is_live_ = was_live;
    wide_axis_ = -1;
  }

  void write_loops(const Nest& nest, size_t depth, const Totals& totals) {
    if (depth == nest.axes.size()) {
      const std::vector<Lanes> outside = values_;
      wide_axis_ = nest.lanes > 1 ? nest.axes.back() : -1;
      write_body(nest, totals);
      wide_axis_ = -1;
      values_ = outside;
      return;
    }
    const int axis = nest.axes[depth];
    const Value end = nest.trips >= 0 ? at(nest.trips, 0) : value_of(kernel_.extents[axis]);
    b_.for_range(0, end, axis == nest.axes.back() ? nest.lanes : 1, [&](Value counter) {
      counters_[axis] = counter;
      write_loops(nest, depth + 1, totals);
    });
  }

  void write_pass(const Nest& pass, int sharers, bool among_blocks = false) {
    if (pass.trips >= 0) sharers = 1;  // Groups would not take the same trips.
    for (const int t : pass.invariants) lanes_of(t);
    for (const int t : pass.computed) {
      const Term& term = kernel_.terms[t];
      if (term.form == Form::Scan)
        scans_[t] = b_.variable(b_.constant(identity(term.op, running_dtype(term))));
    }
    Totals totals;
    for (const int t : pass.reductions) {
      totals.push_back(b_.variable(b_.constant(identity(kernel_.terms[t]))));
    }
    const Value outer_is_own = std::exchange(is_own_, {});
    const int outer_sharers = std::exchange(sharers_, sharers);
    if (sharers == 1 && !among_blocks) {
      write_loops(pass, 0, totals);
    } else {
      share_out(pass, lane_, sharers, among_blocks, [&](Value is_own) {
        is_own_ = is_own;
        write_body(pass, totals);
      });
    }
    is_own_ = outer_is_own;
    sharers_ = outer_sharers;
    for (size_t r = 0; r < totals.size(); ++r) {
      const int t = pass.reductions[r];
      values_[t] = {reduce_group(kernel_.terms[t].op, totals[r].get(), sharers)};
    }
  }

  void write_row(const Nest& row) {
    const Value is_live = is_live_;
    Value is_first = truth(true);
    if (schedule_.spreads_last_pass) is_first = call(b_, "block_index", DType::Int64) == 0;
    for (const Nest& pass : row.passes) {
      write_pass(pass, schedule_.group, schedule_.spreads_last_pass && &pass == &row.passes.back());
    }
    if (schedule_.group > 1) is_first = is_first & (lane_ == 0);
    write_stores(row, is_live & is_first, kernel_.in_place && schedule_.group > 1);
  }

  const Task& task_;
  const Kernel& kernel_;
  const Schedule& schedule_;
  loop::Builder b_;
  Shape sizes_;

  std::vector<Value> counters_;  // By axis.
  int wide_axis_ = -1;           // The one along which four points are being taken.
  Value lane_;                   // The thread's place in its group.
  Value is_live_;                // Whether the thread may store.
  int sharers_ = 1;              // Of the innermost pass,
  Value is_own_;                 // and if there are several, whether this one has a point.

  std::vector<Lanes> values_;  // By term, as are the scans.
  std::vector<Variable> scans_;
  std::map<std::tuple<std::vector<int>, int, int64_t>, std::vector<Lanes>> unrolled_;
};

}  // namespace

Emitted emit(const Task& task, const Schedule& schedule) {
  return KernelWriter(task, schedule).run();
}

}  // namespace dy2st::kernels::cuda
