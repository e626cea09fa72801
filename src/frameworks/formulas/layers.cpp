#include "frameworks/formulas/layers.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::formulas {
namespace {

// The kernels for products take only floats, so the rest are sums of a broadcast product.
Value product_of_matrices(Value a, Value b) {
  if (is_float(a.dtype()) || is_complex(a.dtype())) return matmul(a, b);
  Shape spread = shape_of(b);
  spread.insert(spread.end() - 2, 1);
  const Value terms = multiply(with_unit_axes(a, 0, 1), reshape(b, spread));
  const Axes depth{terms.rank() - 2};
  Shape shape = shape_of(terms);
  shape.erase(shape.end() - 2);
  return reshape(a.dtype() == DType::Bool ? any(terms, depth) : sum(terms, depth), shape);
}

}  // namespace

Value matrix_product(Value a, Value b) {
  const bool has_rows = a.rank() > 1, has_columns = b.rank() > 1;
  const Value product = product_of_matrices(has_rows ? a : with_unit_axes(a, 1, 0),
                                            has_columns ? b : with_unit_axes(b, 0, 1));
  Shape shape = shape_of(product);
  if (!has_rows) shape.erase(shape.end() - 2);
  if (!has_columns) shape.pop_back();
  return reshape(product, shape);
}

Value linear(Value x, Value weight, std::optional<Value> bias) {
  const Value product = matrix_product(x, permute(weight, Axes{1, 0}));
  return bias ? product + *bias : product;
}

}  // namespace dy2st::frameworks::formulas
