#include "frameworks/formulas/layers.h"

#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks::formulas {

Value matrix_product(Value a, Value b) {
  const bool has_rows = a.rank() > 1, has_columns = b.rank() > 1;
  const Value product =
      matmul(has_rows ? a : with_unit_axes(a, 1, 0), has_columns ? b : with_unit_axes(b, 0, 1));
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
