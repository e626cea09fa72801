// Picks the method for a convolution. The usual one is a matrix product: the filters, read where
// they lie, times the image's patches.
#include <algorithm>
#include <numeric>
#include <optional>

#include "kernels/cpu/products/direct_conv.h"
#include "kernels/cpu/products/gemm.h"
#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/onednn.h"
#include "kernels/cpu/products/patches.h"
#include "kernels/cpu/products/shares.h"
#include "kernels/cpu/products/side_by_side.h"

namespace dy2st::kernels::cpu {
namespace {

// Numbers the taps in the order that a filter lies in memory, be it channels first or last.
// Returns the stride between them, if they are evenly spaced.
std::optional<int64_t> order_taps(Window& window, const Layout& weight) {
  std::vector<size_t> axes(weight.shape.size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  std::ranges::sort(axes, {}, [&](size_t a) { return std::abs(weight.strides[a]); });
  int64_t taps = 1, stride = 1;
  for (const size_t a : axes) {
    window[window_axis(a, weight.shape.size())].tap_step = taps;
    if (weight.shape[a] == 1) continue;
    if (taps == 1) stride = weight.strides[a];
    if (weight.strides[a] != stride * taps) return std::nullopt;
    taps *= weight.shape[a];
  }
  return stride;
}

// The stride between positions, when the patches are the image itself.
std::optional<int64_t> pointwise_stride(const Window& window) {
  int64_t positions = 1, stride = 1;
  for (size_t a = window.size() - 1; a > 0; --a) {
    const WindowAxis& axis = window[a];
    if (axis.taps != 1 || axis.stride != 1 || axis.padding != 0 || axis.overhang != 0)
      return std::nullopt;
    if (axis.size == 1) continue;
    if (positions == 1) stride = axis.memory_stride;
    if (axis.memory_stride != stride * positions) return std::nullopt;
    positions *= axis.size;
  }
  return stride;
}

// For filters whose taps are not evenly spaced, as after slicing or flipping one axis.
class WithDenseWeight final : public Product {
 public:
  WithDenseWeight(Isa isa, const Layout& input, const Layout& weight, const ConvSteps& options)
      : weight_(weight),
        count_(product_of(weight.shape)),
        dense_(make_conv(isa, input, {weight.shape, dense_strides(weight.shape)}, options)) {}

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    auto* const copy = reinterpret_cast<float*>(worker.shared + dense_bytes());
    const bool is_alone = starts_threads();
    const Range mine = is_alone ? Range{0, count_} : share(count_, worker);
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      copy[i] = static_cast<const float*>(operands[1])[weight_.offset_of(i)];
    }
    if (!is_alone) worker.barrier();
    const void* const dense_operands[] = {operands[0], copy};
    dense_->run(dense_operands, result, epilogue, worker);
  }

  size_t shared_bytes() const override { return dense_bytes() + count_ * sizeof(float); }
  size_t own_bytes() const override { return dense_->own_bytes(); }
  bool starts_threads() const override { return dense_->starts_threads(); }

 private:
  size_t dense_bytes() const { return round_up(dense_->shared_bytes(), kCacheLine); }

  Layout weight_;
  int64_t count_;
  std::unique_ptr<Product> dense_;
};

bool is_row_major(const Layout& operand) {
  const Numbers dense = dense_strides(operand.shape);
  for (size_t a = 0; a < dense.size(); ++a) {
    if (operand.shape[a] != 1 && operand.strides[a] != dense[a]) return false;
  }
  return true;
}

// oneDNN skips the taps that fall on padding, so it wins where a wide window meets small images,
// if the batch pays for reordering the weights. It would need a primitive for each open size.
bool suits_onednn(Format format, const Layout& input, const Layout& weight, int64_t positions) {
  const bool is_wide = product_of(std::span(weight.shape).subspan(2)) > 9;
  return !input.is_open() && !weight.is_open() && input.shape[0] >= 32 && is_wide &&
         positions <= 2 * format.lanes() && weight.shape[1] >= format.lanes() &&
         is_row_major(input) && is_row_major(weight);
}

// The arithmetic has to outweigh reordering each operand, and the result.
bool suits_bfloat16(const Layout& input, const Layout& weight, const Numbers& result) {
  const int64_t filters = weight.shape[0], taps = product_of(weight.shape) / filters;
  const int64_t results = product_of(result);
  return !input.is_open() && !weight.is_open() && weight.shape[1] >= 16 && taps >= 256 &&
         results / filters >= 128 && repays_bfloat16(results, taps);
}

// Whether images should be multiplied side by side. That costs nothing if their patches are copied
// anyway. An image that could be read in place must waste lanes, and have the work to pay for it.
bool suits_side_by_side(Format format, int64_t filters, int64_t taps, int64_t positions,
                        bool is_pointwise) {
  if (!is_pointwise) return positions < 16 * format.lanes();
  const bool wastes_lanes = 5 * positions < 4 * round_up(positions, format.lanes());
  return wastes_lanes && std::min(filters, taps) >= 64;
}

}  // namespace

