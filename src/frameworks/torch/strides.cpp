#include "frameworks/torch/strides.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace dy2st::frameworks::torch {
namespace {

Axes order_of(Format format, size_t rank) {
  Axes order = axis_range(0, rank);
  if (format != Format::Contiguous) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// Whether an operand of a result of this shape keeps axis `inner` inside `outer`, or has no
// opinion. Both count from the operand's first axis. It assumes at most that a size is not 0.
bool keeps_inside(const Layout& operand, std::span<const Size> shape, size_t inner, size_t outer) {
  const Shape &sizes = operand.shape, &strides = operand.strides;
  const auto is_broadcast = [&](size_t axis) {
    return surely(strides[axis] == 0) || (surely(sizes[axis] == 1) && surely(shape[axis] != 1));
  };
  if (is_broadcast(inner) || is_broadcast(outer) || surely(strides[inner] < strides[outer])) {
    return true;
  }
  const Size span = strides[inner] * sizes[inner];
  if (!surely(span <= strides[outer])) return false;
  const bool holds_if_empty =
      surely(strides[inner] <= strides[outer]) || surely(span == strides[outer]);
  // Equal strides put the longer axis outside, and 1 is longer than 0.
  return (holds_if_empty || expect(sizes[inner] > 0)) &&
         (surely(sizes[inner] != 1) || expect(sizes[outer] > 0));
}

bool keeps_order(const Layout& operand, std::span<const Size> shape) {
  shape = shape.last(operand.shape.size());
  for (size_t inner = shape.size(); inner-- > 1;) {
    for (size_t outer = 0; outer < inner; ++outer) {
      if (!keeps_inside(operand, shape, inner, outer)) return false;
    }
  }
  return true;
}

// Whether even its axes of size 1 have the nested strides, should it turn out to be dense.
bool has_regular_strides(const Layout& layout) {
  Size next = 1;
  for (size_t axis = layout.shape.size(); axis-- > 0;) {
    if (possibly(layout.shape[axis] == 1) && !surely(layout.strides[axis] == next)) return false;
    next = layout.strides[axis] * layout.shape[axis];
  }
  return true;
}

enum class Nesting { Inside, Outside, Unknown };

// Where axis `a` lies relative to axis `b`, by the first operand that has an opinion.
Nesting nesting(const Shape& shape, std::span<const Shape> all_strides, size_t a, size_t b) {
  for (const Shape& strides : all_strides) {
    if (strides[a] == 0 || strides[b] == 0) continue;
    if (strides[a] < strides[b]) return Nesting::Inside;
    if (strides[a] > strides[b] || shape[a] > shape[b]) return Nesting::Outside;
  }
  return Nesting::Unknown;
}

// The comparison is not an ordering, so the result depends on this being eager's insertion sort.
Axes common_order(const Shape& shape, std::span<const Shape> all_strides) {
  Axes order = axis_range(0, shape.size());
  for (size_t start = order.size(); start-- > 0;) {
    size_t moving = start;
    for (size_t inner = start + 1; inner < order.size(); ++inner) {
      const Nesting found = nesting(shape, all_strides, order[inner], order[moving]);
      if (found == Nesting::Inside) break;
      if (found == Nesting::Outside) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return order;
}

}  // namespace

bool fits(Format format, size_t rank) {
  return format == Format::ChannelsLast ? rank == 4 : format != Format::ChannelsLast3d || rank == 5;
}

Shape strides_in(Format format, const Shape& shape) {
  return nested_strides(shape, order_of(format, shape.size()),
                        format == Format::Contiguous ? 1 : 0);
}

bool is_contiguous(const Layout& layout, Format format) {
  const size_t rank = layout.shape.size();
  if (format == Format::Contiguous) return is_dense_in(layout, order_of(format, rank));
  return fits(format, rank) && has_nested_strides(layout, order_of(format, rank));
}

Format suggested_format(const Layout& layout) {
  const size_t rank = layout.shape.size();
  if (rank != 4 && rank != 5) return Format::Contiguous;
  // Any other answer needs the channels to lie inside the last axis.
  const Size channels = layout.strides[1], last = layout.strides.back();
  if (surely(last < channels) || (surely(last == 1) && surely(layout.shape[1] > 1))) {
    return Format::Contiguous;
  }
  if (happens(channels == 0) || is_empty(layout.shape)) return Format::Contiguous;
  const Format format = rank == 4 ? Format::ChannelsLast : Format::ChannelsLast3d;
  const Axes order = order_of(format, rank);
  Size least = 0;
  for (size_t axis : std::views::reverse(order)) {
    // With one element in each image both formats fit, and contiguous wins.
    const bool is_ambiguous = axis == 0 && least == layout.strides[1];
    if (layout.strides[axis] < least || is_ambiguous) return Format::Contiguous;
    least = layout.strides[axis] * layout.shape[axis];
  }
  return format;
}

bool is_plainly_contiguous(const Layout& layout) {
  return is_contiguous(layout) &&
         suggested_format(layout.shape.size() == 3 ? unsqueezed(layout, 2) : layout) ==
             Format::Contiguous;
}

Shape preserved_strides(const Layout& layout) {
  const bool is_regular =
      !is_surely_plain(layout) && has_regular_strides(layout) && keeps_order(layout, layout.shape);
  if (is_regular && !is_empty(layout.shape)) return contiguous_strides(layout.shape);
  if (is_dense(layout)) return layout.strides;
  return nested_strides(layout.shape, common_order(layout.shape, {&layout.strides, 1}), 1);
}

Shape elementwise_strides(const Shape& shape, std::span<const Layout> operands) {
  const auto all_are = [&](auto test) { return std::ranges::all_of(operands, test); };
  if (all_are([&](const Layout& x) { return keeps_order(x, shape); })) {
    return contiguous_strides(shape);
  }
  if (all_are([&](const Layout& x) { return x.shape == shape; })) {
    for (Format format : {Format::Contiguous, Format::ChannelsLast}) {
      if (all_are([&](const Layout& x) { return is_contiguous(x, format); })) {
        return strides_in(format, shape);
      }
    }
    const Shape& first = operands[0].strides;
    if (all_are([&](const Layout& x) { return x.strides == first && is_dense(x); })) return first;
  }
  std::vector<Shape> all_strides;
  for (const Layout& operand : operands) {
    Shape& strides = all_strides.emplace_back(expanded(operand, shape).strides);
    std::fill_n(strides.begin(), shape.size() - operand.shape.size(), 0);
  }
  const Axes order = common_order(shape, all_strides);
  return nested_strides(shape, order, std::ranges::is_sorted(order) ? 1 : 0);
}

Layout expanded(const Layout& layout, const Shape& shape) {
  Layout result{shape, Shape(shape.size()), layout.offset};
  if (layout.shape.empty()) return result;
  const size_t added = shape.size() - layout.shape.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (axis < added) {
      const Size stride = shape[axis + 1] * result.strides[axis + 1];
      if (!surely(stride == 0) && happens(shape[axis] == 1)) result.strides[axis] = stride;
    } else if (!surely(layout.shape[axis - added] == 1) || happens(shape[axis] == 1)) {
      result.strides[axis] = layout.strides[axis - added];
    }
  }
  return result;
}

}  // namespace dy2st::frameworks::torch
