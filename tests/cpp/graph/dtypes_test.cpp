// What the builder expands for narrow and complex dtypes, against arithmetic on single elements.
#include <algorithm>
#include <cmath>
#include <complex>
#include <random>

#include "graph/complex.h"
#include "graph/elements.h"
#include "graph/evaluated.h"
#include "graph/flow.h"

namespace dy2st::graph {
namespace {

using Elements = std::vector<Scalar>;
using Complexes = std::vector<std::complex<double>>;

std::vector<DType> real_dtypes() {
  std::vector<DType> all;
  for (size_t i = 0; !is_complex(static_cast<DType>(i)); ++i) all.push_back(static_cast<DType>(i));
  return all;
}

// The ends of each range, what is half way between two short floats, and random bits.
Elements samples(DType dtype, uint64_t seed) {
  Elements all;
  for (const double x : {0.0, 1.0, 3.0, 127.0, 255.0, 65504.0, 65520.0, 0x1p-24, 0x1p-25, 0x1p31,
                         0x1p63, 0x1.8p63, 0x1.002p0, 0x1.0020000001p0, 0x1.01p0, HUGE_VAL}) {
    for (const double signed_x : {x, -x}) all.push_back(Scalar::of_float(dtype, signed_x));
  }
  std::mt19937_64 random(seed);
  while (all.size() < 100) {
    const uint64_t bits = random() >> (all.size() % 2 * (random() % 64));
    all.push_back(load_element(dtype, &bits));
  }
  std::ranges::shuffle(all, random);
  return all;
}

Value vector_of(Graph& graph, const Elements& elements) {
  std::vector<int64_t> bits(elements.size());
  std::ranges::transform(elements, bits.begin(), &Scalar::bits);
  return literal(graph, elements[0].dtype, {bits.size()}, bits);
}

void expect_elements(Value x, const std::function<Scalar(size_t)>& expected) {
  x.graph->outputs = {{x.id}};
  verify(*x.graph);
  std::vector<char> memory(element_count(x.shape()).pin() * item_size(x.dtype()));
  void* const buffers[] = {memory.data()};
  ASSERT_TRUE(kernels::reference::evaluate(*x.graph, buffers));
  for (size_t i = 0; i * item_size(x.dtype()) < memory.size(); ++i) {
    const Scalar got = load_element(x.dtype(), &memory[i * item_size(x.dtype())]);
    if (std::isnan(got.as_float()) && std::isnan(expected(i).as_float())) continue;
    ASSERT_EQ(got.bits, expected(i).bits) << "element " << i << " of\n" << print(*x.graph);
  }
}

TEST(DTypes, ShortFloatsRoundToEven) {
  const auto half = [](double x) { return Scalar::of_float(DType::Float16, x).as_float(); };
  EXPECT_EQ(half(0x1.002p0), 1);
  EXPECT_EQ(half(0x1.0020000001p0), 0x1.004p0);
  EXPECT_EQ(half(65519.9), 65504);
  EXPECT_EQ(half(65520), HUGE_VAL);
  EXPECT_EQ(half(0x1.8p-24), 0x1p-23);
  EXPECT_EQ(Scalar::of_float(DType::BFloat16, 0x1.03p0).as_float(), 0x1.04p0);
  for (const auto& [bits, value] :
       {std::pair{0x3c00, 1.0}, {0x8001, -0x1p-24}, {0x7c00, HUGE_VAL}}) {
    EXPECT_EQ(load_element(DType::Float16, &bits).as_float(), value);
  }
}

TEST(DTypes, CastsAndBitcastsAreThoseOfElements) {
  for (const DType from : real_dtypes()) {
    const Elements x = samples(from, 1);
    for (const DType to : real_dtypes()) {
      Graph graph;
      expect_elements(cast(vector_of(graph, x), to), [&](size_t i) { return convert(x[i], to); });
      if (item_size(from) != item_size(to)) continue;
      expect_elements(bitcast(vector_of(graph, x), to), [&](size_t i) {
        uint64_t memory = 0;
        store_element(x[i], &memory);
        return load_element(to, &memory);
      });
    }
  }
}

TEST(DTypes, NarrowArithmeticIsThatOfElements) {
  for (const DType dtype : real_dtypes()) {
    if (!is_narrow(dtype)) continue;
    const Elements x = samples(dtype, 2);
    for (const Op op : {Op::Neg, Op::Abs, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max,
                        Op::Eq, Op::Lt, Op::Le, Op::Xor, Op::ShiftLeft, Op::ShiftRight, Op::Sqrt}) {
      if ((info(op).accepts >> static_cast<int>(widened(dtype)) & 1) == 0) continue;
      Elements y = samples(dtype, 3);
      if (op == Op::ShiftLeft || op == Op::ShiftRight) {
        for (Scalar& count : y) count.bits &= static_cast<int64_t>(8 * item_size(dtype)) - 1;
      }
      Graph graph;
      const Value a = vector_of(graph, x), b = vector_of(graph, y);
      // The second step sees whether the first was rounded or wrapped.
      const Value first = info(op).arity == 1 ? apply(op, a) : apply(op, a, b);
      expect_elements(cast(first, DType::Float64),
                      [&](size_t i) { return convert(evaluate(op, x[i], y[i]), DType::Float64); });
    }
  }
}

TEST(DTypes, UnsignedNumbersKeepTheirOrder) {
  Graph graph;
  const Value x = literal_of(graph, {3}, {0x1p63, 1, 0x1.8p63}, DType::UInt64);
  EXPECT_EQ(evaluated(argsort(x, false)), (Numbers{1, 0, 2}));
  EXPECT_EQ(evaluated(scan(Op::CumMin, x, 0)), (Numbers{0x1p63, 1, 1}));
  EXPECT_EQ(evaluated(reduce(Op::Amax, x, std::array<size_t, 1>{0})), Numbers{0x1.8p63});
  EXPECT_EQ(evaluated(search(slice(x, 0, 1, 2), x, true)), (Numbers{1, 1, 2}));
}

TEST(DTypes, OnlyWhatMayRoundIsRounded) {
  Graph graph;
  const Value x = input(graph, DType::BFloat16, {4});
  graph.outputs = {{(apply(Op::Max, -x, constant_like(x, 0)) * x).id}};
  const std::string text = print(graph);
  EXPECT_EQ(text.find("bf16[4] = Cast"), text.rfind("bf16[4] = Cast")) << text;
}

TEST(DTypes, IntegerProductsWrap) {
  Graph graph;
  const auto product = [&](DType dtype) {
    return evaluated(matmul(literal_of(graph, {2, 2}, {100, 1, 0, 2}, dtype),
                            literal_of(graph, {2, 3}, {3, 0, 1, 4, 0, 0}, dtype)));
  };
  EXPECT_EQ(product(DType::UInt8), (Numbers{48, 0, 100, 8, 0, 0}));
  EXPECT_EQ(product(DType::Bool), (Numbers{1, 0, 1, 1, 0, 0}));
}

TEST(DTypes, ScatterCombinesInTurn) {
  Graph graph;
  const auto scattered = [&](Combine combine) {
    return evaluated(scatter(literal_of(graph, {2, 1}, {2, 7}, DType::Int8),
                             literal_of(graph, {3}, {0, 5, 0}, DType::Int64),
                             literal_of(graph, {3, 1}, {100, 1, 50}, DType::Int8), combine));
  };
  EXPECT_EQ(scattered(Combine::Replace), (Numbers{50, 7}));
  EXPECT_EQ(scattered(Combine::Add), (Numbers{-104, 7}));
  EXPECT_EQ(scattered(Combine::Max), (Numbers{100, 7}));
}

struct ComplexValues : testing::Test {
  Value of(const Shape& shape, const Complexes& numbers) {
    Numbers parts;
    for (const std::complex<double> z : numbers) parts.insert(parts.end(), {z.real(), z.imag()});
    return reshape(from_pairs(literal_of(graph, {numbers.size(), 2}, parts)), shape);
  }
  static Numbers parts(Value z) { return evaluated(as_pairs(z)); }

