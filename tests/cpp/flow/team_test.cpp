// When helper threads rest, and that results are the same when they do.
#include "kernels/cpu/team.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <thread>

#include "graph/builder.h"
#include "kernels/cpu/driver/thread_trial.h"
#include "plan/arguments.h"

namespace dy2st::testing {
namespace {

using namespace graph;
using namespace kernels::cpu::team;

// Other tests ask for threads in order to test them, however busy the machine is.
[[maybe_unused]] const Ledger& kPatient = ledger() = Ledger(INT64_MAX);

constexpr Ticks kSlice = 4 * kMillisecond, kShort = kMillisecond / 100;

// The time that short stages take, if with threads they gain or lose so much each.
Ticks time_of_stages(Ledger& account, Ticks& time, int count, Ticks gain) {
  const Ticks start = time;
  for (int i = 0; i < count; ++i) {
    const bool has_threads = account.favours_threads(kShort, time);
    time += has_threads ? kShort - gain : kShort;
    if (has_threads) account.enter(gain, 2, time);
  }
  return time - start;
}

TEST(Ledger, ABusyMachineCostsLittleMoreThanOneThread) {
  Ledger account;
  Ticks time = 0;
  time_of_stages(account, time, 1'000'000, kShort / 2);
  EXPECT_LT(time_of_stages(account, time, 100'000, -kSlice), 105'000 * kShort);
  // And it is soon noticed when that is over.
  EXPECT_LT(time_of_stages(account, time, 1'000'000, kShort / 2), 520'000 * kShort);
}

TEST(Ledger, SavingsPayForTheOddStall) {
  Ledger account;
  Ticks time = 0;
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(time_of_stages(account, time, 2000, kShort / 2), 1000 * kShort);
    time_of_stages(account, time, 1, -kSlice);
  }
}

TEST(Ledger, LongStagesKeepTheirThreads) {
  Ledger account;
  account.enter(-kSlice, 2, 0);
  EXPECT_FALSE(account.favours_threads(kSlice, 1));
  EXPECT_TRUE(account.favours_threads(10 * kSlice, 1));
}

TEST(ThreadTrial, FollowsWhicheverWayIsQuicker) {
  kernels::cpu::ThreadTrial::Findings findings;
  for (const Ticks with_threads : {2 * kShort, kShort / 2, 2 * kShort}) {
    Ticks time = 0;
    for (int run = 0; run < 2000; ++run) {
      kernels::cpu::ThreadTrial trial(findings);
      for (int block = 0; block < 250; ++block) {
        time += trial.wants_one_thread() ? kShort : with_threads;
        trial.count(kShort, time);
      }
    }
    EXPECT_LT(time, 550'000 * std::min(kShort, with_threads));
  }
}

TEST(Team, OneThreadStandsInWithTheSameBits) {
  if (plan_isas().empty()) GTEST_SKIP() << "no vector instructions";
  constexpr int64_t kDepth = 512;
  Graph graph;
  const Value a = apply(Op::Sin, input(graph, DType::Float32, {2, kDepth}));
  const Value b = apply(Op::Sin, input(graph, DType::Float32, {kDepth, kDepth}));
  const Value total = reduce(Op::Sum, b, std::array<size_t, 2>{0, 1});
  graph.outputs = {{(matmul(matmul(a, b), b) + total).id}};
  const auto plan = kernels::compile(graph, plan_isas().back());
  for (const int threads : {2, 6}) {
    const Arguments together(graph, 0);
    ASSERT_TRUE(plan->run({together.buffers(), threads}));
    const Arguments alone(graph, 0);
    std::jthread([&] {
      ledger().enter(-2 * kSlice, threads, now());
      EXPECT_TRUE(plan->run({alone.buffers(), threads}));
    }).join();
    EXPECT_EQ(alone.difference(together, alone.size(), 0), "") << threads;
  }
}

}  // namespace
}  // namespace dy2st::testing
