#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "graph/builder.h"
#include "graph/evaluated.h"

namespace dy2st::graph {
namespace {

std::string printed(Value x) {
  x.graph->outputs = {{x.id}};
  return print(*x.graph);
}

Value counting(Graph& graph, const Shape& shape, double first) {
  Numbers numbers(element_count(shape).pin());
  std::iota(numbers.begin(), numbers.end(), first);
  return literal_of(graph, shape, numbers);
}

// Half are a reshape with its axes shuffled, flipped and sliced, and half have any strides at all.
Layout random_layout(std::mt19937& random, int64_t count) {
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  Layout layout;
  if (pick(0, 1) == 0) {
    for (int64_t stride = 1; stride < count;) {
      const int64_t size = pick(1, count / stride);
      if (count / stride % size != 0) continue;
      const int64_t at = pick(0, std::ssize(layout.shape));
      const int64_t length = pick(0, 3) == 0 ? pick(1, size) : size;
      const bool flipped = pick(0, 5) == 0;
      layout.offset += flipped ? (size - 1) * stride : 0;
      layout.shape.insert(layout.shape.begin() + at, length);
      layout.strides.insert(layout.strides.begin() + at, flipped ? -stride : stride);
      stride *= size;
    }
    return layout;
  }
  do {
    layout = {{}, {}, pick(0, count - 1)};
    for (int64_t rank = pick(0, 3); rank > 0; --rank) {
      layout.shape.push_back(pick(1, 4));
      layout.strides.push_back(pick(-count / 4, count / 2));
    }
  } while (
      std::ranges::any_of(positions_of(layout), [&](int64_t p) { return p < 0 || p >= count; }));
  return layout;
}

TEST(Views, ChainsOfStridedReadsAndWritesActAsMemoryDoes) {
  for (unsigned seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Graph graph;
    Shape shape(1 + random() % 4);
    for (Size& size : shape) size = 1 + random() % 4;
    Value x = counting(graph, shape, 0);
    Numbers memory = evaluated(x);
    for (int step = 1; step <= 5; ++step) {
      const Layout layout = random_layout(random, std::ssize(memory));
      const std::vector<int64_t> at = positions_of(layout);
      if (random() % 3 == 0 && std::set(at.begin(), at.end()).size() == at.size()) {
        x = write_strided(x, layout, counting(graph, layout.shape, 1000 * step));
        for (int i = 0; i < std::ssize(at); ++i) memory[at[i]] = 1000 * step + i;
      } else {
        x = read_strided(x, layout);
        Numbers read(at.size());
        std::ranges::transform(at, read.begin(), [&](int64_t p) { return memory[p]; });
        memory = read;
      }
      ASSERT_EQ(evaluated(x), memory);
    }
  }
}

TEST(Views, SplittingHeadsIsOneView) {
  Graph graph;
  const Value x = input(graph, DType::Float32, {2, 9, 384});
  const Value heads = read_strided(x, {{2, 12, 9, 32}, {9 * 384, 32, 384, 1}});
  EXPECT_EQ(printed(heads), R"(%0: f32[2,9,384] = Input 0
%1: f32[2,12,9,32] = View %0 [i0, i2, 32*i1+i3]
output %1
)");
  const size_t back[] = {0, 2, 1, 3};
  EXPECT_EQ(reshape(permute(heads, back), {2, 9, 384}).id, x.id);
}

TEST(Views, OnlyTheAxesThatMustMergeDo) {
  Graph graph;
  const Value x = input(graph, DType::Float32, {2, 9, 12, 32});
  EXPECT_EQ(printed(read_strided(x, {{2, 384}, {9 * 384, 1}, 384})),
            R"(%0: f32[2,9,12,32] = Input 0
%1: f32[2,9,384] = Reshape %0
%2: f32[2,384] = View %1 [i0, 1, i1]
output %2
)");
  EXPECT_EQ(reshape(reshape(reshape(x, {18, 384}), {64, 108}), {2, 9, 12, 32}).id, x.id);
  EXPECT_EQ(graph.inputs(slice(reshape(x, {18, 12, 32}), 0, 10, 4).id)[0], x.id);
}

TEST(Views, AWriteIsReadBackWithoutAnUpdate) {
  Graph graph;
  const Value base = input(graph, DType::Float32, {4, 6});
  const Value part = input(graph, DType::Float32, {3, 4});
  const Layout columns{{3, 4}, {2, 6}, 1};
  const Value written = write_strided(base, columns, part);
  EXPECT_EQ(read_strided(written, columns).id, part.id);
  EXPECT_EQ(write_strided(write_strided(base, columns, -part), columns, part).id, written.id);

  const Value whole = input(graph, DType::Float32, {6, 4});
  const Layout transposed{{6, 4}, {1, 6}};
  EXPECT_EQ(graph.op(write_strided(base, transposed, whole).id), Op::View);
  EXPECT_EQ(read_strided(write_strided(base, transposed, whole), transposed).id, whole.id);
}

}  // namespace
}  // namespace dy2st::graph
