#include "frameworks/formulas/einsum.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>

#include "frameworks/demands.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/layers.h"
#include "frameworks/formulas/reductions.h"

namespace dy2st::frameworks::formulas {
namespace {

bool is_hidden(char label) { return label <= '9'; }

Labels parse_labels(std::string_view term, size_t hidden_axes) {
  cover(hidden_axes <= 10, "the ellipsis is too long");
  const size_t dots = std::min(term.find("..."), term.size());
  Labels labels(term);
  labels.erase(dots, 3);
  std::erase(labels, ' ');
  require(std::ranges::all_of(labels, [](unsigned char c) { return c < 128 && std::isalpha(c); }),
          "a subscript is not a letter");
  if (dots < term.size()) {
    labels.insert(dots - std::ranges::count(term.substr(0, dots), ' '),
                  Labels("9876543210").substr(10 - hidden_axes));
  }
  return labels;
}

Labels operand_labels(std::string_view term, size_t rank) {
  const Labels labels = parse_labels(term, rank - std::min(rank, parse_labels(term, 0).size()));
  require(labels.size() == rank, "the subscripts do not match the rank");
  return labels;
}

bool lacks(std::span<const Size> shape, size_t axis) { return happens(shape[axis] == 1); }

// Of booleans, whether any is true.
Value total(Value x, const Axes& axes) {
  return x.dtype() == DType::Bool ? any(x, axes) : sum(x, axes);
}

// Merges three groups of axes into a batch of matrices. The `unit` axes have size 1.
Value as_matrices(Value x, const std::array<Axes, 3>& groups, const Axes& unit) {
  Shape shape;
  for (const Axes& group : groups) shape.push_back(count_along(x, group));
  return reshape(permute(x, joined({groups[0], groups[1], groups[2], unit})), shape);
}

// The sum of left * right along `summed`, which stay with size 1.
Value contract(Value left, Value right, const Axes& summed) {
  if (summed.empty()) return multiply(left, right);
  auto [batch, rows, columns] = matrix_axes(left.shape(), right.shape(), summed);
  if (rows.empty() && surely(count_along(right, columns) == 1)) {
    return total(multiply(left, right), summed);
  }
  const Shape shape = broadcast(left.shape(), right.shape());
  // Where exchanging the sides puts the product's axes in order, it saves a transposition.
  if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) {
    std::swap(left, right);
    std::swap(rows, columns);
  }
  const Value product = matrix_product(as_matrices(left, {batch, rows, summed}, columns),
                                       as_matrices(right, {batch, summed, columns}, rows));
  const Axes order = joined({batch, rows, summed, columns});
  Shape split;
  for (size_t axis : order) split.push_back(std::ranges::count(summed, axis) > 0 ? 1 : shape[axis]);
  return permute(reshape(product, split), inverse(order));
}

}  // namespace

Equation parse_equation(std::string_view text, std::span<const size_t> ranks) {
  const size_t arrow = std::min(text.find("->"), text.size());
  const std::string_view left = text.substr(0, arrow);
  require(static_cast<size_t>(std::ranges::count(left, ',')) + 1 == ranks.size(),
          "the subscripts are for another number of operands");
  Equation equation{};
  Labels used;
  size_t start = 0;
  for (size_t rank : ranks) {
    const size_t end = std::min(left.find(',', start), left.size());
    used += equation.operands.emplace_back(operand_labels(left.substr(start, end - start), rank));
    start = end + 1;
  }
  Labels distinct = used;
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const size_t hidden_axes = std::ranges::count_if(distinct, is_hidden);
  std::reverse(distinct.begin(), distinct.begin() + hidden_axes);

  if (arrow < text.size()) {
    equation.all = parse_labels(text.substr(arrow + 2), hidden_axes);
  } else {
    std::ranges::copy_if(distinct, std::back_inserter(equation.all), [&](char label) {
      return is_hidden(label) || std::ranges::count(used, label) == 1;
    });
  }
  equation.result_rank = equation.all.size();
  for (char label : distinct) {
    if (equation.all.find(label) != Labels::npos) continue;
    equation.all += label;
    equation.sums_ellipsis = equation.sums_ellipsis || is_hidden(label);
  }
  require(equation.all.size() == distinct.size(),
          "a subscript of the result is repeated, or is in no operand");
  return equation;
}

