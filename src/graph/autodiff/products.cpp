#include "graph/autodiff/products.h"

#include <numeric>
#include <utility>

#include "graph/autodiff/sweep.h"
#include "graph/operands.h"

namespace dy2st::graph {
namespace {

Value transposed(Value x) {
  std::vector<size_t> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 2], order.back());
  return permute(x, order);
}

}  // namespace

std::vector<std::optional<Value>> product_gradients(Value result, Value gradient,
                                                    const std::vector<bool>& is_wanted) {
  if (op_of(result) != Op::MatMul) throw NotDifferentiable{"a product has no gradient"};
  std::vector<std::optional<Value>> gradients(2);
  if (is_wanted[0]) gradients[0] = matmul(gradient, transposed(operand(result, 1)));
  if (is_wanted[1]) gradients[1] = matmul(transposed(operand(result, 0)), gradient);
  return gradients;
}

}  // namespace dy2st::graph
