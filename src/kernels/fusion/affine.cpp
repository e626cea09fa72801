#include "kernels/fusion/affine.h"

#include <algorithm>
#include <ranges>

namespace dy2st::kernels::fusion {

std::vector<int> members(AxisSet set) {
  std::vector<int> axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

Size volume(AxisSet set, std::span<const Size> extents) {
  Size points = 1;
  for (; set != 0; set &= set - 1) points *= extents[std::countr_zero(set)];
  return points;
}

Size Affine::step(int axis) const {
  const auto part = std::ranges::find(parts, axis, &Part::axis);
  return part == parts.end() ? 0 : part->step;
}

AxisSet Affine::axes() const {
  AxisSet set = 0;
  for (const Part& part : parts) set |= part.axis < kMaxAxes ? only(part.axis) : 0;
  return set;
}

bool Affine::is_constant() const {
  return offset.is_constant() && std::ranges::all_of(parts, &Size::is_constant, &Part::step);
}

void Affine::add(int axis, Size step) {
  if (identical(step, 0)) return;
  const auto part = std::ranges::lower_bound(parts, axis, {}, &Part::axis);
  if (part == parts.end() || part->axis != axis) {
    parts.insert(part, {axis, step});
    return;
  }
  part->step += step;
  if (identical(part->step, 0)) parts.erase(part);
}

void Affine::add(const Affine& other, Size factor) {
  offset += other.offset * factor;
  for (const Part& part : other.parts) add(part.axis, part.step * factor);
}

void Affine::substitute(int axis, const Affine& value) {
  const Size factor = step(axis);
  add(axis, -factor);
  add(value, factor);
}

Affine address_of(const Index& index, std::span<const Size> strides, Size offset) {
  Affine address{offset};
  for (size_t i = 0; i < index.size(); ++i) address.add(index[i], strides[i]);
  return address;
}

Index source_index(const Index& index, const graph::IndexMap& map) {
  Index source;
  for (size_t s = 0; s < map.offset.size(); ++s) {
    const auto steps = std::span(map.steps).subspan(s * map.view_rank, map.view_rank);
    source.push_back(address_of(index, steps, map.offset[s]));
  }
  return source;
}

Affine packed_address(std::span<const int> order, std::span<const Size> extents) {
  Affine address;
  Size step = 1;
  for (const int axis : order | std::views::reverse) {
    address.add(axis, step);
    step *= extents[axis];
  }
  return address;
}

std::optional<std::vector<int>> packed_order(const Affine& address, std::span<const Size> extents) {
  std::vector<int> order;
  Size step = 1;
  for (std::vector<Affine::Part> rest = address.parts; !rest.empty();) {
    const auto next = std::ranges::find_if(
        rest, [&](const Affine::Part& part) { return identical(part.step, step); });
    if (next == rest.end() || next->axis >= kMaxAxes) return std::nullopt;
    order.insert(order.begin(), next->axis);
    step *= extents[next->axis];
    rest.erase(next);
  }
  return order;
}

}  // namespace dy2st::kernels::fusion