Layout aligned(const Layout& layout, const Labels& labels, const Labels& all) {
  Layout merged{{}, {}, layout.offset};
  Labels distinct;
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    const size_t earlier = distinct.find(labels[axis]);
    if (earlier == Labels::npos) {
      distinct += labels[axis];
      merged.shape.push_back(layout.shape[axis]);
      merged.strides.push_back(layout.strides[axis]);
    } else {
      require(expect(merged.shape[earlier] == layout.shape[axis]), "a diagonal is not square");
      merged.strides[earlier] += layout.strides[axis];
    }
  }
  Axes order;
  for (char label : all) {
    if (distinct.find(label) == Labels::npos) {
      merged = unsqueezed(merged, distinct.size());
      distinct += label;
    }
    order.push_back(distinct.find(label));
  }
  return permuted(merged, order);
}

std::vector<Contraction> contractions(std::span<const Shape> shapes, size_t result_rank,
                                      const Path& path) {
  require(path.empty() || path.size() + 1 == shapes.size(), "the path has the wrong length");
  Shape whole = shapes[0];
  for (const Shape& shape : shapes) whole = broadcast(whole, shape);
  std::vector<Shape> terms(shapes.begin(), shapes.end());
  std::vector<size_t> waiting = axis_range(0, terms.size());
  std::vector<Contraction> steps;
  while (waiting.size() > 1) {
    const auto [i, j] = path.empty() ? Path::value_type(0, 1) : path[steps.size()];
    require(i != j && std::max(i, j) < waiting.size(), "the path names no two terms");
    Contraction step{waiting[std::min(i, j)], waiting[std::max(i, j)], {}, {}, {}};
    std::erase_if(waiting, [&](size_t term) { return term == step.left || term == step.right; });
    Shape shape = broadcast(terms[step.left], terms[step.right]);
    for (size_t axis : axis_range(result_rank, shape.size())) {
      const auto has = [&](size_t term) { return !lacks(terms[term], axis); };
      if (lacks(shape, axis) || std::ranges::any_of(waiting, has)) continue;
      (!has(step.right) ? step.left_alone
       : has(step.left) ? step.both
                        : step.right_alone)
          .push_back(axis);
      shape[axis] = 1;
    }
    waiting.insert(path.empty() ? waiting.begin() : waiting.end(), terms.size());
    terms.push_back(shape);
    steps.push_back(step);
  }
  return steps;
}

MatrixAxes matrix_axes(std::span<const Size> left, std::span<const Size> right,
                       const Axes& summed) {
  MatrixAxes axes;
  for (size_t axis = 0; axis < left.size(); ++axis) {
    if (std::ranges::count(summed, axis) > 0) continue;
    (lacks(left, axis)    ? axes.columns
     : lacks(right, axis) ? axes.rows
                          : axes.batch)
        .push_back(axis);
  }
  return axes;
}

Value einsum(std::span<const Value> operands, size_t result_rank, const Path& path) {
  std::vector<Shape> shapes;
  for (Value operand : operands) shapes.push_back(shape_of(operand));
  std::vector<Value> terms(operands.begin(), operands.end());
  for (const Contraction& step : contractions(shapes, result_rank, path)) {
    const Value left = total(terms[step.left], step.left_alone);
    terms.push_back(contract(left, total(terms[step.right], step.right_alone), step.both));
  }
  Value product = terms.back();
  if (operands.size() == 1) product = total(product, axis_range(result_rank, product.rank()));
  Shape shape = shape_of(product);
  shape.resize(result_rank);
  return reshape(product, shape);
}

Axes joined(std::initializer_list<Axes> groups) {
  Axes axes;
  for (const Axes& group : groups) axes.insert(axes.end(), group.begin(), group.end());
  return axes;
}

Axes inverse(const Axes& order) {
  Axes places(order.size());
  for (size_t place = 0; place < order.size(); ++place) places[order[place]] = place;
  return places;
}

}  // namespace dy2st::frameworks::formulas
