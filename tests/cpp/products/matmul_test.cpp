#include <gtest/gtest.h>

#include <cmath>

#include "products/harness.h"

namespace dy2st::kernels::cpu {
namespace {

Case matmul_case(Random& random, DType dtype, const Layout& a, const Layout& b) {
  const int64_t rows = a.shape.end()[-2], depth = a.shape.back(), columns = b.shape.back();
  // Sums of unit normals are about sqrt(depth), but larger where a stride of 0 repeats a term.
  const bool repeats = a.strides.back() == 0 && b.strides.end()[-2] == 0;
  const double size = repeats ? 10.0 * depth : std::sqrt(depth);
  const double tolerance = 8 * size * std::sqrt(std::min<int64_t>(depth, 512));
  return {{random.normal(dtype, a), random.normal(dtype, b)},
          [](auto inputs) { return matmul(inputs[0], inputs[1]); },
          {graph::Op::MatMul, dtype},
          tolerance,
          {product_of(std::span(a.shape).first(a.shape.size() - 2)), rows, columns}};
}

Layout transposed(int64_t rows, int64_t columns) { return {{rows, columns}, {1, rows}}; }

TEST(MatMul, RandomShapesAndStrides) {
  Families families = Families::partly_open();
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Random random(seed);
    Numbers batch(random.between(0, 2));
    for (int64_t& size : batch) size = random.between(1, 3);
    int64_t rows = 0, columns = 0, depth = 0;
    do {
      rows = random.size_up_to(200);
      columns = random.size_up_to(700);
      depth = random.size_up_to(1500);
    } while (product_of(batch) * rows * columns * depth > 1'000'000);
    const auto matrices = [&](int64_t m, int64_t n) {
      Numbers shape = batch;
      shape.insert(shape.end(), {m, n});
      return random.layout(shape);
    };
    const Layout a = matrices(rows, depth);
    Layout b = matrices(depth, columns);
    if (random.one_in(2)) std::fill_n(b.strides.begin(), batch.size(), 0);
    const DType dtype = random.one_in(3) ? DType::Float64 : DType::Float32;
    expect_matches_reference(matmul_case(random, dtype, a, b), seed % 3 == 0 ? &families : nullptr);
  }
}

// Few kernels serve these, so one that had a size or a stride built in would meet another.
TEST(MatMul, OneFamilyServesEverySize) {
  Families families = Families::all_open();
  Random random(4);
  const auto size = [&](int64_t most) { return random.one_in(12) ? 0 : random.size_up_to(most); };
  for (int i = 0; i < 400 && !HasFailure(); ++i) {
    const int64_t batch = size(3), rows = size(8), depth = size(40), columns = size(40);
    const Layout a = random.layout({batch, rows, depth}),
                 b = random.layout({batch, depth, columns});
    expect_matches_reference(matmul_case(random, DType::Float32, a, b), &families, 2);
  }
  for (int64_t more = 0; more < 6 && !HasFailure(); ++more) {
    const int64_t rows = more % 2 == 0 ? 1 : 30, depth = 140 + 16 * more,
                  columns = 256 + 32 * more - 5;
    for (const Layout& b : {dense({depth, columns}), transposed(depth, columns)}) {
      expect_matches_reference(matmul_case(random, DType::Float32, transposed(rows, depth), b),
                               &families, 2);
    }
  }
}

TEST(MatMul, TheKernelsOfALinearAreFew) {
  for (const Isa isa : isas()) {
    Families families = Families::all_open();
    for (int64_t rows = 0; rows < 1500; ++rows) {
      families.product(isa, {graph::Op::MatMul,
                             DType::Float32,
                             {dense({rows, 384}), transposed(384, 1536)},
                             dense({rows, 1536})});
    }
    EXPECT_GT(families.kernel_count(), 0);
    EXPECT_LT(families.kernel_count(), 40);
  }
}

TEST(MatMul, SmallShapesInEveryLayout) {
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Random random(seed);
    const int64_t most = seed % 2 == 0 ? 5 : 100, outer = random.size_up_to(2);
    const int64_t inner = random.size_up_to(most > 5 ? 1 : 100),
                  rows = random.size_up_to(std::min<int64_t>(most, 14));
    const int64_t depth = random.size_up_to(most), columns = random.size_up_to(most);
    const Layout a = random.layout({outer, inner, rows, depth});
    const Layout b = random.layout({outer, inner, depth, columns});
    const DType dtype = random.one_in(2) ? DType::Float64 : DType::Float32;
    expect_matches_reference(matmul_case(random, dtype, a, b), nullptr, 2);
  }
}

