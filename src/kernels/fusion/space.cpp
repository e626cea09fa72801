#include "kernels/fusion/space.h"

#include <algorithm>
#include <map>
#include <utility>

namespace dy2st::kernels::fusion {
namespace {

// An index with this row-major position. Among symbols, it may well lie outside the shape.
Shape digits(Size position, std::span<const Size> shape) {
  Shape result(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Size extent = shape[axis];
    const Size above =
        extent.is_constant() ? position / extent : exact_quotient(position, extent).value_or(0);
    result[axis] = position - above * extent;
    position = above;
  }
  result[0] = position;
  return result;
}

}  // namespace

std::vector<Merged> merged_axes(const Index& index, std::span<const Size> shape,
                                std::span<const Size> source) {
  std::vector<Merged> groups;
  size_t next = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const size_t first = next;
    Size count = 1;
    while (next < source.size() && (!identical(count, shape[axis]) || identical(source[next], 1))) {
      count *= source[next++];
    }
    if (!identical(count, shape[axis])) break;
    if (next > first) groups.push_back({index[axis], source.subspan(first, next - first)});
    if (axis + 1 == shape.size() && next == source.size()) return groups;
  }
  if (source.empty()) return {};
  return {{address_of(index, graph::row_major_strides(shape)), source}};
}

int Space::add_axis(Size extent) {
  if (extents_.size() == kMaxAxes) throw graph::InternalError("a kernel has too many axes");
  extents_.push_back(extent);
  refinements_.emplace_back();
  return static_cast<int>(extents_.size()) - 1;
}

Index Space::add_axes(std::span<const Size> shape) {
  Index index;
  for (const Size size : shape) {
    index.push_back(identical(size, 1) ? Affine{} : Affine::of_axis(add_axis(size)));
  }
  return index;
}

int Space::claim(Size extent, AxisSet& taken) {
  int axis = 0;
  const int count = static_cast<int>(extents_.size());
  while (axis < count &&
         (!identical(extents_[axis], extent) || (family(axis) & (taken | ragged_)) != 0))
    ++axis;
  if (axis == count) add_axis(extent);
  taken |= family(axis);
  return axis;
}

int Space::claim_ragged(Size extent) {
  for (const int axis : members(ragged_)) {
    if (identical(extents_[axis], extent)) return axis;
  }
  const int axis = add_axis(extent);
  ragged_ |= only(axis);
  return axis;
}

int Space::add_lookup(Size extent, AxisSet axes) {
  lookups_.push_back({extent, axes});
  return kMaxAxes + static_cast<int>(lookups_.size()) - 1;
}

Size Space::extent(int axis) const {
  return axis < kMaxAxes ? extents_[axis] : lookups_[axis - kMaxAxes].extent;
}

AxisSet Space::axes_of(const Index& index) const {
  AxisSet axes = 0;
  for (const Affine& affine : index) {
    for (const Affine::Part& part : affine.parts) {
      axes |= part.axis < kMaxAxes ? only(part.axis) : lookups_[part.axis - kMaxAxes].axes;
    }
  }
  return axes;
}

AxisSet Space::family(int axis) const {
  AxisSet axes = only(axis);
  for (const int child : members(axes_of(refinements_[axis]))) axes |= family(child);
  return axes;
}

AxisSet Space::leaves(AxisSet axes) const {
  AxisSet result = 0;
  for (const int axis : members(axes)) {
    result |= refinements_[axis].empty() ? only(axis) : leaves(axes_of(refinements_[axis]));
  }
  return result;
}

Interval Space::reach(const Affine& affine) const {
  Interval result{affine.offset, affine.offset};
  for (const auto& [axis, step] : affine.parts) {
    const Size rise = surely(step >= 0) ? step : surely(step <= 0) ? 0 : max(step, 0);
    result.high += rise * (extent(axis) - 1);
    result.low += (step - rise) * (extent(axis) - 1);
  }
  return result;
}

bool Space::may_be_empty_without(AxisSet axes) const {
  for (int axis = 0; axis < std::ssize(extents_); ++axis) {
    if (!has(axes, axis) && refinements_[axis].empty() && possibly(extents_[axis] <= 0))
      return true;
  }
  return std::ranges::any_of(lookups_,
                             [](const Lookup& lookup) { return possibly(lookup.extent <= 0); });
}

bool Space::is_crowded() const { return extents_.size() > kMaxAxes / 2; }

std::vector<Piece> Space::pieces(AxisSet axes, Index index) const {
  const std::vector<int> list = members(axes);
  const auto refined = std::ranges::find_if(list, [&](int a) { return !refinements_[a].empty(); });
  if (refined == list.end()) return {{axes, std::move(index)}};
  std::vector<Piece> result;
  for (const Affine& range : refinements_[*refined]) {
    Index within = index;
    for (Affine& affine : within) affine.substitute(*refined, range);
    std::ranges::move(pieces((axes & ~only(*refined)) | range.axes(), std::move(within)),
                      std::back_inserter(result));
  }
  return result;
}

