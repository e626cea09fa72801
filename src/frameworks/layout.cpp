#include "frameworks/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace dy2st::frameworks {
namespace {

struct Interval {
  Size first, last;
};

bool are_apart(Interval a, Interval b) { return a.last < b.first || b.last < a.first; }

// The places of the elements within a row of `period` elements, unless they wrap around its end.
std::optional<Interval> places_modulo(const Layout& layout, Size period) {
  Interval places{layout.offset % period, layout.offset % period};
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    places.last += (layout.shape[axis] - 1) * (layout.strides[axis] % period);
  }
  return places.last < period ? std::optional(places) : std::nullopt;
}

}  // namespace

Axes axis_range(size_t first, size_t end) {
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes memory_order(const Layout& layout) {
  Axes order = axis_range(0, layout.shape.size());
  std::ranges::stable_sort(order, std::greater(), [&](size_t a) { return layout.strides[a]; });
  return order;
}

Size extent(const Layout& layout) {
  if (graph::element_count(layout.shape) == 0) return 0;
  Size last = 0;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return last + 1;
}

bool is_dense_in(const Layout& layout, const Axes& order) {
  Size expected = 1;
  for (size_t axis : std::views::reverse(order)) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != expected) return false;
    expected *= layout.shape[axis];
  }
  return true;
}

bool is_dense(const Layout& layout) {
  return extent(layout) == 0 || is_dense_in(layout, memory_order(layout));
}

bool may_overlap_itself(const Layout& layout) {
  Size last = 0;
  const Axes order = memory_order(layout);
  for (size_t axis : std::views::reverse(order)) {
    if (layout.shape[axis] <= 1) continue;
    if (layout.strides[axis] <= last) return true;
    last += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return false;
}

bool may_overlap(const Layout& a, const Layout& b) {
  if (extent(a) == 0 || extent(b) == 0) return false;
  if (are_apart({a.offset, a.offset + extent(a) - 1}, {b.offset, b.offset + extent(b) - 1})) {
    return false;
  }
  // Two columns of a matrix interleave, but keep to different places in each row.
  return std::ranges::none_of(a.strides, [&](Size period) {
    if (period == 0) return false;
    const auto in_a = places_modulo(a, period), in_b = places_modulo(b, period);
    return in_a && in_b && are_apart(*in_a, *in_b);
  });
}

bool has_same_elements(const Layout& a, const Layout& b) {
  return a.offset == b.offset && a.shape == b.shape && a.strides == b.strides;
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
  if (extent(layout) == 0) {
    if (shape == layout.shape) return layout;
    for (size_t axis = shape.size(); axis-- > 1;) {
      result.strides[axis - 1] = result.strides[axis] * std::max<Size>(shape[axis], 1);
    }
    return result;
  }
  // From the innermost axis out, each evenly spaced run of old axes is shared among new ones.
  size_t unplaced = shape.size();
  for (size_t end = layout.shape.size(); end > 0;) {
    const Size spacing = layout.strides[end - 1];
    Size run = layout.shape[--end];
    while (end > 0 && (layout.shape[end - 1] == 1 || layout.strides[end - 1] == run * spacing)) {
      run *= layout.shape[--end];
    }
    Size placed = 1;
    while (unplaced > 0 && (placed < run || shape[unplaced - 1] == 1)) {
      result.strides[--unplaced] = placed * spacing;
      placed *= shape[unplaced];
    }
    if (placed != run) return std::nullopt;
  }
  return result;
}

}  // namespace dy2st::frameworks