  Graph graph;
};

TEST_F(ComplexValues, HaveArithmetic) {
  const Value x = of({3}, {{1, 2}, {0, -4}, {2, 1}}), y = of({3}, {{1, 1}, {0, 2}, {0, 0}});
  EXPECT_EQ(parts(x * y - x), (Numbers{-2, 1, 8, 4, -2, -1}));
  EXPECT_EQ(parts(x / y), (Numbers{1.5, 0.5, -2, 0, HUGE_VAL, HUGE_VAL}));
  EXPECT_EQ(parts(reduce(Op::Prod, x, std::array<size_t, 1>{0})), (Numbers{20, 0}));
  EXPECT_EQ(parts(matmul(reshape(x, {1, 3}), reshape(y, {3, 1}))), (Numbers{7, 3}));
  EXPECT_EQ(evaluated(cast(y, DType::Bool)), (Numbers{1, 1, 0}));
  EXPECT_THROW(apply(Op::Lt, x, y), InternalError);
}

TEST_F(ComplexValues, HaveMatrixProducts) {
  const Value tall = of({3, 2}, {{1, 2}, {0, -4}, {2, 1}, {1, 1}, {0, 2}, {3, 0}});
  const Value square = slice(tall, 0, 1, 2), wide = reshape(tall, {2, 3});
  for (const auto& [a, b] : {std::pair(tall, square), std::pair(square, wide)}) {
    const auto term = [&](int k) { return slice(a, 1, k, 1) * slice(b, 0, k, 1); };
    EXPECT_EQ(parts(matmul(a, b)), parts(term(0) + term(1)));
  }
}

TEST_F(ComplexValues, AreCarriedByParts) {
  Flow flow(graph);
  const Flow::Variable z = flow.declare(of({}, {{1, 1}}));
  flow.open_loop();
  flow.set(z, flow.get(z) * flow.get(z));
  flow.close_loop(real_part(flow.get(z)) < 1);
  EXPECT_EQ(parts(flow.get(z)), (Numbers{16, 0}));
}

TEST_F(ComplexValues, AreNotInterleavedOnlyToBeSplit) {
  const Value pairs = input(graph, DType::Float32, {5, 2}), z = -from_pairs(pairs);
  EXPECT_EQ(as_pairs(from_pairs(pairs)).id, pairs.id);
  EXPECT_EQ(from_pairs(as_pairs(z)).id, z.id);
}

}  // namespace
}  // namespace dy2st::graph
