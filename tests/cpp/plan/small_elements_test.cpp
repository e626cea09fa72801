// Loops over elements of 1 or 2 bytes, which may be packed, and whose last vector may overlap.
#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <vector>

#include "graph/builder.h"
#include "plan/arguments.h"

namespace dy2st::testing {
namespace {

using namespace graph;

// A formula over rows of bytes, which now and then takes a wider dtype on its way.
class RandomBytes {
 public:
  RandomBytes(Graph& graph, Size length, unsigned seed) : graph_(graph), random_(seed) {
    for (const DType dtype : {DType::UInt8, DType::Int8, DType::Bool}) {
      leaves_.push_back(input(graph, dtype, {3, length}));
      leaves_.push_back(slice(input(graph, dtype, {3, length + 2}), 1, 1, length));
      leaves_.push_back(input(graph, dtype, {3, 1}));
    }
  }

  Value formula(DType dtype, int depth) {
    if (depth == 0) return cast(leaves_[random_() % leaves_.size()], dtype);
    const DType other = pick({DType::UInt8, DType::Int8, DType::UInt8, DType::Int32});
    const auto operand = [&](DType of) { return formula(of, depth - 1); };
    const auto combine = [&](Op op, DType of) {
      const Value x = operand(of);
      const bool is_constant = random_() % 4 == 0;
      return apply(
          op, x,
          is_constant ? constant(graph_, Scalar::of_int(of, random_() % 400 - 130)) : operand(of));
    };
    switch (random_() % 7) {
      case 0: return cast(operand(other), dtype);
      case 1: return ~operand(dtype);
      case 2: {
        const Value condition = operand(DType::Bool), x = operand(dtype);
        return where(condition, x, operand(dtype));
      }
      case 3: return combine(pick({Op::And, Op::Or, Op::Xor}), dtype);
      default: break;
    }
    if (dtype == DType::Bool) return combine(pick({Op::Eq, Op::Ne, Op::Lt, Op::Le}), other);
    if (random_() % 4 != 0)
      return combine(pick({Op::Add, Op::Sub, Op::Mul, Op::Min, Op::Max}), dtype);
    const Op op = pick({Op::ShiftLeft, Op::ShiftRight, Op::Div});
    const Value x = -operand(dtype);
    return apply(op, x,
                 constant_like(x, static_cast<double>(random_() % (op == Op::Div ? 100 : 8))));
  }

 private:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Graph& graph_;
  std::minstd_rand random_;
  std::vector<Value> leaves_;
};

std::vector<Values> lengths() { return {{100}, {1}, {31}, {32}, {33}, {64}, {129}}; }

TEST(SmallElements, RandomFormulasOfBytes) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Symbols::Use symbols(std::make_shared<Symbols>());
    const Size symbol = Symbols::current()->add_entry(100, 1, 1000);
    const Size length = seed % 5 == 0 ? symbol : Size(64 + seed % 7);
    const DType dtype = seed % 3 == 0 ? DType::UInt8 : seed % 3 == 1 ? DType::Int8 : DType::Bool;
    Graph graph;
    const Value result =
        broadcast_to(RandomBytes(graph, length, seed + 1).formula(dtype, 3), {3, length});
    // The first three parameters are UInt8, and so on.
    graph.outputs = {{result.id, seed % 4 == 0 ? static_cast<int>(seed % 3 * 3) : -1}};
    const Trial trial{
        .seed = seed, .threads = {1}, .runs = seed % 5 == 0 ? lengths() : std::vector<Values>{{1}}};
    ASSERT_EQ(disagreement(graph, trial), "") << "seed " << seed << '\n' << print(graph);
  }
}

TEST(SmallElements, CopiesAndCastsOfAnyLengthOnThreads) {
  for (const DType dtype :
       {DType::Bool, DType::UInt8, DType::Int16, DType::Float16, DType::BFloat16}) {
    const Symbols::Use symbols(std::make_shared<Symbols>());
    const Size length = Symbols::current()->add_entry(100, 1, 1 << 20);
    Graph graph;
    const Value x = input(graph, dtype, {length + 1}), y = input(graph, DType::Int32, {2, length});
    const Value triples = input(graph, dtype, {length, 3});
    graph.outputs = {{slice(x, 0, 1, length).id},
                     {cast(y, dtype).id},
                     {slice(triples, 1, 1, 1).id},
                     {slice(input(graph, dtype, {length, 11}), 1, 1, 10).id}};
    Trial trial{.runs = lengths()};
    trial.runs.push_back({20'001});
    EXPECT_EQ(disagreement(graph, trial), "") << name(dtype);
  }
}

}  // namespace
}  // namespace dy2st::testing
