// Random loops over single elements, which are vectorised, rid of branches, or relayed.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "graph/flow.h"
#include "plan/receiver.h"
#include "seeds.h"

namespace dy2st::testing {
namespace {

using namespace graph;

constexpr int kRows = 5, kMargin = 2;

class Generator {
 public:
  Generator(unsigned seed, Size width) : random_(seed), width_(width), flow_(graph_) {}

  Graph run() && {
    dtype_ = one_in(2) ? DType::Float64 : DType::Int64;
    for (Flow::Variable& grid : grids_)
      grid = flow_.declare(input(graph_, dtype_, {kRows, width_}));
    total_ = flow_.declare(input(graph_, dtype_, {}));
    version_ = flow_.declare(integer(0));
    tags_ = {flow_.declare(integer(1)), flow_.declare(integer(2))};
    if (one_in(3)) {
      add_sweep();
    } else {
      repeat(1, kRows - 1, [&](Size row) {
        row_ = row;
        for (int sweeps = 1 + below(2); sweeps > 0; --sweeps) add_sweep();
        const Value first = flow_.get(tags_[0]), second = flow_.get(tags_[1]);
        flow_.set(tags_[0], second);
        if (!one_in(4)) flow_.set(tags_[1], first);
      });
    }
    for (int g = 0; g < std::ssize(grids_); ++g) {
      graph_.outputs.push_back({flow_.get(grids_[g]).id, one_in(2) ? g : -1});
    }
    for (const Flow::Variable scalar : {total_, version_}) {
      if (one_in(2)) graph_.outputs.push_back({flow_.get(scalar).id});
    }
    verify(graph_);
    return std::move(graph_);
  }

 private:
  int below(int count) { return static_cast<int>(random_() / 8 % count); }
  bool one_in(int count) { return below(count) == 0; }
  Value integer(Size value) { return as_value(graph_, value); }
  Flow::Variable any_grid() { return grids_[below(std::ssize(grids_))]; }

  void when(Value condition, const std::function<void()>& body) {
    flow_.open_if(condition);
    body();
    flow_.close_if();
  }

  // As the recorder writes a `for`, which has a first trip.
  void repeat(Size first, Size limit, const std::function<void(Size)>& body) {
    const Value start = integer(first);
    flow_.open_loop();
    const Value counter = flow_.carry(start, {});
    const Size position = as_size(counter, 1, first, limit - 1);
    body(position);
    const Value next = integer(position + 1), again = next < integer(limit);
    flow_.set_next(counter, next);
    flow_.open_if(again & flow_.poll());
    const size_t exit = flow_.exit();
    hand(graph_.exits[exit], next);
    flow_.close_dead_end();
    flow_.close_loop(again);
  }

  // A Python index, which may be negative or out of range.
  Size wrapped(Value index) {
    const Value extent = integer(width_), inside = where(index < 0.0, index + extent, index);
    check((inside >= 0.0) & (inside < extent));
    const Size position = as_size(inside, 0, 0, width_ - 1);
    if (one_in(2)) check(index + 1.0 < (one_in(8) ? 7.0 : 1e18));
    if (one_in(2)) when(index >= 1.0, [&] { check(index - (one_in(8) ? 2.0 : 1.0) >= 0.0); });
    return position;
  }

  Size column() {
    switch (below(is_regular_ ? 12 : 16)) {
      case 0: return below(2 * kMargin);
      case 1: return width_ - 1 - column_;
      case 2:
      case 3:
      case 4: return column_ + below(2 * kMargin + 1) - kMargin;
      case 12: return column_ / 2;
      case 13: return wrapped((cast(element(), DType::Int64) & 15.0) - (one_in(20) ? 40.0 : 7.0));
      default: return column_;
    }
  }

  IndexMap place() {
    IndexMap map(2, 0);
    map.offset[0] = one_in(2) ? row_ : one_in(4) ? Size(below(kRows)) : row_ + below(3) - 1;
    map.offset[1] = column();
    return map;
  }

  Value element() {
    const IndexMap map = place();
    return view(flow_.get(any_grid()), {}, map);
  }

