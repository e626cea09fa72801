// Scatters of gathered rows, which become Segments, on the CPU and on the emulated GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "cuda/gpu.h"
#include "graph/builder.h"
#include "kernels/fusion/fuse.h"
#include "plan/arguments.h"
#include "seeds.h"

namespace dy2st::testing {
namespace {

using namespace graph;

Value least(Value a, Value b) { return apply(Op::Min, a, b); }
Value greatest(Value a, Value b) { return apply(Op::Max, a, b); }

// From the last edge back, each node has two, and the last node has all that are left.
struct Edges {
  Edges(Graph& graph, Size nodes, Size edges) : nodes(nodes), edges(edges) {
    const Value node = iota(graph, {nodes}, 0), count = as_value(graph, edges);
    const Value last = as_value(graph, nodes - 1), order = count - 1 - iota(graph, {edges}, 0);
    const Value starts = least(node * 2, count);
    const Value mixed = apply(Op::Abs, input(graph, DType::Int64, {edges})) * 7 + order;
    rows = least(order / 2, last);
    others = mixed - mixed / (last + 1) * (last + 1);
    grouping = {starts, where(node < last, least(starts + 2, count), count) - starts, order, others,
                gather(others, std::array{order})};
  }

  Value spread(Value x, Value index) const {
    Shape shape = shape_of(x), column(x.rank(), 1);
    shape[0] = column[0] = edges;
    std::vector indices{reshape(index, column)};
    for (size_t axis = 1; axis < x.rank(); ++axis) indices.push_back(iota(*x.graph, shape, axis));
    return gather(x, indices);
  }

  Value collect(Value base, Value source, Combine combine, bool is_grouped) const {
    const Size width = element_count(base.shape().subspan(1));
    const Value x = reshape(base, {nodes, width}), y = reshape(source, {edges, width});
    // Without a grouping, some rows are out of range.
    return reshape(is_grouped ? scatter(x, rows, y, combine, grouping)
                              : scatter(x, others * 2 - 1, y, combine),
                   shape_of(base));
  }

  Size nodes, edges;
  Value rows, others;
  Grouping grouping;
};

// Its values are small whole numbers, so the order of a sum does not matter.
class RandomLayers {
 public:
  RandomLayers(unsigned seed, int64_t most_edges) : random_(seed) {
    const int64_t nodes = 1 + below(one_in(2) ? 5 : 300), edges = 2 + below(most_edges);
    const bool is_symbolic = one_in(2);
    if (is_symbolic) runs = {{nodes, edges}, {3, most_edges}, {40, 1}, {1, 0}};
    const auto size = [&](int64_t hint, int64_t low) {
      return is_symbolic ? Symbols::current()->add_entry(hint, low, int64_t{1} << 40) : Size(hint);
    };
    const Size n = size(nodes, 1);
    edges_.emplace(graph, n, size(edges, 0));
    constexpr int64_t kWidths[] = {1, 3, 8, 20, 70};
    heads_ = 1 + below(3), width_ = kWidths[below(5)];

    const Value given = input(graph, DType::Float32, {n, heads_, width_});
    const int position = static_cast<int>(graph.parameters.size()) - 1;
    known_ = {small(given)};
    for (int64_t layers = 1 + below(3); layers > 0; --layers) known_.push_back(small(layer()));
    graph.outputs.push_back({known_.back().id, one_in(3) ? position : -1});
    const Value other = known_[1 + below(std::ssize(known_) - 1)];
    const std::array<size_t, 1> axis{static_cast<size_t>(below(3))};
    if (one_in(2)) graph.outputs.push_back({reduce(Op::Sum, other, axis).id});
    if (one_in(4)) graph.outputs.push_back({slice(other, 0, n - 1, n, -1).id});
    if (one_in(4)) graph.outputs.push_back({concat(std::array{other, known_.back()}, axis[0]).id});
  }

  Graph graph;
  std::vector<Values> runs = {{}};

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  bool one_in(int64_t count) { return below(count) == 0; }

