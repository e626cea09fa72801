// What a plan promises about memory, checks, threads and accuracy.
#include <gtest/gtest.h>
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "graph/builder.h"
#include "plan/arguments.h"
#include "plan/sparse_floats.h"

namespace dy2st::testing {
namespace {

using namespace graph;

class Run : public ::testing::Test {
 protected:
  void SetUp() override {
    if (plan_isas().empty()) GTEST_SKIP() << "no vector instructions";
  }

  Value floats(const Shape& shape) { return input(graph_, DType::Float32, shape); }
  std::unique_ptr<kernels::Plan> plan() { return kernels::compile(graph_, plan_isas().back()); }

  // Several stages that each want every thread.
  void add_threaded_work() {
    const Value x = floats({300, 400});
    const Value centred = x - reduce(Op::Amax, x, std::array<size_t, 2>{0, 1});
    graph_.outputs = {{(matmul(centred, floats({400, 16})) + 1.0).id}};
    expected_ = std::make_unique<Arguments>(graph_, 0);
    ASSERT_TRUE(plan()->run({expected_->buffers(), 1}));
  }

  bool repeats_the_work(const kernels::Plan& compiled, int threads) const {
    const Arguments actual(graph_, 0);
    return compiled.run({actual.buffers(), threads}) &&
           actual.difference(*expected_, actual.size(), 0).empty();
  }

