#include "kernels/cpu/products/patches.h"

#include <vector>

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;

// The axis whose taps are furthest apart in rows, so that a block of rows is a run of its taps.
int outermost(const Window& window) {
  const auto spread = [](const WindowAxis& axis) { return axis.taps > 1 ? axis.tap_step : 0; };
  return std::ranges::max_element(window, {}, spread) - window.begin();
}

// Fills some lanes of one column of vectors in a panel, from one row of output positions.
struct PackRun {
  struct Call {
    const std::byte* image;
    std::byte* to;                 // Where row 0 would be.
    int64_t first_tap, end_tap;    // Of the outermost axis.
    int64_t first_lane, end_lane;  // Earlier lanes are kept, and later ones zeroed.
    int64_t z, y, x;               // The input position of the first tap of lane 0.
  };

  static constexpr const char* kName = "patches";
  void emit(loop::Builder& b) const;
  auto operator<=>(const PackRun&) const = default;

  Format format;
  Window window;
  int64_t pitch;
};

void PackRun::emit(loop::Builder& b) const {
  const int lanes = format.lanes(), blocked = outermost(window);
  const auto for_taps = [&](int axis, int step, const std::function<void(Value)>& body) {
    if (axis != blocked) return b.for_range(0, window[axis].taps, step, body);
    b.for_range(argument(b, offsetof(Call, first_tap)), argument(b, offsetof(Call, end_tap)), step,
                body);
  };
  const WindowAxis& width = window[kWidth];
  const int unrolled = blocked == kWidth ? 1 : width.unrolled_taps(16);
  const Value kept = b.first_lanes(argument(b, offsetof(Call, first_lane)), lanes);
  const Value filled = b.first_lanes(argument(b, offsetof(Call, end_lane)), lanes) & ~kept;

  for_taps(kDepth, 1, [&](Value kz) {
    for_taps(kHeight, 1, [&](Value ky) {
      for_taps(kWidth, unrolled, [&](Value kx) {
        const Value z = argument(b, offsetof(Call, z)) + kz * window[kDepth].dilation;
        const Value y = argument(b, offsetof(Call, y)) + ky * window[kHeight].dilation;
        const Value x = argument(b, offsetof(Call, x)) + kx * width.dilation;
        const Value row_exists = window[kDepth].contains(z) & window[kHeight].contains(y);
        // A row of padding reads as if it lay wholly past the end.
        const RowReader reader(width, unrolled, select(row_exists, x, read(b, width.size)), filled);
        const Value position =
            window[kDepth].offset(z) + window[kHeight].offset(y) + width.offset(x);
        const Value row =
            kz * window[kDepth].tap_step + ky * window[kHeight].tap_step + kx * width.tap_step;
        const Value image =
            loop::pointer_to(format.dtype, {argument(b, offsetof(Call, image)), position});
        const Value panel =
            loop::pointer_to(format.dtype, {argument(b, offsetof(Call, to)), row * pitch});
        const auto copy_channels = [&](bool merges) {
          for_taps(kChannels, 1, [&](Value c) {
            const std::vector<Value> values = reader.read(image, window[kChannels].offset(c));
            for (int i = 0; i < unrolled; ++i) {
              const loop::Address to{panel,
                                     (c * window[kChannels].tap_step + i * width.tap_step) * pitch};
              b.store(to, merges ? values[i] | b.load(format.vector(), to) : values[i]);
            }
          });
        };
        b.if_then(
            argument(b, offsetof(Call, first_lane)) > 0, [&] { copy_channels(true); },
            [&] { copy_channels(false); });
      });
    });
  });
}

class PatchPacker {
 public:
  PatchPacker(const Window& window, int64_t image_stride, const Multiply& reader)
      : window_(window),
        image_bytes_(reader.format.bytes(image_stride)),
        reader_(reader),
        kernel_({reader.format, window, reader.b.row}) {}

  void operator()(const std::byte* image, Range depth, Range columns, std::byte* panels) const {
    const Format format = reader_.format;
    const int64_t lanes = format.lanes(), unit = window_[outermost(window_)].tap_step;
    const int64_t width = window_[kWidth].outputs(), height = window_[kHeight].outputs();
    PackRun::Call call{image, nullptr, depth.begin / unit, depth.end / unit};
    int64_t x = columns.begin % width, y = columns.begin / width % height;
    const int64_t plane = columns.begin / width / height, planes = window_[kDepth].outputs();
    int64_t z = plane % planes;
    call.image += plane / planes * image_bytes_;
    int64_t panel = -depth.begin * reader_.b.row, in_panel = 0;
    for (int64_t left = columns.size(); left > 0;) {
      call.first_lane = in_panel & (lanes - 1);
      const int64_t count = std::min({lanes - call.first_lane, width - x, left});
      call.end_lane = call.first_lane + count;
      call.to = panels + format.bytes(panel + in_panel - call.first_lane);
      call.z = window_[kDepth].start(z);
      call.y = window_[kHeight].start(y);
      call.x = window_[kWidth].start(x - call.first_lane);
      kernel_(call);

      left -= count;
      in_panel += count;
      x += count;
      if (in_panel == reader_.columns.tile) {
        in_panel = 0;
        panel += reader_.panel_stride;
      }
      if (x < width) continue;
      x = 0;
      if (++y < height) continue;
      y = 0;
      if (++z < planes) continue;
      z = 0;
      call.image += image_bytes_;
    }
  }

 private:
  Window window_;
  int64_t image_bytes_;
  Multiply reader_;
  Kernel<PackRun> kernel_;
};

}  // namespace

ImplicitMatrix patches(const Window& window, int64_t image_stride) {
  return {window[outermost(window)].tap_step,
          [=](const Multiply& reader) { return PatchPacker(window, image_stride, reader); }};
}

}  // namespace dy2st::kernels::cpu
