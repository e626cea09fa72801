#include "graph/placement.h"

#include <algorithm>
#include <utility>

#include "graph/rules.h"
#include "graph/sizes/tables.h"

namespace dy2st::graph {
namespace {

// A position that is affine in the indices of a view.
struct Position {
  Size start;
  Shape steps;
};

// How many periods a step passes over. It is a guess: the caller tests what is left of the step.
Size periods_in(Size step, Size start, Size period) {
  if (start.is_constant() && are_constant(step, period)) return (start + step) / period;
  return surely(step == period) ? 1 : symbolic::whole_times(step, period);
}

// Parts `position` into its remainder by `period`, which is returned, and its quotient, which is
// left in it. Both are affine only if the remainder never wraps around.
std::optional<Position> take_remainder(Position& position, Size period, const Shape& shape) {
  Position high{position.start / period, Shape(shape.size())};
  Position low{position.start - high.start * period, Shape(shape.size())};
  for (size_t v = 0; v < shape.size(); ++v) {
    high.steps[v] = periods_in(position.steps[v], low.start, period);
    low.steps[v] = position.steps[v] - high.steps[v] * period;
  }
  const auto [lowest, highest] = reach_of(low.start, low.steps, shape);
  if (!surely(lowest >= 0) || !surely(highest < period)) return std::nullopt;
  position = std::move(high);
  return low;
}

}  // namespace

Placement locate(std::span<const Size> source, const Layout& layout) {
  // If any size is 0, no element is read or written.
  const symbolic::SupposedPositive supposed({source, layout.shape});
  Position rest{resolved(layout.offset), layout.strides};
  for (size_t v = 0; v < rest.steps.size(); ++v) {
    rest.steps[v] = surely(layout.shape[v] == 1) ? 0 : resolved(rest.steps[v]);
  }

  std::vector<size_t> run_lengths;
  std::vector<Position> positions;  // From the last axis to the first, as run_lengths are at first.
  for (size_t s = source.size(), end = s; s-- > 0;) {
    const Size period = resolved(element_count(source.subspan(s, end - s)));
    // The layout is inside the source, so the outermost axis that is not of size 1 cannot wrap.
    std::optional<Position> low = surely(element_count(source.first(s)) == 1)
                                      ? std::exchange(rest, {0, Shape(layout.shape.size())})
                                      : take_remainder(rest, period, layout.shape);
    if (!low) continue;
    positions.push_back(std::move(*low));
    run_lengths.push_back(std::exchange(end, s) - s);
  }

  std::ranges::reverse(run_lengths);
  IndexMap map(positions.size(), layout.shape.size());
  for (size_t s = 0; s < positions.size(); ++s) {
    const Position& position = positions[positions.size() - 1 - s];
    map.offset[s] = position.start;
    for (size_t v = 0; v < map.view_rank; ++v) map.step(s, v) = position.steps[v];
  }
  return {std::move(run_lengths), std::move(map)};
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
