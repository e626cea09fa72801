#include "kernels/fusion/space.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <utility>

namespace dy2st::kernels::fusion {
namespace {

Shape digits(Size position, std::span<const Size> shape) {
  Shape result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    result[axis] = position % shape[axis];
  }
  return result;
}

}  // namespace

int Space::add_axis(Size extent) {
  if (extents_.size() == kMaxAxes) throw graph::InternalError("a kernel has too many axes");
  extents_.push_back(extent);
  refinements_.emplace_back();
  return static_cast<int>(extents_.size()) - 1;
}

Index Space::add_axes(std::span<const Size> shape) {
  Index index;
  for (const Size size : shape) {
    index.push_back(size == 1 ? Affine{} : Affine::of_axis(add_axis(size)));
  }
  return index;
}

int Space::claim(Size extent, AxisSet& taken) {
  int axis = 0;
  const int count = static_cast<int>(extents_.size());
  while (axis < count && (extents_[axis] != extent || (family(axis) & taken) != 0)) ++axis;
  if (axis == count) add_axis(extent);
  taken |= family(axis);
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

Interval Space::interval(const Affine& affine) const {
  Interval result{affine.offset, affine.offset};
  for (const auto& [axis, step] : affine.parts) {
    (step < 0 ? result.low : result.high) += step * (extent(axis) - 1);
  }
  return result;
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
// one everywhere if it stays within the shape, since no other index there has that position.
std::optional<Index> Space::unflatten(const Affine& position, std::span<const Size> shape) const {
  const Shape origin = digits(position.offset, shape);
  Index index;
  for (const Size digit : origin) index.push_back({digit});
  for (const auto& [axis, step] : position.parts) {
    const Shape next = digits(position.offset + step, shape);
    for (size_t i = 0; i < shape.size(); ++i) index[i].add(axis, next[i] - origin[i]);
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    const auto [low, high] = interval(index[i]);
    if (low < 0 || high >= shape[i]) return std::nullopt;
  }
  return index;
}

bool Space::split_to_unflatten(const Affine& position, std::span<const Size> shape,
                               AxisSet locked) {
  for (const int axis : members(position.axes() & ~locked)) {
    const Size step = std::abs(position.step(axis)), size = extents_[axis];
    for (const Size stride : graph::row_major_strides(shape)) {
      const Size inner = stride / step;
      if (stride % step != 0 || inner <= 1 || inner >= size || size % inner != 0) continue;
      Affine both;
      both.add(add_axis(size / inner), inner);
      both.add(add_axis(inner), 1);
      refinements_[axis] = {both};
      return true;
    }
  }
  return false;
}

bool Space::cut_at(const Affine& position, std::span<const Size> boundaries, AxisSet locked) {
  const auto [axis, step] = *std::ranges::max_element(
      position.parts, {}, [](const Affine::Part& part) { return std::abs(part.step); });
  if (axis >= kMaxAxes || has(locked, axis)) return false;
  Affine rest = position;
  rest.add(axis, -step);
  const Interval whole = interval(position), first = interval(rest);

  Shape points;
  for (const Size boundary : boundaries) {
    if (boundary <= whole.low || boundary > whole.high) continue;
    // How far the nearest and the farthest position have to go before they are across.
    const Size nearest = step > 0 ? boundary - first.high : first.low - boundary + 1;
    const Size farthest = nearest + first.high - first.low;
    const Size point = (farthest - 1) / std::abs(step) + 1;
    if (nearest <= (point - 1) * std::abs(step)) return false;  // They cross at different steps.
    points.push_back(point);
  }
  std::ranges::sort(points);
  points.erase(std::ranges::unique(points).begin(), points.end());
  if (points.size() >= kMostRanges) return false;
  cut(axis, points);
  return true;
}

void Space::unroll(int axis) {
  for (const int leaf : members(leaves(only(axis)))) {
    Shape points(extents_[leaf] - 1);
    std::iota(points.begin(), points.end(), 1);
    cut(leaf, points);
  }
}

// Ranges of one length share an axis, and so a loop, where they can share work too.
void Space::cut(int axis, std::span<const Size> points) {
  std::map<Size, int> by_length;
  std::vector<Affine> ranges;
  for (size_t i = 0; i <= points.size(); ++i) {
    Affine range{i == 0 ? 0 : points[i - 1]};
    const Size length = (i == points.size() ? extents_[axis] : points[i]) - range.offset;
    if (length > 1) {
      if (!by_length.contains(length)) by_length[length] = add_axis(length);
      range.add(by_length[length], 1);
    }
    ranges.push_back(std::move(range));
  }
  refinements_[axis] = std::move(ranges);
}

}  // namespace dy2st::kernels::fusion
