#include "frameworks/formulas/recurrent.h"

#include <algorithm>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/layers.h"

namespace dy2st::frameworks::formulas {
namespace {

using Values = std::vector<Value>;

// Replaces the values by `body(trip, values)`, `count` times, which is at least once.
Values repeat(graph::Flow& flow, Size count, const Values& first,
              const std::function<Values(Size, const Values&)>& body) {
  if (surely(count == 1)) return body(0, first);
  flow.open_loop();
  const Value trip = flow.carry(as_value(flow.graph(), 0), {});
  Values carried;
  for (Value value : first) carried.push_back(flow.carry(value, shape_of(value)));
  Values next = body(as_size(trip, 0, 0, count - 1), carried);
  for (size_t i = 0; i < next.size(); ++i) flow.set_next(carried[i], next[i]);
  flow.set_next(trip, trip + 1);
  flow.close_loop(trip + 1 < size_like(trip, count));
  return next;
}

Value row_of(Value x, Size row) {
  return reshape(slice(x, 0, row, 1), Shape(x.shape().begin() + 1, x.shape().end()));
}

}  // namespace

State step(Cell cell, Value from_input, Value from_state, const State& state) {
  const Size width = state[0].shape().back();
  const auto part = [&](Value gates, Size which) {
    return slice(gates, gates.rank() - 1, which * width, width);
  };
  const auto gate = [&](Size which) { return part(from_state, which) + part(from_input, which); };
  if (cell == Cell::Tanh) return {tanh(gate(0))};
  if (cell == Cell::Relu) return {relu(gate(0))};
  if (cell == Cell::Gru) {
    const Value candidate = tanh(part(from_input, 2) + part(from_state, 2) * sigmoid(gate(0)));
    return {(state[0] - candidate) * sigmoid(gate(1)) + candidate};
  }
  const Value memory = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
  return {sigmoid(gate(3)) * tanh(memory), memory};
}

std::vector<Value> recur(graph::Flow& flow, const Recurrence& recurrence, Value from_input,
                         State state) {
  const Size length = from_input.shape()[0];
  const Shape shape{length, state[0].shape()[0], state[0].shape()[1]};
  state.push_back(broadcast_to(scalar_like(from_input, 0), shape));
  return repeat(flow, length, state, [&](Size trip, const Values& now) {
    const Size time = recurrence.is_reversed ? length - 1 - trip : trip;
    Values next = step(recurrence.cell, row_of(from_input, time),
                       linear(now[0], recurrence.weight, recurrence.bias), now);
    next.push_back(with_rows(now.back(), time, with_unit_axes(next[0], 1, 0)));
    return next;
  });
}

Value fill_pieces(graph::Flow& flow, Value bounds, Size size, Value result,
                  const std::function<Value(Size, Size, Size, Value)>& fill) {
  const Size count = bounds.shape()[0] - 1;
  const Value starts = slice(bounds, 0, 0, count), ends = slice(bounds, 0, 1, count);
  check((starts >= 0) & (starts <= ends) & (ends <= size_like(ends, size)));
  const int64_t typical = std::max<int64_t>(size.hint() / std::max<int64_t>(count.hint(), 1), 1);
  return repeat(flow, count, {result}, [&](Size i, const Values& now) -> Values {
    const Size start = as_size(row_of(starts, i), 0, 0, size);
    const Size length = as_size(row_of(ends, i) - row_of(starts, i), typical, 0, size - start);
    return {fill(i, start, length, now[0])};
  })[0];
}

Value with_rows(Value base, Size first, Value part) {
  graph::IndexMap map(base.rank(), base.rank());
  for (size_t axis = 0; axis < base.rank(); ++axis) map.step(axis, axis) = 1;
  map.offset[0] = first;
  return update(base, map, part);
}

}  // namespace dy2st::frameworks::formulas
