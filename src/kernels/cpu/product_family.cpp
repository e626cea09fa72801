#include "kernels/cpu/product_family.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>

#include "graph/product_kinds.h"
#include "kernels/cpu/products/any_product.h"
#include "kernels/cpu/products/kernel.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::Shape;
using graph::Size;

// The call in numbers, of which `value` gives the symbolic ones.
template <class Function>
Problem problem_of(const fusion::ProductCall& call, const Function& value) {
  const auto numbers = [&](const Shape& sizes, uint64_t* open = nullptr) {
    Numbers result(sizes.size());
    for (size_t a = 0; a < sizes.size(); ++a) {
      result[a] = sizes[a].is_constant() ? sizes[a].bits() : value(sizes[a]);
      if (open != nullptr && !sizes[a].is_constant()) *open |= Layout::bit(a);
    }
    return result;
  };
  const auto layout = [&](const fusion::Tensor& tensor) {
    Layout result;
    result.shape = numbers(tensor.shape, &result.open_sizes);
    result.strides = numbers(tensor.strides, &result.open_strides);
    return result;
  };
  Problem problem{call.op, call.dtype, {}, layout(call.result), call.attention};
  problem.operands.reserve(call.operands.size());
  for (const fusion::Tensor& operand : call.operands) problem.operands.push_back(layout(operand));
  problem.right_dtype = call.right_dtype;
  problem.in_bfloat16 = call.in_bfloat16;
  if (!call.attrs.empty()) problem.option = call.attrs[0];
  if (graph::is_convolution(call.op)) {
    problem.conv = {numbers(call.conv.stride), numbers(call.conv.padding),
                    numbers(call.conv.dilation), numbers({call.conv.groups})[0]};
  }
  return problem;
}

}  // namespace

class ProductFamily::Members {
 public:
  Members(fusion::ProductCall call, Isa isa) : call_(std::move(call)), isa_(isa) {
    problem_of(call_, [&](Size size) {
      if (position(size) == sizes.size()) sizes.push_back(size);
      return 0;
    });
  }

  std::shared_ptr<const Product> at(std::span<const int64_t> values) {
    uint64_t hash = 0;
    for (const int64_t value : values) hash = (hash + value) * 0x9e3779b97f4a7c15;
    Recent& recent = recent_[hash >> (64 - kRecentBits)];
    const std::lock_guard lock(mutex_);
    if (!recent.product || !std::ranges::equal(recent.values, values)) {
      const KeptCode::Use use(kept_);
      Problem problem = problem_of(call_, [&](Size size) { return values[position(size)]; });
      problem.is_open = !sizes.empty();
      recent = {{values.begin(), values.end()}, make_product(isa_, std::move(problem))};
    }
    return recent.product;
  }

  size_t kernel_count() {
    const std::lock_guard lock(mutex_);
    return kept_.size();
  }

  Shape sizes;

 private:
  static constexpr int kRecentBits = 5;

  struct Recent {
    Numbers values;
    std::shared_ptr<const Product> product;
  };

  size_t position(Size size) const {
    return std::ranges::find(sizes, size.bits(), &Size::bits) - sizes.begin();
  }

  const fusion::ProductCall call_;
  const Isa isa_;
  std::mutex mutex_;
  std::array<Recent, 1 << kRecentBits> recent_;
  KeptCode kept_;
};

ProductFamily::ProductFamily(const fusion::ProductCall& call, Isa isa)
    : members_(std::make_unique<Members>(call, isa)) {}

ProductFamily::~ProductFamily() = default;

const Shape& ProductFamily::sizes() const { return members_->sizes; }

std::shared_ptr<const Product> ProductFamily::at(const int64_t* values) const {
  return members_->at({values, sizes().size()});
}

size_t ProductFamily::kernel_count() const { return members_->kernel_count(); }

std::vector<int64_t> product_key(const fusion::ProductCall& call) {
  Numbers key = {
      static_cast<int64_t>(call.op), static_cast<int64_t>(call.dtype),
      call.conv.groups.bits(),       std::bit_cast<int64_t>(call.attention.scale),
      call.attention.causal,         static_cast<int64_t>(call.right_dtype.value_or(call.dtype))};
  key.push_back(call.in_bfloat16);
  const auto append = [&](const Shape& list) {
    key.push_back(std::ssize(list));
    for (const Size size : list) key.push_back(size.bits());
  };
  for (const fusion::Tensor& operand : call.operands) {
    append(operand.shape);
    append(operand.strides);
  }
  for (const Shape* list : {&call.result.shape, &call.result.strides, &call.conv.stride,
                            &call.conv.padding, &call.conv.dilation}) {
    append(*list);
  }
  key.insert(key.end(), call.attrs.begin(), call.attrs.end());
  return key;
}

std::optional<loop::Function> small_product(const fusion::ProductCall& call, Isa isa) {
  if (call.op != graph::Op::MatMul || call.right_dtype) return std::nullopt;
  const Problem problem = problem_of(call, [](Size) { return 0; });
  for (const Layout& operand : problem.operands) {
    if (operand.is_open() || product_of(operand.shape) == 0) return std::nullopt;
  }
  return small_matmul(isa, call.dtype, problem.operands[0], problem.operands[1]);
}

}  // namespace dy2st::kernels::cpu
