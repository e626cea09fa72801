// What the random graphs leave out: math functions, narrow dtypes, and sizes at which schedules
// change.
#include <array>

#include "cuda/gpu.h"
#include "graph/autodiff/products.h"
#include "graph/operands.h"

namespace dy2st::testing {
namespace {

using namespace graph;
using Axes = std::vector<size_t>;

class CudaKernels : public CudaTest {
 protected:
  Value floats(const Shape& shape, DType dtype = DType::Float32) {
    return input(graph_, dtype, shape);
  }
  void give(Value value) { graph_.outputs.push_back({value.id}); }
  void give_gradients(Value result, size_t count) {
    while (op_of(result) == Op::View) result = operand(result);
    std::vector<bool> is_wanted(count, true);
    is_wanted.resize(graph_.inputs(result.id).size());
    give(result);
    for (const auto& gradient : product_gradients(result, floats(shape_of(result)), is_wanted)) {
      if (gradient) give(*gradient);
    }
  }

  const Symbols::Use use_{std::make_shared<Symbols>()};
  Graph graph_;
};

TEST_F(CudaKernels, MathFunctions) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Value x = floats({300}, dtype), y = floats({300}, dtype);
    for (const Op op :
         {Op::Floor, Op::Ceil, Op::Round, Op::Trunc, Op::Sqrt, Op::Exp, Op::Expm1, Op::Log,
          Op::Log1p, Op::Tanh, Op::Erf, Op::Erfc, Op::Log2, Op::Log10, Op::Cos}) {
      give(apply(op, x));
    }
    give(apply(Op::Sin, x * 0x1p50));
    for (const Op op : {Op::Div, Op::Pow, Op::Atan2, Op::Fmod, Op::Min}) give(apply(op, x, y));
  }
  EXPECT_EQ(disagreement(graph_, {.specials = true, .tolerance = 1e-6}), "");
}

TEST_F(CudaKernels, NarrowDTypesFourAtATime) {
  constexpr int64_t kCount = 1 << 17;
  for (const DType dtype : {DType::Int8, DType::UInt16, DType::UInt32, DType::Float16,
                            DType::BFloat16, DType::Float64}) {
    const Value x = floats({kCount + 1}, dtype), aligned = slice(x, 0, 1, kCount);
    give(aligned * slice(x, 0, 0, kCount) + 3.0);
  }
  give(~floats({kCount}, DType::Bool));
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(CudaKernels, RowsOfEveryWidth) {
  for (const auto& [rows, width] :
       {std::pair(700, 3), {300, 20}, {70, 128}, {33, 1000}, {17, 6000}, {1, 50000}}) {
    const Value x = floats({rows, width});
    const Value centred = x - reduce(Op::Amax, x, Axes{1});
    give(centred * reduce(Op::Sum, centred, Axes{1}));
    give(reduce(Op::Sum, x, Axes{0}));
    give(cumsum(x, 1));
  }
  EXPECT_EQ(disagreement(graph_), "");
}

TEST_F(CudaKernels, MatrixProductsInEveryLayout) {
  const Value a = floats({2, 3, 40, 70}), b = floats({70, 90}), turned = floats({90, 70}),
              bias = floats({90});
  give(matmul(a, b) + bias);
  give(apply(Op::Max, matmul(a, permute(turned, Axes{1, 0})) + bias,
             constant(graph_, {DType::Float32, 0})));
  give(matmul(permute(a, Axes{1, 0, 3, 2}), floats({3, 2, 40, 80})));
  give(matmul(slice(floats({300, 140}), 1, 1, 70, 2), b));
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.products, 2 * 4);
  EXPECT_EQ(state_.biased_products, 2 * 1);
  EXPECT_EQ(state_.tf32_products, 0);
}

TEST_F(CudaKernels, HalvesGoToTheLibraryAsTheyAre) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const auto wide = [&](const Shape& shape) {
      return cast(floats(shape, dtype), DType::Float32);
    };
    const Value a = wide({4, 50, 64});
    give(cast(matmul(a, permute(wide({96, 64}), Axes{1, 0})) + wide({96}), dtype));
    give(matmul(a, wide({64, 96})) * 0.5);
  }
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.half_products, 2 * 4);
  EXPECT_EQ(state_.biased_products, 2 * 2);
}

TEST_F(CudaKernels, SymbolicProductsMayBeEmpty) {
  const auto size = [] { return Symbols::current()->add_entry(9, 0, 1 << 20); };
  const Size m = size(), k = size(), n = size();
  give(matmul(floats({m, k}), floats({k, n})) + floats({n}));
  EXPECT_EQ(disagreement(graph_, {.runs = {{5, 6, 7}, {1, 1, 1}, {0, 3, 3}, {3, 0, 3}, {3, 3, 0}}}),
            "");
  EXPECT_EQ(state_.products, 2 * 2);
}

TEST_F(CudaKernels, ConvolutionsAndTheirGradients) {
  give_gradients(conv(floats({2, 4, 9}), floats({6, 2, 3}), {{2}, {1}, {1}, 2}), 2);
  give_gradients(conv(permute(floats({2, 7, 8, 3}), Axes{0, 3, 1, 2}), floats({5, 3, 3, 2}),
                      {{1, 2}, {2, 0}, {2, 1}, 1}),
                 2);
  give_gradients(
      conv(floats({1, 2, 4, 4, 5}), floats({3, 2, 2, 2, 2}), {{1, 1, 1}, {0, 1, 0}, {1, 1, 1}, 1}),
      2);
  device_.has_tf32 = true;
  EXPECT_EQ(disagreement(graph_), "");
  EXPECT_EQ(state_.tf32_products, 2 * 9);
}

TEST_F(CudaKernels, AttentionAndItsGradients) {
  const Value q = floats({2, 5, 4}), k = floats({2, 7, 4}), v = floats({2, 7, 3});
  give_gradients(attention(q, k, v, std::nullopt, {0.25, true}), 3);
  give_gradients(attention(q, k, v, floats({5, 7}), {0.5, false}), 3);
  EXPECT_EQ(disagreement(graph_, {.tolerance = 1e-4}), "");
}

TEST_F(CudaKernels, PositionsAndScatters) {
  const Value x = floats({3, 40}), rows = floats({50}, DType::Int64);
  give(argsort(x, false));
  give(argsort(x, true, 5));
  give(nonzero(floats({100}, DType::Bool), 60));
  give(search(reshape(cast(iota(graph_, {9}, 0), DType::Float32) - 4.0, {1, 9}), floats({1, 30}),
              true));
  for (const DType dtype : {DType::Float32, DType::Int64, DType::Int8}) {
    for (const Combine combine : {Combine::Replace, Combine::Add, Combine::Min}) {
      give(scatter(floats({12, 3}, dtype), rows, floats({50, 3}, dtype), combine));
    }
  }
  EXPECT_EQ(disagreement(graph_, {.specials = true}), "");
}

}  // namespace
}  // namespace dy2st::testing
