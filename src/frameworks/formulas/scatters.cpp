#include "frameworks/formulas/scatters.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks::formulas {
namespace {

// Both tensors are taken for rows of `width` elements.
Value scatter_rows(Value x, Size row_count, Size width, Value rows, Value source, Combine combine) {
  if (surely(graph::element_count(source.shape()) == 0)) return x;
  rows = flattened(rows);
  return reshape(scatter(reshape(x, {row_count, width}), rows,
                         reshape(source, {rows.shape()[0], width}), combine),
                 shape_of(x));
}

}  // namespace

Value scatter_along(Value x, size_t axis, Value index, Value source, Combine combine) {
  Value place = scalar_like(index, 0);
  for (size_t a = 0; a < x.rank(); ++a) {
    place = place * size_like(place, x.shape()[a]) +
            (a == axis ? index : iota(*x.graph, shape_of(index), a));
  }
  return scatter_rows(x, graph::element_count(x.shape()), 1, place, source, combine);
}

Value scatter_slices(Value x, size_t axis, Value index, Value source, Combine combine) {
  const Size outer = graph::element_count(x.shape().first(axis)), size = x.shape()[axis];
  const Value rows = iota(*x.graph, {outer, 1}, 0) * size_like(index, size) + index;
  return scatter_rows(x, outer * size, graph::element_count(x.shape().subspan(axis + 1)), rows,
                      source, combine);
}

Value scatter_grouped(Value x, Value index, const graph::Grouping& grouping, Value source,
                      Combine combine) {
  if (surely(graph::element_count(source.shape()) == 0)) return x;
  const Size width = graph::element_count(x.shape().subspan(1));
  return reshape(scatter(reshape(x, {x.shape()[0], width}), index,
                         reshape(source, {index.shape()[0], width}), combine, grouping),
                 shape_of(x));
}

Value sums_by_bin(Value bins, Value weights, Size count) {
  return scatter_rows(broadcast_to(scalar_like(weights, 0), {count}), count, 1, bins,
                      broadcast_to(weights, shape_of(bins)), Combine::Add);
}

}  // namespace dy2st::frameworks::formulas
