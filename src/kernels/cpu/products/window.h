// The geometry of a convolution, always with three spatial axes.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "kernels/cpu/products/kernel.h"
#include "kernels/cpu/products/makers.h"

namespace dy2st::kernels::cpu {

// Channels count as an axis too, one that the filter covers whole.
struct WindowAxis {
  Number size = 1, memory_stride = 0;  // Of the input.
  int64_t taps = 1, stride = 1, padding = 0, dilation = 1, overhang = 0;
  int64_t tap_step = 0;  // Between the weights of neighbouring taps.

  auto operator<=>(const WindowAxis&) const = default;
  int64_t outputs() const {
    return (size + 2 * padding + overhang - dilation * (taps - 1) - 1) / stride + 1;
  }

  // The input position under the first tap of an output.
  template <class Index>
  Index start(Index output) const {
    return output * stride - padding;
  }

  loop::Value contains(loop::Value position) const {
    return (position >= 0) & (position < read(position.builder(), size));
  }
  // For a position that some output reads.
  void if_inside(loop::Value position, const loop::Builder::Body& body) const {
    padding == 0 && overhang <= 0 ? body() : position.builder().if_then(contains(position), body);
  }
  loop::Value offset(loop::Value position) const {
    return position * read(position.builder(), memory_stride);
  }

  // A short run of taps has its code written out, and a longer one is a loop over single taps.
  int unrolled_taps(int most = 7) const { return taps <= most ? taps : 1; }
};

// The channels are those of one group.
enum WindowAxisName { kChannels, kDepth, kHeight, kWidth };
using Window = std::array<WindowAxis, 4>;

// The place in a Window of an axis of the input or the weight, past the first.
inline size_t window_axis(size_t axis, size_t rank) { return axis == 1 ? 0 : axis + 4 - rank; }

// Its tap_step counts elements of the weight.
Window window_of(const Layout& input, const Layout& weight, const ConvSteps& options);

// Emits the loads of what neighbouring taps see of one row of the image, for a vector of
// neighbouring outputs. The masks are made once, by the constructor, and serve every row.
class RowReader {
 public:
  // `x` is the position that the first tap reads in lane 0. Lanes outside `wanted` read as zero.
  RowReader(const WindowAxis& width, int taps, loop::Value x, loop::Value wanted);

  // A vector for each tap, with zeros for padding. `index` is that of the element at `x`.
  std::vector<loop::Value> read(loop::Value image, loop::Value index) const;

 private:
  // Whole vectors are loaded and taken apart, which beats a gather for a small stride.
  bool deinterleaves() const {
    return width_.memory_stride == 1 && width_.stride > 1 && width_.stride <= 4;
  }

  const WindowAxis& width_;
  int taps_;
  loop::Value wanted_;
  std::map<int64_t, loop::Value> masks_;  // By the distance of each load from `x`.
};

}  // namespace dy2st::kernels::cpu