// An affine index is fixed by its value at the origin and one step along each axis. It is the right
// one everywhere if it stays within the shape, since no other index there has that position. Its
// first axis is sure to, if the others do.
std::optional<Index> Space::unflatten(const Affine& position, std::span<const Size> shape) const {
  if (shape.size() == 1) return Index{position};
  const Shape origin = digits(position.offset, shape);
  Index index;
  for (const Size digit : origin) index.push_back({digit});
  const bool is_constant =
      position.is_constant() && std::ranges::all_of(shape.subspan(1), &Size::is_constant);
  for (const auto& [axis, step] : position.parts) {
    const bool falls = !is_constant && surely(step <= 0);
    const Shape next = digits(is_constant ? position.offset + step : falls ? -step : step, shape);
    for (size_t i = 0; i < shape.size(); ++i) {
      index[i].add(axis, is_constant ? next[i] - origin[i] : falls ? -next[i] : next[i]);
    }
  }
  for (size_t i = 1; i < shape.size(); ++i) {
    const auto [low, high] = reach(index[i]);
    if (possibly(low < 0) || possibly(high >= shape[i])) return std::nullopt;
  }
  return index;
}

std::optional<size_t> Space::range_of(const Affine& position,
                                      std::span<const Size> boundaries) const {
  const auto [low, high] = reach(position);
  for (size_t i = 0; i + 1 < boundaries.size(); ++i) {
    if (i > 0 && possibly(low < boundaries[i])) continue;
    if (i + 2 == boundaries.size() || surely(high < boundaries[i + 1])) return i;
  }
  return std::nullopt;
}

bool Space::split_to_unflatten(const Affine& position, std::span<const Size> shape,
                               AxisSet locked) {
  for (const int axis : members(position.axes() & ~locked)) {
    const Size step = position.step(axis);
    for (const Size stride : graph::row_major_strides(shape)) {
      const std::optional<Size> inner = exact_quotient(stride, surely(step <= 0) ? -step : step);
      if (!inner || identical(*inner, 1) || possibly(*inner < 0)) continue;
      const std::optional<Size> outer = exact_quotient(extents_[axis], *inner);
      if (!outer || identical(*outer, 1) || possibly(*outer < 0)) continue;
      Affine both;
      both.add(add_axis(*outer), *inner);
      both.add(add_axis(*inner), 1);
      refinements_[axis] = {both};
      return true;
    }
  }
  return false;
}

bool Space::cut_at(const Affine& position, std::span<const Size> boundaries, AxisSet locked) {
  if (position.parts.empty()) return false;
  const auto [axis, step] = *std::ranges::max_element(
      position.parts, {}, [](const Affine::Part& part) { return magnitude(part.step); });
  if (axis >= kMaxAxes || has(locked, axis)) return false;
  const bool rises = surely(step > 0);
  if (!rises && possibly(step >= 0)) return false;
  Affine rest = position;
  rest.add(axis, -step);
  const Interval whole = reach(position), first = reach(rest);
  const Size stride = rises ? step : -step;

  Shape points;
  for (const Size boundary : boundaries.subspan(1, boundaries.size() - 2)) {
    if (surely(boundary <= whole.low) || surely(boundary > whole.high)) continue;
    // How far the nearest and the farthest position have to go before they are across.
    const Size nearest = rises ? boundary - first.high : first.low - boundary + 1;
    const Size farthest = nearest + first.high - first.low;
    const Size point = (farthest - 1) / stride + 1;
    if (possibly(nearest <= (point - 1) * stride)) return false;  // They cross at different steps.
    if (possibly(point < 0) || possibly(point > extents_[axis])) return false;
    if (identical(point, 0) || identical(point, extents_[axis])) continue;
    if (points.empty() || !identical(point, points.back())) points.push_back(point);
  }
  if (!rises) std::ranges::reverse(points);
  if (points.empty() || points.size() >= kMostRanges) return false;
  cut(axis, points);
  return true;
}

void Space::unroll(int axis) {
  for (const int leaf : members(leaves(only(axis)))) {
    Shape points;
    for (int64_t point = 1; point < extents_[leaf].pin(); ++point) points.push_back(point);
    cut(leaf, points);
  }
}

// Ranges of one length share an axis, and so a loop, where they can share work too.
void Space::cut(int axis, std::span<const Size> points) {
  std::map<Size, int, graph::ByBits> by_length;
  std::vector<Affine> ranges;
  for (size_t i = 0; i <= points.size(); ++i) {
    Affine range{i == 0 ? 0 : points[i - 1]};
    const Size length = (i == points.size() ? extents_[axis] : points[i]) - range.offset;
    if (!identical(length, 1)) {
      if (!by_length.contains(length)) by_length[length] = add_axis(length);
      range.add(by_length[length], 1);
    }
    ranges.push_back(std::move(range));
  }
  refinements_[axis] = std::move(ranges);
}

}  // namespace dy2st::kernels::fusion
