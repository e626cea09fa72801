// Matrix products, attention, convolution and recurrent cells.
#include <algorithm>
#include <array>
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

std::span<const Size> batch_of(Value x) {
  return x.shape().first(std::max<size_t>(x.rank(), 2) - 2);
}

// Adds a term that may broadcast to x's shape, but not beyond it.
Value plus(Value x, Value term) {
  require(fits_into(term.shape(), x.shape()), "the added tensor does not fit");
  return x + term;
}

Value product_of(const Args& args, Args::Name left, Args::Name right) {
  const Value a = args.floats(left), b = args.value_of(right, a.dtype());
  require(a.rank() > 0 && b.rank() > 0, "an operand has no dimensions");
  require(expect(a.shape().back() == b.shape()[b.rank() - std::min<size_t>(b.rank(), 2)]),
          "the inner sizes differ");
  broadcast(batch_of(a), batch_of(b));
  return matrix_product(a, b);
}

// The product of the last two tensor parameters, which have exactly these ranks and equal batches.
Value strict_product(const Args& args, Args::Name left, Args::Name right, size_t left_rank,
                     size_t right_rank) {
  const Tensor& a = args.tensor(left);
  const Tensor& b = args.tensor(right);
  require(a.rank() == left_rank && b.rank() == right_rank, "an operand has the wrong rank");
  require(left_rank < 3 || expect(a.shape()[0] == b.shape()[0]), "the batch sizes differ");
  return product_of(args, left, right);
}

Recorder product(Args::Name right, size_t left_rank, size_t right_rank) {
  return [=](const Args& args) {
    return args.result(strict_product(args, "input", right, left_rank, right_rank));
  };
}

// beta * input + alpha * (left @ right). A factor of zero hides even NaN.
Recorder added_product(Args::Name left, Args::Name right, size_t left_rank, size_t right_rank) {
  return [=](const Args& args) {
    const Value x = strict_product(args, left, right, left_rank, right_rank);
    const Value input = args.value_of("input", x.dtype());
    const double alpha = args.real("alpha"), beta = args.real("beta");
    cover(alpha != 0 && std::isfinite(alpha), "alpha is zero or not finite");
    const Value term = beta == 0   ? broadcast_to(scalar_like(x, 0), shape_of(input))
                       : beta == 1 ? input
                                   : input * beta;
    return args.result(plus(alpha == 1 ? x : x * alpha, term));
  };
}

Operand record_outer(const Args& args) {
  const Tensor& a = args.input();
  const Tensor& b = args.tensor("vec2");
  require(a.rank() == 1 && b.rank() == 1, "an operand is not a vector");
  const std::array layouts{reshaped(a.layout, {a.shape()[0], 1}).value(), b.layout};
  const Value value =
      multiply(with_unit_axes(args.value("input"), 0, 1), args.value_of("vec2", a.dtype));
  return args.result(value, elementwise_strides(shape_of(value), layouts));
}

Value affine_map(const Args& args, Value x, Args::Name weight_name, Args::Name bias_name) {
  const Value weight = args.value_of(weight_name, x.dtype());
  cover(x.rank() > 0 && weight.rank() == 2, "an operand's rank is not covered");
  require(expect(x.shape().back() == weight.shape()[1]), "the inner sizes differ");
  if (!args.has(bias_name)) return linear(x, weight, std::nullopt);
  cover(match(args.tensor(bias_name).shape(), weight.shape().first(1)), "the bias is not one row");
  return linear(x, weight, args.value_of(bias_name, x.dtype()));
}

Operand record_linear(const Args& args) {
  return args.result(affine_map(args, args.floats("input"), "weight", "bias"));
}

// The linear maps of a cell's input and of its state, each `gates` times as wide as the state.
std::pair<Value, Value> cell_maps(const Args& args, Value state, Size gates) {
  const Value from_input = affine_map(args, args.floats("input"), "w_ih", "b_ih");
  require(state.rank() == 2 && state.dtype() == from_input.dtype(), "the state does not fit");
  const Value from_state = affine_map(args, state, "w_hh", "b_hh");
  const Shape shape{state.shape()[0], gates * state.shape()[1]};
  require(match(from_input.shape(), shape) && match(from_state.shape(), shape),
          "the sizes do not match");
  return {from_input, from_state};
}

Recorder simple_cell(Value (*activation)(Value)) {
  return [=](const Args& args) {
    const auto [from_input, from_state] = cell_maps(args, args.value("hx"), 1);
    return args.result(activation(from_state + from_input));
  };
}

Operand record_gru_cell(const Args& args) {
  cover(is_contiguous(args.tensor("hx").layout), "the state is not contiguous");
  const auto [from_input, from_state] = cell_maps(args, args.value("hx"), 3);
  return args.result(gru_cell(from_input, from_state, args.value("hx")));
}

Operand record_lstm_cell(const Args& args) {
  const std::vector<const Tensor*> state = args.tensors("hx");
  cover(state.size() == 2 && match(state[0]->shape(), state[1]->shape()) &&
            state[0]->dtype == state[1]->dtype,
        "the state is not two like tensors");
  const auto [from_input, from_state] = cell_maps(args, args.recording.read(*state[0]), 4);
  const auto [hidden, cell] = lstm_cell(from_state + from_input, args.recording.read(*state[1]));
  return tuple_operand({args.result(hidden), args.result(cell)});
}

