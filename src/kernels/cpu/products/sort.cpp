// ArgSort. Each element becomes one unsigned integer, its rank above its position. No two of those
// are equal, so any way of sorting them is stable.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/row_by_row.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kMostCounted = 36;    // Up to here, an entry's place is found by counting.
constexpr int64_t kLeastForRadix = 24;  // For each byte of the rank.
constexpr int64_t kMostInserted = 16;
constexpr int64_t kSpareCandidates = 64;

template <class Element>
using Rank = std::conditional_t<sizeof(Element) <= 4, uint32_t, uint64_t>;

// Orders as the elements do, with NaN the greatest and the two zeros equal.
template <class Element>
Rank<Element> rank_of(Element x) {
  using Bits = Rank<Element>;
  constexpr int kTop = std::numeric_limits<Bits>::digits - 1;
  constexpr Bits kSign = Bits{1} << kTop;
  if constexpr (std::is_same_v<Element, uint8_t>) {
    return x != 0 ? 1 : 0;
  } else if constexpr (std::is_integral_v<Element>) {
    return static_cast<Bits>(x) ^ kSign;
  } else {
    const auto bits = std::bit_cast<Bits>(x);
    const Bits size = bits & ~kSign, negative = -(bits >> kTop);
    const bool is_nan = size > std::bit_cast<Bits>(std::numeric_limits<Element>::infinity());
    return is_nan ? ~Bits{0} : kSign + ((size ^ negative) - negative);
  }
}

// `Entry` has a half for the rank and a half for the position.
template <class Element, class Entry>
class ArgSort final : public RowByRow<Element> {
 public:
  ArgSort(const Layout& operand, int64_t count, bool descending)
      : RowByRow<Element>(operand, count),
        flip_(descending ? ~Rank<Element>{0} : 0),
        room_(std::min(this->length_, 2 * count + kSpareCandidates)) {}

  size_t own_bytes() const override { return 2 * room_ * sizeof(Entry); }

 private:
  static constexpr int kHalf = 4 * sizeof(Entry), kRankBytes = sizeof(Element);

  static Entry entry(Rank<Element> rank, int64_t position) {
    return Entry{rank} << kHalf | static_cast<Entry>(position);
  }

  void fill(const Element* row, int64_t* positions, std::byte* scratch) const override {
    auto* const entries = reinterpret_cast<Entry*>(scratch);
    const bool wants_few = this->count_ <= kMostInserted && 4 * this->count_ <= this->length_;
    const Entry* const sorted =
        wants_few ? insert(row, entries) : sort(entries, entries + room_, gather(row, entries));
    for (int64_t i = 0; i < this->count_; ++i) {
      positions[i] = static_cast<int64_t>(sorted[i] << kHalf >> kHalf);
    }
  }

  // Keeps the first `count_` sorted as it goes. Most elements fail one comparison with the last.
  const Entry* insert(const Element* row, Entry* best) const {
    const int64_t length = this->length_, stride = this->stride_, last = this->count_ - 1;
    const Rank<Element> flip = flip_;
    std::fill_n(best, last + 1, ~Entry{0});
    for (int64_t i = 0; i < length; ++i) {
      Entry next = entry(rank_of(row[i * stride]) ^ flip, i);
      if (next > best[last]) continue;
      for (int64_t j = 0; j <= last; ++j) {
        const Entry held = best[j];
        best[j] = std::min(held, next);
        next = std::max(held, next);
      }
    }
    return best;
  }

  // Returns how many entries it kept, in order of position. Whenever they fill their room, those
  // that cannot be among the first `count_` are dropped, and the bar for the later ones rises.
  int64_t gather(const Element* row, Entry* entries) const {
    const int64_t length = this->length_, stride = this->stride_, count = this->count_;
    const Rank<Element> flip = flip_;
    const auto rank = [=](int64_t i) { return rank_of(row[i * stride]) ^ flip; };
    int64_t kept = room_;
    for (int64_t i = 0; i < kept; ++i) entries[i] = entry(rank(i), i);
    for (int64_t i = room_; i < length;) {
      Entry* const copy = entries + room_;
      std::copy_n(entries, kept, copy);
      std::nth_element(copy, copy + count - 1, copy + kept);
      const Entry last = copy[count - 1];
      kept = std::remove_if(entries, entries + kept, [=](Entry e) { return e > last; }) - entries;
      const auto bar = static_cast<Rank<Element>>(last >> kHalf);
      for (const int64_t room = room_; i < length; ++i) {
        if (rank(i) >= bar) [[likely]]
          continue;
        if (kept == room) break;
        entries[kept++] = entry(rank(i), i);
      }
    }
    return kept;
  }

  // Returns whichever of the two arrays ends up with the result.
  static const Entry* sort(Entry* entries, Entry* spare, int64_t size) {
    if (size <= kMostCounted) {
      for (int64_t i = 0; i < size; ++i) {
        int64_t place = 0;
        for (int64_t j = 0; j < size; ++j) place += entries[j] < entries[i];
        spare[place] = entries[i];
      }
      return spare;
    }
    if (size < kLeastForRadix * kRankBytes) {
      std::sort(entries, entries + size);
      return entries;
    }
    return sort_by_radix(entries, spare, size);
  }

  static const Entry* sort_by_radix(Entry* entries, Entry* spare, int64_t size) {
    const auto digit = [](Entry e, int byte) {
      return static_cast<uint8_t>(e >> (kHalf + 8 * byte));
    };
    std::array<std::array<int64_t, 256>, kRankBytes> counts{};
    for (int64_t i = 0; i < size; ++i) {
#pragma GCC unroll 8
      for (int byte = 0; byte < kRankBytes; ++byte) ++counts[byte][digit(entries[i], byte)];
    }
    for (int byte = 0; byte < kRankBytes; ++byte) {
      std::array<int64_t, 256>& next = counts[byte];
      if (next[digit(entries[0], byte)] == size) continue;  // They all agree in it.
      int64_t total = 0;
      for (int64_t& place : next) total += std::exchange(place, total);
      for (int64_t i = 0; i < size; ++i) spare[next[digit(entries[i], byte)]++] = entries[i];
      std::swap(entries, spare);
    }
    return entries;
  }

  Rank<Element> flip_;
  int64_t room_;
};

template <class Element>
std::unique_ptr<Product> make_for(const Layout& operand, int64_t count, bool descending) {
  if constexpr (sizeof(Element) <= 4) {
    if (operand.shape.back() <= std::numeric_limits<uint32_t>::max()) {
      return std::make_unique<ArgSort<Element, uint64_t>>(operand, count, descending);
    }
  }
  return std::make_unique<ArgSort<Element, __uint128_t>>(operand, count, descending);
}

}  // namespace

std::unique_ptr<Product> make_argsort(graph::DType dtype, const Layout& operand, int64_t count,
                                      bool descending) {
  switch (dtype) {
    case graph::DType::Int32: return make_for<int32_t>(operand, count, descending);
    case graph::DType::Int64: return make_for<int64_t>(operand, count, descending);
    case graph::DType::Float32: return make_for<float>(operand, count, descending);
    case graph::DType::Float64: return make_for<double>(operand, count, descending);
    default: return make_for<uint8_t>(operand, count, descending);
  }
}

}  // namespace dy2st::kernels::cpu
