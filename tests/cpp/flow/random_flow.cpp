#include "flow/random_flow.h"

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "graph/flow.h"
#include "plan/receiver.h"

namespace dy2st::testing {
namespace {

using namespace graph;

// The values of a program's variables. All arithmetic is exact, so that no decision is a near tie.
struct State {
  struct List {
    Value length, items;
  };

  std::array<Value, 3> numbers;    // Int64 scalars.
  std::array<Value, 2> rows;       // [width]
  std::array<Value, 3> matrices;   // [height, width]. Each starts as an input.
  std::array<Value, 1> spare;      // A matrix that is unspecified,
  std::array<Value, 1> has_spare;  // unless this Bool is true.
  std::array<List, 2> lists;       // [length, width]
};

class Generator {
 public:
  Generator(unsigned seed, Size height, Size width)
      : random_(seed), height_(height), width_(width), flow_(graph_) {}

  Graph run() && {
    for (Value& matrix : state_.matrices) matrix = input(graph_, DType::Int32, {height_, width_});
    for (Value& number : state_.numbers) number = input(graph_, DType::Int64, {});
    state_.rows = {input(graph_, DType::Int32, {width_}), filled(1, {width_})};
    state_.lists = {State::List{integer(0), filled(0, {0, width_})},
                    {integer(1), reshape(state_.rows[0], {1, width_})}};
    state_.has_spare = {condition()};
    flow_.open_if(state_.has_spare[0]);
    state_.spare = {state_.matrices[0] * 2.0};
    flow_.close_if();
    overwritten_ = below(4);
    add_statements(3 + below(8));
    graph_.outputs = results(true);
    verify(graph_);
    return std::move(graph_);
  }

