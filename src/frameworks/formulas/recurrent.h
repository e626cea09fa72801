// Layers that take one step after another. Each is one loop of the graph, however long.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "frameworks/layout.h"
#include "graph/flow.h"

namespace dy2st::frameworks::formulas {

enum class Cell { Tanh, Relu, Gru, Lstm };
// How many times as wide as the state its linear maps are.
constexpr int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

// The hidden state, and then an LSTM's cell.
using State = std::vector<Value>;

// `from_input` and `from_state` are the two linear maps' results, with the gates side by side.
State step(Cell cell, Value from_input, Value from_state, const State& state);

struct Recurrence {
  Cell cell;
  Value weight;  // Of the map from the state.
  std::optional<Value> bias;
  bool is_reversed;
};
// For `from_input` of [T, B, gates], where T is not 0: the last state, and then all T hidden ones.
std::vector<Value> recur(graph::Flow& flow, const Recurrence& recurrence, Value from_input,
                         State state);

// For Int64 `bounds` of N + 1 positions that rise from 0 or more to at most `size`, which is
// checked: what `fill(i, start, length, result)` makes of the result, for each of the N > 0 pieces
// in turn.
Value fill_pieces(graph::Flow& flow, Value bounds, Size size, Value result,
                  const std::function<Value(Size, Size, Size, Value)>& fill);

// The base with `part` in place of its rows from `first` on.
Value with_rows(Value base, Size first, Value part);

}  // namespace dy2st::frameworks::formulas