// Eager's fused kernel lays its result out like the query, and its fallback is contiguous.
Shape attention_strides(const Args& args, const Shape& shape) {
  const Tensor& query = args.tensor("query");
  Shape contiguous = contiguous_strides(shape);
  if (surely_equal(query.layout.strides, contiguous) || query.rank() < 3 || query.rank() > 4) {
    return contiguous;
  }
  // Only some versions of torch fuse operands that lack an axis or are broadcast.
  bool is_certain = query.rank() == 4;
  for (const char* name : {"query", "key", "value"}) {
    const Tensor& x = args.tensor(name);
    if (x.layout.strides.back() != 1 || x.shape().back() != query.shape().back()) return contiguous;
    is_certain = is_certain && x.shape()[0] == query.shape()[0] &&
                 (args.flag("enable_gqa") || x.shape()[1] == query.shape()[1]);
  }
  if (args.has("attn_mask") && query.rank() == 4) {
    const Tensor& mask = args.tensor("attn_mask");
    if (mask.traits.requires_grad || (mask.rank() != 2 && mask.rank() != 4)) return contiguous;
  }
  if (args.recording.pin("_get_flash_sdp_enabled").get() != Py_True) return contiguous;
  Shape fused = preserved_strides(query.layout);
  cover(is_certain || fused == contiguous, "the strides depend on the version of torch");
  return fused;
}

// Gives a key or a value as many heads as the query has.
Value with_query_heads(const Args& args, Args::Name name, Value query) {
  const Value x = args.value_of(name, query.dtype());
  cover(x.rank() == query.rank() && !is_empty(x.shape()),
        "the ranks differ, or an operand is empty");
  if (!args.flag("enable_gqa")) return x;
  require(x.rank() >= 3, "there are no heads");
  const size_t heads = x.rank() - 3;
  require(expect(query.shape()[heads] % x.shape()[heads] == 0), "the heads do not divide");
  return repeat_each(x, heads, query.shape()[heads] / x.shape()[heads]);
}

Value with_batch_of(Value x, Value query) {
  cover(fits_into(batch_of(x), batch_of(query)), "the query is broadcast");
  Shape shape = shape_of(query);
  std::ranges::copy(x.shape().last(2), shape.end() - 2);
  return broadcast_to(x, shape);
}

Value attention_bias(const Args& args, Value query, Value key) {
  cover(!args.flag("is_causal"), "there is a mask as well as is_causal");
  Shape shape = shape_of(query);
  shape.back() = key.shape()[key.rank() - 2];
  const Tensor& mask = args.tensor("attn_mask");
  cover(mask.rank() >= 2 && fits_into(mask.shape(), shape), "the mask does not fit");
  if (mask.dtype != DType::Bool)
    return broadcast_to(args.value_of("attn_mask", query.dtype()), shape);
  return broadcast_to(select(args.value("attn_mask"), 0, scalar_like(query, -kInfinity)), shape);
}

Operand record_attention(const Args& args) {
  cover(args.real("dropout_p") == 0, "it draws random numbers");
  cover(args.recording.pin("_get_math_sdp_enabled").get() == Py_True, "a backend is turned off");
  const Value query = args.floats("query");
  cover(query.rank() >= 2 && !is_empty(query.shape()), "the query is empty");
  const Value key = with_batch_of(with_query_heads(args, "key", query), query);
  const Value value = with_batch_of(with_query_heads(args, "value", query), query);
  const size_t rows = query.rank() - 2;
  cover(expect(key.shape().back() == query.shape().back()) &&
            expect(key.shape()[rows] == value.shape()[rows]),
        "the sizes do not match");
  const double scale = args.has("scale")
                           ? args.real("scale")
                           : 1 / std::sqrt(static_cast<double>(query.shape().back().pin()));
  cover(scale > 0 || !args.flag("is_causal"), "eager may scale the causal mask's infinities");
  const auto bias =
      args.has("attn_mask") ? std::optional(attention_bias(args, query, key)) : std::nullopt;
  const Value result = attention(query, key, value, bias, {scale, args.flag("is_causal")});
  return args.result(result, attention_strides(args, shape_of(result)));
}

Shape convolution_padding(const Args& args, const Shape& kernel,
                          const graph::ConvOptions& options) {
  const std::optional<std::string_view> mode = as_text(args["padding"]);
  if (!mode) return args.per_axis("padding", kernel.size(), 0);
  Shape padding(kernel.size());
  if (mode == "valid") return padding;
  require(mode == "same", "the padding is unknown");
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Size total = options.dilation[axis] * (kernel[axis] - 1);
    cover(options.stride[axis] == 1 && total % 2 == 0, "the padding is uneven");
    padding[axis] = total / 2;
  }
  return padding;
}

