// Einstein summation of two tensors, as one batched matrix product.
#include <algorithm>
#include <array>
#include <cctype>

#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

// One label for each axis. The axes under an ellipsis get digits, counted from the right.
using Labels = std::string;

Labels parse_labels(std::string_view term, size_t hidden_axes) {
  cover(hidden_axes <= 10, "the ellipsis is too long");
  const size_t dots = std::min(term.find("..."), term.size());
  Labels labels(term);
  labels.erase(dots, 3);
  cover(std::ranges::all_of(labels, [](unsigned char c) { return std::isalpha(c) != 0; }),
        "a subscript is not a letter");
  if (dots < term.size()) labels.insert(dots, Labels("9876543210").substr(10 - hidden_axes));
  for (char label : labels)
    cover(std::ranges::count(labels, label) == 1, "a subscript is repeated");
  return labels;
}

Labels operand_labels(std::string_view term, size_t rank) {
  const Labels labels = parse_labels(term, rank - parse_labels(term, 0).size());
  require(labels.size() == rank, "the subscripts do not match the rank");
  return labels;
}

struct Equation {
  std::array<Labels, 2> operands;
  Labels all;  // Those of the result, then those summed over.
  size_t result_rank;
};

Equation parse_equation(const Args& args, const Tensor& left, const Tensor& right) {
  std::string text(args.text("equation"));
  std::erase(text, ' ');
  const size_t comma = text.find(','), arrow = text.find("->");
  cover(comma < arrow && arrow != std::string::npos, "the result's subscripts are implicit");
  Equation equation{{operand_labels(text.substr(0, comma), left.rank()),
                     operand_labels(text.substr(comma + 1, arrow - comma - 1), right.rank())}};
  Labels used = equation.operands[0] + equation.operands[1];
  std::ranges::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  const size_t hidden_axes = std::ranges::count_if(used, [](char c) { return c <= '9'; });
  equation.all = parse_labels(text.substr(arrow + 2), hidden_axes);
  equation.result_rank = equation.all.size();
  for (char label : used) {
    if (equation.all.find(label) == Labels::npos) equation.all += label;
  }
  require(equation.all.size() == used.size(), "a subscript of the result is in no operand");
  return equation;
}

// The operand with one axis for each of the equation's labels, in their order.
Array aligned(Array array, Labels labels, const Labels& all) {
  Axes order;
  for (char label : all) {
    if (labels.find(label) == Labels::npos) {
      array.layout = unsqueezed(array.layout, labels.size());
      labels += label;
    }
    order.push_back(labels.find(label));
  }
  array.layout = permuted(array.layout, order);
  return array;
}

Axes joined(std::initializer_list<Axes> groups) {
  Axes axes;
  for (const Axes& group : groups) axes.insert(axes.end(), group.begin(), group.end());
  return axes;
}

// Merges three groups of axes into a batch of matrices. The `unit` axes have size 1.
Value as_matrices(Value x, const std::array<Axes, 3>& groups, const Axes& unit) {
  Shape shape;
  for (const Axes& group : groups) shape.push_back(formulas::count_along(x, group));
  return reshape(permute(x, joined({groups[0], groups[1], groups[2], unit})), shape);
}

Operand contract(const Args& args, Array left, Array right, const Shape& shape, size_t rank) {
  const Axes summed = axis_range(rank, shape.size());
  for (size_t axis : summed) {
    cover(expect(left.shape()[axis] > 1) && expect(right.shape()[axis] > 1),
          "a summed axis is not in both operands");
  }
  Axes batch, rows, columns;
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto lacks = [&](const Array& operand) { return happens(operand.shape()[axis] == 1); };
    (lacks(left) ? columns : lacks(right) ? rows : batch).push_back(axis);
  }
  // Eager's result is a view of its product, which it transposes where that keeps the axes in
  // order.
  if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) {
    std::swap(left, right);
    std::swap(rows, columns);
  }
  const Value product =
      matmul(as_matrices(args.recording.read(left), {batch, rows, summed}, columns),
             as_matrices(args.recording.read(right), {batch, summed, columns}, rows));

  const Axes order = joined({batch, rows, summed, columns});
  Shape split;
  Axes inverse(order.size());
  for (size_t axis : order) {
    inverse[axis] = split.size();
    split.push_back(axis < rank ? shape[axis] : 1);
  }
  const Shape result_shape(shape.begin(), shape.begin() + rank);
  const Layout layout = permuted({split, contiguous_strides(split)}, inverse);
  return args.result(reshape(permute(reshape(product, split), inverse), result_shape),
                     reshaped(layout, result_shape).value().strides);
}

Operand record_einsum(const Args& args) {
  const std::vector<const Tensor*> tensors = args.tensors("tensors");
  cover(tensors.size() == 2, "there are not two operands");
  cover(is_float(tensors[0]->dtype) && tensors[0]->dtype == tensors[1]->dtype,
        "the operands are not of one floating point dtype");
  cover(!is_empty(tensors[0]->shape()) && !is_empty(tensors[1]->shape()), "an operand is empty");
  const Equation equation = parse_equation(args, *tensors[0], *tensors[1]);
  const Array left = aligned(*tensors[0], equation.operands[0], equation.all);
  const Array right = aligned(*tensors[1], equation.operands[1], equation.all);
  const Shape shape = broadcast(left.shape(), right.shape());
  if (equation.result_rank < shape.size())
    return contract(args, left, right, shape, equation.result_rank);
  return args.result(args.recording.read(left) * args.recording.read(right),
                     elementwise_strides(shape, std::array{left.layout, right.layout}));
}

}  // namespace

Rows einsum_rows() { return {{"einsum", "str equation, Tensors tensors", record_einsum}}; }

}  // namespace dy2st::frameworks::torch
