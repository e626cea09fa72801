// What a plan asks of the driver: launches, waits, graphs and memory.
#include <algorithm>
#include <array>
#include <clocale>
#include <filesystem>
#include <fstream>

#include "cuda/gpu.h"
#include "graph/flow.h"
#include "plan/receiver.h"

namespace dy2st::testing {
namespace {

using namespace graph;
namespace cuda = kernels::cuda;
namespace fs = std::filesystem;

class CudaRun : public CudaTest {
 protected:
  CudaRun() { residence_.parameters.is_on_host.resize(8); }
  void SetUp() override {
    CudaTest::SetUp();
    state_.uses_nvrtc = 0;
  }

  Value floats(const Shape& shape) { return input(graph_, DType::Float32, shape); }
  Value integer(int64_t value) { return constant(graph_, {DType::Int64, value}); }
  void overwrite(int position, Value value) { graph_.outputs.push_back({value.id, position}); }

  // Three kernels at least.
  void add_chain() {
    Value x = floats({6, 6});
    for (int i = 0; i < 3; ++i) x = cumsum(x, i % 2);
    graph_.outputs.push_back({x.id});
  }

  // Returns the last value.
  Value add_loop(Value first, int64_t trips, const std::function<Value(Value, Value)>& step) {
    flow_.open_loop();
    const Value count = flow_.carry(integer(0), {}), x = flow_.carry(first, shape_of(first));
    const Value next = step(x, count);
    flow_.set_next(count, count + 1.0);
    flow_.set_next(x, next);
    flow_.close_loop(count + 1.0 < integer(trips));
    return next;
  }

  void add_loop_of_large_products() {
    const Value first = floats({110, 110}), weight = floats({110, 110});
    const auto step = [&](Value x, Value) {
      return cast(matmul(x, weight) > 0.0, DType::Float32) - 0.5;
    };
    graph_.outputs.push_back({add_loop(first, 3, step).id});
  }

  bool run(const kernels::Plan& plan, const Arguments& arguments) {
    Receiver host(graph_);
    return plan.run({arguments.buffers(), 1, nullptr, &host});
  }

  const Symbols::Use use_{std::make_shared<Symbols>()};
  Graph graph_;
  Flow flow_{graph_};
  cuda::Residence residence_;
};

TEST_F(CudaRun, WorkOnTheHostsScalarsNeedsNoWait) {
  const Value weight = floats({100}), step = floats({}) + 1.0;
  residence_.parameters.is_on_host[1] = true;
  check(step < 100.0);
  overwrite(0, weight * step);
  overwrite(1, step);
  hand(graph_.outputs, step * 2.0);
  residence_.ends[kernels::Host::kEnd] = {{false, false, true}};
  EXPECT_EQ(disagreement(graph_, {}, residence_), "");
  EXPECT_EQ(state_.waits, 0);
  EXPECT_EQ(state_.launches, 2);
}

TEST_F(CudaRun, ANumberFromTheDeviceTakesOneWait) {
  hand(graph_.outputs, reduce(Op::Sum, floats({100}), std::vector<size_t>{0}));
  residence_.ends[kernels::Host::kEnd] = {{true}};
  EXPECT_EQ(disagreement(graph_, {}, residence_), "");
  EXPECT_EQ(state_.waits, 2);
}

TEST_F(CudaRun, ABadIndexFailsAnAssertionWithNoWait) {
  state_.uses_nvrtc = 1;
  const Value table = floats({5}), index = input(graph_, DType::Int64, {20});
  check_indices((index >= 0.0) & (index < 5.0));
  graph_.outputs.push_back({gather(table, std::array{index}).id});
  const auto plan = compile(graph_);
  const Arguments arguments(graph_, 0);
  std::fill_n(arguments.data<int64_t>(1), 20, 4);
  EXPECT_TRUE(run(*plan, arguments));
  EXPECT_EQ(state_.error, 0);
  arguments.data<int64_t>(1)[13] = 5;
  EXPECT_TRUE(run(*plan, arguments));
  EXPECT_NE(state_.error, 0);
  EXPECT_EQ(state_.waits, 0);
  EXPECT_FALSE(run(*plan, arguments));  // So that eager reports it.
  state_.error = 0;
}

TEST_F(CudaRun, AnyOtherCheckWaitsAndRollsBack) {
  const Value doubled = floats({100}) * 2.0;
  overwrite(0, doubled);
  check(doubled < 1.0);
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.waits, 2);
}

TEST_F(CudaRun, CallsNeedNoWait) {
  const Value x = input(graph_, DType::Int32, {7}) * 2.0;
  const Value made = call(graph_, 0, std::array{integer(7), x});
  const Value reversed = result(made, 0, DType::Int32, {7});
  const Value again = call(graph_, 1, std::array{integer(7), reversed * 4.0});
  overwrite(0, result(again, 0, DType::Int32, {7}) - x + reversed);
  residence_.calls = {{0, {{true}}}, {1, {{true}}}};
  EXPECT_EQ(disagreement(graph_, {}, residence_), "");
  EXPECT_EQ(state_.waits, 0);
}

TEST_F(CudaRun, AGraphIsReplayedOnlyForItsOwnAddresses) {
  add_chain();
  device_.reuses_memory = true;
  const auto plan = compile(graph_);
  const Arguments first(graph_, 0), second(graph_, 1), kept(graph_, 0);
  ASSERT_TRUE(run(*plan, kept));
  const int64_t launches = state_.launches;
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(run(*plan, first));
  EXPECT_EQ(state_.graph_launches, 9);
  EXPECT_EQ(state_.launches, 3 * launches);
  ASSERT_TRUE(run(*plan, second));
  EXPECT_EQ(state_.graph_launches, 9);
  EXPECT_EQ(first.difference(kept, 2, 0), "");
  EXPECT_NE(second.data<float>(1)[35], kept.data<float>(1)[35]);
}

TEST_F(CudaRun, AGraphThatIsRefusedIsNotTriedAgain) {
  add_chain();
  device_.reuses_memory = true;
  state_.refuses_graphs = 1;
  const auto plan = compile(graph_);
  const Arguments arguments(graph_, 0);
  ASSERT_TRUE(run(*plan, arguments));
  const int64_t launches = state_.launches;
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(run(*plan, arguments));
  EXPECT_EQ(state_.launches, 6 * launches);
}

TEST_F(CudaRun, ASmallLoopIsOneKernel) {
  const Value first = floats({4, 16}), weight = floats({16, 16});
  const auto step = [&](Value x, Value) {
    return cast(matmul(x, weight) > 0.0, DType::Float32) - 0.5;
  };
  graph_.outputs.push_back({add_loop(first, 20, step).id});
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.launches, 2);
  EXPECT_EQ(state_.waits, 2);
}

