#include <algorithm>
#include <numeric>
#include <random>

#include "graph/symbolic.h"

namespace dy2st::graph {
namespace {

constexpr DType kFloat = DType::Float32;

struct SymbolicViews : testing::Test, Symbolic {
  // The last node's line, from its type on.
  std::string line(Value x) {
    std::string text = printed(x);
    text.resize(text.rfind("\nhand"));
    return text.substr(text.rfind(": ") + 2);
  }

  const Size s0 = entry(2), s1 = entry(9);
};

TEST_F(SymbolicViews, HeadsAreSplitAndJoinedWithoutAssumptions) {
  const Value x = input(graph, kFloat, {s0, s1, 384});
  const Value heads = read_strided(x, {{s0, 12, s1, 32}, {s1 * 384, 32, 384, 1}});
  EXPECT_EQ(line(heads), "f32[s0,12,s1,32] = View %0 [i0, i2, 32*i1+i3]");
  const size_t back[] = {0, 2, 1, 3};
  EXPECT_EQ(reshape(permute(heads, back), {s0, s1, 384}).id, x.id);
  const Value rows = reshape(x, {s0 * s1, 384});
  EXPECT_EQ(line(rows), "f32[s0*s1,384] = Reshape %0");
  EXPECT_EQ(reshape(rows, {s0, s1, 384}).id, x.id);
  EXPECT_EQ(line(reshape(-rows, {s0, s1, 384})), "f32[s0,s1,384] = View %2 [s1*i0+i1, i2]");
  EXPECT_EQ(line(read_strided(x, {{s0, 384}, {s1 * 384, 1}, (s1 - 1) * 384})),
            "f32[s0,384] = View %0 [i0, s1-1, i1]");
  EXPECT_EQ(assumed(), "");
}

TEST_F(SymbolicViews, InnerSymbolsStayInOffsetsAndLengths) {
  const Value x = input(graph, kFloat, {s0, s1, 8});
  const Size t = inner(0, 0, s1 - 1), n = inner(1, 0, s1), k = inner(0, 0, 7);
  const Layout step{{s0, 8}, {s1 * 8, 1}, t * 8};
  EXPECT_EQ(line(read_strided(x, step)), "f32[s0,8] = View %0 [i0, n0, i1]");
  EXPECT_EQ(line(read_strided(x, {{s0, s1 - n}, {s1 * 8, 8}, n * 8 + 7 - k})),
            "f32[s0,s1-n1] = View %0 [i0, i1+n1, -n2+7]");
  const Value part = input(graph, kFloat, {s0, 8});
  const Value written = write_strided(x, step, part);
  EXPECT_EQ(line(written), "f32[s0,s1,8] = Update %0 %4 [i0, n0, i1]");
  EXPECT_EQ(read_strided(written, step).id, part.id);

  // These are the strides that PyTorch gives a tensor that may be empty.
  const Value y = constant(graph, {kFloat, 0}, {3, n}) + cast(iota(graph, {3, n}, 1), kFloat);
  EXPECT_EQ(read_strided(y, {{3, n}, {max(n, 1), 1}}).id, y.id);
  printed(read_strided(y, {{n, 3}, {1, max(n, 1)}}));
  EXPECT_EQ(count_live(Op::Reshape) + count_live(Op::Check), 0);
  EXPECT_EQ(assumed(), "");
}

// A kernel may read an element that takes no step before it looks at the length of the axis.
TEST_F(SymbolicViews, AnAxisThatMayBeEmptyKeepsItsStep) {
  const Value x = input(graph, kFloat, {s0});
  const Size start = entry(1, 0);
  EXPECT_EQ(line(read_strided(x, {{min(max(s0 - start, 0), 1)}, {1}, start})),
            "f32[min(max(s0-s2,0),1)] = View %0 [i0+s2]");
}

TEST_F(SymbolicViews, SizesThatMustBeEqualTakeOneForm) {
  const Size s2 = entry(9), s3 = entry(9), one = entry(1, 0, 5), n = inner(1, 0, {});
  const auto x = [&](const Shape& shape) { return counting(shape); };
  EXPECT_EQ(print_type(kFloat, (x({s0, s2}) + x({s1})).shape()), "f32[s0,s1]");
  EXPECT_EQ(print_type(kFloat, matmul(x({s0, s3}), x({s2, 4})).shape()), "f32[s0,4]");
  EXPECT_EQ(print_type(kFloat, concat({{x({1, s3}), x({s0, s2})}}, 0).shape()), "f32[s0+1,s1]");
  EXPECT_EQ(print_type(kFloat, (x({one}) + x({s0})).shape()), "f32[s0]");
  EXPECT_EQ(assumed(), "s2 == s1; s3 == s1; s4 == 1");
  const Value sum = x({n}) + x({s0});
  EXPECT_EQ(run(sum, {3, 2, 2, 2, 1, 3}), (Numbers{0, 2, 4}));
  EXPECT_EQ(run(sum, {3, 2, 2, 2, 1, 1}), std::nullopt);
  EXPECT_THROW(x({s0}) + x({s1}), InternalError);
}

TEST_F(SymbolicViews, ASizeMayTurnOutToBeZeroOrOne) {
  const Size n = inner(1, 0, {});
  const Value x = counting({2, n}, 1);
  const size_t last[] = {1};
  const Value ones = constant(graph, {DType::Int32, 1}, {2, n});
  const Value parts[] = {reduce(Op::Sum, x, last), cumsum(x, 1),
                         cast(reduce(Op::Sum, ones, last), x.dtype()),
                         pad(x, {0, n}, {0, 1}, Scalar::of_int(x.dtype(), -1))};
  const Value row = slice(concat(parts, 1), 0, 0, 1);
  EXPECT_EQ(run(row, {2, 2, 0}), (Numbers{0, 0, -1}));
  EXPECT_EQ(run(row, {2, 2, 1}), (Numbers{1, 1, 1, -1, 1, -1}));
  EXPECT_EQ(run(row, {2, 2, 2}), (Numbers{3, 1, 3, 2, -1, -1, 1, 2, -1}));
}

// Makes layouts as a tensor library does, from a base with constant, entry and inner sizes.
class RandomViews : public Symbolic {
 public:
  explicit RandomViews(unsigned seed) : random_(seed) {}

