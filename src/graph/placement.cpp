#include "graph/placement.h"

#include <utility>

#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

// A position that is affine in the indices of a view.
struct Position {
  Size& start;
  std::span<Size> steps;
};

// How many periods a step passes over. It is a guess: the caller tests what is left of the step.
Size periods_in(Size step, Size start, Size period) {
  if (start.is_constant() && are_constant(step, period)) return (start + step) / period;
  return surely(step == period) ? 1 : symbolic::whole_times(step, period);
}

// Moves the remainder of `position` by `period` into `low`, and leaves the quotient. Both are
// affine only if the remainder never wraps around; otherwise this returns false.
bool take_remainder(Position position, Size period, const Shape& shape, Position low) {
  low.start = position.start - position.start / period * period;
  for (size_t v = 0; v < shape.size(); ++v) {
    low.steps[v] = position.steps[v] - periods_in(position.steps[v], low.start, period) * period;
  }
  const auto [lowest, highest] = reach_of(low.start, low.steps, shape);
  if (!surely(lowest >= 0) || !surely(highest < period)) return false;
  position.start /= period;
  for (Size& step : position.steps) step = periods_in(step, low.start, period);
  return true;
}

}  // namespace

Placement locate(std::span<const Size> source, const Layout& layout) {
  const size_t rank = layout.shape.size();
  Shape steps = layout.strides, stepping = layout.shape;
  for (size_t v = 0; v < rank; ++v) {
    if (surely(layout.shape[v] == 1)) steps[v] = 0;
    if (surely(steps[v] == 0)) stepping[v] = 1;
  }
  // If one of these sizes is 0, no element is read or written.
  const symbolic::SupposedPositive supposed({source, stepping});
  Size start = resolved(layout.offset);
  for (Size& step : steps) step = resolved(step);

  // Both are filled from the end, and what is left over at the front is dropped.
  Placement placement{std::vector<size_t>(source.size()), IndexMap(source.size(), rank)};
  auto& [run_lengths, map] = placement;
  size_t unused = source.size();
  for (size_t s = source.size(), end = s; s-- > 0;) {
    const Position low{map.offset[unused - 1],
                       std::span(map.steps).subspan((unused - 1) * rank, rank)};
    if (surely(element_count(source.first(s)) == 1)) {
      // The layout is inside the source, so the outermost axis that is not of size 1 cannot wrap.
      low.start = std::exchange(start, 0);
      for (size_t v = 0; v < rank; ++v) low.steps[v] = std::exchange(steps[v], 0);
    } else if (const Size period = resolved(element_count(source.subspan(s, end - s)));
               !take_remainder({start, steps}, period, layout.shape, low)) {
      continue;
    }
    run_lengths[--unused] = std::exchange(end, s) - s;
  }
  const auto drop = [](auto& all, ptrdiff_t count) { all.erase(all.begin(), all.begin() + count); };
  drop(run_lengths, unused);
  drop(map.offset, unused);
  drop(map.steps, unused * rank);
  return placement;
}

bool is_row_major(const Layout& layout) {
  const symbolic::SupposedPositive supposed({layout.shape});
  Size stride = 1;
  for (size_t v = layout.shape.size(); v-- > 0; stride *= layout.shape[v]) {
    if (!surely(layout.strides[v] == stride) && !surely(layout.shape[v] == 1)) return false;
  }
  return surely(layout.offset == 0);
}

}  // namespace dy2st::graph
