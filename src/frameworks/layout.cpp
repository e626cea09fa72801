#include "frameworks/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace dy2st::frameworks {
namespace {

// These two take no negative stride.

// Whether axis `a` takes longer steps than `b`. Where they may tie, either answer will do.
bool is_outside(const Layout& layout, size_t a, size_t b) {
  const Shape &shape = layout.shape, &strides = layout.strides;
  if (surely(strides[a] <= strides[b])) return false;
  if (surely(strides[a] >= strides[b]) || surely(strides[a] >= strides[b] * shape[b])) return true;
  return !surely(strides[b] >= strides[a] * shape[a]) && strides[a] > strides[b];
}

// How far the last element lies beyond the first: in all, or within rows of `period` elements.
Size reach(const Layout& layout, std::optional<Size> period = {}) {
  Size last = 0;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const Size stride = layout.strides[axis];
    last += (layout.shape[axis] - 1) * (period ? stride % *period : stride);
  }
  return last;
}

// Sizes of which any one, by being positive, shows that the two do not overlap.
Shape clearances(const Layout& first, const Layout& second, bool may_coincide) {
  const Layout a = unflipped(first), b = unflipped(second);
  const Size distance = a.offset - b.offset;
  Shape found{1 - graph::element_count(a.shape), 1 - graph::element_count(b.shape),
              distance - reach(b), -distance - reach(a)};
  if (may_coincide && surely_equal(a.shape, b.shape) &&
      surely_equal(first.strides, second.strides)) {
    found.push_back(1 + min(distance, -distance));
  }
  // Two columns of a matrix interleave, but keep to different places in each row.
  for (Size period : a.strides) {
    if (!surely(period > 1)) continue;
    const Size place = distance % period;
    found.push_back(min(place - reach(b, period), period - place - reach(a, period)));
  }
  return found;
}

// Whether any shape of as many elements is a view with contiguous strides.
bool reshapes_plainly(const Layout& layout, const Shape& shape) {
  if (!surely(layout.strides.back() == 1) ||
      !is_surely_dense_in(layout, axis_range(0, layout.shape.size()))) {
    return false;
  }
  // An empty tensor keeps its strides if it keeps its shape.
  return shape.size() != layout.shape.size() || is_surely_plain(layout) || !is_empty(shape);
}

}  // namespace

Axes axis_range(size_t first, size_t end) {
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

bool is_empty(std::span<const Size> shape) {
  return std::ranges::any_of(shape, [](Size size) { return surely(size == 0); }) ||
         std::ranges::any_of(shape, [](Size size) { return happens(size <= 0); });
}

bool match(std::span<const Size> a, std::span<const Size> b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return expect(x == y); });
}

bool is_backward(Size stride) {
  return stride.bounds().least < 0 && !surely(stride >= 0) &&
         (surely(stride <= 0) || happens(stride < 0));
}

Layout unflipped(Layout layout) {
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (is_backward(layout.strides[axis])) layout = flipped(layout, axis);
  }
  return layout;
}

Axes memory_order(const Layout& given) {
  const Layout layout = unflipped(given);
  Axes order;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    auto place = order.end();
    while (place != order.begin() && is_outside(layout, axis, place[-1])) --place;
    order.insert(place, axis);
  }
  return order;
}

Size extent(const Layout& layout) {
  return is_empty(layout.shape) ? 0 : reach(unflipped(layout)) + 1;
}

Shape nested_strides(const Shape& shape, const Axes& order, Size least) {
  Shape strides(shape.size());
  Size next = 1;
  for (size_t axis : std::views::reverse(order)) {
    strides[axis] = next;
    next *= max(shape[axis], least);
  }
  return strides;
}

Shape contiguous_strides(const Shape& shape) {
  return nested_strides(shape, axis_range(0, shape.size()), 1);
}

bool is_surely_plain(const Layout& layout) {
  return surely_equal(layout.strides, contiguous_strides(layout.shape));
}

bool has_nested_strides(const Layout& layout, const Axes& order) {
  Size expected = 1;
  for (size_t axis : std::views::reverse(order)) {
    const Size size = layout.shape[axis];
    if (surely(size == 1)) continue;
    if (layout.strides[axis] != expected && !happens(size == 1)) return false;
    expected *= size;
  }
  return true;
}

bool is_surely_dense_in(const Layout& layout, const Axes& order) {
  Size tight = 1, loose = 1;  // They differ only when there are no elements.
  for (size_t axis : std::views::reverse(order)) {
    const Size size = layout.shape[axis], stride = layout.strides[axis];
    if (surely(size == 1)) continue;
    if (!surely(stride == tight) && !surely(stride == loose)) return false;
    tight = stride * size;
    loose = stride * max(size, 1);
  }
  return true;
}

bool is_dense_in(const Layout& layout, const Axes& order) {
  return is_surely_dense_in(layout, order) || is_empty(layout.shape) ||
         has_nested_strides(layout, order);
}