  Size size() {
    switch (random_() % 5) {
      case 0: return 1 + random_() % 4;
      case 1: return symbol(0, 3);
      default: ranges_.emplace_back(2, 4); return entry(3) * (random_() % 4 == 0 ? 2 : 1);
    }
  }

  Layout layout(std::span<const Size> base, bool may_merge) {
    Layout layout{{base.begin(), base.end()}, row_major_strides(base)};
    for (int left = 3; left > 0 && !layout.shape.empty(); --left) {
      change(layout, random_() % layout.shape.size(), may_merge);
    }
    return layout;
  }

  std::vector<int64_t> sample() {
    std::vector<int64_t> values;
    for (const auto& [least, most] : ranges_) {
      const int64_t low = value(least, values);
      values.push_back(low + random_() % (value(most, values) - low + 1));
    }
    return values;
  }

  int64_t value(Size size, const std::vector<int64_t>& values) const {
    if (size.is_constant()) return size.hint();
    const auto [form, symbol, left, right] = formula_of(size);
    // Each inner symbol is made just after the entry symbol whose value it takes.
    if (form == Formula::Form::Symbol) {
      const std::optional<size_t> position = symbols->entry_position(symbol);
      return values[position ? *position : *symbols->entry_position(SymbolId(index(symbol) - 1))];
    }
    const Size a = value(left, values), b = value(right, values);
    const Size results[] = {0, a + b, a * b, a / b, min(a, b), max(a, b)};
    return results[static_cast<size_t>(form)].hint();
  }

  std::vector<int64_t> positions(const Layout& layout, const std::vector<int64_t>& values) const {
    Layout numbers = layout;
    for (Shape* sizes : {&numbers.shape, &numbers.strides}) {
      for (Size& size : *sizes) size = value(size, values);
    }
    numbers.offset = value(layout.offset, values);
    return positions_of(numbers);
  }

 private:
  Size symbol(Size least, Size most) {
    ranges_.emplace_back(least, most);
    return inner(random_() % 3, least, most);
  }

  void change(Layout& layout, size_t v, bool may_merge) {
    Size &size = layout.shape[v], &stride = layout.strides[v];
    const auto remove = [&] {
      layout.shape.erase(layout.shape.begin() + v);
      layout.strides.erase(layout.strides.begin() + v);
    };
    switch (random_() % 8) {
      case 0:
        std::swap(size, layout.shape[0]);
        std::swap(stride, layout.strides[0]);
        break;
      case 1:
        layout.offset += (size - 1) * stride;
        stride = -stride;
        break;
      case 2:
        if (!surely(size > 0)) break;
        layout.offset += symbol(0, size - 1) * stride;
        remove();
        break;
      case 3: {  // As x[a:b], whose ends are clamped.
        const Size start = min(symbol(0, 3), size), end = min(symbol(0, 5), size);
        layout.offset += start * stride;
        size = max(end - start, 0);
        break;
      }
      case 4: {
        const Size start = symbol(0, size);
        layout.offset += start * stride;
        size -= start;
        break;
      }
      case 5:
        size = (size + 1) / 2;
        stride *= 2;
        break;
      case 6:
        if (!surely(size % 2 == 0)) break;
        size /= 2;
        stride *= 2;
        layout.shape.push_back(2);
        layout.strides.push_back(layout.strides[v] / 2);
        break;
      default:
        if (!may_merge || v + 1 == layout.shape.size()) break;
        if (!identical(stride, layout.strides[v + 1] * layout.shape[v + 1])) break;
        layout.shape[v + 1] *= size;
        remove();
    }
  }

  std::mt19937 random_;
  std::vector<std::pair<Size, Size>> ranges_;  // Of each entry symbol.
};

TEST(Views, SymbolicReadsAndWritesActAsMemoryDoes) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    RandomViews views(seed);
    const bool may_merge = seed % 2 == 0;
    const Shape shape = {views.size(), views.size(), views.size()};
    const Layout written = views.layout(shape, may_merge), read = views.layout(shape, may_merge);
    const Value base =
        write_strided(views.counting(shape), written, views.counting(written.shape, 1000));
    const Value result = read_strided(base, read);
    for (int trial = 0; trial < 4; ++trial) {
      const std::vector<int64_t> values = views.sample();
      Numbers memory(views.value(element_count(shape), values)), expected;
      std::iota(memory.begin(), memory.end(), 0);
      double next = 1000;
      for (const int64_t at : views.positions(written, values)) memory[at] = next++;
      for (const int64_t at : views.positions(read, values)) expected.push_back(memory[at]);
      ASSERT_EQ(views.run(result, values), expected) << print(views.graph);
    }
    ASSERT_EQ(views.assumed(), "");
    ASSERT_EQ(views.count_live(Op::Check), 0);
    views.printed(read_strided(views.counting(shape), read));
    ASSERT_TRUE(may_merge || views.count_live(Op::Reshape) == 0) << print(views.graph);
  }
}

}  // namespace
}  // namespace dy2st::graph