  static Value small(Value x) {
    return apply(Op::Floor, least(greatest(x, constant_like(x, -3)), constant_like(x, 3))) + 0.0;
  }

  Value on_edges(int depth) {
    const Shape shape{edges_->edges, heads_, width_};
    const Value node = known_[below(std::ssize(known_))];
    if (depth == 0 && one_in(4))
      return small(input(graph, DType::Float32, {shape[0], heads_, one_in(2) ? 1 : width_}));
    if (depth == 0) return edges_->spread(node, one_in(3) ? edges_->rows : edges_->others);
    const Value a = on_edges(depth - 1), b = on_edges(static_cast<int>(below(depth)));
    switch (below(5)) {
      case 0: return a + b;
      case 1: return small(a * b);
      case 2: return small(reduce(Op::Sum, a * b, std::array<size_t, 1>{2}));
      case 3: return slice(concat(std::array{a + b, a - b}, 1), 1, 1, heads_);
      default: graph.outputs.push_back({a.id}); return greatest(a, b);
    }
  }

  Value layer() {
    constexpr Combine kCombines[] = {Combine::Add, Combine::Add, Combine::Min, Combine::Max};
    Value source = on_edges(static_cast<int>(below(3)));
    if (identical(source.shape()[2], width_) && one_in(6)) {
      return edges_->collect(known_.back(), constant_like(source, 2),
                             one_in(2) ? Combine::Replace : Combine::Add, one_in(2));
    }
    const Value base = slice(known_.back(), 2, 0, source.shape()[2]);
    const Value made = edges_->collect(one_in(2) ? base : constant_like(base, 0), source,
                                       kCombines[below(4)], !one_in(3));
    return broadcast_to(made, shape_of(known_[0]));
  }

  std::mt19937_64 random_;
  std::optional<Edges> edges_;
  Size heads_, width_;
  std::vector<Value> known_;
};

template <typename Compare>
void try_seeds(unsigned count, int64_t most_edges, Compare compare) {
  for (const unsigned seed : seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Symbols::Use use(std::make_shared<Symbols>());
    const RandomLayers made(seed, most_edges);
    std::string text;
    ASSERT_NO_THROW(text = compare(made.graph, Trial{.seed = seed, .runs = made.runs}))
        << print(made.graph);
    ASSERT_EQ(text, "");
  }
}

TEST(Segments, RandomLayers) { try_seeds(25, 150, disagreement); }
TEST(Segments, RandomLayersWithLongRows) { try_seeds(3, 3500, disagreement); }

TEST(Segments, NoTemporaryHasARowForEachEdge) {
  for (const bool is_grouped : {true, false}) {
    Graph graph;
    const Edges edges(graph, 100, 70'000);  // With few chunks, scores get threads of their own.
    const Value x = input(graph, DType::Float32, {100, 16});
    const Value from = edges.spread(x, edges.others);
    const Value score =
        reduce(Op::Sum, from * edges.spread(x, edges.rows), std::array<size_t, 1>{1});
    const Value total = edges.collect(x, greatest(from, -from), Combine::Add, is_grouped);
    graph.outputs = {{total.id}, {edges.collect(slice(x, 1, 0, 1), score, Combine::Max, true).id}};
    for (const auto& buffer : kernels::fusion::fuse(graph).buffers) {
      EXPECT_TRUE(!is_float(buffer.dtype) || buffer.count.pin() <= 100 * 16) << buffer.count.pin();
    }
    EXPECT_EQ(disagreement(graph), "");
  }
}

class CudaSegments : public CudaTest {
 protected:
  void try_layers(unsigned count, int64_t most_edges) {
    try_seeds(count, most_edges, [&](const Graph& graph, Trial trial) {
      trial.threads = {};
      return disagreement(graph, trial);
    });
  }
};

TEST_F(CudaSegments, RandomLayers) { try_layers(3, 100); }
TEST_F(CudaSegments, RandomLayersWithLongRows) { try_layers(1, 3500); }

}  // namespace
}  // namespace dy2st::testing
