// What a plan with symbolic sizes or control flow promises about memory, its host and its cost.
#include "graph/flow.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "kernels/flow/script.h"
#include "plan/receiver.h"
#include "plan/sparse_floats.h"

namespace dy2st::testing {
namespace {

using namespace graph;
using Lines = std::vector<std::string>;

class Driven : public ::testing::Test {
 protected:
  void SetUp() override {
    if (plan_isas().empty()) GTEST_SKIP() << "no vector instructions";
  }

  Value floats(const Shape& shape) { return input(graph_, DType::Float32, shape); }
  Value integer(int64_t value) { return constant(graph_, Scalar::of_int(DType::Int64, value)); }
  std::unique_ptr<kernels::Plan> plan() { return kernels::compile(graph_, plan_isas().back()); }

  static Value row_of(Value x, Size row) { return reshape(slice(x, 0, row, 1), {x.shape()[1]}); }
  static Value with_row(Value x, Size row, Value part) {
    IndexMap map(2, 1);
    map.offset[0] = row;
    map.step(1, 0) = 1;
    return update(x, map, part);
  }
  static Value is_odd(Value x) { return (x & 1.0) > 0.0; }

  // Gives `body` the counter, and the same as a size.
  void repeat(Size trips, const std::function<void(Value, Size)>& body) {
    flow_.open_loop();
    const Value counter = flow_.carry(integer(0), {});
    body(counter, as_size(counter, 0, 0, trips - 1));
    flow_.set_next(counter, counter + 1.0);
    flow_.close_loop(counter + 1.0 < as_value(graph_, trips));
  }

  void when(Value condition, const std::function<void()>& body) {
    flow_.open_if(condition);
    body();
    flow_.close_if();
  }

  void exit_if(Value condition, const std::vector<Output>& outputs) {
    flow_.open_if(condition);
    const size_t position = flow_.exit();
    graph_.exits[position] = outputs;
    flow_.close_dead_end();
  }

  // Whether the driver ever copies a whole value, or has a block do so in order to update it.
  bool copies() const {
    const kernels::flow::Script script = kernels::flow::write_script(graph_);
    const auto is_rebuilt = [&](const kernels::flow::Block::Result& result) {
      const Op op = script.outline.graph().op(result.node);
      return (op == Op::Update || op == Op::Scatter) && !result.base;
    };
    return print(script).find(" copies ") != std::string::npos ||
           std::ranges::any_of(script.blocks, [&](const kernels::flow::Block& block) {
             return std::ranges::any_of(block.results, is_rebuilt);
           });
  }

