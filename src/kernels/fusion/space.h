// The axes of a kernel that is being drafted. Refining them keeps every index affine: a Reshape
// may split an axis in two, a Concat may cut one into ranges, and a short reduction unrolls one.
#pragma once

#include <optional>
#include <vector>

#include "kernels/fusion/affine.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {

constexpr size_t kMostRanges = 24;  // That an axis is cut into.

struct Interval {
  Size low, high;  // Both are included.
};

// One axis of a Reshape: a row-major position among the axes of its source that it merges.
struct Merged {
  Affine position;
  std::span<const Size> shape;
};
std::vector<Merged> merged_axes(const Index& index, std::span<const Size> shape,
                                std::span<const Size> source);

// A box of unrefined axes, and an index in terms of them.
struct Piece {
  AxisSet axes;
  Index index;
};

class Space {
 public:
  // The index of a tensor of this shape, with a new axis for each size that is not 1.
  Index add_axes(std::span<const Size> shape);

  // An axis to loop over within `taken`, to which its parts are added. It is an old one if
  // possible, so that two passes over a row find the same values.
  int claim(Size extent, AxisSet& taken);

  // An axis for ragged reductions, of about this extent. No index has it, so it is never refined.
  int claim_ragged(Size extent);
  AxisSet ragged_axes() const { return ragged_; }

  // A number that only the run knows, in [0, extent), and that varies along `axes`. It appears in
  // an Affine as an axis from kMaxAxes on.
  int add_lookup(Size extent, AxisSet axes);
  void clear_lookups() { lookups_.clear(); }

  const Shape& extents() const { return extents_; }
  Amount amount(AxisSet axes) const { return {axes, extents_}; }
  Size extent(int axis) const;
  AxisSet axes_of(const Index& index) const;  // With those of its lookups.
  AxisSet leaves(AxisSet axes) const;         // The unrefined axes that these now consist of.
  Interval reach(const Affine& affine) const;
  bool may_be_empty_without(AxisSet axes) const;  // Along another axis, or along a lookup.
  bool is_crowded() const;                        // Further refinement might run out of axes.

  // The boxes that together cover `axes`.
  std::vector<Piece> pieces(AxisSet axes, Index index) const;

  // The index into `shape` of a row-major position, if it is provably affine.
  std::optional<Index> unflatten(const Affine& position, std::span<const Size> shape) const;

  // Which two neighbours among `boundaries` a position provably stays between.
  std::optional<size_t> range_of(const Affine& position, std::span<const Size> boundaries) const;

  // Each refines one axis outside `locked`, or returns false if that would not help.
  bool split_to_unflatten(const Affine& position, std::span<const Size> shape, AxisSet locked);
  bool cut_at(const Affine& position, std::span<const Size> boundaries, AxisSet locked);

  void unroll(int axis);  // Its leaves must be constant.

 private:
  struct Lookup {
    Size extent;
    AxisSet axes;
  };

  int add_axis(Size extent);
  AxisSet family(int axis) const;
  void cut(int axis, std::span<const Size> points);

  Shape extents_;
  std::vector<std::vector<Affine>> refinements_;  // Each axis's ranges in terms of newer axes.
  std::vector<Lookup> lookups_;
  AxisSet ragged_ = 0;
};

}  // namespace dy2st::kernels::fusion
