#include "frameworks/numpy/strides.h"

#include <algorithm>

namespace dy2st::frameworks::numpy {
namespace {

Axes reversed_axes(size_t rank) {
  Axes axes = axis_range(0, rank);
  std::ranges::reverse(axes);
  return axes;
}

Size magnitude(Size stride) { return happens(stride < 0) ? -stride : stride; }

// Whether no axis takes longer steps than an earlier one, whatever the symbols are.
bool is_surely_row_major(const Layout& layout) {
  std::optional<Size> outer;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const Size size = layout.shape[axis], stride = magnitude(layout.strides[axis]);
    if (surely(size == 1) || surely(stride == 0)) continue;
    if (outer && !surely(*outer >= stride) && !surely(*outer >= stride * size)) return false;
    outer = stride;
  }
  return true;
}

// How far the operand moves along an axis of the result, if it moves at all.
std::optional<Size> step_along(const Layout& operand, size_t axis, size_t rank) {
  if (axis + operand.shape.size() < rank) return std::nullopt;
  const size_t own = axis + operand.shape.size() - rank;
  if (happens(operand.shape[own] == 1) || happens(operand.strides[own] == 0)) return std::nullopt;
  return magnitude(operand.strides[own]);
}

// Whether axis `a` belongs inside `b`. All the operands that move along both must agree.
std::optional<bool> belongs_inside(std::span<const Layout> operands, size_t a, size_t b,
                                   size_t rank) {
  std::optional<bool> answer;
  for (const Layout& operand : operands) {
    const std::optional<Size> first = step_along(operand, a, rank);
    const std::optional<Size> second = step_along(operand, b, rank);
    if (!first || !second) continue;
    if (*second <= *first) return false;
    answer = true;
  }
  return answer;
}

}  // namespace

bool is_c_contiguous(const Layout& layout) {
  return is_dense_in(layout, axis_range(0, layout.shape.size()));
}

bool is_f_contiguous(const Layout& layout) {
  return is_dense_in(layout, reversed_axes(layout.shape.size()));
}

Shape fortran_strides(const Shape& shape) {
  return nested_strides(shape, reversed_axes(shape.size()), 1);
}

Shape like_strides(const Layout& layout) {
  Layout steps = layout;
  for (Size& stride : steps.strides) stride = magnitude(stride);
  const Axes order = memory_order(steps);
  if (std::ranges::is_sorted(order) || is_c_contiguous(layout)) {
    return contiguous_strides(layout.shape);
  }
  return is_f_contiguous(layout) ? fortran_strides(layout.shape)
                                 : nested_strides(layout.shape, order, 1);
}

Shape ordered_strides(const Layout& layout, char order) {
  if (order == 'K') return like_strides(layout);
  const bool is_fortran =
      order == 'F' || (order == 'A' && !is_c_contiguous(layout) && is_f_contiguous(layout));
  return is_fortran ? fortran_strides(layout.shape) : contiguous_strides(layout.shape);
}

Axes iteration_order(const Shape& shape, std::span<const Layout> operands) {
  const size_t rank = shape.size();
  if (rank < 2 || std::ranges::all_of(operands, is_surely_row_major)) return axis_range(0, rank);
  Axes order;
  for (const size_t axis : reversed_axes(rank)) {
    // It passes over the axes of which no operand has an opinion, but does not stop behind one.
    size_t place = 0;
    for (size_t i = 0; i < order.size(); ++i) {
      const std::optional<bool> is_inside = belongs_inside(operands, axis, order[i], rank);
      if (is_inside == false) break;
      if (is_inside == true) place = i + 1;
    }
    order.insert(order.begin() + place, axis);
  }
  return order;
}

Shape elementwise_strides(const Shape& shape, std::span<const Layout> operands) {
  return nested_strides(shape, iteration_order(shape, operands), 1);
}

Shape plain_ufunc_strides(const Shape& shape, std::span<const Layout> operands) {
  const Axes order = iteration_order(shape, operands);
  const auto is_fortran = [&](const Layout& operand) {
    return operand.shape.empty() || (operand.shape == shape && is_f_contiguous(operand));
  };
  // The two ways differ only in where they put axes of size 1.
  const bool differs = !std::ranges::is_sorted(order) && order != reversed_axes(shape.size());
  return differs && std::ranges::all_of(operands, is_fortran) ? fortran_strides(shape)
                                                              : nested_strides(shape, order, 1);
}

}  // namespace dy2st::frameworks::numpy
