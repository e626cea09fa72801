#include "kernels/plan.h"

#include "graph/log.h"
#include "kernels/cpu/driver/driven_plan.h"
#include "kernels/cpu/straight_plan.h"
#include "kernels/flow/watches.h"

namespace dy2st::kernels {
namespace {

std::unique_ptr<Plan> make_plan(const graph::Graph& graph, Isa isa) {
  if (flow::has_control_flow(graph)) return cpu::make_driven_plan(flow::write_script(graph), isa);
  return cpu::make_straight_plan(graph, isa);
}

}  // namespace

std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa, Watching /*watching*/) {
  const graph::Symbols::Frozen symbols(graph.symbols());
  if (graph::is_logged("graph")) graph::log("graph", print(graph));
  if (flow::has_watches(graph)) return make_plan(flow::check_watches(graph), isa);
  return make_plan(graph, isa);
}

}  // namespace dy2st::kernels
