// np.einsum, which reports no floating-point errors.
#include "frameworks/formulas/einsum.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// Whether our order of work takes a factor out of a sum, which shows where that is not finite.
bool factors_out(std::span<const Layout> layouts, size_t result_rank) {
  std::vector<Shape> shapes;
  for (const Layout& layout : layouts) shapes.push_back(layout.shape);
  const std::vector<Contraction> steps = contractions(shapes, result_rank);
  return std::ranges::any_of(steps, [&](const Contraction& step) {
    return !step.left_alone.empty() || !step.right_alone.empty() ||
           (!step.both.empty() && &step != &steps.back());
  });
}

Operand record_einsum(const Args& args) {
  Recording& recording = args.recording;
  const std::vector<Operand>& given = args["operands"].items;
  cover(given.size() > 1 && as_text(given[0]), "the subscripts are not text");
  std::vector<const Tensor*> arrays;
  std::vector<size_t> ranks;
  for (const Operand& operand : std::span(given).subspan(1)) {
    ranks.push_back(arrays.emplace_back(&as_array(recording, operand))->rank());
  }
  const Equation equation = parse_equation(*as_text(given[0]), ranks);
  require(!equation.sums_ellipsis, "the result leaves out the ellipsis");
  const size_t rank = equation.result_rank;

  std::vector<Layout> layouts;
  Shape whole;
  DType dtype = arrays[0]->dtype;
  for (size_t i = 0; i < arrays.size(); ++i) {
    layouts.push_back(aligned(arrays[i]->layout, equation.operands[i], equation.all));
    whole = broadcast(whole, layouts[i].shape);
    dtype = recording.library.promoted(dtype, arrays[i]->dtype);
  }
  const Tensor* const out = out_of(args);
  if (arrays.size() == 1 && rank == whole.size() && rank > 0 && out == nullptr) {
    return args.view(*arrays[0], layouts[0]);
  }
  cover(dtype != DType::Float16 && !is_empty(whole), "an operand is float16 or empty");
  cover(out == nullptr || out->dtype == dtype, "`out` has another dtype");

  std::vector<Value> values;
  for (size_t i = 0; i < arrays.size(); ++i) {
    values.push_back(
        cast(recording.read({arrays[i]->storage, arrays[i]->dtype, layouts[i]}), dtype));
  }
  Value result = einsum(values, rank);
  if (is_inexact(dtype)) {
    // NumPy adds even a lone product to +0.
    if (rank == whole.size() && arrays.size() > 1) result = result + 0.0;
    if (factors_out(layouts, rank)) demand_finite(result);
  }
  Axes order = iteration_order(whole, layouts);
  std::erase_if(order, [&](size_t axis) { return axis >= rank; });
  return deliver(args, laid_out(result, nested_strides(shape_of(result), order, 1)), out);
}

}  // namespace

Rows einsum_rows() {
  return {{"np.einsum _core._multiarray_umath.c_einsum", "Rest operands, *, Any out=None",
           record_einsum}};
}

}  // namespace dy2st::frameworks::numpy
