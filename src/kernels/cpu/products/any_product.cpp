#include "kernels/cpu/products/any_product.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/product_kinds.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::Op;

constexpr double kMultiplyAddsPerCycle = 16, kWeightsPerCycle = 8;
constexpr double kCyclesToScan = 2, kCyclesToSort = 30, kCyclesToProbe = 4;  // For one element.

class Nothing final : public Product {
 public:
  void run(const void* const* /*operands*/, void* /*result*/, const Epilogue& /*epilogue*/,
           const Worker& /*worker*/) const override {}
  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return 0; }
};

// Runs a product whose first few operands are one zero, repeated by strides of 0.
class OnZeros final : public Product {
 public:
  OnZeros(std::unique_ptr<Product> inner, size_t zeros, size_t operands)
      : inner_(std::move(inner)), zeros_(zeros), operands_(operands) {}

  void run(const void* const* operands, void* result, const Epilogue& epilogue,
           const Worker& worker) const override {
    static constexpr double kZero = 0;
    const void* replaced[5] = {};
    for (size_t i = 0; i < operands_; ++i) replaced[i] = i < zeros_ ? &kZero : operands[i];
    inner_->run(replaced, result, epilogue, worker);
  }
  size_t shared_bytes() const override { return inner_->shared_bytes(); }
  size_t own_bytes() const override { return inner_->own_bytes(); }

 private:
  std::unique_ptr<Product> inner_;
  size_t zeros_, operands_;
};

bool is_empty(const Layout& layout) { return std::ranges::count(layout.shape, 0) > 0; }

// A sum of no terms is a sum of one that is zero. Returns how many operands became zeros.
size_t fill_empty_sums(Problem& problem) {
  std::vector<Layout>& operands = problem.operands;
  if (!graph::sums_products(problem.op) || std::ranges::none_of(operands, is_empty)) return 0;
  const Numbers& result = problem.result.shape;
  if (graph::is_convolution(problem.op)) {
    const int64_t positions = product_of(std::span(result).subspan(2));
    problem.op = Op::MatMul;
    operands = {{{result[0], result[1], 0}}, {{result[0], 0, positions}}};
  } else if (problem.op == Op::AttentionGrads && (is_empty(operands[2]) || is_empty(operands[3]))) {
    problem.op = Op::MatMul;
    operands = {{{1, 0}}, {{0, product_of(result)}}};
  }
  const bool has_no_keys = problem.op == Op::Attention && is_empty(operands[2]);
  if (has_no_keys) operands.resize(3);
  const size_t zeros = has_no_keys ? 3 : 2;
  for (Layout& operand : std::span(operands).first(zeros)) {
    std::ranges::replace(operand.shape, 0, 1);
    operand.strides.assign(operand.shape.size(), 0);
    if (problem.is_open) operand.open_sizes = ~uint64_t{0};
  }
  return zeros;
}

std::unique_ptr<Product> make_filled(Isa isa, const Problem& problem) {
  const std::vector<Layout>& operands = problem.operands;
  switch (problem.op) {
    case Op::MatMul:
      return make_matmul(isa, problem.dtype, operands[0], operands[1], problem.right_dtype,
                         problem.in_bfloat16);
    case Op::Conv:
      return make_conv(isa, operands[0], operands[1], problem.conv, problem.in_bfloat16);
    case Op::ConvInputs:
      return make_conv_inputs(isa, operands[0], operands[1], problem.result.shape, problem.conv);
    case Op::ConvWeights:
      return make_conv_weights(isa, operands[0], operands[1], problem.result.shape, problem.conv);
    case Op::AttentionGrads:
      return make_attention_grads(isa, problem.dtype, operands, problem.result.shape.back(),
                                  problem.attention);
    case Op::Attention:
      return make_attention(isa, problem.dtype, operands, problem.result, problem.attention);
    case Op::ArgSort:
      return make_argsort(problem.dtype, operands[0], problem.result.shape.back(),
                          problem.option != 0);
    case Op::Search:
      return make_search(problem.dtype, operands[0], operands[1], problem.option != 0);
    case Op::Scatter:
      return make_scatter(problem.dtype, operands[0], operands[1], problem.result.shape[0],
                          static_cast<graph::Combine>(problem.option));
    case Op::Group:
      return make_group(operands[0], (problem.result.shape[0] - operands[0].shape[0]) / 2);
    case Op::NonZero: return make_nonzero(operands[0], problem.result.shape.back());
    default: throw graph::InternalError("this op is not a product");
  }
}

double estimate_cycles(const Problem& problem) {
  const auto results = static_cast<double>(product_of(problem.result.shape));
  if (problem.operands.size() == 1) {
    return static_cast<double>(product_of(problem.operands[0].shape)) * kCyclesToScan +
           results * (problem.op == Op::ArgSort ? kCyclesToSort : 1);
  }
  const Numbers& second = problem.operands[1].shape;
  if (problem.op == Op::Scatter) {
    return static_cast<double>(second[0]) * (kCyclesToScan + static_cast<double>(second[1]) / 2);
  }
  if (problem.op == Op::Search) {
    return results * kCyclesToProbe * std::bit_width<uint64_t>(problem.operands[0].shape.back());
  }
  int64_t depth = problem.operands[0].shape.back();
  if (problem.op == Op::Conv) depth = product_of(second) / second[0];
  if (problem.op == Op::ConvInputs) {
    depth = product_of(second) / problem.result.shape[1] / product_of(problem.conv.stride) + 1;
  }
  if (problem.op == Op::ConvWeights) depth = product_of(second) / second[1];
  if (problem.op == Op::AttentionGrads) {
    depth = 3 * std::min(problem.operands[0].shape.end()[-2], second.end()[-2]);
  }
  if (problem.op == Op::Attention) depth = 4 * second.end()[-2];  // With the softmax.
  return results * static_cast<double>(depth) / kMultiplyAddsPerCycle +
         static_cast<double>(product_of(second)) / kWeightsPerCycle;
}

}  // namespace

std::unique_ptr<Product> make_product(Isa isa, Problem problem) {
  if (is_empty(problem.result)) return std::make_unique<Nothing>();
  const size_t zeros = fill_empty_sums(problem);
  std::unique_ptr<Product> product = make_filled(isa, problem);
  if (zeros > 0) {
    product = std::make_unique<OnZeros>(std::move(product), zeros, problem.operands.size());
  }
  product->cycles_ = estimate_cycles(problem);
  return product;
}

}  // namespace dy2st::kernels::cpu
