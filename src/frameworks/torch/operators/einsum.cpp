// Einstein summation. What is torch's here is the strides, which follow from how eager multiplies.
#include "frameworks/formulas/einsum.h"

#include <algorithm>
#include <array>

#include "frame_hook/names.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Layout summed(Layout layout, const Axes& axes) {
  if (axes.empty()) return layout;
  for (size_t axis : axes) layout.shape[axis] = 1;
  return {layout.shape, contiguous_strides(layout.shape)};
}

// Eager's result is a view of a batch of matrices, which it transposes where that keeps the axes in
// order.
Layout contracted(const Layout& left, const Layout& right, const Axes& axes) {
  Shape shape = broadcast(left.shape, right.shape);
  if (axes.empty()) return {shape, elementwise_strides(shape, std::array{left, right})};
  auto [batch, rows, columns] = matrix_axes(left.shape, right.shape, axes);
  if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) std::swap(rows, columns);
  for (size_t axis : axes) shape[axis] = 1;
  const Axes order = joined({batch, rows, axes, columns});
  Shape split;
  for (size_t axis : order) split.push_back(shape[axis]);
  return permuted({split, contiguous_strides(split)}, inverse(order));
}

Shape result_strides(std::vector<Layout> layouts, const Shape& shape, const Path& path) {
  if (layouts.size() == 1) return contiguous_strides(shape);
  std::vector<Shape> shapes;
  shapes.reserve(layouts.size());
  for (const Layout& layout : layouts) shapes.push_back(layout.shape);
  for (const Contraction& step : contractions(shapes, shape.size(), path)) {
    layouts.push_back(contracted(summed(layouts[step.left], step.left_alone),
                                 summed(layouts[step.right], step.right_alone), step.both));
  }
  const Layout& product = layouts.back();
  if (product.shape.size() == shape.size()) return product.strides;
  return reshaped(product, shape).value().strides;
}

// torch.einsum passes the one that opt_einsum finds, if that is installed.
Path given_path(const Args& args) {
  if (!args.has("path")) return {};
  const Shape flat = args.ints("path");
  cover(!flat.empty() && flat.size() % 2 == 0, "the path is not pairs");
  Path path;
  for (size_t i = 0; i < flat.size(); i += 2) path.emplace_back(flat[i].pin(), flat[i + 1].pin());
  return path;
}

Operand record_einsum(const Args& args) {
  const Path path = given_path(args);
  const std::vector<const Tensor*> tensors = args.tensors("tensors");
  std::vector<size_t> ranks;
  for (const Tensor* tensor : tensors) {
    cover(tensor->dtype == tensors[0]->dtype, "the operands' dtypes differ");
    // Eager widens what it sums outside a product.
    cover(!is_integer(tensor->dtype) || tensor->dtype == DType::Int64, "the integers are narrow");
    cover(tensor->dtype != DType::Bool && !is_empty(tensor->shape()),
          "an operand is bool or empty");
    ranks.push_back(tensor->rank());
  }
  const Equation equation = parse_equation(args.text("equation"), ranks);
  std::vector<Layout> layouts;
  for (size_t i = 0; i < tensors.size(); ++i) {
    layouts.push_back(aligned(tensors[i]->layout, equation.operands[i], equation.all));
  }
  if (tensors.size() == 1 && path.empty() && equation.result_rank == equation.all.size()) {
    return tensor_operand(args.recording.view(*tensors[0], layouts[0]));
  }
  if (tensors.size() > 1) save_inner(args);
  std::vector<Value> values;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Array array = *tensors[i];
    array.layout = layouts[i];
    values.push_back(args.recording.read(array));
  }
  const Value result = einsum(values, equation.result_rank, path);
  return args.result(result, result_strides(layouts, shape_of(result), path));
}

// The search goes by the shapes alone. torch.einsum keeps only the path, and not the report on it.
Operand record_path_search(const Args& args) {
  const PyCodeObject* const caller = args.call.caller;
  if (caller == nullptr || text_of(caller->co_qualname) != "einsum" ||
      !text_of(caller->co_filename).ends_with("torch/functional.py")) {
    refuse(Reason::Break, "its report is not modelled");
  }
  const std::span operands(args["operands"].items);
  if (!as_text(operands[0])) refuse(Reason::Break, "the equation is no string");
  const Ref given = Ref::checked(Py_BuildValue("[O]", operands[0].object.get()));
  for (const Operand& operand : operands.subspan(1)) {
    if (operand.kind != Kind::Tensor) refuse(Reason::Break, "an operand is no tensor");
    const Shape& shape = args.recording.tensor(operand.tensor).shape();
    if (!std::ranges::all_of(shape, &Size::is_constant)) refuse(Reason::Break, "a size varies");
    if (PyList_Append(given.get(), make_int_tuple(shape).get()) != 0) throw PythonError();
  }
  const Ref options = Ref::checked(
      Py_BuildValue("{sOsO}", "optimize", args["optimize"].object.get(), "shapes", Py_True));
  const Ref found = Ref::checked(PyObject_Call(
      args.call.callable, Ref::checked(PyList_AsTuple(given.get())).get(), options.get()));
  const Ref path = Ref::checked(PySequence_Tuple(PyTuple_GET_ITEM(found.get(), 0)));
  return tuple_operand({constant_operand(path), constant_operand(Py_None)});
}

}  // namespace

Rows einsum_rows() {
  return {
      {"einsum", "str equation, Tensors tensors, *, Ints path=None", record_einsum},
      {"opt_einsum.contract:contract_path", "Rest operands, *, str optimize", record_path_search},
  };
}

}  // namespace dy2st::frameworks::torch
