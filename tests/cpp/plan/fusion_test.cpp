// What fuses with what. Each graph's plan is also checked against the reference evaluator.
#include <gtest/gtest.h>

#include <algorithm>

#include "graph/builder.h"
#include "plan/arguments.h"

namespace dy2st::testing {
namespace {

using namespace graph;
using Lines = std::vector<std::string>;

class Fusion : public ::testing::Test {
 protected:
  void SetUp() override {
    if (plan_isas().empty()) GTEST_SKIP() << "no vector instructions";
  }

  Value floats(const Shape& shape) { return input(graph_, DType::Float32, shape); }
  static Value reduce_last(Op op, Value x) { return reduce(op, x, std::array{x.rank() - 1}); }
  static Value mean(Value x) {
    return reduce_last(Op::Sum, x) / cast(as_value(*x.graph, x.shape().back()), x.dtype());
  }
  static Value relu(Value x) { return apply(Op::Max, x, constant_like(x, 0)); }

  static Value softmax(Value x) {
    const Value e = apply(Op::Exp, x - reduce_last(Op::Amax, x));
    return e / reduce_last(Op::Sum, e);
  }

  Value layer_norm(Value x) {
    const Value centred = x - mean(x);
    const Shape width = {x.shape().back()};
    const Value scaled = centred / apply(Op::Sqrt, mean(centred * centred) + 1e-5) * floats(width);
    return scaled + floats(width);
  }

  Value linear(Value x, Size outputs) {
    const Value weight = floats({outputs, x.shape().back()});
    return matmul(x, permute(weight, std::array<size_t, 2>{1, 0})) + floats({outputs});
  }

  // The plan is run with the symbol at each of these values, of which the first is its hint.
  Size symbol(const Values& values) {
    runs_.resize(values.size());
    for (size_t run = 0; run < values.size(); ++run) runs_[run].push_back(values[run]);
    return Symbols::current()->add_entry(values[0], std::ranges::min(values), int64_t{1} << 40);
  }

  Lines kernels(const std::vector<Value>& results, double tolerance = 2e-3) {
    for (const Value result : results) graph_.outputs.push_back({result.id});
    EXPECT_EQ(disagreement(graph_, {.tolerance = tolerance, .runs = runs_}), "");
    return kernels::compile(graph_, plan_isas().back())->describe();
  }

