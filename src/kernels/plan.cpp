#include "kernels/plan.h"

#include <optional>

#include "graph/log.h"
#include "kernels/cpu/driver/driven_plan.h"
#include "kernels/cpu/straight_plan.h"
#include "kernels/flow/coverage.h"
#include "kernels/flow/watches.h"

namespace dy2st::kernels {

std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa, Watching watching) {
  const graph::Symbols::Frozen symbols(graph.symbols());
  std::optional<graph::Graph> settled;
  if (flow::has_watches(graph)) settled = flow::settle_watches(graph, watching);
  const graph::Graph& source = settled ? *settled : graph;
  if (graph::is_logged("graph")) graph::log("graph", print(source));
  if (flow::has_control_flow(source)) return cpu::make_driven_plan(flow::write_script(source), isa);
  if (settled) flow::cover_watched(*settled);
  return cpu::make_straight_plan(source, isa);
}

}  // namespace dy2st::kernels
