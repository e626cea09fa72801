// A convolution's gradient for its weight: the patches of all images times the result's gradient,
// with their positions as the depth. Lanes are filters, so the sums come out transposed.
#include <algorithm>
#include <array>

#include "kernels/cpu/products/correlate.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/pack.h"
#include "kernels/cpu/products/patches.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

// A tile of the result, and the positions that are added to it at a time. All three fit in L2.
constexpr int64_t kTaps = 288, kFilters = 128, kPositions = kLongestSum;
constexpr int64_t kPitch = in_whole_lines(kPositions + 1);

// With too few tiles for many threads, the positions are cut into parts, each with sums of its
// own. Their number does not depend on the threads, so neither do the bits.
constexpr int64_t kEnoughTasks = 32, kShortestPart = 1024;

constexpr int64_t kMostCorrelatedFilters = 6;

// For one tile of taps.
struct Kernels {
  Kernels() = default;
  Kernels(Format format, int64_t taps, int64_t filters, Strides g) {
    Multiply spec(format, Form::Outer, taps, filters, kPositions, {kPitch, 1}, g);
    spec.read_panels(kPositions + format.lanes());  // A run may spill that far.
    multiply = Kernel(spec);
    pack = Kernel(Pack(spec, g));
  }

  Kernel<Multiply> multiply;
  Kernel<Pack> pack;
};

