#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/row_by_row.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int kGroup = 8, kGroups = 4;  // A vector of the mask has so many groups of elements.

// For each byte, the numbers of its set bits.
constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, kGroup>, 1 << kGroup> table{};
  for (size_t byte = 0; byte < table.size(); ++byte) {
    size_t found = 0;
    for (uint8_t bit = 0; bit < kGroup; ++bit) {
      if ((byte >> bit & 1) != 0) table[byte][found++] = bit;
    }
  }
  return table;
}();

class NonZero final : public RowByRow<uint8_t> {
 public:
  using RowByRow::RowByRow;

 private:
  // It writes more positions than it keeps, since a branch would be mispredicted.
  [[gnu::target("avx2,popcnt")]] void fill(const uint8_t* mask, int64_t* positions,
                                           std::byte* /*scratch*/) const override {
    constexpr int kVector = kGroup * kGroups;
    const int64_t length = length_, stride = stride_, count = count_;
    int64_t found = 0, i = 0;
    for (; stride == 1 && i + kVector <= length && found < count; i += kVector) {
      const __m256i flags = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(mask + i));
      uint32_t bits = ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(flags, _mm256_setzero_si256()));
      if (bits == 0) continue;
      if (found + kVector > count) {
        for (; bits != 0 && found < count; bits &= bits - 1) {
          positions[found++] = i + std::countr_zero(bits);
        }
        continue;
      }
      for (int64_t first = i; first < i + kVector; first += kGroup, bits >>= kGroup) {
        const auto group = static_cast<uint8_t>(bits);
        for (int half = 0; half < kGroup; half += kGroup / 2) {
          const __m256i offsets = _mm256_cvtepu8_epi64(_mm_loadu_si32(&kSetBits[group][half]));
          _mm256_storeu_si256(reinterpret_cast<__m256i*>(positions + found + half),
                              _mm256_add_epi64(offsets, _mm256_set1_epi64x(first)));
        }
        found += std::popcount(group);
      }
    }
    for (; i < length && found < count; ++i) {
      positions[found] = i;
      found += mask[i * stride] != 0 ? 1 : 0;
    }
    std::fill(positions + found, positions + count, 0);
  }
};

}  // namespace

std::unique_ptr<Product> make_nonzero(const Layout& mask, int64_t count) {
  return std::make_unique<NonZero>(mask, count);
}

}  // namespace dy2st::kernels::cpu
