// Passes that stop early, or that threads share while each repeats the others.
#include <gtest/gtest.h>

#include <array>
#include <memory>

#include "graph/builder.h"
#include "plan/arguments.h"

namespace dy2st::testing {
namespace {

using namespace graph;

TEST(FirstPositions, AreFoundEarlyLateOrNotAtAll) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const Symbols::Use symbols(std::make_shared<Symbols>());
    const Size symbol = Symbols::current()->add_entry(700, 1, 1000);
    const Size length = seed % 2 == 0 ? symbol : Size(700);
    const DType dtype = seed / 2 % 2 == 0 ? DType::Int32 : DType::Int64;
    Graph graph;
    const Shape shape{8, length};
    const Value x = input(graph, seed / 4 % 2 == 0 ? DType::Float32 : DType::Float64, shape);
    const Value y = x / apply(Op::Max, input(graph, x.dtype(), shape), constant_like(x, 0.25));
    const std::array<size_t, 1> row{1};
    // The third kind has an alternative that is less than some positions.
    const Value condition = seed / 8 == 0 ? apply(Op::Eq, y, reduce(Op::Amax, y, row))
                                          : (x > 3.9) & (input(graph, x.dtype(), shape) > 3.5);
    const Value position = cast(iota(graph, shape, 1), dtype);
    const Value candidates =
        where(condition, position, constant_like(position, seed / 8 == 2 ? 300 : 1000));
    graph.outputs = {{reduce(Op::Amin, candidates, row).id}};
    EXPECT_EQ(disagreement(graph, {.seed = seed, .runs = {{700}, {1}, {32}, {65}}}), "") << seed;
  }
}

TEST(SharedPasses, ALongOneBesideAShortReductionAndSingleStores) {
  for (const int overwrites : {-1, 0}) {
    Graph graph;
    const Value x = input(graph, DType::Float64, {30'002}),
                few = input(graph, DType::Float64, {50});
    const Value most = reduce(Op::Amax, few, std::array<size_t, 1>{0});
    const Value parts[] = {slice(x, 0, 0, 1), slice(x, 0, 1, 30'000) / most,
                           slice(x, 0, 30'001, 1)};
    graph.outputs = {{concat(parts, 0).id, overwrites}, {(most + 1.0).id}};
    EXPECT_EQ(disagreement(graph), "");
  }
}

}  // namespace
}  // namespace dy2st::testing
