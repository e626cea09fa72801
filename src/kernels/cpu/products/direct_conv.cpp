#include "kernels/cpu/products/direct_conv.h"

#include <map>
#include <vector>

#include "kernels/cpu/products/conv_result.h"
#include "kernels/cpu/products/shares.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;
using loop::Variable;

constexpr int64_t kBlockElements = 2048;  // Of output, so that it and its input stay in L1.
constexpr int64_t kLongestRow = 8192;     // Longer ones are cut into blocks.

// Computes, for several groups, either whole rows of outputs or a part of one row.
struct Convolve {
  struct Call {
    const std::byte *image, *weights;
    std::byte* sums;  // A row of `sums_stride` for each filter.
    int64_t groups, z, first_y, rows, first_x, columns;
  };

  static constexpr const char* kName = "convolve";
  void emit(loop::Builder& b) const;
  auto operator<=>(const Convolve&) const = default;

  Format format;
  FilterGroup group;
  Tiling rows;
  Number row_length, sums_stride;  // The first is of the outputs.
};

// One vector of outputs from each of some neighbouring rows, for each filter. A row of the input is
// loaded once for all of them.
class OutputTile {
 public:
  OutputTile(const FilterGroup& group, int rows, Value image, Value weights)
      : b_(image.builder()), group_(group), rows_(rows), image_(image), weights_(weights) {
    int64_t taps = 1;
    for (const WindowAxis& axis : group.window) taps *= axis.taps;
    const Value zero = b_.constant(group.format.vector(), 0);
    for (int i = 0; i < rows * group.filters; ++i) {
      sums_.push_back(b_.variable(zero));
      if (taps > kLongestSum) earlier_sums_.push_back(b_.variable(zero));
    }
    terms_ = b_.variable(b_.int64(0));
  }

  Value result(int row, int filter) const {
    const int i = row * group_.filters + filter;
    return earlier_sums_.empty() ? sums_[i].get() : sums_[i].get() + earlier_sums_[i].get();
  }

  // z, y and x are the input position of the first tap, in the first row's first lane.
  void add_window(Value z, Value y, Value x) const {
    const auto& [channels, depth, height, width] = group_.window;
    const Value every_lane = b_.constant(group_.format.vector().with(graph::DType::Bool), 1);
    b_.for_range(0, width.taps, width.unrolled_taps(), [&](Value kx) {
      const Value at_x = x + kx * width.dilation;
      const RowReader reader(width, width.unrolled_taps(), at_x, every_lane);
      b_.for_range(0, channels.taps, 1, [&](Value c) {
        b_.for_range(0, depth.taps, 1, [&](Value kz) {
          const Value at_z = z + kz * depth.dilation;
          const Value pixel = channels.offset(c) + depth.offset(at_z) + width.offset(at_x);
          const Value tap = c * channels.tap_step + kz * depth.tap_step + kx * width.tap_step;
          depth.if_inside(at_z, [&] { add_plane(reader, pixel, tap, y); });
        });
      });
    });
  }

 private:
  void add_plane(const RowReader& reader, Value pixel, Value tap, Value y) const {
    const WindowAxis& height = group_.window[kHeight];
    std::map<int64_t, std::vector<std::pair<int, int>>> users;  // Rows and taps, by input row.
    for (int row = 0; row < rows_; ++row) {
      for (int ky = 0; ky < height.unrolled_taps(); ++ky) {
        users[row * height.stride + ky * height.dilation].emplace_back(row, ky);
      }
    }
    b_.for_range(0, height.taps, height.unrolled_taps(), [&](Value first_ky) {
      const Value top = y + first_ky * height.dilation;
      const Value pixels = at(image_, pixel + height.offset(top));
      const Value taps = at(weights_, tap + first_ky * height.tap_step);
      for (const auto& [below, uses] : users) {
        height.if_inside(top + below, [&] {
          const std::vector<Value> values = reader.read(pixels, height.offset(b_.int64(below)));
          for (int kx = 0; kx < std::ssize(values); ++kx) {
            for (const auto& [row, ky] : uses) {
              add(row, values[kx], taps,
                  ky * height.tap_step + kx * group_.window[kWidth].tap_step);
            }
          }
        });
      }
      count_terms(height.unrolled_taps() * group_.window[kWidth].unrolled_taps());
    });
  }

  // Starts the running sums afresh before they grow long, to bound the rounding error.
  void count_terms(int added) const {
    if (earlier_sums_.empty()) return;
    terms_.set(terms_.get() + added);
    b_.if_then(terms_.get() + added > kLongestSum, [&] {
      terms_.set(0);
      for (size_t i = 0; i < sums_.size(); ++i) {
        earlier_sums_[i].set(earlier_sums_[i].get() + sums_[i].get());
        sums_[i].set(0);
      }
    });
  }

  void add(int row, Value pixels, Value taps, int64_t tap) const {
    for (int f = 0; f < group_.filters; ++f) {
      const Value weight = b_.load(pixels.dtype(), {taps, tap + f * group_.filter_stride});
      const Variable& sum = sums_[row * group_.filters + f];
      sum.set(fma(pixels, weight, sum.get()));
    }
  }

  Value at(Value base, Value index) const {
    return loop::pointer_to(group_.format.dtype, {base, index});
  }

  loop::Builder& b_;
  const FilterGroup& group_;
  int rows_;
  Value image_, weights_;
  std::vector<Variable> sums_, earlier_sums_;
  Variable terms_;
};

