#include "graph/flow.h"

#include <functional>
#include <random>

#include "graph/symbolic.h"

namespace dy2st::graph {
namespace {

struct Flows : testing::Test, Symbolic {
  Value argument() { return cast(as_value(graph, entry(1, -100, 100)), DType::Float64); }

  Flow flow{graph};
};

TEST_F(Flows, ALoopPrintsWithItsScopes) {
  const Value limit = input(graph, DType::Float64, {});
  const auto x = flow.declare(number(1));
  const auto unused = flow.declare(number(1));
  flow.open_loop();
  flow.open_if(flow.poll());
  const size_t exit = flow.exit();
  const Flow::Moment moment = flow.now();
  flow.close_dead_end();
  flow.set(unused, -flow.get(unused));
  flow.set(x, flow.get(x) * 3);
  flow.close_loop(flow.get(x) < limit);
  graph.exits[exit] = {{flow.value_at(moment, x)->id, 0}};
  EXPECT_EQ(printed(flow.get(x)), R"(%0: f64[] = Input 0
%1: f64[] = Constant 1
%2: f64[] = Constant 3
Loop
  %3: f64[] = Carry %1
  %4: bool[] = Poll
  If %4
    Exit 0
      output %3 over input 0
  %5: f64[] = Mul %3 %2
  %6: bool[] = Lt %5 %0
While %6, %3 = %5
hand %5
)");
  double memory = 1000;
  void* const buffers[] = {&memory};
  graph.outputs.clear();
  host.pause_at = 4;
  EXPECT_TRUE(kernels::reference::evaluate(graph, {buffers, 1, nullptr, &host}));
  EXPECT_EQ(host.exit, 0);
  EXPECT_EQ(memory, 27);
}

TEST_F(Flows, ATensorGrows) {
  const Value limit = argument();
  const Value none = constant(graph, {DType::Float64, 0}, {0});
  flow.open_loop();
  const Value length = flow.carry(as_value(graph, 0), {});
  const Size n = as_size(length, 0, 0);
  const Value items = flow.carry(none, {n});
  const Value longer = concat({{items, reshape(cast(length * length, DType::Float64), {1})}}, 0);
  flow.set_next(length, as_value(graph, n + 1));
  flow.set_next(items, longer);
  flow.close_loop(cast(length + 1, DType::Float64) < limit);
  EXPECT_EQ(run(longer, {4}), (Numbers{0, 1, 4, 9}));
  EXPECT_EQ(run(items, {1}), Numbers{});
  EXPECT_EQ(assumed(), "");
}

TEST_F(Flows, NothingOfAnEndedScopeIsReused) {
  const Value x = argument(), y = argument();
  const Value index = cast(y, DType::Int64);
  const Size n = as_size(index + 1, 0);
  flow.open_if(x > 0);
  const Value inside = y * 2;
  const Size first = as_size(index, 0);
  EXPECT_TRUE(identical(as_size(index, 0), first));
  EXPECT_TRUE(expect(n < 5));
  EXPECT_TRUE(surely(n < 6));
  check(y < 3);
  flow.close_if();
  EXPECT_NE((y * 2).id, inside.id);
  EXPECT_FALSE(identical(as_size(index, 0), first));
  EXPECT_FALSE(surely(n < 6));
  EXPECT_EQ(run(y * 2, {0, 9}), Numbers{18});
  EXPECT_EQ(run(y, {1, 3}), std::nullopt);
  EXPECT_THROW(run(reshape(inside, {1}), {0, 1}), InternalError);
  EXPECT_TRUE(expect(n < 5));
  EXPECT_EQ(run(y, {0, 4}), std::nullopt);
  check(y < 3);
  EXPECT_EQ(run(y, {0, 3}), std::nullopt);
}

TEST_F(Flows, APathTellsWhetherAPointWasReached) {
  const Value x = argument();
  flow.open_if(x > 0);
  flow.open_if(x < 5);
  const std::vector<Value> path = flow.path();
  flow.close_if();
  flow.close_if();
  for (const int n : {0, 3, 7}) EXPECT_EQ(run(flow.reached(path), {n}), Numbers{n == 3 ? 1.0 : 0});
}

TEST_F(Flows, ALoopThatNothingNeedsIsDead) {
  const auto x = flow.declare(argument()), y = flow.declare(number(0));
  flow.open_loop();
  flow.set(y, flow.get(y) + flow.get(x));
  flow.close_loop(flow.get(y) >= 0);
  EXPECT_EQ(run(flow.get(x), {3}), Numbers{3});
  EXPECT_EQ(count_live(Op::Loop), 0);
}

TEST_F(Flows, AFailedCheckLeavesTheInputsAsTheyWere) {
  const Value x = input(graph, DType::Float64, {});
  flow.open_loop();
  const Value carried = flow.carry(x, {});
  check(carried < 5);
  flow.set_next(carried, carried + 1);
  flow.close_loop(carried < 9);
  graph.outputs = {{carried.id, 0}};
  double memory = 2;
  void* const buffers[] = {&memory};
  EXPECT_FALSE(kernels::reference::evaluate(graph, buffers));
  EXPECT_EQ(memory, 2);
}

TEST_F(Flows, MisuseIsRejected) {
  const Value x = argument();
  const auto variable = flow.declare(x);
  EXPECT_THROW(flow.open_if(x), InternalError);
  EXPECT_THROW(flow.poll(), InternalError);
  EXPECT_THROW(flow.set(variable, x > 0), InternalError);
  flow.open_loop();
  EXPECT_THROW(flow.close_if(), InternalError);
  EXPECT_THROW(verify(graph), InternalError);
  const Value inside = x + 1;
  flow.abandon(0);
  EXPECT_EQ(run(x, {2}), Numbers{2});
  EXPECT_THROW(printed(inside), InternalError);
}

// Records a random program, and makes a closure that runs the same program directly.
class RandomProgram : public Symbolic {
 public:
  static constexpr size_t kVariables = 4;
  struct State {
    Numbers variables;
    std::optional<int> exit;
    bool has_failed = false;