bool is_dense(const Layout& layout) { return is_dense_in(layout, memory_order(layout)); }

bool may_overlap_itself(const Layout& given) {
  const Layout layout = unflipped(given);
  const Axes order = memory_order(layout);
  if (is_surely_dense_in(layout, order) || surely(graph::element_count(layout.shape) == 0)) {
    return false;
  }
  Size last = 0;
  for (size_t axis : std::views::reverse(order)) {
    const Size size = layout.shape[axis];
    if (surely(size <= 1)) continue;
    if (happens(layout.strides[axis] <= last) && happens(size > 1)) return true;
    last += (size - 1) * layout.strides[axis];
  }
  return false;
}

bool may_overlap(const Layout& a, const Layout& b, bool may_coincide) {
  Size widest = 0;
  for (Size clearance : clearances(a, b, may_coincide)) {
    if (surely(clearance > 0)) return false;
    widest = max(widest, clearance);
  }
  return happens(widest <= 0);
}

Layout permuted(const Layout& layout, const Axes& order) {
  Layout result{.offset = layout.offset};
  for (size_t axis : order) {
    result.shape.push_back(layout.shape[axis]);
    result.strides.push_back(layout.strides[axis]);
  }
  return result;
}

Layout sliced(Layout layout, size_t axis, Size start, Size length, Size step) {
  layout.offset += start * layout.strides[axis];
  layout.shape[axis] = length;
  layout.strides[axis] *= step;
  return layout;
}

Layout flipped(const Layout& layout, size_t axis) {
  return sliced(layout, axis, layout.shape[axis] - 1, layout.shape[axis], -1);
}

Layout with_axes_moved(const Layout& layout, const Axes& from, const Axes& to) {
  const size_t rank = layout.shape.size();
  Axes order = axis_range(0, rank);
  std::erase_if(order, [&](size_t axis) { return std::ranges::count(from, axis) > 0; });
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto moved = std::ranges::find(to, axis);
    if (moved != to.end()) order.insert(order.begin() + axis, from[moved - to.begin()]);
  }
  return permuted(layout, order);
}

Layout diagonal_of(const Layout& layout, size_t rows, size_t columns, Size number) {
  const Size offset = min(max(number, -layout.shape[rows]), layout.shape[columns]);
  const Size row = max(-offset, 0), column = max(offset, 0);
  const Size length = min(layout.shape[rows] - row, layout.shape[columns] - column);
  Axes others = axis_range(0, layout.shape.size());
  std::erase_if(others, [&](size_t axis) { return axis == rows || axis == columns; });
  Layout result = permuted(layout, others);
  // An empty diagonal stays at the input's offset.
  result.offset += min(length, 1) * (row * layout.strides[rows] + column * layout.strides[columns]);
  return with_axis(result, others.size(), length, layout.strides[rows] + layout.strides[columns]);
}

Layout selected(Layout layout, size_t axis, Size index) {
  layout.offset += index * layout.strides[axis];
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return layout;
}

Layout with_axis(Layout layout, size_t axis, Size size, Size stride) {
  layout.shape.insert(layout.shape.begin() + axis, size);
  layout.strides.insert(layout.strides.begin() + axis, stride);
  return layout;
}

Layout unsqueezed(const Layout& layout, size_t axis) {
  const bool is_last = axis == layout.shape.size();
  return with_axis(layout, axis, 1, is_last ? 1 : layout.shape[axis] * layout.strides[axis]);
}

std::optional<Layout> reshaped(const Layout& layout, const Shape& shape) {
  Layout result{shape, Shape(shape.size(), 1), layout.offset};
  if (layout.shape.empty()) return result;
  const bool is_plain = reshapes_plainly(layout, shape);
  if (is_plain || is_empty(layout.shape)) {
    if (!is_plain && shape == layout.shape) return layout;
    return Layout{shape, contiguous_strides(shape), layout.offset};
  }
  const auto continues = [&](size_t axis, Size stride) {
    const Size size = layout.shape[axis];
    return surely(size == 1) || layout.strides[axis] == stride || happens(size == 1);
  };
  // From the innermost axis out, each evenly spaced run of old axes is shared among new ones.
  size_t unplaced = shape.size();
  for (size_t end = layout.shape.size(); end > 0;) {
    const Size spacing = layout.strides[end - 1];
    Size run = layout.shape[--end];
    while (end > 0 && continues(end - 1, run * spacing)) run *= layout.shape[--end];
    Size placed = 1;
    while (unplaced > 0 && (placed < run || happens(shape[unplaced - 1] == 1))) {
      result.strides[--unplaced] = placed * spacing;
      placed *= shape[unplaced];
    }
    if (happens(placed != run)) return std::nullopt;
  }
  return result;
}

}  // namespace dy2st::frameworks