  const std::shared_ptr<Symbols> symbols_ = std::make_shared<Symbols>();
  const Symbols::Use use_{symbols_};
  Graph graph_;
  Flow flow_{graph_};
};

TEST_F(Driven, ScalarsNeedNoKernel) {
  const auto n = flow_.declare(input(graph_, DType::Int64, {})), steps = flow_.declare(integer(0));
  flow_.open_loop();
  const Value odd = is_odd(flow_.get(n));
  when(odd, [&] { flow_.set(n, flow_.get(n) * 3.0 + 1.0); });
  when(~odd, [&] { flow_.set(n, flow_.get(n) / 2.0); });
  flow_.set(steps, flow_.get(steps) + 1.0);
  flow_.close_loop(flow_.get(n) > 1.0);
  graph_.outputs = {{flow_.get(steps).id}};

  int64_t start = 27, count = 0;
  void* const buffers[] = {&start, &count};
  ASSERT_TRUE(plan()->run({buffers}));
  EXPECT_EQ(count, 111);
  EXPECT_EQ(plan()->describe(), Lines{"loop"});
  EXPECT_TRUE(plan()->is_short(nullptr));
}

TEST_F(Driven, NarrowElementsNeedNoKernel) {
  for (const DType dtype : {DType::UInt8, DType::Int16, DType::Float16}) {
    const auto x = flow_.declare(input(graph_, dtype, {9, 1}));
    repeat(8, [&](Value counter, Size i) {
      const Value next = row_of(flow_.get(x), i + 1);
      when(is_odd(counter),
           [&] { flow_.set(x, with_row(flow_.get(x), i + 1, row_of(flow_.get(x), i) * next)); });
    });
    graph_.outputs.push_back({flow_.get(x).id});
  }
  EXPECT_EQ(plan()->describe(), (Lines{"loop", "  if", "loop", "  if", "loop", "  if"}));
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, AScatterInALoopWorksInPlace) {
  const auto bins = flow_.declare(floats({50, 2}));
  const Value rows = input(graph_, DType::Int64, {7, 3}), weights = floats({3, 2});
  repeat(7, [&](Value, Size i) {
    flow_.set(bins, scatter(flow_.get(bins), row_of(rows, i) & 31.0, weights, Combine::Add));
  });
  graph_.outputs = {{flow_.get(bins).id, 0}};
  EXPECT_FALSE(copies());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, ArraysThatALoopExchangesAreProvedApart) {
  const auto u = flow_.declare(floats({9, 4})), v = flow_.declare(floats({9, 4}));
  const auto u_tag = flow_.declare(integer(1)), v_tag = flow_.declare(integer(2));
  repeat(9, [&](Value, Size i) {
    const Value first = flow_.get(u_tag), second = flow_.get(v_tag);
    const Value written = with_row(flow_.get(v), i, row_of(flow_.get(u), i) + 1.0);
    flow_.set(v, cond(apply(Op::Eq, first, second), written, flow_.get(u)));
    flow_.set(u, written);
    flow_.set(u_tag, second);
    flow_.set(v_tag, first);
  });
  graph_.outputs = {{flow_.get(u).id}};
  EXPECT_FALSE(copies());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, OnlyChecksThatEveryTripPassesAreDropped) {
  flow_.open_loop();
  const Value up = flow_.carry(integer(0), {}), down = flow_.carry(integer(9), {});
  check(up >= 0.0);
  check(up < 20.0);
  check(down < 10.0);
  check(down >= 0.0);
  const Value higher = up + 2.0, lower = down - 1.0;
  flow_.set_next(up, higher);
  flow_.set_next(down, lower);
  flow_.close_loop(higher < 20.0);
  graph_.outputs = {{lower.id}};
  const kernels::flow::Script script = kernels::flow::write_script(graph_);
  using kernels::flow::Statement;
  EXPECT_EQ(std::ranges::count(script.statements, Statement::Kind::Check, &Statement::kind), 1);
}

TEST_F(Driven, ATableThatLoopsFillNeedsOneCell) {
  const Flow::Variable table = flow_.declare(apply(Op::Sqrt, floats({50, 4})));
  for (int pass = 0; pass < 2; ++pass) {
    repeat(49, [&](Value, Size i) {
      const Value old = flow_.get(table);
      flow_.set(table, with_row(old, i + 1, apply(Op::Sqrt, row_of(old, i))));
    });
  }
  graph_.outputs = {{row_of(flow_.get(table), 49).id}};
  const auto holds_table = [](const auto& cell) { return cell.bytes == 50 * 4 * 4; };
  EXPECT_EQ(std::ranges::count_if(kernels::flow::write_script(graph_).cells, holds_table), 1);
}

TEST_F(Driven, OneResultOfACallMaySizeAnother) {
  const Value operands[] = {integer(6), input(graph_, DType::Int32, {6})};
  const Value made = call(graph_, 3, operands);
  const Size count = as_size(result(made, 1, DType::Int64, {}), 2, 0);
  hand(graph_.outputs, result(made, 0, DType::Int32, {count}));
  EXPECT_EQ(plan()->describe(), (Lines{"call 3"}));
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, ACallInABranchWaitsForAnOperandToBeStored) {
  const Value flat = reshape(slice(input(graph_, DType::Int32, {3, 5}), 1, 0, 2), {6});
  const Value is_taken = input(graph_, DType::Int64, {}) < 1e9;
  const auto x = flow_.declare(flat + 1.0);
  when(is_taken, [&] {
    const Value operands[] = {integer(6), flat};
    flow_.set(x, result(call(graph_, 0, operands), 0, DType::Int32, {6}));
  });
  graph_.outputs = {{flow_.get(x).id}};
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, InvariantWorkLeavesTheLoopAndColdWorkEntersItsBranch) {
  const auto weights = flow_.declare(floats({40})), x = flow_.declare(floats({40}));
  repeat(5, [&](Value counter, Size) {
    const Value next = flow_.get(x) + apply(Op::Floor, flow_.get(weights));
    std::vector<Output> reported;
    hand(reported, apply(Op::Abs, next));
    exit_if(counter > 8.0, reported);
    flow_.set(x, next);
  });
  graph_.outputs = {{flow_.get(x).id}};
  EXPECT_EQ(plan()->describe(), (Lines{"f32[40] floor", "loop", "  f32[40] add", "  if",
                                       "    f32[40] abs", "    exit 0"}));
  EXPECT_FALSE(copies());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, InvariantWorkLeavesALoopThatTestsFirst) {
  const Value weights = floats({40}), first = floats({40});
  flow_.open_loop();
  const Value counter = flow_.carry(integer(0), {}), x = flow_.carry(first, {40});
  when(counter < 3.0, [&] {
    flow_.set_next(x, x + apply(Op::Floor, weights));
    flow_.set_next(counter, counter + 1.0);
  });
  flow_.close_loop(counter < 3.0);
  graph_.outputs = {{x.id}};
  EXPECT_EQ(plan()->describe(), (Lines{"f32[40] floor", "loop", "  if", "    f32[40] add"}));
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, AnInvariantViewStaysBehindTheExitThatGuardsIt) {
  const Value x = floats({4, 8}), row = input(graph_, DType::Int64, {});
  const auto total = flow_.declare(floats({8}));
  repeat(3, [&](Value, Size) {
    exit_if(row > 3.0, {});
    flow_.set(total, flow_.get(total) + apply(Op::Floor, row_of(x, as_size(row, 0, 0, 3))));
  });
  graph_.outputs = {{flow_.get(total).id}};
  const Arguments arguments(graph_, 0);
  *arguments.data<int64_t>(1) = int64_t{1} << 40;
  Receiver host(graph_);
  ASSERT_TRUE(plan()->run({arguments.buffers(), 1, nullptr, &host}));
  EXPECT_EQ(host.exit, 0);
}

TEST_F(Driven, ALoopTouchesOnlyTheRowsThatItUpdatesAndAFailedCheckRestoresThem) {
  constexpr int64_t kRows = 1'000'000, kWidth = 1024;
  const auto x = flow_.declare(floats({kRows, kWidth}));
  const Value limit = input(graph_, DType::Int64, {});
  repeat(4, [&](Value counter, Size t) {
    const Value old = row_of(flow_.get(x), t);
    when(is_odd(counter), [&] { flow_.set(x, with_row(flow_.get(x), t, old + 1.0)); });
    when(~is_odd(counter), [&] { flow_.set(x, with_row(flow_.get(x), t + 1, old + 10.0)); });
    when(counter > 2.0, [&] { flow_.set(x, with_row(flow_.get(x), 0, old)); });
    exit_if(flow_.poll(), {{flow_.get(x).id, 0}});
    check(counter < limit);
  });
  graph_.outputs = {{flow_.get(x).id, 0}};

  const SparseFloats memory(kRows * kWidth);
  const float* const rows = memory.open(0, 5 * kWidth);
  const auto column = [&] { return std::array{rows[0], rows[kWidth], rows[3 * kWidth]}; };
  int64_t trips = 3;
  void* const buffers[] = {memory.data(), &trips};
  EXPECT_FALSE(plan()->run({buffers}));
  EXPECT_EQ(column(), (std::array<float, 3>{}));
  trips = 4;
  EXPECT_TRUE(plan()->run({buffers}));
  EXPECT_EQ(column(), (std::array<float, 3>{10, 11, 11}));
}

TEST_F(Driven, BothArmsMayUpdateOneValueInPlace) {
  const auto x = flow_.declare(floats({6, 8}) * 2.0);
  const Value part = floats({8});
  repeat(6, [&](Value counter, Size t) {
    Value a = flow_.get(x), b = a;
    when(is_odd(counter), [&] { a = with_row(a, t, part); });
    when(~is_odd(counter), [&] { b = with_row(b, 0, row_of(b, t) - part); });
    flow_.set(x, cond(is_odd(counter), a, b));
  });
  graph_.outputs = {{flow_.get(x).id}};
  EXPECT_FALSE(copies());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, ALargeCarryIsComputedInPlaceUnlessItIsReadAtOtherElements) {
  const auto x = flow_.declare(floats({5000})), y = flow_.declare(floats({5000}));
  repeat(3, [&](Value, Size) {
    flow_.set(x, flow_.get(x) + 1.0);
    flow_.set(y, flow_.get(y) - slice(flow_.get(y), 0, 4999, 5000, -1));
  });
  graph_.outputs = {{flow_.get(x).id, 0}, {flow_.get(y).id, 1}};
  const kernels::flow::Script script = kernels::flow::write_script(graph_);
  const auto& results = script.blocks.at(0).results;
  EXPECT_TRUE(results.at(0).base.has_value());
  EXPECT_FALSE(results.at(1).base.has_value());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, CarriesRotateWithoutCopies) {
  std::vector<Flow::Variable> ring;
  for (int i = 0; i < 4; ++i) ring.push_back(flow_.declare(floats({9}) + 1.0));
  repeat(7, [&](Value, Size) {
    const Value first = flow_.get(ring[0]);
    for (int i = 0; i < 3; ++i) flow_.set(ring[i], flow_.get(ring[i + 1]));
    flow_.set(ring[3], first);
  });
  for (int i = 0; i < 4; ++i) graph_.outputs.push_back({flow_.get(ring[i]).id, i});
  EXPECT_FALSE(copies());
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(Driven, AListGrowsInPlaceUnderABranch) {
  constexpr int64_t kTrips = 400'000;
  const Value none = constant(graph_, Scalar::of_int(DType::Int64, 0), {0});
  std::optional<Value> list;
  repeat(kTrips, [&](Value counter, Size) {
    const Value length = flow_.carry(integer(0), {});
    const Value before = flow_.carry(none, {as_size(length, 1, 0)});
    Value longer = before;
    when(is_odd(counter), [&] { longer = concat(std::array{before, reshape(counter, {1})}, 0); });
    const Value next_length = cond(is_odd(counter), length + 1.0, length);
    list = cond(is_odd(counter), longer, before, {as_size(next_length, 1, 0)});
    flow_.set_next(length, next_length);
    flow_.set_next(before, *list);
  });
  hand(graph_.outputs, *list);
  EXPECT_FALSE(copies());

  Receiver host(graph_);
  ASSERT_TRUE(plan()->run({nullptr, 1, nullptr, &host}));
  std::vector<int64_t> odd(kTrips / 2);
  for (int64_t i = 0; i < kTrips / 2; ++i) odd[i] = 2 * i + 1;
  EXPECT_TRUE(host.values.at(1) ==
              std::string_view(reinterpret_cast<char*>(odd.data()), 4 * kTrips));
}

TEST_F(Driven, BothArmsWriteStraightToTheOutput) {
  const Value x = floats({100}), p = input(graph_, DType::Bool, {});
  Value a = x, b = x;
  when(p, [&] { a = x + 1.0; });
  when(~p, [&] { b = x * 3.0; });
  graph_.outputs = {{cond(p, a, b).id}};
  const kernels::flow::Script script = kernels::flow::write_script(graph_);
  for (const Value arm : {a, b}) {
    EXPECT_EQ(script.places[index(arm.id)].kind, kernels::flow::Place::Kind::Buffer);
  }
  for (unsigned seed = 0; seed < 4; ++seed) EXPECT_EQ(disagreement(graph_, {seed}), "");
}

TEST_F(Driven, TheLastBlockWritesOverItsInputs) {
  const Value x = floats({100}), y = floats({100});
  const Value operands[] = {integer(100), input(graph_, DType::Int32, {100})};
  const Value z = cast(result(call(graph_, 0, operands), 0, DType::Int32, {100}), DType::Float32);
  graph_.outputs = {{(x + y * z).id, 0}, {(y - x * z).id, 1}};
  const kernels::flow::Script script = kernels::flow::write_script(graph_);
  for (int i = 0; i < 2; ++i) {
    const auto [kind, position] = script.places[index(script.statements.back().operands[i])];
    EXPECT_TRUE(kind == kernels::flow::Place::Kind::Buffer && position == i);
  }
  EXPECT_EQ(disagreement(graph_), "");
}

// Each bit of `way` adds a reason why an input's old elements may still be needed.
TEST(DrivenEnds, InputsAreKeptForWhoeverNeedsThem) {
  for (unsigned way = 0; way < 256; ++way) {
    const auto has = [&](int bit) { return (way >> bit & 1) != 0; };
    const int64_t n = way % 3 == 0 ? 30'000 : 20;
    Graph graph;
    Flow flow(graph);
    const Value x = input(graph, DType::Float32, {n}), y = input(graph, DType::Float32, {n});
    const Value p = input(graph, DType::Bool, {});
    const auto chosen = flow.declare(has(0) ? x : x + 1.0);
    flow.open_if(p);
    flow.set(chosen, y * 2.0);
    flow.close_if();
    const auto reversed = [&](Value v) { return slice(v, 0, n - 1, n, -1); };
    const Value z = reversed(flow.get(chosen));
    const Value a = x + z, b = (has(1) ? reversed(x) : x) * z - y;
    graph.outputs = {{a.id, 0}, {b.id, 1}};
    if (has(2)) check(has(3) ? a < 1.0 : y < 1e9);
    if (has(4)) check(reshape(slice(b, 0, 3, 1), {}) < 0.0);
    if (has(5)) graph.outputs.push_back({has(3) ? y.id : a.id});
    if (has(6)) graph.outputs.push_back({.node = (has(3) ? b : x).id, .is_handed = true});
    if (has(7)) graph.outputs.push_back({reshape(slice(x, 0, 5, 1), {}).id});
    ASSERT_EQ(disagreement(graph, {way}), "") << way;
  }
}

TEST_F(Driven, AValueOfOneElementMayComeFromOneOfAnySize) {
  const Size count = symbols_->add_entry(1, 0, 100);
  const Value x = floats({count}), other = floats({1});
  const Value only = cond(as_value(graph_, count == 1), x, other, {1});
  graph_.outputs = {{(only + 1.0).id}};
  EXPECT_EQ(disagreement(graph_, {.runs = {{0}, {1}, {7}}}), "");
}

TEST_F(Driven, TheHostMayPauseAnEndlessLoopAndRunOtherPlansMeanwhile) {
  const Value first = floats({300}) * 0.0;
  flow_.open_loop();
  const Value trips = flow_.carry(integer(0), {}), x = flow_.carry(first, {300});
  const Value next = apply(Op::Min, x + 1.0, constant_like(x, 5));
  flow_.set_next(x, next);
  flow_.set_next(trips, trips + 1.0);
  std::vector<Output> live;
  hand(live, next);
  hand(live, trips);
  exit_if(flow_.poll() & (trips > 5.0), live);
  flow_.close_loop(trips >= 0.0);

  struct Impatient : Receiver {
    explicit Impatient(const Graph& graph) : Receiver(graph) {
      const Value many = cumsum(input(other, DType::Float32, {1 << 20}), 0);
      other.outputs = {{slice(many, 0, 7, 1).id}};
    }
    void run_another() const {
      const Arguments arguments(other, 0);
      EXPECT_TRUE(kernels::compile(other, plan_isas().back())->run({arguments.buffers()}));
    }
    bool should_pause() override { return run_another(), ++questions == 2; }
    void receive(int taken, std::span<const void* const> handed) override {
      run_another();
      Receiver::receive(taken, handed);
    }
    Graph other;
    int questions = 0;
  } host(graph_);
  const Arguments arguments(graph_, 0);
  ASSERT_TRUE(plan()->run({arguments.buffers(), 1, nullptr, &host}));
  EXPECT_EQ(host.questions, 2);
  const std::vector<float> fives(300, 5);
  EXPECT_EQ(host.values.at(0), std::string(reinterpret_cast<const char*>(fives.data()), 1200));
}

TEST_F(Driven, RunningOutOfMemoryLeavesTheInputsAsTheyWere) {
  const auto x = flow_.declare(floats({64, 8}));
  const Value wanted = input(graph_, DType::Int64, {});
  repeat(3, [&](Value, Size t) {
    flow_.set(x, with_row(flow_.get(x), t, row_of(flow_.get(x), t) + 1.0));
  });
  const Size side = as_size(wanted, 2, 1);
  const Value square =
      cumsum(broadcast_to(reshape(slice(row_of(flow_.get(x), 0), 0, 0, 1), {}), {side, side}), 0);
  graph_.outputs = {{flow_.get(x).id, 0}, {slice(row_of(square, side - 1), 0, 0, 1).id}};
  // The bytes of the second are a multiple of 2^64.
  for (const int64_t huge : {int64_t{1} << 24, int64_t{1} << 32}) {
    const Arguments before(graph_, 0), after(graph_, 0);
    *after.data<int64_t>(1) = huge;
    EXPECT_THROW(static_cast<void>(plan()->run({after.buffers()})), std::bad_alloc);
    EXPECT_EQ(after.difference(before, 1, 0), "");
  }
}

TEST_F(Driven, OneStraightPlanServesAllSizesAndHandsOutputsOver) {
  const Size rows = symbols_->add_entry(3, 0, 1 << 20);
  const Value x = floats({rows, 64}), product = matmul(x, floats({64, 48}));
  hand(graph_.outputs, cumsum(product, 1));
  graph_.outputs.push_back({(product + 1.0).id});
  hand(graph_.outputs, x);
  graph_.outputs.push_back({(x * 2.0).id, 0});
  EXPECT_EQ(disagreement(graph_, {.runs = {{0}, {1}, {3}, {700}}}), "");
  const int64_t few = 2, many = 5000;
  EXPECT_TRUE(plan()->is_short(&few));
  EXPECT_FALSE(plan()->is_short(&many));
}

}  // namespace
}  // namespace dy2st::testing
