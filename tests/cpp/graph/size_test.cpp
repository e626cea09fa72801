#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/symbolic.h"

namespace dy2st::graph {
namespace {

struct Sizes : testing::Test, Symbolic {
  const Size s0 = entry(8), s1 = entry(8), s2 = entry(9);
};

TEST(Size, ConstantsNeedNoSymbolsAndActAsPythonsInts) {
  EXPECT_EQ((Size(-7) / 2).pin(), -4);
  EXPECT_EQ((Size(7) / -2).pin(), -4);
  EXPECT_EQ((Size(-7) % 2).pin(), 1);
  EXPECT_EQ((Size(7) % -2).pin(), -1);
  EXPECT_EQ((Size(7) / 0 + Size(7) % 0).pin(), 0);
  EXPECT_TRUE(expect(Size(3) < 4));
  EXPECT_THROW(Size(INT64_MAX) + 1, SizeOverflow);
  EXPECT_THROW(Size(Size::kLeast) - 1, SizeOverflow);
  EXPECT_THROW(Size{INT64_MIN}, SizeOverflow);
}

TEST_F(Sizes, HaveCanonicalForms) {
  EXPECT_EQ(print((s0 + 1) * 64 / 64 - 1), "s0");
  EXPECT_EQ(print(384 * s0 * s1 / (s1 * s0)), "384");
  EXPECT_EQ(print((s0 + 1) * (s0 - 1) - s1), "s0*s0-s1-1");
  EXPECT_EQ(print((s0 * s1 + s0) / (s1 + 1)), "s0");
  EXPECT_EQ(print((s0 * s1 - 1) / s1), "s0-1");
  EXPECT_EQ(print((64 * s0 + 5) % 64), "5");
  EXPECT_EQ(print(6 * s0 * s1 % s1), "0");
  EXPECT_EQ(print((2 * s0 + 1) / 4), "(s0/2)");
  EXPECT_EQ(print(((s0 - 1) / 2 + 1 - 1) / 2 + 1), "((s0+3)/4)");
  EXPECT_EQ(print(s0 * s1 / (s0 * s2)), "(s1/s2)");
  EXPECT_EQ(print(max(s0, 1) + min(s1, s1 + 1)), "s0+s1");
  EXPECT_EQ(print(min(512, s0) - min(s0, 512)), "0");
  EXPECT_EQ(assumed(), "");
}

TEST_F(Sizes, OrdinaryFactsAreProvable) {
  const Size i = inner(0, 0, s0 - 1), j = inner(0, 0, s1 - 1), n = inner(3, 0, {});
  const Size k = entry(-3, INT64_MIN, INT64_MAX);
  for (const Fact fact :
       {s0 * s1 >= s1, min(s0, 512) <= s0, min(s0, 512) >= 2, i < s0, i + 1 <= s0,
        i * s1 + j < s0 * s1, s0 / 2 < s0, s0 / s1 <= s0, k % 4 >= 0, k % s0 < s0, k % -3 <= 0,
        2 * s0 != 2 * s1 + 1, (s0 + 1) / 2 * 2 >= s0, max(n, 1) >= n, 3 * n <= 3 * s0 * max(n, 1),
        min(n, s0) + max(s0 - n, 0) >= min(n, s0), (s0 + 1) / 2 + s0 / 2 <= s0}) {
    EXPECT_TRUE(surely(fact)) << print(fact);
  }
  for (const Fact fact : {s0 == s1, s0 < s2, i > 0, n != 1, k * k > 0, n / n == 1}) {
    EXPECT_TRUE(possibly(fact) && !surely(fact)) << print(fact);
  }
  EXPECT_EQ((k % 4).bounds().most, 3);
  EXPECT_TRUE((s0 * 384).surely_fits());
  EXPECT_FALSE((s0 * s1).surely_fits());
  EXPECT_FALSE((k + 1).surely_fits());
  EXPECT_EQ(assumed(), "");
}

TEST_F(Sizes, WhatIsAssumedIsKnown) {
  const Size older = 64 * s1;
  EXPECT_TRUE(s0 == s1);
  EXPECT_TRUE(s1 + 1 == s2);
  EXPECT_FALSE(s2 > 512);
  EXPECT_TRUE(s0 % 2 == 0);
  const std::string guards = assumed();
  EXPECT_EQ(guards, "s0 == s1; s0+1 == s2; s0+1 <= 512; s0-2*(s0/2) == 0");
  EXPECT_EQ(print(resolved(s2 * s1)), "s0+s0*s0");
  EXPECT_EQ(print(older / s0), "64");
  EXPECT_EQ(print(min(s0, 512)), "s0");
  EXPECT_TRUE(s1 < 512 && s0 / 2 * 2 == s1 && s2 != s0);
  EXPECT_EQ(assumed(), guards);
  EXPECT_EQ(s2.pin(), 9);
  EXPECT_EQ(print(resolved(older)), "512");
}

TEST_F(Sizes, AnInnerSymbolIsCheckedAndNotGuarded) {
  const Size n = inner(1, 0, {});
  EXPECT_THROW(n.pin(), Undecided);
  EXPECT_FALSE(expect(n < 0));
  EXPECT_TRUE(expect(n > s0));
  EXPECT_TRUE(surely(n > 2));
  {
    const Symbols::Frozen frozen(symbols);
    EXPECT_FALSE(surely(n > 2));
    EXPECT_THROW(static_cast<void>(bool(s0 == 8)), InternalError);
  }
  EXPECT_TRUE(surely(n > 2));
  EXPECT_EQ(assumed(), "");
  EXPECT_EQ(run(as_value(graph, n), {4, 2, 2, 5}), Numbers{5});
  EXPECT_EQ(run(as_value(graph, n), {4, 2, 2, 4}), std::nullopt);
  EXPECT_TRUE(identical(as_size(as_value(graph, s0) * 2 + 1, 0), 2 * s0 + 1));
  EXPECT_TRUE(expect(n + s0 == n + s1));
  EXPECT_EQ(assumed(), "0 == -s0+s1");
}

TEST_F(Sizes, AnInnerSymbolMayBeHuge) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  const Size n = inner(1, {}, {});
  EXPECT_EQ(run(as_value(graph, n / -4), {2, 2, 2, kHuge}), Numbers{-0x1p60});
  EXPECT_TRUE(expect(4 * n <= s0));
  EXPECT_EQ(run(number(0), {4, 2, 2, 1}), Numbers{0});
  EXPECT_EQ(run(number(0), {4, 2, 2, kHuge}), std::nullopt);
}

TEST_F(Sizes, OverflowIsReported) {
  Evaluator evaluator;
  const size_t place = evaluator.add(s0 * s1 + 1);
  EXPECT_EQ(evaluator.add(1 + s1 * s0), place);
  evaluator.require(s2 < 10);
  std::vector<int64_t> words(evaluator.word_count());
  const auto succeeds = [&](std::vector<int64_t> values) {
    return evaluator.run(values.data(), words.data());
  };
  EXPECT_TRUE(succeeds({3, 4, 9}));
  EXPECT_EQ(words[place], 13);
  EXPECT_FALSE(succeeds({3, 4, 10}));
  EXPECT_FALSE(succeeds({kLargestSize, kLargestSize, 9}));
  EXPECT_THROW(evaluator.add(inner(0, 0, 1)), Undecided);
  EXPECT_THROW(entry(kLargestSize) * entry(kLargestSize), SizeOverflow);
  const auto scramble = [&] {
    Size x = s0;
    for (int i = 0; i < 1000; ++i) x = (x * 5 + 3) % s2;
  };
  EXPECT_THROW(scramble(), SizeOverflow);
}

// Random sizes, each beside its value at many points. A point is dropped once an assumption is
// false there, so whatever is concluded must be true at all the points that are left.
class Sampled : public Symbolic {
 public:
  explicit Sampled(unsigned seed) : random_(seed) {
    for (const int64_t least : {2, 2, 0, -6}) {
      Item item{{}, std::vector<int64_t>(kPoints)};
      for (int64_t& value : item.values) value = pick(least, 7);
      const bool is_wide = pick(0, 2) > 0;
      item.size = entry(item.values[0], is_wide && least < 0 ? INT64_MIN : least,
                        is_wide ? kLargestSize : 7);
      items_.push_back(item);
    }
    for (int i = 0; i < 2; ++i) {
      const Item most = items_[pick(0, 1)];
      Item item = most;
      for (int64_t& value : item.values) value = pick(0, value - 1);
      item.size = as_size(input(graph, DType::Int64, {}), item.values[0], 0, most.size - 1);
      items_.push_back(item);
    }
  }

