#include "kernels/cpu/products/direct_conv.h"

#include <vector>

#include "kernels/cpu/products/batch.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using loop::Value;
using loop::Variable;

constexpr int64_t kBlockElements = 2048;  // Of output, so that it and its input stay in L1.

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
  int64_t sums_stride;
};

// One vector of outputs for each filter. z, y and x are the input position of lane 0's first tap.
std::vector<Variable> filter_vector(const FilterGroup& group, Value image, Value weights, Value z,
                                    Value y, Value x) {
  loop::Builder& b = image.builder();
  const loop::Type vector = group.format.vector();
  const WindowAxis& width = group.window[kWidth];
  std::vector<Variable> sums(group.filters);
  for (Variable& sum : sums) sum = b.variable(b.constant(vector, 0));

  const int unrolled = width.taps <= kMostUnrolledTaps ? width.taps : 1;
  const auto add_row = [&](Value pixels, Value taps) {
    b.for_range(0, width.taps, unrolled, [&](Value first) {
      for (int i = 0; i < unrolled; ++i) {
        const Value at = x + (first + i) * width.dilation;
        const Value value = b.load_strided(vector, {image, pixels + at * width.memory_stride},
                                           width.stride * width.memory_stride,
                                           width.lanes_inside(at, vector.lanes));
        for (int f = 0; f < group.filters; ++f) {
          const Value tap = taps + (first + i) * width.tap_step + f * group.filter_stride;
          sums[f].set(fma(value, b.load(vector.dtype, {weights, tap}), sums[f].get()));
        }
      }
    });
  };
  const std::array<Value, kWidth> starts = {b.int64(0), z, y};
  const std::function<void(int, Value, Value)> add_axis = [&](int a, Value pixels, Value taps) {
    if (a == kWidth) return add_row(pixels, taps);
    const WindowAxis& axis = group.window[a];
    b.for_range(0, axis.taps, 1, [&](Value tap) {
      const Value at = starts[a] + tap * axis.dilation;
      const auto add = [&] {
        add_axis(a + 1, pixels + at * axis.memory_stride, taps + tap * axis.tap_step);
      };
      axis.padding == 0 ? add() : b.if_then(axis.contains(at), add);
    });
  };
  add_axis(kChannels, b.int64(0), b.int64(0));
  return sums;
}

// Columns of vectors are the outer loop, so that their masks are made once. They go from right to
// left, so that the last one can be stored whole: what it spills is overwritten afterwards.
void Convolve::emit(loop::Builder& b) const {
  const Window& window = group.window;
  const int lanes = format.lanes();
  const auto advanced = [&](size_t member, Value elements) {
    return loop::pointer_to(format.dtype, {argument(b, member), elements});
  };
  const Value columns = argument(b, offsetof(Call, columns));
  const Value z = window[kDepth].start(argument(b, offsetof(Call, z)));
  b.for_range(0, columns, lanes, [&](Value from_right) {
    const Value column = ((columns - 1) & -lanes) - from_right;
    const Value x = window[kWidth].start(argument(b, offsetof(Call, first_x)) + column);
    b.for_range(0, argument(b, offsetof(Call, groups)), 1, [&](Value g) {
      const int64_t group_stride = window[kChannels].size * window[kChannels].memory_stride;
      const Value image = advanced(offsetof(Call, image), g * group_stride);
      const Value weights =
          advanced(offsetof(Call, weights), g * (group.filters * group.filter_stride));
      const Value out = advanced(offsetof(Call, sums), g * (group.filters * sums_stride) + column);
      b.for_range(0, argument(b, offsetof(Call, rows)), 1, [&](Value row) {
        const Value y = window[kHeight].start(argument(b, offsetof(Call, first_y)) + row);
        const std::vector<Variable> sums = filter_vector(group, image, weights, z, y, x);
        for (int f = 0; f < group.filters; ++f) {
          b.store({out, row * window[kWidth].outputs() + f * sums_stride}, sums[f].get());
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
    int64_t room = kBlockElements / group.filters;
    for (const int axis : {kX, kY, kGroup}) {
      const int64_t unit = axis == kX && sizes_[kX] > room ? group.format.lanes() : 1;
      block_[axis] = even_piece(sizes_[axis], room, unit);
      room = block_[axis] < sizes_[axis] ? 1 : room / block_[axis];
    }
    sums_stride_ = round_up(block_[kY] * block_[kX], group.format.lanes()) + group.format.lanes();
    convolve_ = Kernel<Convolve>({group.format, group, sums_stride_});
  }

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    int64_t blocks = 1;
    for (int a = 0; a < kAxes; ++a) blocks *= ceil_div(sizes_[a], block_[a]);
    const Range mine = share(blocks, worker);
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      const Block block = compute(operands, i, worker.own);
      epilogue.function != nullptr ? epilogue.function(epilogue.buffers, &block)
                                   : store(block, static_cast<float*>(result));
    }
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

  void store(const Block& block, float* result) const {
    const int64_t positions = sizes_[kZ] * sizes_[kY] * sizes_[kX];
    const int64_t first_row = block.batch * sizes_[kGroup] * group_.filters + block.first_row;
    for (int64_t r = 0; r < block.rows; ++r) {
      std::copy_n(static_cast<const float*>(block.values) + r * block.row_stride, block.columns,
                  result + (first_row + r) * positions + block.first_column);
    }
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
