#include "kernels/cpu/products/window.h"

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {

using graph::DType;
using loop::Value;

Window window_of(const Layout& input, const Layout& weight, const ConvSteps& options) {
  Window window;
  window[kChannels] = {weight.shape[1], input.stride(1), weight.shape[1]};
  for (size_t a = 2; a < input.shape.size(); ++a) {
    window[window_axis(a, input.shape.size())] = {
        input.size(a),
        input.stride(a),
        weight.shape[a],
        options.stride[a - 2],
        options.padding[a - 2],
        options.dilation[a - 2],
        options.overhang.empty() ? 0 : options.overhang[a - 2]};
  }
  for (size_t a = 1; a < weight.shape.size(); ++a) {
    window[window_axis(a, weight.shape.size())].tap_step = weight.strides[a];
  }
  return window;
}

RowReader::RowReader(const WindowAxis& width, int taps, Value x, Value wanted)
    : width_(width), taps_(taps), wanted_(wanted) {
  const int lanes = wanted.lanes();
  // Positions are compared in 32 bits. Only the distances to the two ends of the row matter, and
  // those may be clamped, so a row of any length will do.
  const int64_t reach = taps * width.dilation + lanes * width.stride;
  const Value before = cast(max(-x, 0), DType::Int32);
  const Value room = cast(min(cpu::read(x.builder(), width.size) - x, reach), DType::Int32);
  const auto inside = [&](int64_t distance, int64_t step) {
    const Value at = x.builder().iota({DType::Int32, lanes}) * step + distance;
    return (at >= before) & (at < room);
  };
  for (int tap = 0; tap < taps; ++tap) {
    const int64_t distance = tap * width.dilation;
    if (!deinterleaves()) masks_[distance] = inside(distance, width.stride) & wanted;
    for (int i = 0; deinterleaves() && i < width.stride; ++i) {
      const int64_t part = distance - distance % width.stride + i * lanes;
      masks_[part] = inside(part, 1);
    }
  }
}

std::vector<Value> RowReader::read(Value image, Value index) const {
  loop::Builder& b = image.builder();
  const loop::Type vector{DType::Float32, wanted_.lanes()};
  const Value step = width_.offset(b.int64(deinterleaves() ? 1 : width_.stride));
  std::map<int64_t, Value> loaded;
  const auto load = [&](int64_t distance) {
    Value& value = loaded[distance];
    const loop::Address from{image, index + width_.offset(b.int64(distance))};
    return value ? value : value = load_strided(vector, from, step, masks_.at(distance));
  };
  std::vector<Value> values(taps_), parts(deinterleaves() ? width_.stride : 0);
  for (int tap = 0; tap < taps_; ++tap) {
    const int64_t distance = tap * width_.dilation, phase = distance % width_.stride;
    for (int i = 0; i < std::ssize(parts); ++i)
      parts[i] = load(distance - phase + i * vector.lanes);
    values[tap] = deinterleaves() ? select(wanted_, deinterleave(parts)[phase], 0) : load(distance);
  }
  return values;
}

}  // namespace dy2st::kernels::cpu