    bool goes_on() const { return !exit && !has_failed; }
  };
  using Code = std::function<void(State&)>;

  explicit RandomProgram(unsigned seed) : random_(seed) {
    for (size_t i = 0; i < kVariables; ++i) entries_[i] = entry(0, -9, 9);
    code = block(3);
    result = all_at(flow_.now());
    for (const auto& [exit, moment] : exits_) graph.exits[exit] = outputs_at(moment);
  }

  Code code;
  Value result;

 private:
  // Each is declared when it is first used, as the recorder does with memory.
  Flow::Variable variable(size_t i) {
    if (!variables_[i]) variables_[i] = flow_.declare(as_value(graph, entries_[i]), true);
    return *variables_[i];
  }
  Value get(size_t i) { return flow_.get(variable(i)); }

  Value all_at(Flow::Moment moment) {
    std::vector<Value> parts;
    for (size_t i = 0; i < kVariables; ++i) {
      parts.push_back(reshape(*flow_.value_at(moment, variable(i)), {1}));
    }
    return concat(parts, 0);
  }

  std::vector<Output> outputs_at(Flow::Moment moment) {
    std::vector<Output> outputs;
    for (size_t i = 0; i < kVariables; ++i) {
      outputs.push_back({.node = flow_.value_at(moment, variable(i))->id, .is_handed = true});
    }
    return outputs;
  }

  Code block(int depth) {
    std::vector<Code> parts;
    for (size_t left = 1 + random_() % 3; left > 0; --left) parts.push_back(statement(depth));
    return [=](State& state) {
      for (const Code& part : parts) {
        if (state.goes_on()) part(state);
      }
    };
  }