class ConvWeights final : public Product {
 public:
  ConvWeights(Format format, const Window& window, int64_t image_stride, const Layout& g,
              int64_t groups)
      : format_(format),
        groups_(groups),
        filters_(g.shape[1] / groups),
        taps_(window[kChannels].taps * window[kChannels].tap_step),
        positions_(product_of(g.shape) / g.shape[1]),
        group_stride_(window[kChannels].taps * window[kChannels].memory_stride),
        filter_stride_(g.strides[1]),
        runs_(g) {
    const ImplicitMatrix matrix = patches(window, image_stride);
    tile_taps_ = std::min(even_piece(taps_, kTaps, matrix.depth_unit), taps_);
    pitch_ = in_whole_lines(std::min(filters_, kFilters));
    tiles_ = groups * ceil_div(taps_, tile_taps_) * ceil_div(filters_, kFilters);
    const int64_t parts = std::min(positions_ / kShortestPart, ceil_div(kEnoughTasks, tiles_));
    part_ = round_up(ceil_div(positions_, std::max<int64_t>(parts, 1)), kPositions);
    parts_ = ceil_div(positions_, part_);

    const Strides strides{take_run(), g.stride(1)};
    kernels_ = {Kernels(format, tile_taps_, filters_, strides),
                Kernels(format, (taps_ - 1) % tile_taps_ + 1, filters_, strides)};
    // One panel that is as wide as the block is a row-major matrix.
    Multiply rows = kernels_[0].multiply.spec();
    rows.columns = {kPositions, kPositions};
    rows.b.row = kPitch;
    write_patches_ = matrix.make_packer(rows);
  }

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    auto* const shared = reinterpret_cast<float*>(worker.shared);
    auto* const own = reinterpret_cast<float*>(worker.own);
    const Range tasks = share(tiles_ * parts_, worker);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const Tile tile = tile_at(task % tiles_);
      float* const sums = parts_ > 1 ? shared + task * tile_floats() : own;
      add_up(operands, tile, Range{0, positions_}.piece(task / tiles_ * part_, part_), sums,
             reinterpret_cast<std::byte*>(own + tile_floats()));
      if (parts_ == 1) write(tile, {0, tile.taps.size()}, sums, static_cast<float*>(result));
    }
    if (parts_ == 1) return;
    worker.barrier();
    for (int64_t index = 0; index < tiles_; ++index) {
      const Tile tile = tile_at(index);
      const Range rows = share(tile.taps.size(), worker);
      float* const sums = shared + index * tile_floats();
      for (int64_t part = 1; part < parts_; ++part) {
        add(sums + part * tiles_ * tile_floats() + rows.begin * pitch_, sums + rows.begin * pitch_,
            rows.size() * pitch_);
      }
      write(tile, rows, sums, static_cast<float*>(result));
    }
  }

  size_t shared_bytes() const override {
    return parts_ > 1 ? format_.bytes(tiles_ * parts_ * tile_floats()) : 0;
  }
  size_t own_bytes() const override {
    const int64_t panel_floats = kFilters * (kPositions + format_.lanes());
    return format_.bytes(tile_floats() + tile_taps_ * kPitch + panel_floats);
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(float);

  struct Tile {
    int64_t group;
    Range taps, filters;
  };

  // Leaves in `runs_` the axes that go from one run of evenly spaced positions to the next.
  Number take_run() {
    Number stride = 1;
    for (size_t a = runs_.shape.size(); a-- > 2; runs_.drop_last()) {
      if (runs_.shape[a] == 1) continue;
      if (run_ == 1) stride = runs_.stride(a);
      if (runs_.strides[a] != stride * run_) break;
      run_ *= runs_.shape[a];
    }
    runs_.shape[1] = 1;
    return stride;
  }

  int64_t tile_floats() const { return tile_taps_ * pitch_; }

  Tile tile_at(int64_t index) const {
    const int64_t across = ceil_div(filters_, kFilters), in_group = tiles_ / groups_;
    return {index / in_group,
            Range{0, taps_}.piece(index % in_group / across * tile_taps_, tile_taps_),
            Range{0, filters_}.piece(index % across * kFilters, kFilters)};
  }

  void add_up(const void* const* operands, const Tile& tile, Range positions, float* sums,
              std::byte* scratch) const {
    const auto& [multiply, pack] = kernels_[tile.taps.end == taps_ ? 1 : 0];
    const auto* const x =
        static_cast<const std::byte*>(operands[0]) + format_.bytes(tile.group * group_stride_);
    const auto* const g =
        static_cast<const std::byte*>(operands[1]) +
        format_.bytes((tile.group * filters_ + tile.filters.begin) * filter_stride_);
    std::byte* const panels = scratch + format_.bytes(tile_taps_ * kPitch);
    for (int64_t first = positions.begin; first < positions.end; first += kPositions) {
      const Range block = positions.piece(first, kPositions);
      write_patches_(x, tile.taps, block, scratch);
      for (int64_t at = first, length = 0; at < block.end; at += length) {
        length = std::min(run_ - at % run_, block.end - at);
        const int64_t offset = runs_.offset_of(at / run_) + at % run_ * pack.spec().source.row;
        pack({g + format_.bytes(offset), panels + format_.bytes((at - first) * pack.spec().pitch),
              length, tile.filters.size()});
      }
      multiply({scratch, panels, reinterpret_cast<std::byte*>(sums), pitch_, tile.taps.size(),
                tile.filters.size(), block.size(), first > positions.begin});
    }
  }

  // In whole lines, which the compiler makes vectors of.
  static void add(const float* __restrict from, float* __restrict to, int64_t count) {
    for (int64_t line = 0; line < count; line += kLine) {
      for (int64_t i = 0; i < kLine; ++i) to[line + i] += from[line + i];
    }
  }

  void write(const Tile& tile, Range rows, const float* sums, float* result) const {
    result += (tile.group * filters_ + tile.filters.begin) * taps_ + tile.taps.begin;
    for (int64_t first = rows.begin; first < rows.end; first += kLine) {
      const int64_t end = rows.piece(first, kLine).end;
      for (int64_t f = 0; f < tile.filters.size(); ++f) {
        for (int64_t t = first; t < end; ++t) result[f * taps_ + t] = sums[t * pitch_ + f];
      }
    }
  }

  Format format_;
  int64_t groups_, filters_, taps_, positions_;  // Filters and taps are those of one group.
  int64_t group_stride_, filter_stride_;         // In the input, and in the gradient.
  Layout runs_;
  int64_t run_ = 1;
  int64_t tile_taps_, pitch_, tiles_, part_, parts_;
  std::array<Kernels, 2> kernels_;  // The second is for the last taps.
  Packer write_patches_;
};

}  // namespace

std::unique_ptr<Product> make_conv_weights(Isa isa, const Layout& input, const Layout& g,
                                           const Numbers& result, const ConvSteps& options) {
  const Format format(isa, graph::DType::Float32);
  const Window window = window_of(input, dense(result), options);
  const int64_t filters = result[0] / options.groups;
  if (filters <= std::min(window[kChannels].tap_step, kMostCorrelatedFilters)) {
    return make_correlation(format, window, input.stride(0), g, options.groups);
  }
  return std::make_unique<ConvWeights>(format, window, input.strides[0], g, options.groups);
}

}  // namespace dy2st::kernels::cpu