  const Symbols::Use symbols_{std::make_shared<Symbols>()};
  Graph graph_;
  std::vector<Values> runs_ = {{}};
};

TEST_F(Fusion, PointwiseWorkIsOneFlatLoop) {
  const Value x = floats({6, 5, 4});
  apply(Op::Exp, x);  // Dead.
  EXPECT_EQ(kernels({apply(Op::Tanh, x * 2.0 + x)}), Lines{"f32[120] mul add tanh"});
}

TEST_F(Fusion, SiblingsShareAKernel) {
  const Value e = apply(Op::Exp, floats({100}));
  EXPECT_EQ(kernels({e + 1.0, e * 3.0}), Lines{"f32[100] exp mul add"});
}

TEST_F(Fusion, ExpensiveWorkIsNotRepeatedUnderABroadcast) {
  const Value row = apply(Op::Exp, floats({50}));
  EXPECT_EQ(kernels({floats({40, 50}) * row}), (Lines{"f32[50] exp", "f32[40,50] mul"}));
}

TEST_F(Fusion, SoftmaxIsOneKernel) {
  EXPECT_EQ(kernels({softmax(floats({4, 8, 100}))}),
            Lines{"f32[32,100] reduce-max sub exp reduce-add div"});
}

TEST_F(Fusion, LayerNormStoresItsInputAndItsStatisticsToo) {
  const Value x = floats({20, 96}) + floats({20, 96});
  EXPECT_EQ(kernels({x, mean(x), layer_norm(x)}).size(), 1);
}

TEST_F(Fusion, ArgmaxIsOneKernel) {
  const Value x = floats({30, 77}), at = iota(graph_, {30, 77}, 1);
  const Value is_best = apply(Op::Eq, x, reduce_last(Op::Amax, x));
  EXPECT_EQ(kernels({reduce_last(Op::Amin, where(is_best, at, constant_like(at, 77)))}).size(), 1);
}

TEST_F(Fusion, ARowMajorIndexIsOnePosition) {
  const Shape shape = {symbol({30, 2}), symbol({20, 7})};
  const Value index = iota(graph_, shape, 0) * as_value(graph_, shape[1]) + iota(graph_, shape, 1);
  EXPECT_EQ(kernels({index}), Lines{"i64[s0*s1] copy"});
}

TEST_F(Fusion, AVectorTimesANarrowMatrixDoesNotStoreIt) {
  const Value matrix = apply(Op::Exp, floats({6, 40, 3}));
  EXPECT_EQ(kernels({matmul(floats({6, 1, 40}), matrix)}).size(), 1);
}

TEST_F(Fusion, WhatSwellsFromSmallInputsIsComputedTwice) {
  const Value pairs = (floats({600, 1}) - floats({1, 500})) / 3.0;
  const Lines lines =
      kernels({reduce_last(Op::Amax, pairs), reduce(Op::Amin, pairs, std::array{size_t{0}})});
  const auto divides = [](const std::string& line) {
    return line.find("div") != std::string::npos;
  };
  EXPECT_EQ(std::ranges::count_if(lines, divides), 2);
}

TEST_F(Fusion, WorkOnPairsOfPointsIsNeverStored) {
  const Value points = floats({50, 3});
  const Value offset = reshape(points, {1, 50, 3}) - reshape(points, {50, 1, 3});
  const Value distance = apply(Op::Sqrt, reduce_last(Op::Sum, offset * offset) + 1.0);
  const Lines lines = kernels({reduce(Op::Sum, offset * (1.0 / distance), std::array{size_t{1}})});
  EXPECT_EQ(lines.size(), 1);
}

TEST_F(Fusion, AStencilCopiesOnlyItsBorder) {
  Value grid = floats({1000});
  IndexMap inside(1, 1);
  inside.offset[0] = inside.step(0, 0) = 1;
  for (int sweep = 0; sweep < 2; ++sweep) {
    grid = update(grid, inside, slice(grid, 0, 0, 998) + slice(grid, 0, 2, 998));
  }
  EXPECT_EQ(std::ranges::count(kernels({grid}), "f32[1000] copy"), 0);
}

TEST_F(Fusion, AScatterOverAnInputTouchesOnlyItsRows) {
  const Value table = floats({1000, 8}), rows = input(graph_, DType::Int64, {5});
  const Value ones = constant(graph_, Scalar::of_int(DType::Float32, 1), {5, 8});
  graph_.outputs.push_back({scatter(table, rows, ones, Combine::Add).id, 0});
  EXPECT_EQ(kernels({}), (Lines{"f32[] copy", "scatter f32[1000,8]"}));
}

TEST_F(Fusion, RowsThatAreScatteredBackAreGatheredInTheirOwnKernel) {
  const Value table = floats({1000, 1}), rows = input(graph_, DType::Int64, {20});
  const Value taken = gather(table, std::array{reshape(rows, {20, 1}), iota(graph_, {20, 1}, 1)});
  graph_.outputs.push_back({scatter(table, rows, taken * taken, Combine::Replace).id, 0});
  EXPECT_EQ(kernels({}).size(), 2);
}

TEST_F(Fusion, AConcatAfterANormStaysInItsKernel) {
  const Value x = layer_norm(floats({20, 128}));
  const Value turned = concat(std::array{-slice(x, 1, 64, 64), slice(x, 1, 0, 64)}, 1);
  EXPECT_EQ(kernels({x + turned}).size(), 1);
}

TEST_F(Fusion, AnEmbeddingJoinsTheNormAfterIt) {
  const Value tokens = input(graph_, DType::Int64, {9, 1});
  const Value rows = gather(floats({12, 64}), std::array{tokens, iota(graph_, {9, 64}, 1)});
  EXPECT_EQ(kernels({layer_norm(rows)}).size(), 1);
}

TEST_F(Fusion, PoolingStoresNoPaddedCopy) {
  const Value x = pad(floats({20, 12, 40}), {0, 1, 1}, {0, 1, 1}, {DType::Float32, 0});
  IndexMap windows(3, 5);
  windows.step(0, 0) = windows.step(1, 3) = windows.step(2, 4) = 1;
  windows.step(1, 1) = windows.step(2, 2) = 2;
  const Value pooled =
      reduce(Op::Amax, view(x, {20, 6, 20, 3, 3}, windows), std::array<size_t, 2>{3, 4});
  EXPECT_EQ(kernels({pooled}).size(), 1);
}

TEST_F(Fusion, AFullReductionHasAStageThatThreadsShare) {
  const Value total = reduce(Op::Sum, floats({512, 512}), std::array<size_t, 2>{0, 1});
  EXPECT_EQ(kernels({total}), (Lines{"f32[64,4096] reduce-add", "f32[64] reduce-add"}));
}

TEST_F(Fusion, WorkAfterAProductIsItsEpilogue) {
  const Value x = floats({90, 32});
  EXPECT_EQ(kernels({linear(relu(linear(x, 100)), 32) + x}),
            (Lines{"matmul f32[90,100] + add max", "matmul f32[90,32] + add"}));
}

TEST_F(Fusion, BatchNormAfterAConvIsItsEpilogue) {
  const Value x = floats({2, 8, 10, 10});
  const Value y = conv(x, floats({8, 8, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, 1});
  const Value scale = apply(Op::Exp, floats({8, 1, 1}));
  EXPECT_EQ(kernels({relu(y * scale + x)}),
            (Lines{"f32[8] exp", "conv f32[2,8,10,10] + mul add max"}));
}

TEST_F(Fusion, AConvGetsAdjacentRows) {
  const Value x = permute(floats({2, 30, 8}), std::array<size_t, 3>{0, 2, 1});
  EXPECT_EQ(kernels({conv(x, floats({8, 1, 3}), {{1}, {1}, {1}, 8})}),
            (Lines{"f32[2,8,30] copy", "conv f32[2,8,30]"}));
}

TEST_F(Fusion, AttentionNeedsNoCopyBeforeOrAfter) {
  const Value x = floats({20, 9, 32}) * 0.125;
  constexpr std::array<size_t, 4> kHeadsFirst = {0, 2, 1, 3};
  const auto heads = [&] { return permute(reshape(linear(x, 32), {20, 9, 4, 8}), kHeadsFirst); };
  const Value q = heads(), k = heads(), v = heads();
  const Value mixed = attention(q, k, v, std::nullopt, {0.1, false});
  const Lines lines = kernels({linear(reshape(permute(mixed, kHeadsFirst), {20, 9, 32}), 32)});
  ASSERT_EQ(lines.size(), 6);
  EXPECT_EQ(lines[4], "attention f32[20,4,9,8]");
}

TEST_F(Fusion, RepeatedStencilsDoNotMultiplyTheWork) {
  Value x = floats({300});
  for (int size = 299; size > 240; --size) x = (slice(x, 0, 0, size) + slice(x, 0, 1, size)) * 0.5;
  EXPECT_LE(kernels({x}).size(), 60);
}

TEST_F(Fusion, ALongChainCompilesToRepeatsOfOneKernel) {
  const Value step = floats({10});
  Value x = floats({10});
  for (int i = 0; i < 25000; ++i) x = x * 0.5 + step;
  EXPECT_LE(kernels({x}).size(), 200);
}

TEST_F(Fusion, ADotProductFusesWithItsNeighbours) {
  const Value x = floats({1, 96}) * 3.0;
  EXPECT_EQ(kernels({x / (matmul(x, floats({96, 1})) + 1000.0)}),
            Lines{"f32[96] mul reduce-add add div"});
}

TEST_F(Fusion, SymbolicRowsFuseAsConstantOnesDo) {
  const Size batch = symbol({2, 0, 1, 40, 3}), length = symbol({1, 5, 1, 77, 900});
  const Value x = floats({batch, length, 24});
  EXPECT_EQ(kernels({layer_norm(x), softmax(floats({batch, 12, length}))}).size(), 2);
}

TEST_F(Fusion, ASymbolicProductHasAnEpilogue) {
  const Size batch = symbol({2, 0, 1, 7}), length = symbol({3, 5, 1, 33});
  const Value x = floats({batch, length, 32});
  const Value y = linear(reshape(x, {batch * length, 32}), 32);
  EXPECT_EQ(kernels({relu(reshape(y, {batch, length, 32})) + x}),
            Lines{"matmul f32[s0*s1,32] + add max"});
}

TEST_F(Fusion, ACacheOfSymbolicLengthGrowsWithNoTemporary) {
  const Value past = floats({12, symbol({3, 0, 1, 200}), 64});
  EXPECT_EQ(kernels({concat(std::array{past, -floats({12, 1, 64})}, 1)}).size(), 2);
}

TEST_F(Fusion, WorkFusesThroughASymbolicReshape) {
  const Size rows = symbol({4, 0, 1, 50}), columns = symbol({2, 3, 1, 19});
  const Value turned = permute(-floats({rows, columns}), std::array<size_t, 2>{1, 0});
  EXPECT_EQ(kernels({reshape(turned, {rows * columns}) + 1.0}).size(), 1);
}

TEST_F(Fusion, SymbolicTransposesAndScansEndInPartialTiles) {
  const Size rows = symbol({500, 1, 7, 9, 37, 300}), columns = symbol({500, 40, 17, 1, 8, 301});
  const Value x = floats({rows, columns});
  const Value turned = permute(x, std::array<size_t, 2>{1, 0});
  const Value sums = cumsum(floats({rows, columns}), 1);
  EXPECT_EQ(kernels({turned < floats({columns, rows}), turned, sums}, 0).size(), 3);
}

TEST_F(Fusion, AnUpdateAtASymbolicOffsetWritesOnlyItsRow) {
  const Size row = min(symbol({3, 0, 9}), 9);
  IndexMap map(2, 1);
  map.offset[0] = row;
  map.step(1, 0) = 1;
  const Value rows = floats({10, 20});
  graph_.outputs.push_back({update(rows, map, floats({20}) * 3.0).id, 0});
  EXPECT_EQ(kernels({}), Lines{"f32[20] mul"});
}

TEST_F(Fusion, SizesThatTurnOutToBeEqualShareTheirLoops) {
  const Size rows = symbol({3, 7}), other_rows = symbol({3, 7}), columns = symbol({5, 5});
  const Value x = -floats({rows, columns}), y = -floats({other_rows, 5});
  const Lines lines = kernels({x + y});
  EXPECT_TRUE(lines == Lines{"f32[5*s0] neg add"} || lines == Lines{"f32[5*s1] neg add"})
      << lines[0];
}

TEST_F(Fusion, ABiasGradientIsSummedBeforeLaterProducts) {
  const Value g = -floats({8, 16, 256});
  const Value total = reduce(Op::Sum, g, std::array<size_t, 2>{0, 2});
  const Value onward = matmul(g, floats({256, 2}));
  EXPECT_EQ(kernels({onward, floats({16, 1}) - total}),
            (Lines{"f32[8,16,256] neg reduce-add", "matmul f32[8,16,2]", "f32[16] sub"}));
}

TEST_F(Fusion, AWeightGradientDoesNotHoldActivationsUntilItsUpdate) {
  const Value x = -floats({512, 96}), g = apply(Op::Abs, floats({512, 96}));
  const Value gradient = matmul(slice(permute(g, std::array<size_t, 2>{1, 0}), 0, 0, 8), x);
  Value onward = floats({2, 8});
  for (int i = 0; i < 4; ++i) onward = matmul(onward, floats({8, 8}));
  const Lines lines = kernels({onward, floats({8, 96}) - gradient});
  EXPECT_EQ(lines[lines.size() - 6], "matmul f32[8,96]");
  EXPECT_EQ(lines.back(), "f32[768] sub");
}

TEST_F(Fusion, ADeepWeightGradientIsSummedInParts) {
  const Value g = permute(floats({1026, 24}), std::array<size_t, 2>{1, 0});
  EXPECT_EQ(kernels({floats({24, 32}) - matmul(g, floats({1026, 32}))}, 0),
            (Lines{"matmul f32[2,24,32]", "f32[768] add sub"}));
}

TEST_F(Fusion, ALargeActivationIsComputedAgainForItsGradient) {
  const Value x = linear(floats({512, 2}), 512), squashed = apply(Op::Tanh, x);
  const Value y = matmul(x * squashed, floats({512, 2}));
  const Value g = matmul(y, floats({2, 512})) * (squashed + x);
  EXPECT_EQ(kernels({g}), (Lines{"matmul f32[512,512] + add tanh mul", "matmul f32[512,2]",
                                 "matmul f32[512,512] + tanh add mul"}));
}

TEST_F(Fusion, ALargeBatchNormStoresOnlyItsInputAndItsStatistics) {
  const Value x = conv(floats({4, 1, 4096}), floats({16, 1, 1}), {{1}, {0}, {1}, 1}) + 1.0;
  const auto sums = [](Value of) { return reduce(Op::Sum, of, std::array<size_t, 2>{0, 2}); };
  const Value normal = (x - sums(x) / 16384.0) * floats({16, 1});
  const Value y = matmul(relu(normal), floats({4096, 2}));
  EXPECT_EQ(
      kernels({normal * reduce_last(Op::Amax, y)}, 0.05),
      (Lines{"conv f32[4,16,4096] + add", "f32[4,16,4096] reduce-add mul",
             "f32[4,16,4096] sub mul max", "matmul f32[4,16,2]", "f32[4,16,4096] sub mul max"}));
}

TEST_F(Fusion, ASumIsReadyForThreadsWhateverItsHint) {
  const Value total = reduce_last(Op::Sum, -floats({symbol({2, 0, 4096, 100000})}));
  const Lines lines = kernels({total}, 0);
  ASSERT_EQ(lines.size(), 2);
  EXPECT_NE(lines[0].find(",4096] neg reduce-add"), std::string::npos) << lines[0];
}

TEST_F(Fusion, FewLongRowsInTheFirstCallGetStages) {
  const Value x = floats({symbol({1, 50, 0}), symbol({100000, 3, 5000})});
  EXPECT_EQ(kernels({reduce_last(Op::Sum, x)}, 0).size(), 2);
}

TEST_F(Fusion, AWidenedCopyIsNotStored) {
  const Value x = floats({200, 300});
  const Value wide = cast(x - mean(x), DType::Float64);
  const auto down = [](Value y) { return reduce(Op::Sum, y, std::array<size_t, 1>{0}); };
  const Value centred = wide - down(wide) / 200.0;
  const Lines lines = kernels({down(centred * centred)}, 1e-4);
  EXPECT_NE(lines.back().find("cast"), std::string::npos) << lines.back();
}

TEST_F(Fusion, ALoopThatRepeatsLargeLoadsMovesInwards) {
  const Value sums = reduce_last(Op::Sum, floats({3, 300, 1024}) * floats({300, 1024}));
  EXPECT_EQ(kernels({sums}, 1e-4), Lines{"f32[300,3,1024] mul reduce-add"});
}

TEST_F(Fusion, ASumIsAccurateFarAboveItsHint) {
  const Size length = symbol({2, 200000});
  const auto tenths = [&](const Shape& shape) { return floats(shape) * 0.0 + 0.1; };
  const Value down = reduce(Op::Sum, tenths({length, 3}), std::array<size_t, 1>{0});
  kernels({reduce_last(Op::Sum, tenths({5, length})), down}, 1e-6);
}

TEST_F(Fusion, AnEmptyViewReadsNothingOfAnEmptySource) {
  const Size length = symbol({5, 0});
  const Value first = view(floats({length}), {min(length, 1)}, IndexMap(1, 1));
  EXPECT_EQ(kernels({reduce_last(Op::Sum, first)}).size(), 1);
}

TEST_F(Fusion, AGatherReadsNothingOfAnEmptySource) {
  const Value table = floats({symbol({5, 0}), 8});
  const Value tokens = input(graph_, DType::Int64, {3, 1});
  const Value rows = gather(table, std::array{tokens, iota(graph_, {3, 8}, 1)});
  check(as_value(graph_, table.shape()[0] > 0) & (rows < 100.0));
  EXPECT_FALSE(kernels({rows}).empty());
}

}  // namespace
}  // namespace dy2st::testing