template <size_t spatial>
Operand record_convolution(const Args& args) {
  const Tensor& input = args.input();
  const Tensor& weight = args.tensor("weight");
  const bool is_batched = input.rank() == spatial + 2;
  require(weight.rank() == spatial + 2 && (is_batched || input.rank() == spatial + 1),
          "an operand has the wrong rank");
  cover(!is_empty(input.shape()) && !is_empty(weight.shape()), "an operand is empty");
  const Layout images = is_batched ? input.layout : unsqueezed(input.layout, 0);
  // The kernels for a convolution are made for one filter.
  Shape filter = weight.shape();
  for (Size& size : filter) size = size.pin();
  const Shape kernel(filter.begin() + 2, filter.end());
  graph::ConvOptions options{.stride = args.per_axis("stride", spatial, 1),
                             .dilation = args.per_axis("dilation", spatial, 1),
                             .groups = args.per_axis("groups", 1, 1)[0]};
  options.padding = convolution_padding(args, kernel, options);
  const Size channels = filter[0];
  Shape shape = images.shape;
  shape[1] = filter[1] * options.groups;
  require(expect(images.shape[1] == shape[1]) && channels % options.groups == 0,
          "the channels do not match");
  for (size_t axis = 0; axis < spatial; ++axis) {
    require(expect(shape[axis + 2] + 2 * options.padding[axis] >
                   options.dilation[axis] * (kernel[axis] - 1)),
            "the kernel is larger than the input");
  }

  Value x = conv(reshape(args.value_of("input", DType::Float32), shape),
                 reshape(args.value_of("weight", DType::Float32), filter), options);
  if (args.has("bias")) {
    require(match(args.tensor("bias").shape(), Shape{channels}), "the bias has the wrong shape");
    x = x + with_unit_axes(args.value_of("bias", DType::Float32), 0, spatial);
  }
  const Format format = std::max(suggested_format(images), suggested_format(weight.layout));
  // A 1-d input that is not contiguous is made so first.
  cover(spatial == 2 || (is_plainly_contiguous(weight.layout) && format == Format::Contiguous &&
                         (is_plainly_contiguous(images) || !is_contiguous(images))),
        "an operand may be channels-last");
  Layout layout{shape_of(x), strides_in(format, shape_of(x))};
  if (!is_batched) layout = selected(layout, 0, 0);
  return args.result(reshape(x, layout.shape), layout.strides);
}

}  // namespace

Rows product_rows() {
  const std::string factors = ", *, Scalar beta=1, Scalar alpha=1, out";
  const std::string weights = ", Tensor w_ih, Tensor w_hh, Tensor b_ih=None, Tensor b_hh=None";
  const std::string filter = "Tensor input, Tensor weight, Tensor bias=None, Dims stride=1, ";
  const std::string spacing = ", Dims dilation=1, int groups=1";
  const std::string padded = filter + "Dims padding=0" + spacing,
                    named = filter + "str padding='valid'" + spacing;
  return {
      {"matmul __matmul__ _linalg.linalg_matmul", "Tensor input, Tensor other, *, out",
       [](const Args& a) { return a.result(product_of(a, "input", "other")); }},
      {"dot", "Tensor input, Tensor tensor", product("tensor", 1, 1)},
      {"mv", "Tensor input, Tensor vec, *, out", product("vec", 2, 1)},
      {"mm", "Tensor input, Tensor mat2, *, out", product("mat2", 2, 2)},
      {"bmm", "Tensor input, Tensor mat2, *, out", product("mat2", 3, 3)},
      {"addmv addmv_", "Tensor input, Tensor mat, Tensor vec" + factors,
       added_product("mat", "vec", 2, 1)},
      {"addmm addmm_", "Tensor input, Tensor mat1, Tensor mat2" + factors,
       added_product("mat1", "mat2", 2, 2)},
      {"baddbmm baddbmm_", "Tensor input, Tensor batch1, Tensor batch2" + factors,
       added_product("batch1", "batch2", 3, 3)},
      {"outer", "Tensor input, Tensor vec2", record_outer},
      {"_nn.linear", "Tensor input, Tensor weight, Tensor bias=None", record_linear},
      {"rnn_tanh_cell", "Tensor input, Tensor hx" + weights, simple_cell(formulas::tanh)},
      {"rnn_relu_cell", "Tensor input, Tensor hx" + weights,
       simple_cell([](Value x) { return at_least(x, 0); })},
      {"gru_cell", "Tensor input, Tensor hx" + weights, record_gru_cell},
      {"lstm_cell", "Tensor input, Tensors hx" + weights, record_lstm_cell},
      {"_nn.scaled_dot_product_attention",
       "Tensor query, Tensor key, Tensor value, Tensor attn_mask=None, Scalar dropout_p=0, bool "
       "is_causal=False, *, Scalar scale=None, bool enable_gqa=False",
       record_attention},
      {"conv1d", padded, record_convolution<1>},
      {"conv1d", named, record_convolution<1>},
      {"conv2d", padded, record_convolution<2>},
      {"conv2d", named, record_convolution<2>},
      {"conv3d", padded, record_convolution<3>},
      {"conv3d", named, record_convolution<3>},
  };
}

}  // namespace dy2st::frameworks::torch