  Graph graph_;
  std::unique_ptr<Arguments> expected_;
};

TEST_F(Run, AnUpdateTouchesOnlyItsPartEvenFarIntoAnInput) {
  constexpr int64_t kRows = 5'000'000, kWidth = 1024, kRow = kRows - 2;
  const Value x = floats({kRows, kWidth});
  const Layout row{{kWidth}, {1}, kRow * kWidth};
  const Value old = read_strided(x, row);
  const Value part =
      slice(old, 0, kWidth - 1, kWidth, -1) + slice(reshape(x, {kRows * kWidth}), 0, 0, kWidth);
  const Value changed = write_strided(x, row, part);
  graph_.outputs = {{changed.id, 0}, {(old + slice(changed, 0, kRow - 1, 2)).id}};

  const SparseFloats memory(kRows * kWidth);
  memory.open(0, kWidth)[0] = 10;
  float* const rows = memory.open((kRow - 1) * kWidth, 2 * kWidth);
  rows[kWidth] = 1;
  rows[2 * kWidth - 1] = 2;
  std::vector<float> result(2 * kWidth);
  void* const buffers[] = {memory.data(), result.data()};
  ASSERT_TRUE(plan()->run({buffers, 2}));
  EXPECT_EQ(rows[kWidth], 12);
  EXPECT_EQ(rows[2 * kWidth - 1], 1);
  EXPECT_EQ(result[0], 1);
  EXPECT_EQ(result[kWidth], 13);
}

TEST_F(Run, AnUpdateMayGatherFromItsBaseAndMultiplyIt) {
  constexpr int64_t kRows = 1000, kWidth = 1024;
  const Value x = floats({kRows, kWidth}), first = slice(x, 0, 0, 1);
  const Value picks = input(graph_, DType::Int64, {1, 2});
  const Value picked = gather(first, std::array{iota(graph_, {1, 2}, 0), picks});
  const Value part = picked + matmul(slice(first, 1, 0, 2), floats({2, 2}));
  graph_.outputs = {{write_strided(x, {{1, 2}, {0, 1}}, part).id, 0}};

  const SparseFloats memory(kRows * kWidth);
  float* const row = memory.open(0, kWidth);
  std::iota(row, row + kWidth, 1);
  int64_t columns[] = {9, 0};
  float swap[] = {0, 1, 1, 0};
  void* const buffers[] = {memory.data(), columns, swap};
  ASSERT_TRUE(plan()->run({buffers, 1}));
  EXPECT_EQ(std::vector(row, row + 3), (std::vector<float>{12, 2, 3}));
}

TEST_F(Run, StridesMayExceed32Bits) {
  constexpr int64_t kRows = 3, kWidth = int64_t{1} << 32;
  const Value x = floats({kRows, kWidth}), picks = input(graph_, DType::Int64, {kRows});
  const Value column = reshape(slice(x, 1, 0, 1), {kRows});
  graph_.outputs = {{(column * 10.0 + gather(column, {&picks, 1})).id}};

  const SparseFloats memory(kRows * kWidth);
  for (int64_t row = 0; row < kRows; ++row) memory.open(row * kWidth, 1)[0] = float(row + 1);
  for (const kernels::Isa isa : plan_isas()) {
    int64_t rows[] = {2, 0, 1};
    std::vector<float> result(kRows);
    void* const buffers[] = {memory.data(), rows, result.data()};
    ASSERT_TRUE(kernels::compile(graph_, isa)->run({buffers, 1}));
    EXPECT_EQ(result, (std::vector<float>{13, 21, 32}));
  }
}

TEST_F(Run, AnOptimizerStepIsOneKernelInPlace) {
  const Value weight = floats({70, 50}), momentum = floats({70, 50});
  const Value next = momentum * 0.5 + floats({70, 50});
  graph_.outputs = {{(weight - next * 0.25).id, 0}, {next.id, 1}};
  EXPECT_EQ(plan()->describe().size(), 1);
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Run, InputsMaySwap) {
  const Value a = floats({100}), b = floats({100});
  graph_.outputs = {{b.id, 0}, {a.id, 1}, {a.id}, {a.id}};
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Run, ACheckOnAWrittenValueLeavesTheInputAsItWas) {
  const Value x = floats({8, 40});
  const Value changed = write_strided(x, {{40}, {1}, 80}, floats({40}) + 100.0);
  check(changed < 50.0);
  graph_.outputs = {{changed.id, 0}};
  const Arguments before(graph_, 0), after(graph_, 0);
  EXPECT_FALSE(plan()->run({after.buffers(), 1}));
  EXPECT_EQ(after.difference(before, before.size(), 0), "");
}

TEST_F(Run, LongSumsAreAccurate) {
  constexpr int64_t kCount = 3'000'017;
  const Value x = floats({kCount});
  const auto sum = [&](const Shape& shape, const std::vector<size_t>& axes) {
    const Value part = reshape(slice(x, 0, 0, element_count(shape)), shape);
    graph_.outputs.push_back({reduce(Op::Sum, part, axes).id});
  };
  sum({kCount}, {0});
  sum({20, 150'000}, {1});
  sum({150'000, 20}, {0});
  sum({3'000, 20, 50}, {0, 2});
  for (const kernels::Isa isa : plan_isas()) {
    const Arguments arguments(graph_, 0);
    std::fill_n(arguments.data<float>(0), kCount, 0.1F);
    ASSERT_TRUE(kernels::compile(graph_, isa)->run({arguments.buffers(), 2}));
    for (size_t i = 1; i < arguments.size(); ++i) {
      const double exact = double(0.1F) * (i == 1 ? kCount : 150'000);
      EXPECT_NEAR(arguments.data<float>(i)[0] / exact, 1, 6e-7) << i;
    }
  }
}

TEST_F(Run, OnlySmallPlansAreShort) {
  graph_.outputs = {{(floats({8}) * 2.0).id}};
  EXPECT_TRUE(plan()->is_short(nullptr));
  graph_.outputs = {{(floats({1 << 20}) * 2.0).id}};
  EXPECT_FALSE(plan()->is_short(nullptr));
}

TEST_F(Run, AnyNumberOfThreadsWillDo) {
  add_threaded_work();
  const auto compiled = plan();
  for (const int threads : {2, 5, 64}) EXPECT_TRUE(repeats_the_work(*compiled, threads)) << threads;
}

TEST_F(Run, OpenMpMayGrantFewerThreadsThanAsked) {
  add_threaded_work();
  const auto compiled = plan();
  int right = 0;
#pragma omp parallel num_threads(2) reduction(+ : right)
  right += repeats_the_work(*compiled, 4) ? 1 : -10;  // A nested region gets one thread.
  EXPECT_GT(right, 0);
}

TEST_F(Run, SeveralThreadsMayRunOnePlanAtOnce) {
  add_threaded_work();
  const auto compiled = plan();
  const auto work = [&] {
    for (int i = 0; i < 10; ++i) EXPECT_TRUE(repeats_the_work(*compiled, 2));
  };
  const std::jthread first(work), second(work);
}

TEST_F(Run, AForkedChildDoesNotHang) {
  add_threaded_work();
  const auto compiled = plan();
  ASSERT_TRUE(repeats_the_work(*compiled, 2));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(repeats_the_work(*compiled, 2) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Run, ATemporaryTooLargeForMemoryThrowsBeforeAnyWrite) {
  const Value x = floats({1});
  const Value huge = cumsum(broadcast_to(x, {int64_t{1} << 50}), 0);
  graph_.outputs = {{(x + 1.0).id, 0}, {slice(huge, 0, 5, 1).id}};
  const Arguments before(graph_, 0), after(graph_, 0);
  EXPECT_THROW(static_cast<void>(plan()->run({after.buffers(), 1})), std::bad_alloc);
  EXPECT_EQ(after.difference(before, 1, 0), "");
}

}  // namespace
}  // namespace dy2st::testing
