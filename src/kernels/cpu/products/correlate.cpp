#include "kernels/cpu/products/correlate.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/products/shares.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::DType;
using loop::Value;
using loop::Variable;

constexpr int kMostSums = 9;  // Their masks need registers too.
constexpr int64_t kMostColumns = 512;

// For one plane of each of some images, and one of the gradient of each: adds to each tap's total.
struct Correlate {
  struct Call {
    const float *image, *g;
    double* totals;
    int64_t images, first_y, end_y, first_x, end_x;
  };

  static constexpr const char* kName = "correlate";
  void emit(loop::Builder& b) const;
  void add_column(Value ky, Value kx, Value column, std::span<const Variable> sums) const;
  auto operator<=>(const Correlate&) const = default;

  int across() const { return width.unrolled_taps(); }
  int down() const { return height.unrolled_taps(kMostSums / across()); }

  Format format;
  WindowAxis height, width;
  Number image_stride, g_image, g_row, g_column;
};

// One vector of outputs from each row of each image, so that its masks are made once.
void Correlate::add_column(Value ky, Value kx, Value column, std::span<const Variable> sums) const {
  loop::Builder& b = column.builder();
  const Value wanted = b.first_lanes(argument(b, offsetof(Call, end_x)) - column, format.lanes());
  const Value x = width.start(column) + kx * width.dilation;
  const RowReader reader(width, across(), x, wanted);
  b.for_range(0, argument(b, offsetof(Call, images)), 1, [&](Value n) {
    const auto start = [&](size_t member, Value offset) {
      return loop::pointer_to(format.dtype, {argument(b, member), offset});
    };
    const Value image = start(offsetof(Call, image), n * read(b, image_stride) + width.offset(x));
    const Value g = start(offsetof(Call, g), n * read(b, g_image) + column * read(b, g_column));
    const auto add_row = [&](Value y) {
      const Value factor =
          load_strided(format.vector(), {g, y * read(b, g_row)}, read(b, g_column), wanted);
      for (int i = 0; i < down(); ++i) {
        const Value row = height.start(y) + (ky + i) * height.dilation;
        height.if_inside(row, [&] {
          const Value pixels = loop::pointer_to(format.dtype, {image, height.offset(row)});
          const std::vector<Value> values = reader.read(pixels, b.int64(0));
          for (int j = 0; j < across(); ++j) {
            const Variable& sum = sums[i * across() + j];
            sum.set(fma(values[j], factor, sum.get()));
          }
        });
      }
    };
    b.for_range(argument(b, offsetof(Call, first_y)), argument(b, offsetof(Call, end_y)), 1,
                add_row);
  });
}

void Correlate::emit(loop::Builder& b) const {
  const int count = down() * across();
  const auto zeros = [&] {
    std::vector<Variable> sums(count);
    for (Variable& sum : sums) sum = b.variable(b.constant(format.vector(), 0));
    return sums;
  };
  b.for_range(0, height.taps, down(), [&](Value ky) {
    b.for_range(0, width.taps, across(), [&](Value kx) {
      const std::vector<Variable> earlier = zeros();
      const auto add = [&](Value column) {
        const std::vector<Variable> sums = zeros();
        add_column(ky, kx, column, sums);
        for (int i = 0; i < count; ++i) earlier[i].set(earlier[i].get() + sums[i].get());
      };
      b.for_range(argument(b, offsetof(Call, first_x)), argument(b, offsetof(Call, end_x)),
                  format.lanes(), add);
      for (int i = 0; i < count; ++i) {
        const loop::Address total{argument(b, offsetof(Call, totals)),
                                  (ky + i / across()) * width.taps + kx + i % across()};
        const Value sum = cast(reduce(graph::Op::Add, earlier[i].get()), DType::Float64);
        b.store(total, b.load(DType::Float64, total) + sum);
      }
    });
  });
}

// The size and the stride of a spatial axis, counted from the last, that `g` may not have.
std::pair<int64_t, Number> from_last(const Layout& g, size_t n) {
  if (g.shape.size() < 3 + n) return {1, 0};
  const size_t axis = g.shape.size() - 1 - n;
  return {g.shape[axis], g.stride(axis)};
}

class Correlation final : public Product {
 public:
  Correlation(Format format, const Window& window, Number image_stride, const Layout& g,
              int64_t groups)
      : window_(window),
        g_(g),
        filters_(g.shape[1] / groups),
        correlate_({format, window[kHeight], window[kWidth], image_stride, g.stride(0),
                    from_last(g, 1).second, from_last(g, 0).second}) {}

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const WindowAxis &channels = window_[kChannels], &depth = window_[kDepth];
    const int64_t taps = channels.tap_step, plane_taps = taps / depth.taps;
    const auto [planes, plane_stride] = from_last(g_, 2);
    auto* const totals = reinterpret_cast<double*>(worker.own);
    const Range mine = share(g_.shape[1] * channels.taps, worker);
    for (int64_t task = mine.begin; task < mine.end; ++task) {
      const int64_t filter = task / channels.taps;
      const int64_t channel = filter / filters_ * channels.taps + task % channels.taps;
      const float* const x =
          static_cast<const float*>(operands[0]) + channel * channels.memory_stride;
      const float* const g = static_cast<const float*>(operands[1]) + filter * g_.strides[1];
      std::fill_n(totals, taps, 0);
      for (int64_t z = 0; z < planes; ++z) {
        for (int64_t kz = 0; kz < depth.taps; ++kz) {
          const int64_t at = depth.start(z) + kz * depth.dilation;
          if (at < 0 || at >= depth.size) continue;
          add_planes(x + at * depth.memory_stride, g + z * plane_stride, totals + kz * plane_taps);
        }
      }
      std::transform(totals, totals + taps, static_cast<float*>(result) + task * taps,
                     [](double total) { return static_cast<float>(total); });
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return window_[kChannels].tap_step * sizeof(double); }

 private:
  // In blocks that keep the running sums short.
  void add_planes(const float* x, const float* g, double* totals) const {
    const int64_t images = g_.shape[0], height = from_last(g_, 1).first, width = g_.shape.back();
    const int64_t rows = std::min(height, kLongestSum), together = kLongestSum / rows;
    for (int64_t n = 0; n < images; n += together) {
      for (int64_t y = 0; y < height; y += rows) {
        for (int64_t column = 0; column < width; column += kMostColumns) {
          correlate_({x + n * correlate_.spec().image_stride, g + n * g_.strides[0], totals,
                      std::min(together, images - n), y, std::min(y + rows, height), column,
                      std::min(column + kMostColumns, width)});
        }
      }
    }
  }

  Window window_;
  Layout g_;
  int64_t filters_;  // In a group.
  Kernel<Correlate> correlate_;
};

}  // namespace

std::unique_ptr<Product> make_correlation(Format format, const Window& window, Number image_stride,
                                          const Layout& g, int64_t groups) {
  return std::make_unique<Correlation>(format, window, image_stride, g, groups);
}

}  // namespace dy2st::kernels::cpu
