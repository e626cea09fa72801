// Search, by bisection. It looks where std::lower_bound would, sorted or not.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

template <class Element, bool kIsRight>
class Search final : public Product {
 public:
  Search(Layout sorted, Layout values)
      : length_(sorted.shape.back()),
        stride_(sorted.strides.back()),
        count_(values.shape.back()),
        value_stride_(values.strides.back()),
        sorted_(std::move(sorted)),
        values_(std::move(values)) {
    sorted_.drop_last();
    values_.drop_last();
  }

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const Range mine = share(product_of(values_.shape) * count_, worker);
    for (int64_t at = mine.begin; at < mine.end;) {
      const int64_t row = at / count_, end = std::min(mine.end, (row + 1) * count_);
      const Element* const sorted =
          static_cast<const Element*>(operands[0]) + sorted_.offset_of(row);
      const Element* const values =
          static_cast<const Element*>(operands[1]) + values_.offset_of(row);
      const auto value = [&] { return values + (at - row * count_) * value_stride_; };
      auto* const places = static_cast<int64_t*>(result);
      for (; at + kTogether <= end; at += kTogether) find<kTogether>(sorted, value(), places + at);
      for (; at < end; ++at) find<1>(sorted, value(), places + at);
    }
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return 0; }

 private:
  static constexpr int kTogether = 8;  // Their loads wait side by side.

  static bool comes_before(Element x, Element value) {
    if constexpr (kIsRight) return (x <= value) | std::isnan(value);
    return !(x >= value) & !std::isnan(x);
  }

  template <int kCount>
  void find(const Element* sorted, const Element* values, int64_t* places) const {
    const int64_t stride = stride_, last = length_ - 1;
    int64_t low[kCount] = {}, high[kCount];
    Element wanted[kCount];
    for (int j = 0; j < kCount; ++j) {
      high[j] = length_;
      wanted[j] = values[j * value_stride_];
    }
    for (int64_t longest = length_; longest > 0; longest /= 2) {
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) {
        // Masks, since a branch would be mispredicted half of the time.
        const int64_t middle = (low[j] + high[j]) >> 1;
        const bool is_before = comes_before(sorted[std::min(middle, last) * stride], wanted[j]);
        const int64_t goes_up = -static_cast<int64_t>(is_before & (middle < high[j]));
        low[j] += (middle + 1 - low[j]) & goes_up;
        high[j] = middle + ((high[j] - middle) & goes_up);
      }
    }
    std::copy_n(low, kCount, places);
  }

  const int64_t length_, stride_, count_, value_stride_;
  Layout sorted_, values_;  // Their leading axes.
};

template <class Element>
std::unique_ptr<Product> make_for(const Layout& sorted, const Layout& values, bool is_right) {
  if (is_right) return std::make_unique<Search<Element, true>>(sorted, values);
  return std::make_unique<Search<Element, false>>(sorted, values);
}

}  // namespace

std::unique_ptr<Product> make_search(graph::DType dtype, const Layout& sorted, const Layout& values,
                                     bool is_right) {
  switch (dtype) {
    case graph::DType::Int32: return make_for<int32_t>(sorted, values, is_right);
    case graph::DType::Int64: return make_for<int64_t>(sorted, values, is_right);
    case graph::DType::Float32: return make_for<float>(sorted, values, is_right);
    case graph::DType::Float64: return make_for<double>(sorted, values, is_right);
    default: throw graph::InternalError("a Search has a narrow dtype");
  }
}

}  // namespace dy2st::kernels::cpu
