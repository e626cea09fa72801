#include "kernels/plan.h"

#include "graph/log.h"
#include "kernels/cpu/driver/driven_plan.h"
#include "kernels/cpu/straight_plan.h"

namespace dy2st::kernels {

std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa, Watching /*watching*/) {
  const graph::Symbols::Frozen symbols(graph.symbols());
  if (graph::is_logged("graph")) graph::log("graph", print(graph));
  if (flow::has_control_flow(graph)) return cpu::make_driven_plan(flow::write_script(graph), isa);
  return cpu::make_straight_plan(graph, isa);
}

}  // namespace dy2st::kernels
