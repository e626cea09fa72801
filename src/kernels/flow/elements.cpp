#include "kernels/flow/elements.h"

#include <utility>

#include "kernels/fusion/survey.h"

namespace dy2st::kernels::flow {

using graph::Formula;
using graph::Size;

graph::Layout layout_of(const graph::Graph& graph, graph::NodeId id) {
  const auto inputs = graph.inputs(id);
  const auto shape = graph.shape(graph.op(id) == graph::Op::Update ? inputs[1] : id);
  fusion::Placement where = fusion::through(
      {inputs[0], 0, graph::row_major_strides(graph.shape(inputs[0]))}, graph.index_map(id));
  return {{shape.begin(), shape.end()}, std::move(where.strides), where.offset};
}

Size substituted(Size size, Size symbol, Size value) {
  if (identical(size, symbol)) return value;
  if (size.is_known_at_entry()) return size;
  const Formula formula = formula_of(size);
  if (formula.form == Formula::Form::Symbol) return size;
  const Size a = substituted(formula.left, symbol, value);
  const Size b = substituted(formula.right, symbol, value);
  switch (formula.form) {
    case Formula::Form::Sum: return a + b;
    case Formula::Form::Product: return a * b;
    case Formula::Form::Quotient: return a / b;
    case Formula::Form::Min: return min(a, b);
    default: return max(a, b);
  }
}

}  // namespace dy2st::kernels::flow
