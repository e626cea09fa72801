#include "kernels/cuda/plan.h"

#include "graph/log.h"
#include "kernels/cuda/driver/driven_plan.h"
#include "kernels/cuda/expand.h"
#include "kernels/cuda/straight_plan.h"
#include "kernels/flow/watches.h"

namespace dy2st::kernels::cuda {

std::unique_ptr<Plan> compile(const graph::Graph& graph, const Residence& residence, int ordinal,
                              Isa host_isa) {
  Gpu& gpu = Gpu::at(ordinal);
  const graph::Symbols::Frozen symbols(graph.symbols());
  const graph::Graph expanded =
      flow::has_watches(graph) ? expand_products(flow::settle_watches(graph, Watching::Exactly))
                               : expand_products(graph);
  if (graph::is_logged("graph")) graph::log("graph", print(expanded));
  const std::vector<bool> is_live = live_nodes(expanded);
  for (size_t n = 0; n < expanded.size(); ++n) {
    if (is_live[n] &&
        info(expanded.op(static_cast<graph::NodeId>(n))).kind == graph::Kind::Control) {
      return make_driven_plan(expanded, residence, gpu);
    }
  }
  return make_straight_plan(expanded, residence, gpu, host_isa);
}

}  // namespace dy2st::kernels::cuda
