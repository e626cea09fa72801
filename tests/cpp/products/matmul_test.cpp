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
          [=](Isa isa) { return make_matmul(isa, dtype, a, b); },
          tolerance,
          {product_of(a.shape) / rows / depth, rows, columns}};
}

Layout transposed(int64_t rows, int64_t columns) { return {{rows, columns}, {1, rows}}; }

TEST(MatMul, RandomShapesAndStrides) {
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
    expect_matches_reference(matmul_case(random, dtype, a, b));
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
