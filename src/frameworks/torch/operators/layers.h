// What the files of layers and products share.
#pragma once

#include <algorithm>
#include <optional>

#include "frameworks/formulas/layers.h"
#include "frameworks/torch/args.h"

namespace dy2st::frameworks::torch {

// A tensor of any dtype but bool.
inline Value numbers(const Args& args, Args::Name name) {
  cover(args.tensor(name).dtype != DType::Bool, "an operand is bool");
  return args.value(name);
}

// A tensor that has the dtype of `like`, and this shape.
inline Value parameter(const Args& args, Args::Name name, Value like, const Shape& shape) {
  cover(match(args.tensor(name).shape(), shape), "a parameter has the wrong shape");
  return args.value_of(name, like.dtype());
}

inline std::span<const Size> batch_of(Value x) {
  return x.shape().first(std::max<size_t>(x.rank(), 2) - 2);
}

inline Value zeros(Value like, const Shape& shape) {
  return constant(*like.graph, graph::Scalar::of_int(like.dtype(), 0), shape);
}

// x @ weight.T + bias, with the arguments of those names.
inline Value affine_map(const Args& args, Value x, Args::Name weight_name, Args::Name bias_name) {
  const Value weight = args.value_of(weight_name, x.dtype());
  cover(x.rank() > 0 && weight.rank() == 2, "an operand's rank is not covered");
  require(expect(x.shape().back() == weight.shape()[1]), "the inner sizes differ");
  if (!args.has(bias_name)) return formulas::linear(x, weight, std::nullopt);
  return formulas::linear(x, weight, parameter(args, bias_name, x, {weight.shape()[0]}));
}

// A result in the format that `like` suggests.
inline Operand result_like(const Args& args, Value value, const Layout& like) {
  return args.result(value, strides_in(suggested_format(like), shape_of(value)));
}

// Eager runs 1-d layers as 2-d ones, with an axis of size 1 before the last, and then drops that.
inline Layout as_image(const Layout& layout) { return unsqueezed(layout, layout.shape.size() - 1); }
inline Shape strides_as_image(Format format, Shape shape) {
  shape.insert(shape.end() - 1, 1);
  Shape strides = strides_in(format, shape);
  strides.erase(strides.end() - 2);
  return strides;
}

}  // namespace dy2st::frameworks::torch
