#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "products/harness.h"

namespace dy2st::kernels::cpu {
namespace {

// Runs it on two rows whose elements are `step` apart.
template <class Element>
Numbers positions(Problem problem, const std::vector<Element>& values, int64_t step,
                  int64_t count) {
  const int64_t length = std::ssize(values) / 2;
  const GuardedBuffer operand(values.size() * step * sizeof(Element));
  const GuardedBuffer result(2 * count * sizeof(int64_t));
  for (size_t i = 0; i < values.size(); ++i) {
    reinterpret_cast<Element*>(operand.data())[i * step] = values[i];
  }
  problem.operands = {{{2, length}, {length * step, step}}};
  problem.result = dense({2, count});
  run(*make_product(Isa::Avx2, problem), {operand.data()}, result.data(), {}, 1 + count % 3);
  const auto* const first = reinterpret_cast<const int64_t*>(result.data());
  return {first, first + 2 * count};
}

template <class Element>
std::vector<Element> values_to_sort(Random& random, int64_t size) {
  using Limits = std::numeric_limits<Element>;
  const Element odd[] = {Limits::quiet_NaN(),  -Limits::quiet_NaN(), Limits::infinity(),
                         -Limits::infinity(),  Limits::lowest(),     Limits::max(),
                         Limits::denorm_min(), Element{0},           -Element{0}};
  const int64_t spread = random.size_up_to(1'000'000'000),
                slope = random.between(-1, 1) * random.between(0, 1);
  const int rarity = random.size_up_to(1000);
  std::vector<Element> values(size);
  for (int64_t i = 0; i < size; ++i) {
    const auto usual = static_cast<Element>(random.between(-spread, spread) + 3 * slope * i) / 3;
    values[i] = random.one_in(rarity) ? odd[random.between(0, std::ssize(odd) - 1)] : usual;
  }
  return values;
}

template <class Element>
void check_sorting(DType dtype) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const int64_t length = random.size_up_to(3000) - 1;
    const int64_t count = random.one_in(2) ? length : random.size_up_to(length + 1) - 1;
    const bool descending = random.one_in(2);
    const std::vector<Element> values = values_to_sort<Element>(random, 2 * length);
    Numbers expected;
    for (const Element* row : {values.data(), values.data() + length}) {
      Numbers order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int64_t i, int64_t j) {
        const Element x = row[descending ? j : i], y = row[descending ? i : j];
        if (x == y || (std::isnan(x) && std::isnan(y))) return i < j;
        return x < y || std::isnan(y);
      });
      expected.insert(expected.end(), order.begin(), order.begin() + count);
    }
    const Problem problem{.op = graph::Op::ArgSort, .dtype = dtype, .option = descending};
    ASSERT_EQ(positions(problem, values, random.between(1, 2), count), expected) << "seed " << seed;
  }
}

TEST(ArgSort, IsStableInEveryDTypeAndForAnyCount) {
  check_sorting<float>(DType::Float32);
  check_sorting<double>(DType::Float64);
  check_sorting<int32_t>(DType::Int32);
  check_sorting<int64_t>(DType::Int64);
}

TEST(ArgSort, PutsFalseFirst) {
  const std::vector<uint8_t> rows = {1, 0, 1, 0, 0, 0, 1, 0};
  EXPECT_EQ(positions({graph::Op::ArgSort, DType::Bool}, rows, 1, 3), (Numbers{1, 3, 0, 0, 1, 3}));
}

TEST(NonZero, WritesExactlyItsCount) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const int64_t length = random.size_up_to(300) - 1, count = random.size_up_to(length + 3) - 1;
    const int rarity = random.size_up_to(30);
    std::vector<uint8_t> mask(2 * length);
    Numbers expected;
    for (int64_t row = 0; row < 2; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        mask[row * length + i] = random.one_in(rarity);
        if (mask[row * length + i] != 0) expected.push_back(i);
      }
      expected.resize((row + 1) * count);
    }
    const Problem problem{graph::Op::NonZero, DType::Bool};
    ASSERT_EQ(positions(problem, mask, random.between(1, 2), count), expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace dy2st::kernels::cpu