TEST(MatMul, SeveralBlocksOfEveryLoop) {
  Random random(1);
  for (const auto& [a, b] :
       std::vector<std::pair<Layout, Layout>>{{dense({133, 530}), transposed(530, 150)},
                                              {transposed(40, 520), dense({520, 270})},
                                              {{{101, 530}, {1, 1024}}, dense({530, 70})},
                                              {dense({50, 600}), dense({600, 196})},
                                              {dense({2100, 520}), dense({520, 17})},
                                              {dense({9, 1700}), transposed(1700, 300)},
                                              {dense({7, 70}), dense({70, 9000})},
                                              {dense({300, 900}), transposed(900, 5)},
                                              {dense({3, 700, 90}), {{3, 90, 1}, {0, 1, 1}}}}) {
    expect_matches_reference(matmul_case(random, DType::Float32, a, b));
  }
}

TEST(MatMul, ATransposedLeftOperandIsTurnedInStrips) {
  Random random(4);
  Families families = Families::all_open();
  for (const auto& [rows, depth, columns] :
       {std::tuple{50, 530, 49}, {61, 13, 260}, {49, 290, 140}}) {
    const DType dtype = depth == 13 ? DType::Float64 : DType::Float32;
    const Case test = matmul_case(random, dtype, transposed(rows, depth), dense({depth, columns}));
    expect_matches_reference(test, nullptr, 2);
    expect_matches_reference(test, &families, 1);
  }
}

TEST(MatMul, FewRowsTimesALargeMatrix) {
  Families families = Families::all_open();
  for (unsigned seed = 0; seed < 14 && !HasFailure(); ++seed) {
    Random random(seed);
    const int64_t rows = 1 + seed / 2 % 6, brief = random.between(8, 140);
    int64_t depth = 36'000 / brief + 1, columns = brief + 128;
    if (seed % 2 == 1) std::swap(depth, columns);
    if (seed >= 12)
      std::tie(depth, columns) = seed == 12 ? std::pair(3, 17'001) : std::pair(2100, 130);
    const DType dtype = seed % 3 == 0 ? DType::Float64 : DType::Float32;
    for (const Layout& b : {dense({depth, columns}), transposed(depth, columns)}) {
      const Layout a = seed % 5 == 0 ? transposed(rows, depth) : dense({rows, depth});
      expect_matches_reference(matmul_case(random, dtype, a, b),
                               seed % 4 == 1 ? &families : nullptr);
    }
  }
}

// Added one by one, 100,000 equal terms would be off by thousands of ulps.
TEST(MatMul, LongSumsStayAccurate) {
  constexpr int64_t kDepth = 100'000;
  Random random(2);
  for (const Layout& b : {dense({kDepth, 2}), transposed(kDepth, 2)}) {
    Case test = matmul_case(random, DType::Float32, dense({2, kDepth}), b);
    for (Array& array : test.operands) {
      for (int64_t i = 0; i < array.count(); ++i) array.set(i, 0.3);
    }
    test.tolerance = 40 * kDepth * 0.09;
    expect_matches_reference(test);
  }
}

TEST(MatMul, InfinitiesAndNaNsReachOnlyTheirOwnSums) {
  Random random(3);
  for (const int64_t rows : {3, 70}) {
    for (const Layout& b : {dense({21, 19}), transposed(21, 19)}) {
      Case test = matmul_case(random, DType::Float32, dense({rows, 21}), b);
      test.operands[0].set(20, INFINITY);
      test.operands[1].set(18, NAN);
      expect_matches_reference(test);
    }
  }
}

}  // namespace
}  // namespace dy2st::kernels::cpu
