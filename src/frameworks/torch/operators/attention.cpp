// Attention, and the fused layers that are built on it.
#include <algorithm>
#include <cmath>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/gpu.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/operators/random.h"
#include "frameworks/torch/table.h"
#include "frameworks/torch/trials.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

enum class Fused { No, InSomeVersions, Yes };

// Whether eager takes its fused kernel.
Fused is_fused(const Args& args) {
  const Tensor& query = args.tensor("query");
  if (query.rank() < 3 || query.rank() > 4) return Fused::No;
  // Only some versions of torch fuse operands that are broadcast.
  const size_t heads = query.rank() - 3;
  bool is_certain = true;
  for (const char* name : {"query", "key", "value"}) {
    const Tensor& x = args.tensor(name);
    if (x.layout.strides.back() != 1 || x.shape().back() != query.shape().back()) return Fused::No;
    is_certain = is_certain && (heads == 0 || x.shape()[0] == query.shape()[0]) &&
                 (args.flag("enable_gqa") || x.shape()[heads] == query.shape()[heads]);
  }
  if (args.has("attn_mask")) {
    const Tensor& mask = args.tensor("attn_mask");
    if (mask.traits.requires_grad || (mask.rank() == 3 && query.rank() == 4)) return Fused::No;
  }
  if (args.recording.pin("_get_flash_sdp_enabled").get() != Py_True) return Fused::No;
  if (query.rank() == 3) {
    if (args.recording.is_on_gpu) return Fused::InSomeVersions;
    if (!fuses_unbatched_attention(args.recording.library)) return Fused::No;
  }
  return is_certain ? Fused::Yes : Fused::InSomeVersions;
}

// On a GPU, eager's fallback is contiguous, its kernel for float32 puts the heads inside the
// positions, and those for halves either do that or follow the query.
Shape strides_on_gpu(const Args& args, const Shape& shape) {
  const Tensor& query = args.tensor("query");
  if (query.rank() != 4 || query.dtype == DType::Float64) return contiguous_strides(shape);
  constexpr int64_t kAlignedWidth = 8;
  const Axes order{0, 2, 1, 3};
  cover(args.recording.pin("_get_mem_efficient_sdp_enabled").get() == Py_True &&
            (query.dtype == DType::Float32 || memory_order(query.layout) == order) &&
            (!args.has("attn_mask") || args.tensor("attn_mask").layout.strides.back() == 1),
        "the strides depend on which kernel eager picks");
  for (const char* name : {"query", "key", "value"}) {
    const Layout& x = args.tensor(name).layout;
    cover(x.strides[3] == 1 && x.shape[3] % kAlignedWidth == 0 && x.shape[0] == shape[0] &&
              x.shape[1] == shape[1],
          "the strides depend on which kernel eager picks");
  }
  return nested_strides(shape, order, 1);
}