// Columns of vectors are the outer loop, so that their masks are made once. They go from right to
// left, so that the last one can be stored whole: what it spills is overwritten afterwards.
void Convolve::emit(loop::Builder& b) const {
  const Window& window = group.window;
  const int lanes = format.lanes();
  const auto advanced = [&](size_t member, Value elements) {
    return loop::pointer_to(format.dtype, {argument(b, member), elements});
  };
  const Value columns = argument(b, offsetof(Call, columns));
  const Value filter_stride = read(b, sums_stride);
  const Value z = window[kDepth].start(argument(b, offsetof(Call, z)));
  b.for_range(0, columns, lanes, [&](Value from_right) {
    const Value column = ((columns - 1) & -lanes) - from_right;
    const Value x = window[kWidth].start(argument(b, offsetof(Call, first_x)) + column);
    b.for_range(0, argument(b, offsetof(Call, groups)), 1, [&](Value g) {
      const WindowAxis& channels = window[kChannels];
      const Value image = advanced(offsetof(Call, image), channels.offset(g * channels.taps));
      const Value weights =
          advanced(offsetof(Call, weights), g * (group.filters * group.filter_stride));
      const Value out =
          advanced(offsetof(Call, sums), g * (group.filters * filter_stride) + column);
      for_tiles(argument(b, offsetof(Call, rows)), rows, [&](Value first, int count) {
        const OutputTile tile(group, count, image, weights);
        tile.add_window(z, window[kHeight].start(argument(b, offsetof(Call, first_y)) + first), x);
        for (int i = 0; i < count * group.filters; ++i) {
          const int row = i / group.filters, f = i % group.filters;
          b.store({out, (first + row) * read(b, row_length) + f * filter_stride},
                  tile.result(row, f));
        }
      });
    });
  });
}

class DirectConv final : public Product {
 public:
  DirectConv(const FilterGroup& group, int64_t images, int64_t image_stride, int64_t groups)
      : group_(group),
        image_stride_(image_stride),
        sizes_{images, groups, group.window[kDepth].outputs(), group.window[kHeight].outputs(),
               group.window[kWidth].outputs()} {
    // Eight sums in flight hide the latency of FMA.
    const int64_t most_rows = sizes_[kX] > kLongestRow ? 1 : kMostDirectFilters / group.filters;
    const Tiling rows(sizes_[kY], even_piece(sizes_[kY], most_rows));
    const int64_t room = kBlockElements / group.filters;
    block_[kX] = sizes_[kX] > kLongestRow ? room : sizes_[kX];
    block_[kY] = std::min(even_piece(sizes_[kY], room / block_[kX], rows.tile), sizes_[kY]);
    block_[kGroup] = even_piece(groups, room / (block_[kX] * block_[kY]));
    sums_stride_ = round_up(block_[kY] * block_[kX], group.format.lanes()) + group.format.lanes();
    const bool is_open = std::ranges::any_of(group.window, [](auto& a) { return a.size.is_open; });
    convolve_ = Kernel<Convolve>(
        {group.format, group, rows, {sizes_[kX], is_open}, {sums_stride_, is_open}});
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    int64_t blocks = 1;
    for (int a = 0; a < kAxes; ++a) blocks *= ceil_div(sizes_[a], block_[a]);
    const Range mine = share(blocks, worker);
    const ConvResult target{static_cast<float*>(result), epilogue, sizes_[kGroup] * group_.filters,
                            sizes_[kZ] * sizes_[kY] * sizes_[kX]};
    for (int64_t i = mine.begin; i < mine.end; ++i) target.take(compute(operands, i, worker.own));
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override {
    return group_.format.bytes(block_[kGroup] * group_.filters * sums_stride_);
  }

 private:
  enum Axis { kImage, kGroup, kZ, kY, kX, kAxes };

  Block compute(const void* const* operands, int64_t index, std::byte* sums) const {
    std::array<Range, kAxes> at{};
    for (int a = kAxes; a-- > 0;) {
      const int64_t count = ceil_div(sizes_[a], block_[a]);
      at[a] = Range{0, sizes_[a]}.piece(index % count * block_[a], block_[a]);
      index /= count;
    }
    const WindowAxis& channels = group_.window[kChannels];
    const int64_t first_filter = at[kGroup].begin * group_.filters;
    const int64_t first_pixel = at[kImage].begin * image_stride_ +
                                at[kGroup].begin * channels.size * channels.memory_stride;
    convolve_({static_cast<const std::byte*>(operands[0]) + group_.format.bytes(first_pixel),
               static_cast<const std::byte*>(operands[1]) +
                   group_.format.bytes(first_filter * group_.filter_stride),
               sums, at[kGroup].size(), at[kZ].begin, at[kY].begin, at[kY].size(), at[kX].begin,
               at[kX].size()});
    return {sums,
            sums_stride_,
            at[kImage].begin,
            first_filter,
            at[kGroup].size() * group_.filters,
            (at[kZ].begin * sizes_[kY] + at[kY].begin) * sizes_[kX] + at[kX].begin,
            at[kY].size() * at[kX].size()};
  }

  FilterGroup group_;
  int64_t image_stride_;
  std::array<int64_t, kAxes> sizes_, block_ = {1, 1, 1, 1, 1};
  int64_t sums_stride_;
  Kernel<Convolve> convolve_;
};

}  // namespace

std::unique_ptr<Product> make_direct_conv(const FilterGroup& group, int64_t images,
                                          int64_t image_stride, int64_t groups) {
  return std::make_unique<DirectConv>(group, images, image_stride, groups);
}

}  // namespace dy2st::kernels::cpu
