// The geometry of a convolution, always with three spatial axes.
#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "kernels/loop/builder.h"

namespace dy2st::kernels::cpu {

// Channels count as an axis too, one that the filter covers whole.
struct WindowAxis {
  int64_t size = 1, memory_stride = 0;  // Of the input.
  int64_t taps = 1, stride = 1, padding = 0, dilation = 1;
  int64_t tap_step = 0;  // Between the weights of neighbouring taps.

  auto operator<=>(const WindowAxis&) const = default;
  int64_t outputs() const { return (size + 2 * padding - dilation * (taps - 1) - 1) / stride + 1; }

  // The input position under the first tap of an output.
  template <class Index>
  Index start(Index output) const {
    return output * stride - padding;
  }

  loop::Value contains(loop::Value position) const { return (position >= 0) & (position < size); }

  // Which of a vector of neighbouring outputs read the input and not its padding, when the first
  // of them reads `position`.
  loop::Value lanes_inside(loop::Value position, int lanes) const {
    const loop::Value offsets = position.builder().iota({graph::DType::Int32, lanes}) * stride;
    return contains(offsets + cast(position, graph::DType::Int32));
  }
};

// The channels are those of one group.
enum WindowAxisName { kChannels, kDepth, kHeight, kWidth };
using Window = std::array<WindowAxis, 4>;

// A row of taps is unrolled up to this length. Each tap then holds its mask in a register.
constexpr int kMostUnrolledTaps = 7;

}  // namespace dy2st::kernels::cpu