  void add_size() {
    const Item a = any(), b = any();
    const int op = pick(0, 6);
    Item item = a;
    for (size_t p = 0; p < kPoints; ++p) {
      const int64_t x = a.values[p], y = b.values[p];
      const int64_t quotient = y == 0 ? 0 : std::floor(static_cast<long double>(x) / y);
      const int64_t results[] = {
          x + y,          x - y,         x * y, quotient, y == 0 ? 0 : x - quotient * y,
          std::min(x, y), std::max(x, y)};
      item.values[p] = results[op];
      if (std::abs(results[op]) > 1000) return;
    }
    const Size x = a.size, y = b.size;
    try {
      item.size = op == 0   ? x + y
                  : op == 1 ? x - y
                  : op == 2 ? x * y
                  : op == 3 ? x / y
                  : op == 4 ? x % y
                  : op == 5 ? min(x, y)
                            : max(x, y);
    } catch (const SizeOverflow&) {
      return;
    }
    items_.push_back(item);
    examine(item);
  }

  void examine_any() { examine(any()); }

  struct Tally {
    int proved, assumed, known_after;
  };
  void test_fact(bool is_assumed, Tally& tally) {
    const Item a = any(), b = any();
    const Fact fact{static_cast<Fact::Relation>(pick(0, 3)), a.size, b.size};
    const auto holds = [&](size_t p) {
      return Fact::holds(fact.relation, a.values[p], b.values[p]);
    };
    const bool is_sure = surely(fact);
    EXPECT_TRUE(!is_sure || std::ranges::all_of(points_, holds)) << print(fact);
    EXPECT_TRUE(possibly(fact) || std::ranges::none_of(points_, holds)) << print(fact);
    if (is_assumed) {
      const bool answer = fact;
      EXPECT_EQ(answer, holds(0)) << print(fact);
      std::erase_if(points_, [&](size_t p) { return holds(p) != answer; });
      ++tally.assumed;
      tally.known_after += surely(answer ? fact : negated(fact));
    }
    tally.proved += is_sure;
  }

