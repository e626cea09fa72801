#include "graph/builder.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace dy2st::graph {
namespace {

constexpr DType kFloat = DType::Float32;

TEST(Builder, EqualNodesAreOneNodeAndSpansSurviveGrowth) {
  Graph graph;
  const Value x = input(graph, kFloat, {2, 3});
  const std::span<const Size> shape = x.shape();
  const auto chain = [&] {
    Value y = x;
    for (int i = 1; i <= 50'000; ++i) y = y + i;
    return y.id;
  };
  const NodeId first = chain();
  const size_t size = graph.size();
  EXPECT_EQ(chain(), first);
  EXPECT_EQ(graph.size(), size);
  EXPECT_EQ(shape.data(), x.shape().data());
  EXPECT_NE(input(graph, kFloat, {2, 3}).id, x.id);
  verify(graph);
}

TEST(Builder, FoldsOnlyWhatIsExact) {
  Graph graph;
  const Value x = input(graph, kFloat, {4});
  const Value n = input(graph, DType::Int64, {4});
  const Value flag = input(graph, DType::Bool, {4});
  for (const Value same : {x * 1, 1 * x, x / 1, x - 0.0, x + -0.0, -(-x), where(flag, x, x)}) {
    EXPECT_EQ(same.id, x.id);
  }
  for (const Value kept : {x + 0.0, 0.0 - x, x * 0, x - x, 1 / x, x / 3}) {
    EXPECT_NE(kept.id, x.id);
    EXPECT_FALSE(as_constant(kept));
  }
  EXPECT_EQ((x / 4).id, (x * 0.25).id);
  EXPECT_EQ(graph.op((x / 3).id), Op::Div);
  EXPECT_EQ((n + 0).id, n.id);
  EXPECT_EQ(as_constant(n * 0)->bits, 0);
  EXPECT_EQ((flag & 1).id, flag.id);
  EXPECT_EQ(as_constant(flag | 1)->bits, 1);
  EXPECT_EQ(cast(cast(flag, kFloat), DType::Bool).id, flag.id);
  EXPECT_NE(cast(cast(x, DType::Int64), kFloat).id, x.id);
  EXPECT_EQ(as_constant(constant_like(x, 0.1) * 3)->as_float(), 0.1F * 3);
}

TEST(Builder, ScalarsConvertAndWrapAsTheHardwareDoes) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  const auto int64 = [](int64_t n) { return Scalar::of_int(DType::Int64, n); };
  const auto real = [](double x) { return Scalar::of_float(kFloat, x); };
  EXPECT_EQ(Scalar::of_float(DType::Int64, NAN).bits, kLowest);
  EXPECT_EQ(Scalar::of_float(DType::Int32, 3e9).bits, std::numeric_limits<int32_t>::min());
  EXPECT_EQ(Scalar::of_float(DType::Int32, -2.9).bits, -2);
  EXPECT_EQ(Scalar::of_float(DType::Bool, NAN).bits, 1);
  EXPECT_EQ(Scalar::of_int(DType::Int32, (1LL << 32) + 5).bits, 5);
  // Through a double, this would round down twice.
  EXPECT_EQ(Scalar::of_int(kFloat, (1LL << 60) + (1LL << 36) + 1).as_float(), 0x1.000002p60);
  EXPECT_EQ(evaluate(Op::Div, int64(kLowest), int64(-1)).bits, kLowest);
  EXPECT_EQ(evaluate(Op::Div, int64(-7), int64(2)).bits, -3);
  EXPECT_EQ(evaluate(Op::Div, int64(7), int64(0)).bits, 0);
  EXPECT_EQ(evaluate(Op::Not, {DType::Bool, 1}, {}).bits, 0);
  EXPECT_EQ(evaluate(Op::Round, real(2.5), {}).as_float(), 2);
  EXPECT_TRUE(std::isnan(evaluate(Op::Max, real(NAN), real(1)).as_float()));
  EXPECT_TRUE(std::isnan(evaluate(Op::Min, real(1), real(NAN)).as_float()));
  EXPECT_TRUE(std::signbit(evaluate(Op::Max, real(0.0), real(-0.0)).as_float()));
}

TEST(Builder, InfersShapes) {
  Graph graph;
  const auto x = [&](const Shape& shape) { return input(graph, kFloat, shape); };
  EXPECT_EQ(shape_of(x({3, 1}) + x({2, 1, 4})), (Shape{2, 3, 4}));
  EXPECT_EQ(shape_of(matmul(x({5, 1, 2, 3}), x({7, 3, 4}))), (Shape{5, 7, 2, 4}));
  EXPECT_EQ(shape_of(attention(x({2, 3, 8}), x({1, 5, 8}), x({5, 6}), x({5}), {1, false})),
            (Shape{2, 3, 6}));
  EXPECT_EQ(shape_of(conv(x({1, 4, 9, 9}), x({6, 2, 3, 3}), {{2, 1}, {1, 0}, {1, 2}, 2})),
            (Shape{1, 6, 5, 5}));
  verify(graph);
}

TEST(Builder, NoNodeReadsAnEmptyValue) {
  Graph graph;
  const Value empty = input(graph, kFloat, {3, 0});
  const Value full = input(graph, kFloat, {3, 2});
  const size_t last[] = {1};
  EXPECT_TRUE(as_constant(apply(Op::Exp, empty)));
  EXPECT_EQ(as_constant(reduce(Op::Prod, empty, last))->as_float(), 1);
  EXPECT_EQ(as_constant(matmul(empty, reshape(empty, {0, 4})))->as_float(), 0);
  EXPECT_EQ(as_constant(pad(empty, {0, 1}, {0, 0}, Scalar::of_int(kFloat, 7)))->as_float(), 7);
  EXPECT_EQ(concat({{empty, full, empty}}, 1).id, full.id);
  check(empty < 0);
  for (uint32_t i = 0; i < graph.size(); ++i) EXPECT_TRUE(graph.inputs(NodeId{i}).empty());
}

TEST(Builder, RejectsWhatAPrimitiveDoesNotAccept) {
  Graph graph;
  const Value x = input(graph, kFloat, {2, 3});
  const Value n = input(graph, DType::Int64, {2, 3});
  const size_t twice[] = {1, 1};
  EXPECT_THROW(x + n, InternalError);
  EXPECT_THROW(x + slice(x, 1, 0, 2), InternalError);
  EXPECT_THROW(apply(Op::Exp, n), InternalError);
  EXPECT_THROW(where(x, x, x), InternalError);
  EXPECT_THROW(slice(x, 1, 2, 2), InternalError);
  EXPECT_THROW(reshape(x, {5}), InternalError);
  EXPECT_THROW(permute(x, twice), InternalError);
  EXPECT_THROW(reduce(Op::Sum, x, twice), InternalError);
  EXPECT_THROW(reduce(Op::Amax, slice(x, 1, 0, 0), {twice, 1}), InternalError);
  EXPECT_THROW(matmul(x, x), InternalError);
  EXPECT_THROW(gather(x, {&n, 1}), InternalError);
  EXPECT_THROW(read_strided(x, {{4}, {2}}), InternalError);
  EXPECT_THROW(write_strided(x, {{1, 3}, {0, 0}}, slice(x, 0, 0, 1)), InternalError);
  verify(graph);
}

TEST(Verifier, RejectsNodesAndOutputsThatBreakARule) {
  const auto rejects = [](auto spoil) {
    Graph graph;
    const NodeId x = input(graph, kFloat, {2}).id;
    spoil(graph, std::span(&x, 1));
    EXPECT_THROW(verify(graph), InternalError);
  };
  rejects([](Graph& graph, auto x) { graph.add(Op::Neg, kFloat, Shape{3}, x); });
  rejects([](Graph& graph, auto x) { graph.add(Op::Neg, DType::Float64, Shape{2}, x); });
  rejects([](Graph& graph, auto x) { graph.add(Op::Add, kFloat, Shape{2}, x); });
  rejects([](Graph& graph, auto x) {
    graph.add(Op::View, kFloat, Shape{2}, x, std::vector<int64_t>{1, 1});
  });
  rejects([](Graph& graph, auto) { graph.parameters.clear(); });
  rejects([](Graph& graph, auto x) { graph.outputs = {{x[0], 0}, {x[0], 0}}; });
}

TEST(Printer, ShowsOnlyLiveNodes) {
  Graph graph;
  const Value x = input(graph, kFloat, {4, 6});
  apply(Op::Exp, x);
  const Value y = slice(x, 1, 5, 3, -2) * 0.1;
  check(y <= y);
  const size_t last[] = {1};
  graph.outputs = {{reduce(Op::Sum, y, last).id}, {x.id, 0}};
  EXPECT_EQ(print(graph), R"(%0: f32[4,6] = Input 0
%1: f32[4,3] = View %0 [i0, -2*i1+5]
%2: f32[4,3] = Constant 0.1
%3: f32[4,3] = Mul %1 %2
%4: bool[4,3] = Le %3 %3
Check %4
%5: f32[4,1] = Sum %3 axes=[1]
output %5
output %0 over input 0
)");
}

}  // namespace
}  // namespace dy2st::graph