// Eager's fused kernel lays its result out like the query, and its fallback is contiguous.
Shape attention_strides(const Args& args, const Shape& shape) {
  if (args.recording.is_on_gpu && !Gpu::is_emulated()) return strides_on_gpu(args, shape);
  const Layout& query = args.tensor("query").layout;
  Shape contiguous = contiguous_strides(shape);
  if (surely_equal(query.strides, contiguous) || is_fused(args) == Fused::No) return contiguous;
  Shape fused = preserved_strides(query);
  cover(is_fused(args) == Fused::Yes || fused == contiguous,
        "the strides depend on the version of torch");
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

// Eager then makes the whole matrix of weights too, and draws for each.
Value attention_with_dropout(const Args& args, Value query, Value key, Value value, double scale,
                             std::optional<Value> bias) {
  const size_t last = query.rank() - 1;
  Value scores = matmul(query * scale, swap_with_last(key, last - 1));
  if (args.flag("is_causal")) {
    const Value is_later =
        diagonal_number(args.graph(), scores.shape()[last - 1], scores.shape()[last]) > 0;
    bias = select(is_later, -kInfinity, scalar_like(query, 0));
  }
  if (bias) scores = scores + *bias;
  const Layout layout{shape_of(scores), contiguous_strides(shape_of(scores))};
  const Value factors = dropout_factors(args, layout, scores.dtype(), args.real("dropout_p"));
  return matmul(softmax(scores, {last}, true) * factors, value);
}

// Eager's fallback saves copies, but for a value that its last product can take as it is.
void save_as_fallback(const Args& args, Value value) {
  const Tensor& given = args.tensor("value");
  const auto needs = [&](Args::Name name) { return needs_gradient(args, name); };
  if (!args.recording.is_on_gpu && !is_narrow(given.dtype) &&
      surely_equal(given.shape(), value.shape()) &&
      (needs("query") || needs("key") || needs("attn_mask"))) {
    save_if_contiguous(args, "value");
  }
}

Operand record_attention(const Args& args) {
  const double dropped = args.real("dropout_p");
  cover(dropped >= 0 && dropped < 1, "dropout_p is out of range");
  cover(dropped == 0 || !args.recording.is_on_gpu, "eager draws inside its own kernel on a GPU");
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
  if (dropped > 0) {
    save_as_fallback(args, value);
    return args.result(attention_with_dropout(args, query, key, value, scale, bias));
  }
  const Value result = attention(query, key, value, bias, {scale, args.flag("is_causal")});
  Operand made = args.result(result, attention_strides(args, shape_of(result)));
  if (args.graph().rule_orders == 0) return made;
  if (is_fused(args) != Fused::Yes) {
    save_as_fallback(args, value);
    return made;
  }
  for (const char* name : {"query", "key", "value"}) save(args, name);
  if (!args.recording.is_on_gpu && bias && is_float(args.tensor("attn_mask").dtype))
    save(args, "attn_mask");
  return saved(args, std::move(made));
}

// From [B, T, heads * E] to [B, heads, T, E].
Value split_heads(Value x, Size heads) {
  const Shape shape{x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads};
  return permute(reshape(x, shape), Axes{0, 2, 1, 3});
}

// Which keys each query may not see, lined up with the scores. Any element that is not zero hides.
Value hidden_keys(const Args& args, const Shape& scores) {
  const Value mask = truth(args.value("mask"));
  cover(args.has("mask_type"), "the mask has no type");
  const bool is_per_key = args.integer("mask_type") == 1;
  cover(is_per_key ? match(mask.shape(), Shape{scores[0], scores[3]})
                   : args.integer("mask_type") == 2 && match(mask.shape(), scores),
        "the mask does not fit");
  return is_per_key ? reshape(mask, {scores[0], 1, 1, scores[3]}) : mask;
}

struct Attended {
  Value result;
  std::optional<Value> weights;  // [B, heads, T, T]
};

// nn.MultiheadAttention's fast path, for one sequence that attends to itself.
Attended self_attention(const Args& args, Value x, Args::Name heads_name, bool gives_weights) {
  const Size width = args.integer("embed_dim"), heads = args.integer(heads_name);
  require(heads > 0 && width % heads == 0 && x.shape()[2] == width, "the heads do not fit");
  const Value all = affine_map(args, x, "qkv_weight", "qkv_bias");
  require(all.shape()[2] == 3 * width, "the weight does not fit");
  const auto part = [&](Size which) {
    return split_heads(slice(all, 2, which * width, width), heads);
  };
  const double scale = 1 / std::sqrt(static_cast<double>((width / heads).pin()));
  const Shape shape{x.shape()[0], heads, x.shape()[1], x.shape()[1]};
  const auto hidden = args.has("mask") ? std::optional(hidden_keys(args, shape)) : std::nullopt;

  Attended attended{x, {}};
  if (gives_weights) {
    const Value scores = matmul(part(0) * scale, permute(part(1), Axes{0, 1, 3, 2}));
    attended.weights = softmax(hidden ? select(*hidden, -kInfinity, scores) : scores, {3});
    attended.result = matmul(*attended.weights, part(2));
  } else if (hidden) {
    const Value bias = broadcast_to(select(*hidden, -kInfinity, scalar_like(x, 0)), shape);
    attended.result = attention(part(0), part(1), part(2), bias, {scale, false});
    // Here a query that sees no key gets NaN.
    attended.result = select(formulas::all(*hidden, {3}), std::nan(""), attended.result);
  } else {
    attended.result = attention(part(0), part(1), part(2), std::nullopt, {scale, false});
  }
  const Value merged = reshape(permute(attended.result, Axes{0, 2, 1, 3}), shape_of(x));
  attended.result = affine_map(args, merged, "proj_weight", "proj_bias");
  return attended;
}

Value sequences(const Args& args, Args::Name name) {
  cover(args.tensor(name).rank() == 3 && !is_empty(args.tensor(name).shape()),
        "the input is empty or not a batch of sequences");
  return args.floats(name);
}

Operand record_multi_head_attention(const Args& args) {
  cover(args["key"].tensor == args["query"].tensor && args["value"].tensor == args["query"].tensor,
        "it is not self-attention");
  const auto [result, weights] =
      self_attention(args, sequences(args, "query"), "num_head", args.flag("need_weights"));
  if (!weights) return tuple_operand({args.result(result), constant_operand(Py_None)});
  const Size batch = result.shape()[0], length = result.shape()[1];
  const Value shown = args.flag("average_attn_weights")
                          ? reshape(mean(*weights, {1}), {batch, length, length})
                          : *weights;
  return tuple_operand({args.result(result), args.result(shown)});
}

Operand record_encoder_layer(const Args& args) {
  Value x = sequences(args, "src");
  const auto add_block = [&](Args::Name weight, Args::Name bias, const auto& block) {
    const auto normalized = [&](Value y) {
      const Shape row{y.shape()[2]};
      const Value factors = parameter(args, weight, y, row);
      return standardize(y, {2}, args.real("eps"), factors, parameter(args, bias, y, row));
    };
    const Value change = block(args.flag("norm_first") ? normalized(x) : x);
    require(match(change.shape(), x.shape()), "a weight does not fit");
    x = args.flag("norm_first") ? change + x : normalized(change + x);
  };
  add_block("norm_weight_1", "norm_bias_1",
            [&](Value y) { return self_attention(args, y, "num_heads", false).result; });
  add_block("norm_weight_2", "norm_bias_2", [&](Value y) {
    const Value wide = affine_map(args, y, "ffn_weight_1", "ffn_bias_1");
    return affine_map(args, args.flag("use_gelu") ? gelu(wide) : relu(wide), "ffn_weight_2",
                      "ffn_bias_2");
  });
  return args.result(x);
}

}  // namespace

Rows attention_rows() {
  const std::string maps =
      ", Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias";
  return {
      {"_nn.scaled_dot_product_attention",
       "Tensor query, Tensor key, Tensor value, Tensor attn_mask=None, Scalar dropout_p=0, bool "
       "is_causal=False, *, Scalar scale=None, bool enable_gqa=False",
       record_attention},
      {"_native_multi_head_attention",
       "Tensor query, Tensor key, Tensor value, int embed_dim, int num_head" + maps +
           ", Tensor mask=None, bool need_weights=True, bool average_attn_weights=True, int "
           "mask_type=None",
       record_multi_head_attention},
      {"_transformer_encoder_layer_fwd",
       "Tensor src, int embed_dim, int num_heads" + maps +
           ", bool use_gelu, bool norm_first, Scalar eps, Tensor norm_weight_1, Tensor "
           "norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor "
           "ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor mask=None, int "
           "mask_type=None",
       record_encoder_layer},
  };
}

}  // namespace dy2st::frameworks::torch
