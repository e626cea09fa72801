// Watching by the processor's flags: nothing is missed, and little is changed.
#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <numeric>

#include "graph/flow.h"
#include "plan/random_graph.h"
#include "plan/receiver.h"
#include "seeds.h"

namespace dy2st::testing {
namespace {

using namespace graph;
using kernels::Watching;

Value is_finite(Value x) { return apply(Op::Abs, x) < HUGE_VAL; }

// Watches a pointwise op.
Value watched(Value result) {
  Value condition = is_finite(result);
  for (const NodeId input : result.graph->inputs(result.id)) {
    condition = condition | ~is_finite({result.graph, input});
  }
  watch(result, condition);
  return result;
}

void try_seeds(unsigned count, int64_t elements, int threads, bool is_symbolic) {
  int passed_runs = 0;
  for (const unsigned seed : seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Symbols::Use use(is_symbolic ? std::make_shared<Symbols>() : nullptr);
    auto [graph, runs] = random_graph(seed, elements);
    for (size_t n = 0, size = graph.size(); n < size; ++n) {
      const Value x{&graph, static_cast<NodeId>(n)};
      const Op op = graph.op(x.id);
      if (is_float(x.dtype()) && (op == Op::Div || op == Op::Sqrt || op == Op::Mul)) watched(x);
    }
    ASSERT_EQ(
        disagreement(graph, {seed, false, 0, {threads}, runs, Watching::ByFlags, &passed_runs}),
        "");
  }
  EXPECT_GT(passed_runs, std::ssize(seeds(count)) / 3);
}

TEST(RandomWatches, Small) { try_seeds(600, 24, 1, false); }
TEST(RandomWatches, Symbolic) { try_seeds(200, 40, 1, true); }
TEST(RandomWatches, LargeEnoughForThreads) { try_seeds(15, 100000, 3, false); }

class Watches : public ::testing::Test {
 protected:
  void SetUp() override {
    if (plan_isas().empty()) GTEST_SKIP() << "no vector instructions";
  }

  Value doubles(const Shape& shape) { return input(graph_, DType::Float64, shape); }
  std::unique_ptr<kernels::Plan> plan(Watching watching = Watching::ByFlags) {
    return kernels::compile(graph_, plan_isas().back(), watching);
  }

  // The graph has one input, of ones. It must fail on the flags just if any of these is zero.
  void expect_to_notice(size_t count, const std::vector<size_t>& places, int threads = 1) {
    const std::unique_ptr<kernels::Plan> compiled = plan();
    std::vector<double> data, out(count);
    const auto raises = [&] {
      const std::vector<double> before = data;
      bool has_flags = false;
      void* const buffers[] = {data.data(), out.data()};
      Receiver host(graph_);
      std::feraiseexcept(FE_OVERFLOW);
      EXPECT_NE(compiled->run({buffers, threads, nullptr, &host, &has_flags}), has_flags);
      EXPECT_TRUE(!has_flags || data == before);
      return has_flags;
    };
    for (const size_t place : places) {
      data.assign(count, 1);
      data[place] = 0;
      EXPECT_TRUE(raises()) << place;
      data[place] = 1;
      EXPECT_FALSE(raises());
    }
  }

  const std::shared_ptr<Symbols> symbols_ = std::make_shared<Symbols>();
  const Symbols::Use use_{symbols_};
  Graph graph_;
};

TEST_F(Watches, LeaveFusionAsItIs) {
  const Value x = doubles({40, 31}), y = doubles({31});
  const auto formula = [&](auto note) {
    const Value square = note(x * x), scaled = note(y * 3.0);
    const Value step = note(slice(square, 0, 1, 39) - slice(square, 0, 0, 39));
    const Value picked = where(step > 1.0, note(step / scaled), note(step * 2.0));
    return reduce(Op::Sum, picked, std::vector<size_t>{1});
  };
  graph_.outputs = {{formula(std::identity()).id}};
  const std::vector<std::string> unwatched = plan()->describe();
  formula(watched);
  EXPECT_EQ(plan()->describe(), unwatched);
  EXPECT_NE(plan(Watching::Exactly)->describe(), unwatched);
}

TEST_F(Watches, CoverWhatASliceLeavesOut) {
  const Value inverse = watched(2.0 / doubles({6, 7}));
  graph_.outputs = {{slice(slice(inverse, 0, 1, 4), 1, 2, 3).id}};
  std::vector<size_t> all(42);
  std::iota(all.begin(), all.end(), 0);
  expect_to_notice(42, all);
}

TEST_F(Watches, CoverADeadResult) {
  const Value x = doubles({9});
  watched(2.0 / x);
  graph_.outputs = {{x.id}};
  expect_to_notice(9, {0, 8});
}

TEST_F(Watches, HearEveryThreadAndRestoreAnOverwrittenInput) {
  graph_.outputs = {{watched(2.0 / doubles({100001})).id, 0}};
  EXPECT_EQ(plan()->describe().size(), 1);
  expect_to_notice(100001, {0, 50000, 100000}, 3);
}

TEST_F(Watches, CoverWhatOnlyAnUntakenBranchReads) {
  const Value x = doubles({5, 4});
  Flow flow(graph_);
  const auto total = flow.declare(constant(graph_, Scalar::of_int(DType::Float64, 0), {1, 3}));
  flow.open_loop();
  const Value counter = flow.carry(as_value(graph_, 0), {});
  const Value row = slice(x, 0, as_size(counter, 0, 0, 4), 1);
  const Value first = watched(2.0 / slice(row, 1, 0, 1)), rest = watched(2.0 / slice(row, 1, 1, 3));
  flow.open_if(counter > 7.0);
  flow.set(total, rest + first);
  flow.close_if();
  flow.set_next(counter, counter + 1.0);
  flow.close_loop(counter < 4.0);
  graph_.outputs = {{flow.get(total).id}};
  expect_to_notice(20, {0, 1, 16, 19});
}

TEST_F(Watches, DoNotHearTheHost) {
  const Value x = doubles({4});
  const Value operands[] = {as_value(graph_, 4), cast(watched(2.0 / x), DType::Int32)};
  const Value reversed = result(call(graph_, 0, operands), 0, DType::Int32, {4});
  graph_.outputs = {{watched(cast(reversed, DType::Float64) * x).id}};
  expect_to_notice(4, {0, 3});
}

}  // namespace
}  // namespace dy2st::testing
