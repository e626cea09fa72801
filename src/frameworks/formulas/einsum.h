// Einstein summation, as a series of batched matrix products.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

// One label for each axis. The axes under an ellipsis get digits, counted from the right.
using Labels = std::string;

struct Equation {
  std::vector<Labels> operands;
  Labels all;  // Those of the result, then those summed over.
  size_t result_rank;
  bool sums_ellipsis;  // The result leaves out axes that are under one, which NumPy forbids.
};

// Refuses what does not fit operands of these ranks.
Equation parse_equation(std::string_view text, std::span<const size_t> ranks);

// An operand with one axis for each of the equation's labels, in their order. A repeated label
// takes a diagonal. All else below works on operands that are aligned in this way.
Layout aligned(const Layout& layout, const Labels& labels, const Labels& all);

// Multiplies one more operand into the product of those before it.
struct Contraction {
  Axes left, right;  // Summed in one side alone, beforehand.
  Axes both;
};
// One for each operand but the first. Refuses shapes that do not broadcast.
std::vector<Contraction> contractions(std::span<const Shape> shapes, size_t result_rank);

// The part that each axis that is not summed plays in the matrix product. An axis of size 1 on
// both sides counts as a column.
struct MatrixAxes {
  Axes batch, rows, columns;
};
MatrixAxes matrix_axes(std::span<const Size> left, std::span<const Size> right, const Axes& summed);

// The operands have one dtype. The result lacks the axes that are summed over.
Value einsum(std::span<const Value> operands, size_t result_rank);

Axes joined(std::initializer_list<Axes> groups);
Axes inverse(const Axes& order);

}  // namespace dy2st::frameworks::formulas
