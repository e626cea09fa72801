#include <gtest/gtest.h>

#include <cmath>

#include "graph/builder.h"
#include "graph/evaluated.h"
#include "kernels/reference/evaluate.h"

namespace dy2st::graph {
namespace {

TEST(Reference, MovesElements) {
  Graph graph;
  const Value x = literal_of(graph, {2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(evaluated(pad(x, {0, 1}, {1, 0}, Scalar::of_int(x.dtype(), 9))),
            (Numbers{9, 1, 2, 9, 3, 4, 9, 9, 9}));
  EXPECT_EQ(evaluated(concat({{x, slice(-x, 1, 0, 1)}}, 1)), (Numbers{1, 2, -1, 3, 4, -3}));
  const Value rows = literal_of(graph, {3, 1}, {1, -5, 7}, DType::Int64);
  EXPECT_EQ(evaluated(gather(x, {{rows, iota(graph, {2}, 0)}})), (Numbers{3, 4, 1, 2, 3, 4}));
  EXPECT_EQ(evaluated(where(x > 2, x, -x)), (Numbers{-1, -2, 3, 4}));
}

TEST(Reference, Reduces) {
  Graph graph;
  const size_t first[] = {0}, last[] = {1};
  for (const DType dtype : {DType::Int32, DType::Float32}) {
    const Value x = literal_of(graph, {2, 3}, {1, 5, 3, -4, -2, -6}, dtype);
    EXPECT_EQ(evaluated(reduce(Op::Sum, x, first)), (Numbers{-3, 3, -3}));
    EXPECT_EQ(evaluated(reduce(Op::Prod, x, last)), (Numbers{15, -48}));
    EXPECT_EQ(evaluated(reduce(Op::Amax, x, last)), (Numbers{5, -2}));
    EXPECT_EQ(evaluated(reduce(Op::Amin, x, last)), (Numbers{1, -6}));
    EXPECT_EQ(evaluated(cumsum(x, 1)), (Numbers{1, 6, 9, -4, -6, -12}));
  }
  const Value lossy = literal_of(graph, {3}, {1e9, 1, -1e9}, DType::Float32);
  EXPECT_EQ(evaluated(reduce(Op::Sum, lossy, first)), Numbers{1});
  EXPECT_TRUE(std::isnan(evaluated(reduce(Op::Amax, literal_of(graph, {2}, {NAN, 1}), first))[0]));
  EXPECT_FALSE(std::signbit(evaluated(reduce(Op::Sum, literal_of(graph, {1}, {-0.0}), first))[0]));
}

TEST(Reference, MultipliesMatrices) {
  Graph graph;
  const Value a = literal_of(graph, {2, 1, 2}, {1, 2, 3, 4});
  const Value b = literal_of(graph, {2, 3}, {1, 0, 2, 0, 1, 3});
  EXPECT_EQ(evaluated(matmul(a, b)), (Numbers{1, 2, 8, 3, 4, 18}));
}

TEST(Reference, Attends) {
  Graph graph;
  const Value q = literal_of(graph, {2, 1}, {2, 2});
  const Value k = literal_of(graph, {2, 1}, {0, std::log(3.0)});
  const Value v = literal_of(graph, {2, 1}, {4, 8});
  EXPECT_DOUBLE_EQ(evaluated(attention(q, k, v, {}, {0.5, false}))[0], 7);
  EXPECT_EQ(evaluated(attention(q, k, v, {}, {0.5, true}))[0], 4);
  const Value bias = literal_of(graph, {2, 2}, {-INFINITY, -INFINITY, -INFINITY, 0});
  EXPECT_EQ(evaluated(attention(q, k, v, bias, {0.5, false})), (Numbers{0, 8}));
  const Value spoiled = literal_of(graph, {2}, {NAN, -INFINITY});
  EXPECT_TRUE(std::isnan(evaluated(attention(q, k, v, spoiled, {0.5, false}))[0]));
}

TEST(Reference, Convolves) {
  Graph graph;
  const Value x = literal_of(graph, {1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}, DType::Float32);
  const Value weight = literal_of(graph, {2, 1, 2}, {1, 10, 100, 1}, DType::Float32);
  EXPECT_EQ(evaluated(conv(x, weight, {{2}, {1}, {2}, 2})), (Numbers{20, 42, 6, 608}));
  EXPECT_EQ(evaluated(conv(x, reshape(weight, {1, 2, 2}), {{1}, {0}, {1}, 1})),
            (Numbers{527, 639, 751}));
}

TEST(Reference, OverwritesAnInputOnlyAfterEveryCheckHolds) {
  Graph graph;
  const Value x = input(graph, DType::Int32, {2});
  check(x > 0);
  graph.outputs = {{(x - 1).id, 0}, {(x > 1).id}};
  std::vector<int32_t> numbers = {1, 2};
  std::vector<uint8_t> flags = {9, 9};
  void* const buffers[] = {numbers.data(), flags.data()};
  for (const bool holds : {true, false}) {
    EXPECT_EQ(kernels::reference::evaluate(graph, buffers), holds);
    EXPECT_EQ(numbers, (std::vector<int32_t>{0, 1}));
    EXPECT_EQ(flags, (std::vector<uint8_t>{0, 1}));
  }
}

TEST(Reference, FindsPositions) {
  Graph graph;
  const Value x = literal_of(graph, {2, 4}, {2, NAN, -0.0, 0, 1, 3, 1, 3});
  EXPECT_EQ(evaluated(argsort(x, false)), (Numbers{2, 3, 0, 1, 0, 2, 1, 3}));
  EXPECT_EQ(evaluated(argsort(x, true, 3)), (Numbers{1, 0, 2, 1, 3, 0}));
  const Value indices = literal_of(graph, {5}, {2, 0, 7, 2, -1}, DType::Int64);
  EXPECT_EQ(evaluated(nonzero(indices > 0, 4)), (Numbers{0, 2, 3, 0}));
}

}  // namespace
}  // namespace dy2st::graph