  Code statement(int depth) {
    const size_t a = random_() % kVariables, b = random_() % kVariables, c = random_() % kVariables;
    switch (random_() % (depth > 0 ? 9 : 3)) {
      case 0:
        flow_.set(variable(a), get(b));
        return [=](State& s) { s.variables[a] = s.variables[b]; };
      case 1:
      case 2:
        flow_.set(variable(a), get(b) - get(c) + 1);
        return [=](State& s) { s.variables[a] = s.variables[b] - s.variables[c] + 1; };
      case 3:
      case 4: return branch(a, b, depth);
      case 5:
      case 6: return loop(depth);
      case 7: return dead_end(a, b, depth);
      default: {
        const size_t outside = flow_.depth(), exits = exits_.size();
        random_() % 2 == 0 ? flow_.open_loop() : flow_.open_if(get(a) < get(b));
        block(depth - 1);
        flow_.open_loop();
        block(0);
        flow_.abandon(outside);
        exits_.resize(exits);
        return [](State&) {};
      }
    }
  }

  Code branch(size_t a, size_t b, int depth) {
    flow_.open_if(get(a) < get(b));
    const Code body = block(depth - 1);
    flow_.close_if();
    return [=](State& s) {
      if (s.variables[a] < s.variables[b]) body(s);
    };
  }

  Code loop(int depth) {
    const int trips = 1 + random_() % 2;
    flow_.open_loop();
    const Value done = flow_.carry(number(1), {});
    const Code body = block(depth - 1);
    flow_.set_next(done, done + 1);
    flow_.close_loop(done < trips);
    return [=](State& s) {
      for (int i = 0; i < trips; ++i) body(s);
    };
  }

  Code dead_end(size_t a, size_t b, int depth) {
    flow_.open_if(get(a) + 4 < get(b));
    const Code body = block(depth - 1);
    std::optional<int> exit;
    if (random_() % 3 == 0) {
      check(number(0) > 0);
    } else {
      exit = flow_.exit();
      exits_.emplace_back(*exit, flow_.now());
    }
    flow_.close_dead_end();
    return [=](State& s) {
      if (s.variables[a] + 4 >= s.variables[b]) return;
      body(s);
      if (s.goes_on()) s = {s.variables, exit, !exit};
    };
  }

  std::mt19937 random_;
  Flow flow_{graph};
  Size entries_[kVariables];
  std::optional<Flow::Variable> variables_[kVariables];
  std::vector<std::pair<size_t, Flow::Moment>> exits_;
};

struct StateReceiver final : HostWithoutCalls {
  bool should_pause() override { return false; }
  void receive(int taken, std::span<const void* const> values) override {
    exit = taken;
    for (size_t i = 0; i < values.size(); ++i)
      variables[i] = *static_cast<const int64_t*>(values[i]);
  }

  std::optional<int> exit;
  std::vector<int64_t> variables = std::vector<int64_t>(RandomProgram::kVariables);
};

TEST(Flow, RandomProgramsRunAsTheyAreWritten) {
  int exits = 0, failures = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram program(seed);
    program.graph.outputs = {{program.result.id}};
    verify(program.graph);
    std::mt19937 random(seed);
    for (int trial = 0; trial < 4; ++trial) {
      std::vector<int64_t> start(RandomProgram::kVariables);
      for (int64_t& n : start) n = static_cast<int64_t>(random() % 13) - 6;
      RandomProgram::State state{{start.begin(), start.end()}};
      program.code(state);
      StateReceiver host;
      void* const buffers[] = {host.variables.data()};
      ASSERT_EQ(kernels::reference::evaluate(program.graph, {buffers, 1, start.data(), &host}),
                !state.has_failed);
      ASSERT_EQ(host.exit, state.exit);
      if (!state.has_failed) {
        ASSERT_EQ(Numbers(host.variables.begin(), host.variables.end()), state.variables);
      }
      exits += state.exit.has_value();
      failures += state.has_failed;
    }
  }
  EXPECT_GT(exits, 30);
  EXPECT_GT(failures, 10);
}

}  // namespace
}  // namespace dy2st::graph
