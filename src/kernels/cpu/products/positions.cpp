// The steps that only look for positions.
#include <algorithm>
#include <cstring>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/row_by_row.h"

namespace dy2st::kernels::cpu {
namespace {

class NonZero final : public RowByRow<uint8_t> {
 public:
  using RowByRow::RowByRow;

 private:
  void fill(const uint8_t* mask, int64_t* positions, std::byte* /*scratch*/) const override {
    constexpr int kWord = sizeof(uint64_t);
    const int64_t length = length_, stride = stride_, count = count_;
    int64_t found = 0, i = 0;
    // Every position is written, and only a true one stays, since a branch would be mispredicted.
    const auto visit = [&](int64_t position, bool is_true) {
      positions[found] = position;
      found += is_true;
    };
    for (; stride == 1 && i + kWord <= length && found + kWord <= count; i += kWord) {
      uint64_t word = 0;
      std::memcpy(&word, mask + i, kWord);
      if (word == 0) continue;
#pragma GCC unroll 8
      for (int j = 0; j < kWord; ++j) visit(i + j, mask[i + j] != 0);
    }
    for (; i < length && found < count; ++i) visit(i, mask[i * stride] != 0);
    std::fill(positions + found, positions + count, 0);
  }
};

class LastPositions final : public RowByRow<int64_t> {
 public:
  using RowByRow::RowByRow;

 private:
  void fill(const int64_t* indices, int64_t* positions, std::byte* /*scratch*/) const override {
    const int64_t length = length_, stride = stride_, count = count_;
    std::fill_n(positions, count, -1);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t index = indices[i * stride];
      if (index >= 0 && index < count) positions[index] = i;
    }
  }
};

}  // namespace

std::unique_ptr<Product> make_last_positions(const Layout& indices, int64_t count) {
  return std::make_unique<LastPositions>(indices, count);
}

std::unique_ptr<Product> make_nonzero(const Layout& mask, int64_t count) {
  return std::make_unique<NonZero>(mask, count);
}

}  // namespace dy2st::kernels::cpu
