// The Products of one step of a plan, for all the values that its symbolic sizes may take.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cpu/product.h"
#include "kernels/fusion/program.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::cpu {

// Assumes nothing of the symbols, and needs no Symbols once made. Any threads may use it at once.
class ProductFamily {
 public:
  ProductFamily(const fusion::ProductCall& call, Isa isa);
  ProductFamily(const ProductFamily&) = delete;
  ~ProductFamily();

  // The symbolic sizes and strides, without repeats.
  const graph::Shape& sizes() const;

  // Given the values of sizes(), any of which may be 0. It chooses blocks, and kernels from a
  // bounded set, so call it outside a parallel region: it may throw std::bad_alloc.
  std::shared_ptr<const Product> at(const int64_t* values) const;

  size_t kernel_count() const;  // Of those that it has used so far.

 private:
  class Members;
  std::unique_ptr<Members> members_;
};

// Equal for calls that one family can serve.
std::vector<int64_t> product_key(const fusion::ProductCall& call);

// For a small MatMul of constant sizes, a function of the pointers to a, b and the row-major result
// that does all of it, with no scratch.
std::optional<loop::Function> small_product(const fusion::ProductCall& call, Isa isa);

}  // namespace dy2st::kernels::cpu