  Value number() {
    switch (below(is_regular_ ? 9 : 10)) {
      case 0: return cast(integer(3 * column_ + row_), dtype_);
      case 1: {
        const Value a = element(), b = number();
        return one_in(2) ? cond(a < b, a, b) : cond(a < b, b, a);
      }
      case 2: {
        const Value a = element();
        return a - number();
      }
      case 3:
        return dtype_ == DType::Float64 ? inverse(element() - (one_in(10) ? 4.0 : 0.1)) : element();
      case 9: return flow_.get(total_);
      default: return element();
    }
  }

  static Value inverse(Value x) {
    const Value result = 3.0 / x;
    watch(result, apply(Op::Ne, x, constant_like(x, 0)));
    return result;
  }

  void add_write() {
    const Value part = number();
    const IndexMap map = place();
    const Flow::Variable grid = any_grid();
    flow_.set(grid, update(flow_.get(grid), map, part));
    if (one_in(2)) flow_.set(version_, flow_.get(version_) + 1.0);
    if (!one_in(6)) return;
    const Value is_same = apply(Op::Eq, flow_.get(tags_[0]), flow_.get(tags_[1]));
    const Flow::Variable mirror = any_grid();
    flow_.set(mirror, cond(is_same, flow_.get(grid), flow_.get(mirror)));
  }

  void add_statement() {
    switch (below(flow_.depth() < 4 ? 10 : 7)) {
      case 0: return flow_.set(total_, number());
      case 1: return one_in(3) ? check(number() < (one_in(8) ? 4.0 : 1e15)) : add_write();
      case 7:
      case 8:
      case 9: {
        const Value a = element(), condition = a < number();
        when(condition, [&] { add_statement(); });
        if (one_in(2)) when(~condition, [&] { add_statement(); });
        return;
      }
      default: return add_write();
    }
  }

  void add_sweep() {
    is_regular_ = !one_in(3);
    repeat(one_in(3) ? kMargin + row_ : kMargin, width_ - kMargin, [&](Size column) {
      column_ = column;
      for (int count = 1 + below(one_in(2) ? 1 : 3); count > 0; --count) add_statement();
    });
  }

  std::minstd_rand random_;
  const Size width_;
  Graph graph_;
  Flow flow_;
  DType dtype_{};
  std::array<Flow::Variable, 3> grids_{};
  std::array<Flow::Variable, 2> tags_{};
  Flow::Variable total_{}, version_{};
  Size row_ = 1, column_;
  bool is_regular_ = false;
};

void try_seeds(unsigned count, bool is_symbolic) {
  int passed_runs = 0, vectorised = 0, unbranched = 0;
  for (const unsigned seed : seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const auto symbols = std::make_shared<Symbols>();
    const Symbols::Use use(symbols);
    const Graph graph =
        Generator(seed, is_symbolic ? symbols->add_entry(30, 9, 1 << 20) : Size(23 + seed % 50))
            .run();
    const std::vector<Values> runs =
        is_symbolic ? std::vector<Values>{{9}, {30}} : std::vector<Values>{{}};
    const auto watching = seed % 4 == 0 ? kernels::Watching::Exactly : kernels::Watching::ByFlags;
    ASSERT_EQ(disagreement(graph, {seed, false, 0, {1}, runs, watching, &passed_runs}), "");
    if (seed % 4 != 1 || plan_isas().empty()) continue;
    std::string lines;
    for (const std::string& line :
         kernels::compile(graph, plan_isas().back(), watching)->describe()) {
      lines += line;
    }
    const bool has_vectors = lines.find('[') != std::string::npos;
    vectorised += has_vectors ? 1 : 0;
    unbranched += !has_vectors && lines.find("if") == std::string::npos &&
                  print(graph).find("= Cond") != std::string::npos;
  }
  EXPECT_GT(passed_runs, std::ssize(seeds(count)) / 2);
  EXPECT_GT(vectorised, 0);
  EXPECT_TRUE(is_symbolic || unbranched > 0);
}

TEST(RandomElements, Constant) { try_seeds(500, false); }
TEST(RandomElements, Symbolic) { try_seeds(200, true); }

}  // namespace
}  // namespace dy2st::testing
