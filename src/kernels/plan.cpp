#include "kernels/plan.h"

#include "graph/log.h"
#include "kernels/cpu/assemble.h"
#include "kernels/fusion/fuse.h"

namespace dy2st::kernels {

std::unique_ptr<Plan> compile(const graph::Graph& graph, Isa isa) {
  if (graph::is_logged("graph")) graph::log("graph", print(graph));
  return cpu::assemble(fusion::fuse(graph), isa);
}

}  // namespace dy2st::kernels
