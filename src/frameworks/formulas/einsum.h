// Einstein summation, as a series of batched matrix products.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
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

// The terms to multiply at each step, as positions among those that are left. A product goes to the
// end of them. An empty path multiplies from left to right.
using Path = std::vector<std::pair<size_t, size_t>>;

// Multiplies two terms. The operands are the first terms, and each contraction makes the next.
struct Contraction {
  size_t left, right;
  Axes left_alone, right_alone;  // Summed in that side beforehand.
  Axes both;
};
// Refuses shapes that do not broadcast.
std::vector<Contraction> contractions(std::span<const Shape> shapes, size_t result_rank,
                                      const Path& path = {});

// The part that each axis that is not summed plays in the matrix product. An axis of size 1 on
// both sides counts as a column.
struct MatrixAxes {
  Axes batch, rows, columns;
};
MatrixAxes matrix_axes(std::span<const Size> left, std::span<const Size> right, const Axes& summed);

// The operands have one dtype. The result lacks the axes that are summed over.
Value einsum(std::span<const Value> operands, size_t result_rank, const Path& path = {});

Axes joined(std::initializer_list<Axes> groups);
Axes inverse(const Axes& order);

}  // namespace dy2st::frameworks::formulas
