// The step of attention between its two products, over one block of keys at a time.
//
// Each query keeps the highest score so far and the total of its weights, which are relative to
// that score. When a later block raises it, the total and the query's sums of values are rescaled.
#pragma once

#include "kernels/cpu/products/multiply.h"

namespace dy2st::kernels::cpu {

// Turns a block of dot products into weights, in place.
struct Softmax {
  struct Call {
    std::byte* scores;
    const std::byte* bias;
    std::byte* state;  // kStateSize floats for each query.
    std::byte* sums;   // For each query, its weighted sum of the values of earlier blocks.
    int64_t queries, keys;
    int64_t visible;  // How many of the keys the first query may see, if causal.
    int64_t is_first;
  };

  static constexpr int kStateSize = 3;
  static constexpr const char* kName = "softmax";
  void emit(loop::Builder& b) const;
  auto operator<=>(const Softmax&) const = default;

  Format format;
  int64_t scale_bits;
  bool causal, has_bias;
  Strides bias;
  int64_t scores_stride;  // Both are whole vectors.
  Number sums_stride;
};

// Follows a Softmax over all of the keys. It divides the weights by their total, and turns their
// gradients into those of the dot products, in place.
struct SoftmaxBackward {
  struct Call {
    std::byte *weights, *gradients;
    const std::byte* state;
    int64_t queries, keys;
  };

  static constexpr const char* kName = "softmax_backward";
  void emit(loop::Builder& b) const;
  auto operator<=>(const SoftmaxBackward&) const = default;

  Format format;
  int64_t scale_bits, stride;
};

// Divides each query's sums by its total, into the result.
struct Normalize {
  struct Call {
    const std::byte *state, *sums;
    std::byte* result;
    int64_t queries;
  };

  static constexpr const char* kName = "normalize";
  void emit(loop::Builder& b) const;
  auto operator<=>(const Normalize&) const = default;

  Format format;
  Tiling vectors;  // Of the width.
  Number width, sums_stride, result_stride;
};

}  // namespace dy2st::kernels::cpu
