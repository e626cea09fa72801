// Makes the Product for any op and any sizes, empty ones included.
#pragma once

#include "kernels/cpu/products/makers.h"

namespace dy2st::kernels::cpu {

// A fusion::ProductCall in numbers.
struct Problem {
  graph::Op op;
  graph::DType dtype;
  std::vector<Layout> operands;
  Layout result;
  graph::AttentionOptions attention;
  ConvSteps conv;
  int64_t option = 0;    // The one attribute of an ArgSort, a Search or a Scatter.
  bool is_open = false;  // Whether any of its numbers is.
  std::optional<graph::DType> right_dtype;
  bool in_bfloat16 = false;
};

std::unique_ptr<Product> make_product(Isa isa, Problem problem);

}  // namespace dy2st::kernels::cpu