std::unique_ptr<Product> make_conv(Isa isa, const Layout& input, const Layout& weight,
                                   const ConvSteps& options, bool in_bfloat16) {
  const Format format(isa, graph::DType::Float32);
  Window window = window_of(input, weight, options);
  const int64_t images = input.shape[0], groups = options.groups;
  const int64_t filters = weight.shape[0] / groups, channel_stride = input.strides[1];
  const std::optional<int64_t> position_stride = pointwise_stride(window);
  if (filters <= kMostDirectFilters && !position_stride) {
    const FilterGroup group{format, window, static_cast<int>(filters), weight.strides[0]};
    return make_direct_conv(group, images, input.strides[0], groups);
  }

  Numbers result = {images, weight.shape[0]};
  for (size_t a = 2; a < input.shape.size(); ++a) {
    result.push_back(window[window_axis(a, input.shape.size())].outputs());
  }
  const int64_t positions = product_of(result) / images / weight.shape[0];
  if (options.overhang.empty() && in_bfloat16 && suits_bfloat16(input, weight, result)) {
    if (auto product = make_onednn_conv(isa, input, weight, result, options, true)) return product;
  }
  if (options.overhang.empty() && suits_onednn(format, input, weight, positions)) {
    if (auto product = make_onednn_conv(isa, input, weight, result, options, false)) return product;
  }

  const std::optional<int64_t> tap_stride = order_taps(window, weight);
  if (!tap_stride) return std::make_unique<WithDenseWeight>(isa, input, weight, options);
  const int64_t taps = product_of(weight.shape) / weight.shape[0];
  Layout filter_rows{{images, groups, filters, taps},
                     {0, filters * weight.strides[0], weight.strides[0], *tap_stride}};
  Layout matrix{{images, groups, taps, positions},
                {input.strides[0], weight.shape[1] * channel_stride, channel_stride,
                 position_stride.value_or(0)}};
  // With only the batch open, the kernels are mostly those of a constant one.
  const bool image_is_open = (input.open_sizes | input.open_strides) > Layout::bit(0);
  matrix.open_sizes = image_is_open ? Layout::bit(3) : 0;
  matrix.open_strides = image_is_open ? ~uint64_t{0} : input.open_strides;
  const bool side_by_side = images > 1 && suits_side_by_side(format, filters, taps, positions,
                                                             position_stride.has_value());
  if (side_by_side) {
    filter_rows.shape[0] = matrix.shape[0] = 1;
    matrix.shape[3] *= images;
    if (input.open_sizes != 0) matrix.open_sizes = Layout::bit(3);
  }
  Gemm gemm{format, Matrices(filter_rows), Matrices(matrix), weight.shape[0], 1};
  if (groups == 1) {
    gemm.a.batch.drop_last();
    gemm.b.batch.drop_last();
  }
  if (position_stride && !side_by_side) return make_gemm(gemm);
  const ImplicitMatrix implicit = patches(window, input.strides[0]);
  std::unique_ptr<Product> product = make_gemm(gemm, &implicit);
  if (!side_by_side) return product;
  return split_into_images(std::move(product), weight.shape[0], positions);
}

}  // namespace dy2st::kernels::cpu
