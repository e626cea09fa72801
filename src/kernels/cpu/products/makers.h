// The products for sizes that are numbers. No operand and no result is empty.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/products/layout.h"
#include "kernels/loop/ir.h"
#include "kernels/target.h"

namespace dy2st::kernels::cpu {

// As graph::ConvOptions.
struct ConvSteps {
  Numbers stride, padding, dilation;
  int64_t groups;
  // If given, how much more padding follows each axis than precedes it. Either may be negative.
  Numbers overhang;
};

// Operands are read where they lie, with any strides. These two write a row-major result. b may
// hold halves, which are widened as they are read. `in_bfloat16` says that each element of both
// operands is a bfloat16, whether or not it has been widened.
std::unique_ptr<Product> make_matmul(Isa isa, graph::DType dtype, const Layout& a, const Layout& b,
                                     std::optional<graph::DType> b_dtype, bool in_bfloat16);
std::unique_ptr<Product> make_conv(Isa isa, const Layout& input, const Layout& weight,
                                   const ConvSteps& options, bool in_bfloat16 = false);

// graph/autodiff/products.h has the meaning of these. Results are row-major, and only the first
// takes an epilogue.
std::unique_ptr<Product> make_conv_inputs(Isa isa, const Layout& g, const Layout& weight,
                                          const Numbers& result, const ConvSteps& options);
std::unique_ptr<Product> make_conv_weights(Isa isa, const Layout& input, const Layout& g,
                                           const Numbers& result, const ConvSteps& options);
std::unique_ptr<Product> make_attention_grads(Isa isa, graph::DType dtype,
                                              const std::vector<Layout>& operands,
                                              int64_t row_length, graph::AttentionOptions options);

// See small_product() in product_family.h.
std::optional<loop::Function> small_matmul(Isa isa, graph::DType dtype, const Layout& a,
                                           const Layout& b);

// Takes no epilogue. The result may have any strides that leave its last axis adjacent.
std::unique_ptr<Product> make_attention(Isa isa, graph::DType dtype,
                                        const std::vector<Layout>& operands, const Layout& result,
                                        graph::AttentionOptions options);

// These write `count` positions for each row of the operand, which may be empty.
std::unique_ptr<Product> make_argsort(graph::DType dtype, const Layout& operand, int64_t count,
                                      bool descending);
std::unique_ptr<Product> make_nonzero(const Layout& mask, int64_t count);

// The operands of these three may be empty as well. A Scatter changes a result of `rows` rows.
std::unique_ptr<Product> make_search(graph::DType dtype, const Layout& sorted, const Layout& values,
                                     bool is_right);
std::unique_ptr<Product> make_scatter(graph::DType dtype, const Layout& indices,
                                      const Layout& source, int64_t rows, graph::Combine combine);
std::unique_ptr<Product> make_group(const Layout& indices, int64_t rows);

}  // namespace dy2st::kernels::cpu
