// The rules of graph/autodiff/products.h, against differences, and in plans.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/autodiff/products.h"
#include "graph/evaluated.h"
#include "graph/operands.h"
#include "plan/arguments.h"

namespace dy2st::graph {
namespace {

Value without_views(Value x) {
  while (op_of(x) == Op::View || op_of(x) == Op::Reshape) x = operand(x);
  return x;
}

std::vector<std::optional<Value>> first_gradients(Value result, Value g, size_t count) {
  std::vector<bool> is_wanted(count, true);
  is_wanted.resize(result.graph->inputs(result.id).size());
  return product_gradients(result, g, is_wanted);
}

class ProductGradients : public ::testing::Test {
 protected:
  Value noise(std::span<const Size> sizes, DType dtype) {
    Numbers numbers(element_count(sizes).pin());
    for (double& number : numbers) number = std::uniform_int_distribution(-8, 8)(engine_) / 8.0;
    return literal_of(graph_, {sizes.begin(), sizes.end()}, numbers, dtype);
  }
  Value noise(const Shape& shape, DType dtype = DType::Float64) {
    return noise(std::span(shape), dtype);
  }

  static double dot(Value a, Value b) {
    const Numbers products = evaluated(a * b);
    return std::accumulate(products.begin(), products.end(), 0.0);
  }

  // For its first operands. Convolution is linear in each, so its differences are exact.
  std::vector<std::optional<Value>> expect_slopes(Value result, size_t count) {
    const double step = result.dtype() == DType::Float32 ? 1 : 1e-5;
    const Value g = noise(result.shape(), result.dtype());
    const auto gradients = first_gradients(result, g, count);
    for (size_t i = 0; i < count; ++i) {
      const Value x = operand(result, i), direction = noise(x.shape(), x.dtype());
      const auto moved = [&](double by) {
        std::vector inputs(graph_.inputs(result.id).begin(), graph_.inputs(result.id).end());
        inputs[i] = (x + direction * by).id;
        return dot(g, {&graph_, graph_.add(op_of(result), x.dtype(), result.shape(), inputs,
                                           graph_.attrs(result.id))});
      };
      const double slope = (moved(step) - moved(-step)) / (2 * step);
      EXPECT_NE(slope, 0);
      EXPECT_NEAR(dot(*gradients[i], direction), slope, 1e-7) << info(op_of(result)).name << i;
    }
    return gradients;
  }

  Graph graph_;
  std::mt19937 engine_;
};

TEST_F(ProductGradients, OfMatricesLieAsTheirOperandsDo) {
  const Value weight = permute(noise({2, 5, 4}), std::array<size_t, 3>{0, 2, 1});
  const auto gradients = expect_slopes(matmul(noise({2, 3, 4}), weight), 2);
  EXPECT_EQ(op_of(*gradients[0]), Op::MatMul);
  EXPECT_EQ(print_type(DType::Float64, operand(*gradients[1]).shape()), "f64[2,5,4]");
}

TEST_F(ProductGradients, ABatchThatSharesOneMatrixBecomesRows) {
  const Value a = noise({2, 3, 4, 5});
  for (const auto& [right, folded] :
       {std::pair<Shape, std::string>{{5, 2}, "f64[24,2]"}, {{7, 2, 1, 5, 2}, "f64[7,2,12,2]"}}) {
    const Value b = noise(right), plain = matmul(a, b);
    graph_.rule_orders = 1;
    const Value tall = matmul(a, b);
    graph_.rule_orders = 0;
    EXPECT_EQ(print_type(a.dtype(), without_views(tall).shape()), folded);
    EXPECT_TRUE(identical(tall.shape(), plain.shape()));
    EXPECT_EQ(evaluated(tall), evaluated(plain));
  }
}

TEST_F(ProductGradients, OfConvolutionToTheSecondOrder) {
  const Value x = noise({2, 4, 7, 6}, DType::Float32), weight = noise({6, 2, 3, 2}, x.dtype());
  for (const auto& gradient : expect_slopes(conv(x, weight, {{2, 1}, {1, 2}, {1, 2}, 2}), 2)) {
    expect_slopes(*gradient, 2);
  }
}

TEST_F(ProductGradients, OfAttentionToTheSecondOrder) {
  Numbers hidden(4 * 5, 0.25);
  std::fill_n(hidden.begin() + 5, 7, -INFINITY);
  for (const bool causal : {false, true}) {
    const Value bias = literal_of(graph_, {4, 5}, hidden);
    const Value result =
        attention(noise({2, 4, 3}), noise({2, 5, 3}), noise({2, 5, 2}), bias, {0.7, causal});
    expect_slopes(result, 4);
    const Value fused = without_views(*expect_slopes(result, 3)[0]);
    ASSERT_EQ(op_of(fused), Op::AttentionGrads);
    expect_slopes(fused, 5);
  }
}

TEST(ProductGradientPlans, ServeEverySizeAndAssumeNothing) {
  const auto symbols = std::make_shared<Symbols>();
  const Symbols::Use use(symbols);
  const Size batch = symbols->add_entry(2, 0, 1000), length = symbols->add_entry(9, 0, 1000);
  Graph graph;
  const auto floats = [&](const Shape& shape) { return input(graph, DType::Float32, shape); };
  const Value x = floats({batch, 9, length + 1}), q = floats({batch, length, 8});
  const Value results[] = {conv(x, floats({10, 9, 3}), {{2}, {1}, {1}, 1}),
                           attention(q, floats(shape_of(q)), q, {}, {0.05, true}),
                           attention(q, q, q, floats({length, length}), {0.05, false})};
  const size_t assumed = symbols->assumptions().size();
  for (const Value result : results) {
    const size_t count = graph.inputs(result.id).size();
    for (const auto& gradient : first_gradients(result, floats(shape_of(result)), count)) {
      graph.outputs.push_back({(*gradient * 0.5).id});
    }
  }
  EXPECT_EQ(symbols->assumptions().size(), assumed);
  verify(graph);
  EXPECT_EQ(testing::disagreement(graph, {.tolerance = 1e-4,
                                          .threads = {2},
                                          .runs = {{2, 9}, {0, 4}, {3, 0}, {1, 1}, {2, 50}}}),
            "");
}

}  // namespace
}  // namespace dy2st::graph
