// ArgSort. Each element becomes one integer, its rank above its position. No two of those are
// equal, so any way of sorting them is stable.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/row_by_row.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kMostCounted = 128;  // Up to here, an entry's place is found by counting.
constexpr int kWidestDigit = 11;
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

[[gnu::target("avx2")]] void sort_by_counting(const int64_t* entries, int64_t* sorted,
                                              int64_t size) {
  constexpr int kTogether = 8;
  for (int64_t first = 0; first < size; first += kTogether) {
    int64_t own[kTogether], places[kTogether] = {};
    for (int i = 0; i < kTogether; ++i) own[i] = entries[std::min(first + i, size - 1)];
    for (int64_t j = 0; j < size; ++j) {
#pragma GCC unroll 2
      for (int half = 0; half < kTogether; half += kTogether / 2) {
#pragma omp simd
        for (int i = half; i < half + kTogether / 2; ++i) places[i] += entries[j] < own[i];
      }
    }
    for (int i = 0; i < kTogether; ++i) sorted[places[i]] = own[i];
  }
}

// Sorts by `bits` bits from `lowest` on. Returns whichever of the arrays ends up with the result.
int64_t* sort_by_radix(int64_t* entries, int64_t* spare, int64_t size, int lowest, int bits) {
  const int widest = std::min<int>(std::bit_width<uint64_t>(size), kWidestDigit);
  const int passes = (bits + widest - 1) / widest, width = (bits + passes - 1) / passes;
  const int64_t mask = (int64_t{1} << width) - 1;
  std::array<int64_t, 1 << kWidestDigit> places, counts;
  std::fill_n(counts.begin(), mask + 1, 0);
  for (int64_t i = 0; i < size; ++i) ++counts[entries[i] >> lowest & mask];
  for (int pass = 1; pass <= passes; ++pass, lowest += width) {
    int64_t total = 0;
    for (int64_t digit = 0; digit <= mask; ++digit) {
      places[digit] = total;
      total += std::exchange(counts[digit], 0);
    }
    for (int64_t i = 0; i < size; ++i) {
      const int64_t entry = entries[i], digits = entry >> lowest;
      spare[places[digits & mask]++] = entry;
      if (pass < passes) ++counts[digits >> width & mask];
    }
    std::swap(entries, spare);
  }
  return entries;
}

// `Entry` serves to pick the best few. It has a half for the rank and a half for the position.
template <class Element, class Entry>
class ArgSort final : public RowByRow<Element> {
 public:
  ArgSort(const Layout& operand, int64_t count, bool descending)
      : RowByRow<Element>(operand, count),
        flip_(descending ? ~Rank<Element>{0} : 0),
        room_(std::min(this->length_, 2 * count + kSpareCandidates)) {}

  size_t own_bytes() const override {
    if (this->count_ == this->length_) return room_ * sizeof(int64_t);
    return 2 * room_ * (sizeof(Entry) + sizeof(int64_t));
  }

 private:
  static constexpr int kHalf = 4 * sizeof(Entry);
  static constexpr int kSpareBits = std::is_floating_point_v<Element> ? 13 : 6;

  static Entry entry(Rank<Element> rank, int64_t position) {
    return Entry{rank} << kHalf | static_cast<Entry>(position);
  }

  static int64_t position_of(Entry entry) { return static_cast<int64_t>(entry << kHalf >> kHalf); }

  void fill(const Element* row, int64_t* positions, std::byte* scratch) const override {
    const int64_t count = this->count_;
    auto* const spare = reinterpret_cast<int64_t*>(scratch);
    if (count == this->length_) {
      std::iota(positions, positions + count, 0);
      return order(row, positions, spare, count);
    }
    int64_t* const candidates = spare + room_;
    auto* const entries = reinterpret_cast<Entry*>(candidates + room_);
    if (count <= kMostInserted && 4 * count <= this->length_) {
      insert(row, entries);
      std::transform(entries, entries + count, positions, position_of);
      return;
    }
    const int64_t kept = gather(row, entries);
    std::transform(entries, entries + kept, candidates, position_of);
    order(row, candidates, spare, kept);
    std::copy_n(candidates, count, positions);
  }

  // Keeps the first `count_` sorted as it goes. Most elements fail one comparison with the last.
  void insert(const Element* row, Entry* best) const {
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

  // Sorts rising positions. The leading bits of the ranks tell most elements apart, so it goes by
  // those, and then again through each run that they leave tied.
  void order(const Element* row, int64_t* positions, int64_t* spare, int64_t size) const {
    const int64_t stride = this->stride_;
    const Rank<Element> flip = flip_;
    auto* const ranks = reinterpret_cast<uint64_t*>(spare);
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t rank = ranks[i] = rank_of(row[positions[i] * stride]) ^ flip;
      least = std::min(least, rank);
      most = std::max(most, rank);
    }
    if (least == most) return;

    const int low_bits = std::bit_width<uint64_t>(this->length_ - 1);
    const int spread = std::bit_width(most - least);
    int bits = std::min(spread, 63 - low_bits);
    if (size > kMostCounted)
      bits = std::min<int>(bits, std::bit_width<uint64_t>(size) + kSpareBits);
    for (int64_t i = 0; i < size; ++i) {
      positions[i] |= static_cast<int64_t>((ranks[i] - least) >> (spread - bits) << low_bits);
    }
    const int64_t* sorted = spare;
    if (size > kMostCounted) {
      sorted = sort_by_radix(positions, spare, size, low_bits, bits);
    } else {
      sort_by_counting(positions, spare, size);
    }

    const int64_t low_mask = (int64_t{1} << low_bits) - 1;
    for (int64_t first = 0, end = 0; first < size; first = end) {
      const int64_t highest = bits < spread ? sorted[first] | low_mask : INT64_MAX;
      for (; end < size && sorted[end] <= highest; ++end) positions[end] = sorted[end] & low_mask;
      if (bits < spread && end - first > 1)
        order(row, positions + first, spare + first, end - first);
    }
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