TEST_F(CudaRun, ALargeLoopIsOneGraph) {
  state_.uses_nvrtc = 1;
  add_loop_of_large_products();
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.products, 2 * 3);
  EXPECT_EQ(state_.graph_launches, 2);
  EXPECT_EQ(state_.waits, 2);
}

TEST_F(CudaRun, WithoutConditionalNodesTheHostServesEachBlock) {
  device_.number = 1;
  state_.driver_version = 12040;
  add_loop_of_large_products();
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.graph_launches, 0);
  EXPECT_EQ(state_.waits, 2 * 4);
}

TEST_F(CudaRun, AListOutgrowsTheHeap) {
  constexpr int64_t kWidth = 20000;
  const Value row = floats({1, kWidth});
  flow_.open_loop();
  const Value count = flow_.carry(integer(1), {});
  const Size length = as_size(count, 1, 1);
  const Value list = flow_.carry(row, {length, kWidth});
  const Value longer = concat(std::array{list, row + cast(count, DType::Float32)}, 0);
  flow_.set_next(count, as_value(graph_, length + 1));
  flow_.set_next(list, longer);
  flow_.close_loop(count < 12.0);
  hand(graph_.outputs, longer);
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.launches, 3);  // The second run knows how much it needs.
}

TEST_F(CudaRun, AnEndlessLoopPauses) {
  const Value first = floats({2});
  const auto step = [&](Value x, Value) {
    flow_.open_if(flow_.poll());
    flow_.exit();
    flow_.close_dead_end();
    return reshape(result(call(graph_, 0, std::array{integer(0), x}), 1, DType::Int64, {}), {});
  };
  graph_.outputs.push_back(
      {add_loop(cast(reshape(slice(first, 0, 0, 1), {}), DType::Int64), INT64_MAX, step).id});
  const Arguments arguments(graph_, 0);
  Receiver host(graph_);
  EXPECT_TRUE(compile(graph_)->run({arguments.buffers(), 1, nullptr, &host}));
  EXPECT_EQ(host.exit, 0);
  EXPECT_GT(host.calls.size(), 1000);
}

TEST_F(CudaRun, NothingChangesWithoutMemoryOrAMethod) {
  const Value x = floats({113, 113});  // No other test has had a method chosen for this size.
  overwrite(0, matmul(x, x) + x);
  const auto plan = compile(graph_);
  const Arguments arguments(graph_, 0), before(graph_, 0);
  state_.refuses_products = 1;
  EXPECT_FALSE(run(*plan, arguments));
  device_.most_bytes = 0;
  EXPECT_THROW(run(*plan, arguments), std::bad_alloc);
  EXPECT_EQ(arguments.difference(before, 1, 0), "");
}

TEST_F(CudaRun, FailuresNameTheirCause) {
  add_chain();
  const auto cause = [&]() -> std::string {
    try {
      compile(graph_);
    } catch (const cuda::Failure& failure) {
      return failure.what();
    }
    return "";
  };
  state_.refuses_sources = 1;
  EXPECT_EQ(cause(), "NVRTC failed: refused");
  device_.number = 2;
  state_.driver_version = 11080;
  EXPECT_EQ(cause(), "the driver is for CUDA 11, and at least 12 is needed");
}

TEST_F(CudaRun, CompilingKeepsTheThreadsLocale) {
  add_chain();
  compile(graph_);
  EXPECT_EQ(uselocale(nullptr), LC_GLOBAL_LOCALE);
}

TEST_F(CudaRun, TheCacheIsPrivateAndMendsItself) {
  add_chain();
  const fs::path folder = fs::path(cache_) / "dy2st";
  const auto compiles = [&] {
    state_.compiles = 0;
    EXPECT_EQ(disagreement(graph_), "");
    return state_.compiles;
  };
  EXPECT_EQ(compiles(), 1);
  EXPECT_EQ(compiles(), 0);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);

  const fs::path entry = *fs::directory_iterator(folder);
  std::fstream(entry).seekp(static_cast<std::streamoff>(fs::file_size(entry)) - 100).put('?');
  EXPECT_EQ(compiles(), 1);
  fs::resize_file(entry, 10);
  EXPECT_EQ(compiles(), 1);
  EXPECT_EQ(compiles(), 0);

  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(compiles(), 1);
  EXPECT_EQ(compiles(), 0);

  fs::permissions(folder, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(compiles(), 1);
}

}  // namespace
}  // namespace dy2st::testing