 private:
  static constexpr size_t kPoints = 200;  // The first is at the hints.
  struct Item {
    Size size;
    std::vector<int64_t> values;
  };

  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  Item any() {
    const int64_t n = pick(-3, 6);
    if (pick(0, 3) == 0) return {n, std::vector<int64_t>(kPoints, n)};
    return items_[pick(0, std::ssize(items_) - 1)];
  }

  void examine(const Item& item) const {
    const auto [least, most] = item.size.bounds();
    EXPECT_EQ(item.size.hint(), item.values[0]) << item.size;
    for (const size_t p : points_) {
      ASSERT_TRUE(least <= item.values[p] && item.values[p] <= most) << item.size;
    }
    const Size size = resolved(item.size);
    EXPECT_EQ(size.hint(), item.values[0]) << item.size;
    if (!size.is_known_at_entry()) return;
    Evaluator evaluator;
    const size_t place = evaluator.add(size);
    for (const Fact& fact : symbols->assumptions()) evaluator.require(fact);
    std::vector<int64_t> words(evaluator.word_count());
    for (const size_t p : points_) {
      const int64_t values[] = {items_[0].values[p], items_[1].values[p], items_[2].values[p],
                                items_[3].values[p]};
      ASSERT_TRUE(evaluator.run(values, words.data()));
      ASSERT_EQ(words[place], item.values[p]) << item.size << " as " << size;
    }
  }

  std::mt19937 random_;
  std::vector<Item> items_;
  std::vector<size_t> points_ = [] {
    std::vector<size_t> all(kPoints);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }();
};

TEST(Size, AgreesWithIntegers) {
  Sampled::Tally tally{};
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Sampled sampled(seed);
    for (int step = 1; step <= 24; ++step) {
      sampled.add_size();
      sampled.examine_any();
      for (int i = 0; i < 3; ++i) sampled.test_fact(i == 0 && step % (2 + seed % 7) == 0, tally);
    }
  }
  EXPECT_GT(tally.proved, 1000);
  EXPECT_GT(tally.known_after, 0.99 * tally.assumed);
}

}  // namespace
}  // namespace dy2st::graph
