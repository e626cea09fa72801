// Indices and addresses as affine functions of a kernel's axes.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace dy2st::kernels::fusion {

using graph::Shape;
using graph::Size;

constexpr int kMaxAxes = 64;
using AxisSet = uint64_t;

constexpr AxisSet only(int axis) { return AxisSet{1} << axis; }
constexpr bool has(AxisSet set, int axis) { return (set & only(axis)) != 0; }
constexpr bool covers(AxisSet set, AxisSet subset) { return (subset & ~set) == 0; }
std::vector<int> members(AxisSet set);  // In rising order.

// Orders sizes by their form. Comparing their values would assume something of the symbols.
constexpr std::strong_ordering order_of(Size a, Size b) { return a.bits() <=> b.bits(); }

// The number of points that these axes span.
Size volume(AxisSet set, std::span<const Size> extents);

// offset + the sum of step * axis.
struct Affine {
  struct Part {
    bool operator==(const Part& other) const { return (*this <=> other) == 0; }
    std::strong_ordering operator<=>(const Part& other) const {
      return axis != other.axis ? axis <=> other.axis : order_of(step, other.step);
    }

    int axis;
    Size step;
  };

  static Affine of_axis(int axis) { return {0, {{axis, 1}}}; }
  bool operator==(const Affine& other) const { return (*this <=> other) == 0; }
  std::strong_ordering operator<=>(const Affine& other) const {
    return identical(offset, other.offset) ? parts <=> other.parts : order_of(offset, other.offset);
  }

  Size step(int axis) const;
  AxisSet axes() const;      // Those below kMaxAxes.
  bool is_constant() const;  // In its offset and all its steps.

  void add(int axis, Size step);
  void add(const Affine& other, Size factor = 1);
  void substitute(int axis, const Affine& value);

  Size offset = 0;
  std::vector<Part> parts;  // By rising axis, with no zero step.
};

// One element of a tensor, axis by axis.
using Index = std::vector<Affine>;

Affine address_of(const Index& index, std::span<const Size> strides, Size offset = 0);
Index source_index(const Index& index, const graph::IndexMap& map);

// Packs these axes with no gaps, the last one adjacent.
Affine packed_address(std::span<const int> order, std::span<const Size> extents);

// The order for which packed_address gives these parts, if there is one.
std::optional<std::vector<int>> packed_order(const Affine& address, std::span<const Size> extents);

}  // namespace dy2st::kernels::fusion
