// Recurrent cells, and the layers that run them over whole sequences.
#include <utility>

#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/recurrent.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// A weight or a state, which has the input's dtype and this shape.
Value listed(const Args& args, const Tensor& tensor, const Shape& shape) {
  cover(match(tensor.shape(), shape) && tensor.dtype == args.input().dtype,
        "a weight or a state does not fit");
  return args.value_as(tensor_operand(tensor), tensor.dtype);
}

// One tensor, or an LSTM's two, each of this shape.
State given_state(const Args& args, Cell cell, const Shape& shape) {
  const auto tensors = cell == Cell::Lstm ? args.tensors("hx") : std::vector{&args.tensor("hx")};
  require(tensors.size() == (cell == Cell::Lstm ? 2 : 1), "the state is not two tensors");
  State state;
  for (const Tensor* tensor : tensors) state.push_back(listed(args, *tensor, shape));
  return state;
}

Recorder single_step(Cell cell) {
  return [=](const Args& args) {
    cover(cell != Cell::Gru || is_contiguous(args.tensor("hx").layout),
          "the state is not contiguous");
    const Value from_input = affine_map(args, args.floats("input"), "w_ih", "b_ih");
    require(from_input.rank() == 2 && expect(from_input.shape()[1] % gate_count(cell) == 0),
            "the input does not fit");
    const Shape shape{from_input.shape()[0], from_input.shape()[1] / gate_count(cell)};
    const State state = given_state(args, cell, shape);
    const Value from_state = affine_map(args, state[0], "w_hh", "b_hh");
    require(match(from_state.shape(), from_input.shape()), "the sizes do not match");
    save_factors(args, "input", "w_ih");
    save_factors(args, "hx", "w_hh");
    const State next = step(cell, from_input, from_state, state);
    if (cell != Cell::Lstm) return args.result(next[0]);
    return tuple_operand({args.result(next[0]), args.result(next[1])});
  };
}

// One direction of one layer. Its weights are those from the input and from the state, and then
// their biases, if any.
std::vector<Value> run_layer(const Args& args, Cell cell, Value x, const State& state,
                             std::span<const Tensor* const> weights, bool is_reversed) {
  const Size width = state[0].shape()[1], gates = gate_count(cell) * width;
  const auto bias = [&](size_t which) {
    return which < weights.size() ? std::optional(listed(args, *weights[which], {gates}))
                                  : std::nullopt;
  };
  const Value from_input = linear(x, listed(args, *weights[0], {gates, x.shape()[2]}), bias(2));
  const Recurrence recurrence{cell, listed(args, *weights[1], {gates, width}), bias(3),
                              is_reversed};
  return recur(args.recording.memory.flow, recurrence, from_input, state);
}

Operand record_sequence(const Args& args, Cell cell) {
  Value x = args.floats("input");
  cover(x.rank() == 3 && !is_empty(x.shape()), "the input is empty or not a batch of sequences");
  const int64_t layers = args.integer("num_layers"), sides = args.flag("bidirectional") ? 2 : 1;
  cover(!args.flag("train") || args.real("dropout") == 0, "it draws random numbers");
  const std::vector<const Tensor*> weights = args.tensors("params");
  const int64_t each = args.flag("has_biases") ? 4 : 2;
  cover(layers > 0 && layers <= std::ssize(weights) &&
            std::ssize(weights) == layers * sides * each && weights[1]->rank() == 2 &&
            !is_empty(weights[1]->shape()),
        "there are projections, or the weights do not fit");
  // A weight from the state is saved for the steps after the first.
  for (size_t i = 1; i < weights.size() && surely(x.shape()[args.flag("batch_first") ? 1 : 0] > 1);
       i += each) {
    if (args.recording.needs_gradient(*weights[i])) saved(args, tensor_operand(*weights[i]));
  }
  const Axes exchanged{1, 0, 2};
  if (args.flag("batch_first")) x = permute(x, exchanged);
  const Shape shape{x.shape()[1], weights[1]->shape()[1]};
  const State first = given_state(args, cell, {layers * sides, shape[0], shape[1]});

  std::vector<std::vector<Value>> lasts(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<Value> outputs;
    for (int64_t i = layer * sides; i < (layer + 1) * sides; ++i) {
      State state;
      for (Value all : first) state.push_back(reshape(slice(all, 0, i, 1), shape));
      const std::vector<Value> ends = run_layer(
          args, cell, x, state, std::span(weights).subspan(i * each, each), i % sides == 1);
      for (size_t k = 0; k < lasts.size(); ++k) lasts[k].push_back(with_unit_axes(ends[k], 1, 0));
      outputs.push_back(ends.back());
    }
    x = concat(outputs, 2);
  }
  Layout layout{shape_of(x), contiguous_strides(shape_of(x))};
  if (args.flag("batch_first")) {
    x = permute(x, exchanged);
    layout = permuted(layout, exchanged);
  }
  std::vector<Operand> results{args.result(x, layout.strides)};
  for (const std::vector<Value>& parts : lasts) results.push_back(args.result(concat(parts, 0)));
  return tuple_operand(std::move(results));
}

Recorder sequence(Cell cell) {
  return [=](const Args& args) { return record_sequence(args, cell); };
}

}  // namespace

Rows recurrent_rows() {
  const std::string one = "Tensor input, Tensor hx", two = "Tensor input, Tensors hx";
  const std::string weights = ", Tensor w_ih, Tensor w_hh, Tensor b_ih=None, Tensor b_hh=None";
  const std::string layers =
      ", Tensors params, bool has_biases, int num_layers, Scalar dropout, bool train, bool "
      "bidirectional, bool batch_first";
  return {
      {"rnn_tanh_cell", one + weights, single_step(Cell::Tanh)},
      {"rnn_relu_cell", one + weights, single_step(Cell::Relu)},
      {"gru_cell", one + weights, single_step(Cell::Gru)},
      {"lstm_cell", two + weights, single_step(Cell::Lstm)},
      {"rnn_tanh", one + layers, sequence(Cell::Tanh)},
      {"rnn_relu", one + layers, sequence(Cell::Relu)},
      {"gru", one + layers, sequence(Cell::Gru)},
      {"lstm", two + layers, sequence(Cell::Lstm)},
  };
}

}  // namespace dy2st::frameworks::torch
