#include "kernels/flow/counts.h"

#include <algorithm>

namespace dy2st::kernels::flow {

std::optional<Count> count_of(const Outline& outline, int loop) {
  const graph::Graph& graph = outline.graph();
  const NodeId again = outline.operands(outline.scopes()[loop].opener)[0];
  if (graph.op(again) != Op::Lt) return std::nullopt;
  const NodeId next = outline.operands(again)[0], limit = outline.operands(again)[1];
  if (graph.op(next) != Op::SizeValue || outline.binds(next).size() != 1) return std::nullopt;

  const NodeId bind = outline.binds(next)[0], counter = outline.operands(bind)[0];
  const graph::Size after = graph.size_value(next), step = after - graph.size_value(bind);
  const auto is_outside = [&](NodeId id) { return !outline.contains(loop, outline.region(id)); };
  const bool is_invariant = graph.op(limit) == Op::SizeValue
                                ? std::ranges::all_of(outline.binds(limit), is_outside)
                                : is_outside(limit);
  const bool counts = std::ranges::count(outline.carries(loop), counter) != 0 &&
                      outline.operands(counter)[1] == next && step.is_constant() &&
                      step.bits() > 0 && step.bits() <= INT32_MAX;
  const bool is_in_every_trip = outline.regions()[outline.region(bind)].scope == loop;
  // A step of 1 from below the limit cannot wrap.
  const auto fits = [&] {
    return after.surely_fits() ||
           (identical(step, 1) && graph.op(outline.operands(counter)[0]) == Op::Constant);
  };
  if (!counts || !is_invariant || !is_in_every_trip || !fits()) return std::nullopt;
  return Count{counter, bind, step.bits(), limit};
}

}  // namespace dy2st::kernels::flow
