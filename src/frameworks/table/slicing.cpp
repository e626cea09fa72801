#include "frameworks/table/slicing.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"

namespace dy2st::frameworks {
namespace {

bool has_unknown_sign(Size size) {
  return !size.is_known_at_entry() && possibly(size < 0) && possibly(size >= 0);
}

// `usual`, unless `limit` is less. A guard settles that where it can, which keeps sizes simple.
Size no_more_than(Size usual, Size limit) {
  if (!usual.is_known_at_entry() || !limit.is_known_at_entry()) return min(usual, limit);
  return usual <= limit ? usual : limit;
}

Size not_negative(Size usual) { return -no_more_than(-usual, 0); }

// Where a slice's bound falls in [0, size]. `hint` is a guess at that.
Size clamped_bound(graph::Graph& graph, Size bound, Size size, int64_t hint) {
  constexpr int64_t kBeyondAnySize = int64_t{1} << 48;
  cover(surely(bound >= 0) || expect(bound >= Size::kLeast), "eager warns of the bound");
  if (surely(bound > kBeyondAnySize)) return size;
  if (surely(bound < -kBeyondAnySize)) return 0;
  if (!has_unknown_sign(bound)) {
    return bound < 0 ? not_negative(bound + size) : no_more_than(bound, size);
  }
  const Value given = as_value(graph, bound), end = as_value(graph, size);
  return as_size(
      where(given < 0, formulas::at_least(given + end, 0), formulas::minimum(given, end)), hint, 0,
      size);
}

// The index in x[i:i + 1] or x[-1:]. Expecting it to be in range keeps the length a constant.
std::optional<Size> lone_position(const Slice& slice) {
  if (!slice.start) return {};
  const bool is_lone =
      slice.stop ? !slice.start->is_known_at_entry() && surely(*slice.stop - *slice.start == 1)
                 : surely(*slice.start == -1);
  return is_lone ? slice.start : std::nullopt;
}

}  // namespace

Size wrap_position(graph::Graph& graph, Size index, Size size) {
  require(possibly(size > 0), "an index is out of range");
  if (has_unknown_sign(index)) {
    const Value given = as_value(graph, index);
    const bool is_in_range = surely(index >= -size) && surely(index < size);
    return as_size(is_in_range ? where(given < 0, given + as_value(graph, size), given)
                               : formulas::wrapped_index(given, size),
                   0, 0, size - 1);
  }
  const Size position = index < 0 ? index + size : index;
  require(expect(position >= 0) && expect(position < size), "an index is out of range");
  return position;
}

Layout slice_range(graph::Graph& graph, const Layout& layout, size_t axis, const Slice& slice) {
  const Size size = layout.shape[axis], step = slice.step;
  require(expect(step > 0), "a step is not positive");
  cover(expect(step <= INT32_MAX), "a step is too large");
  if (const auto index = lone_position(slice)) {
    const Size position = slice.stop ? *index : size - 1;
    if (expect(position >= 0) && expect(position < size)) {
      return sliced(layout, axis, position, 1, step);
    }
  }
  const int64_t quarter = size.hint() / 4;
  const Size start = slice.start ? clamped_bound(graph, *slice.start, size, quarter) : 0;
  const Size stop =
      slice.stop ? clamped_bound(graph, *slice.stop, size, size.hint() - quarter) : size;
  const Size span = not_negative(stop - start);
  return sliced(layout, axis, start, (span + step - 1) / step, step);
}

Layout slice_either_way(graph::Graph& graph, const Layout& layout, size_t axis,
                        const Slice& slice) {
  if (!happens(slice.step < 0)) return slice_range(graph, layout, axis, slice);
  // Index i of an axis is index -1 - i of its mirror image, whichever end either counts from.
  const auto mirrored = [](std::optional<Size> bound) {
    return bound ? std::optional(-1 - *bound) : std::nullopt;
  };
  return slice_range(graph, flipped(layout, axis), axis,
                     {mirrored(slice.start), mirrored(slice.stop), -slice.step});
}

Shape inferred_shape(Shape shape, Size count) {
  const auto unknown = std::ranges::find_if(shape, [](Size size) { return happens(size == -1); });
  if (unknown != shape.end()) *unknown = 1;
  check_shape(shape);
  if (unknown != shape.end()) {
    const Size known = graph::element_count(shape);
    require(expect(known > 0), "the unspecified size is ambiguous");
    *unknown = resolved(count) / resolved(known);
  }
  require(expect(graph::element_count(shape) == count), "the shape has another number of elements");
  return shape;
}

}  // namespace dy2st::frameworks