 private:
  int below(int count) { return static_cast<int>(random_() / 8 % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <typename T, size_t N>
  T& any(std::array<T, N>& values) {
    return values[below(N)];
  }

  Value integer(int64_t value) { return constant(graph_, Scalar::of_int(DType::Int64, value)); }
  Value filled(int value, const Shape& shape) {
    return constant(graph_, Scalar::of_int(DType::Int32, value), shape);
  }
  static Value total(Value x, std::vector<size_t> axes, const Shape& shape) {
    return reshape(reduce(Op::Sum, x, axes), shape);
  }

  Size position(Size extent) {
    const Value wanted = any(state_.numbers) & 7.0, last = as_value(graph_, extent - 1);
    if (!one_in(25) || as_constant(wanted))
      return as_size(apply(Op::Min, wanted, last), 0, 0, extent - 1);
    check(wanted <= last);
    return as_size(wanted, 0, 0, extent - 1);
  }

  // Its value is exact, and about one divisor in a hundred is zero.
  Value watched(Value x) {
    const Value is_rare = apply(Op::Eq, x & 127.0, constant_like(x, 9));
    const Value divisor = cast(~is_rare, DType::Float32);
    const Value quotient = cast((x & 15.0) | 1.0, DType::Float32) / divisor;
    watch(quotient, ~is_rare);
    return cast(apply(Op::Min, quotient, constant_like(quotient, 20)), x.dtype());
  }

  Value called(Value x) {
    const Value operands[] = {as_value(graph_, element_count(x.shape())), x};
    const Value made = call(graph_, one_in(3) ? 0 : graph_.size(), operands);
    if (one_in(3)) any(state_.numbers) = result(made, 1, DType::Int64, {});
    return result(made, 0, DType::Int32, shape_of(x));
  }

  Value element() {
    const Value source = one_in(4) ? matrix() : any(state_.matrices);
    return view(source, {}, element_map());
  }

  IndexMap element_map() {
    IndexMap map(2, 0);
    map.offset = {index_within(height_), index_within(width_)};
    return map;
  }

  // Often a loop's counter, or next to it.
  Size index_within(Size extent) {
    if (counters_.empty() || one_in(4)) return one_in(2) ? 0 : position(extent);
    const Size index =
        counters_[counters_.size() - 1 - (one_in(3) ? below(std::ssize(counters_)) : 0)] + below(2);
    return surely(index < extent) ? index : min(index, extent - 1);
  }

  Value number() {
    if (one_in(20)) return watched(number());
    if (one_in(6)) return cast(element(), DType::Int64);
    switch (below(7)) {
      case 0: return cast(total(row(), {0}, {}), DType::Int64);
      case 1:
        return cast(reshape(slice(any(state_.rows), 0, position(width_), 1), {}), DType::Int64);
      case 2: return any(state_.lists).length + any(state_.numbers);
      case 3: return as_value(graph_, (position(height_) - 3) / (below(3) + 2));
      case 4: return integer(below(5));
      case 5: return any(state_.numbers);
      default: return any(state_.numbers) * 3.0 + 1.0;
    }
  }

  Value row() {
    if (one_in(20)) return watched(row());
    if (one_in(25)) return called(row());
    switch (below(10)) {
      case 7:
        return cast(iota(graph_, {width_}, 0) + as_value(graph_, position(height_)), DType::Int32);
      case 0: return total(matrix(), {0}, {width_});
      case 1: return total(any(state_.lists).items, {0}, {width_});
      case 2: return any(state_.rows) + cast(number(), DType::Int32);
      case 3: return row() - any(state_.rows) * 3.0;
      case 4: return filled(below(3), {width_});
      case 5:
      case 6: return reshape(slice(any(state_.matrices), 0, position(height_), 1), {width_});
      default: return any(state_.rows);
    }
  }

  Value matrix() {
    const Value x = any(state_.matrices);
    if (one_in(25)) return called(x);
    switch (below(9)) {
      case 0: return x + row();
      case 5: return x * 3.0 - matrix();
      case 1: return broadcast_to(row(), {height_, width_});
      case 2: return slice(x, 0, height_ - 1, height_, -1);
      case 3: return cumsum(x, 0) - any(state_.matrices);
      case 4: {
        const Value small = cast(x & 3.0, DType::Float32);
        const Value turned = permute(small, std::array<size_t, 2>{1, 0});
        return cast(matmul(small, matmul(turned, small) * 0.0 + 1.0), DType::Int32);
      }
      default: return x;
    }
  }

  Value condition() {
    const Value bit = apply(Op::Eq, number() & (one_in(3) ? 2.0 : 1.0), integer(0));
    return one_in(5) ? ~bit & condition() : bit;
  }

  Value updated(Value base, Size rows) {
    if (one_in(2)) {
      const Value part = element() + cast(number(), DType::Int32);
      return update(base, element_map(), part);
    }
    const bool is_column = one_in(4);
    IndexMap map(2, 1);
    map.offset[is_column ? 1 : 0] = position(is_column ? width_ : rows);
    map.step(is_column ? 0 : 1, 0) = 1;
    if (!is_column) return update(base, map, row());
    return update(base, map, broadcast_to(cast(number(), DType::Int32), {rows}));
  }

  void set_list(State::List& list, Value items) {
    list = {as_value(graph_, items.shape()[0]), items};
  }

  void append(State::List& list) {
    std::vector<Value> parts = {list.items, reshape(row(), {1, width_})};
    if (one_in(6)) parts.push_back(matrix());
    set_list(list, concat(parts, 0));
  }

  void change_list_end(State::List& list) {
    const Size length = list.items.shape()[0];
    if (identical(length, 0)) return append(list);
    branch(list.length > 0.0, [&] {
      const Size last = max(length - 1, 0);
      if (one_in(4)) {
        IndexMap map(2, 1);
        map.offset[0] = last;
        map.step(1, 0) = 1;
        list.items = update(list.items, map, row());
        return;
      }
      any(state_.rows) = reshape(slice(list.items, 0, last, 1), {width_});
      set_list(list, slice(list.items, 0, 0, last));
      if (one_in(2)) append(list);
    });
  }

  std::vector<Output> results(bool has_buffers) {
    std::vector<Output> outputs;
    const auto add = [&](Value value) {
      const int way = below(3);
      if (way == 0) hand(outputs, value);
      if (way == 1 && has_buffers) outputs.push_back({value.id});
    };
    for (int m = 0; m < 3; ++m) {
      if (m < overwritten_ && !one_in(12)) outputs.push_back({state_.matrices[m].id, m});
      if (one_in(2)) add(state_.matrices[m]);
    }
    if (one_in(3)) outputs.push_back({state_.numbers[0].id, 3});
    for (const Value value : state_.numbers) add(value);
    for (const Value value : state_.rows) add(value);
    for (const State::List& list : state_.lists) {
      if (!one_in(3)) hand(outputs, list.items);
    }
    return outputs;
  }

  void exit_if(Value condition) {
    const State before = state_;
    flow_.open_if(condition);
    if (one_in(3)) add_statements(1);
    const std::vector<Output> outputs = results(false);
    graph_.exits[flow_.exit()] = outputs;
    flow_.close_dead_end();
    state_ = before;
  }

  // Calls `visit(a, b, shape)` for each variable, and sets that of `state_` to the result.
  template <typename Visit>
  void combine(State a, State b, const Visit& visit) {
    const auto each = [&](auto member) {
      for (size_t i = 0; i < (a.*member).size(); ++i) {
        const Value x = (a.*member)[i];
        (state_.*member)[i] = visit(x, (b.*member)[i], Shape(x.shape().begin(), x.shape().end()));
      }
    };
    each(&State::numbers);
    each(&State::rows);
    each(&State::matrices);
    each(&State::spare);
    each(&State::has_spare);
    for (size_t i = 0; i < a.lists.size(); ++i) {
      const Value length = visit(a.lists[i].length, b.lists[i].length, {});
      const bool is_same = length.id == a.lists[i].length.id &&
                           identical(a.lists[i].items.shape(), b.lists[i].items.shape());
      const Size rows = is_same ? a.lists[i].items.shape()[0] : as_size(length, 2, 0);
      state_.lists[i] = {length, visit(a.lists[i].items, b.lists[i].items, {rows, width_})};
    }
  }

  void merge(Value condition, const State& a, const State& b) {
    combine(a, b,
            [&](Value x, Value y, const Shape& shape) { return cond(condition, x, y, shape); });
  }

  // Gives the state at the end of the arm.
  State arm(Value condition, const std::function<void()>& body) {
    const State before = state_;
    flow_.open_if(condition);
    body();
    flow_.close_if();
    return std::exchange(state_, before);
  }

  void branch(Value condition, const std::function<void()>& body) {
    const State before = state_;
    merge(condition, arm(condition, body), before);
  }

  void add_two_arms() {
    const Value p = condition();
    const State first = arm(p, [&] { add_statements(below(3)); });
    merge(p, first, arm(~p, [&] { add_statements(below(3)); }));
  }

  void add_loop() {
    const Value limit = number() & 3.0;
    flow_.open_loop();
    const Value counter = flow_.carry(integer(0), {});
    const Size count = as_size(counter, 0, 0, 3);
    const Value next = as_value(graph_, count + 1);
    flow_.set_next(counter, next);
    combine(state_, state_,
            [&](Value x, Value, const Shape& shape) { return flow_.carry(x, shape); });
    const State carries = state_;
    const auto body = [&] {
      if (one_in(2)) any(state_.numbers) = counter;
      counters_.push_back(count);
      add_statements(1 + below(5));
      counters_.pop_back();
    };
    Value again = one_in(3) ? counter < limit : next < limit;
    const int style = below(3);
    if (style == 0) {
      body();
      if (one_in(3)) again = again & condition();
    } else if (style == 1) {
      branch(again, body);
    } else {
      state_ = arm(again, body);
    }
    if (one_in(2)) exit_if(again & flow_.poll());
    const State nexts = state_;
    combine(carries, nexts, [&](Value carry, Value next, const Shape&) {
      if (next.id != carry.id) flow_.set_next(carry, next);
      return carry;
    });
    flow_.close_loop(again);
    state_ = style == 2 ? carries : nexts;
  }

  void use_spare() {
    Value &spare = state_.spare[0], &has_spare = state_.has_spare[0];
    const auto use = [&] {
      if (one_in(2)) spare = updated(spare, height_);
      any(state_.matrices) = one_in(2) ? spare : spare + 1.0;
    };
    if (one_in(3)) {
      spare = matrix();
      has_spare = constant(graph_, Scalar::of_int(DType::Bool, 1));
    } else if (one_in(8)) {
      check(has_spare);
      use();
    } else {
      branch(has_spare, use);
    }
  }

  void add_statement() {
    const bool may_nest = flow_.depth() < 4 && graph_.size() < 400;
    if (one_in(8)) return use_spare();
    switch (below(may_nest ? 20 : 12)) {
      case 0: any(state_.numbers) = number(); break;
      case 1:
      case 2: any(state_.rows) = row(); break;
      case 3: any(state_.matrices) = matrix(); break;
      case 4: std::swap(any(state_.matrices), any(state_.matrices)); break;
      case 5:
      case 6:
      case 7: {
        Value& target = any(state_.matrices);
        target = updated(target, height_);
        break;
      }
      case 8:
      case 9: append(any(state_.lists)); break;
      case 10: change_list_end(any(state_.lists)); break;
      case 11:
        if (one_in(2)) any(state_.lists) = any(state_.lists);
        if (one_in(4)) check(apply(Op::Ne, number() & 7.0, integer(5)));
        if (one_in(4)) check(apply(Op::Ne, row(), filled(13, {width_})));
        break;
      case 12:
      case 13: branch(condition(), [&] { add_statements(1 + below(3)); }); break;
      case 14: add_two_arms(); break;
      case 15: exit_if(condition() & condition()); break;
      case 16: branch(condition(), [&] { add_loop(); }); break;
      default: add_loop();
    }
  }

  void add_statements(int count) {
    for (; count > 0; --count) add_statement();
  }

  std::minstd_rand random_;
  const Size height_, width_;
  Graph graph_;
  Flow flow_;
  State state_;
  std::vector<Size> counters_;  // Of the open loops.
  int overwritten_ = 0;         // How many of the matrices go back to their inputs.
};

}  // namespace

RandomGraph random_flow(unsigned seed, int64_t height, int64_t width, bool is_symbolic) {
  const auto extent = [&](int64_t hint) {
    return is_symbolic ? Symbols::current()->add_entry(hint, 1, 1 << 20)
                       : Size(1 + (hint + seed) % (2 * hint));
  };
  const Size rows = extent(height), columns = extent(width);
  return {Generator(seed, rows, columns).run(),
          is_symbolic ? std::vector<Values>{{height, width}, {1, 1}, {2, width + 9}}
                      : std::vector<Values>{{}}};
}

}  // namespace dy2st::testing
