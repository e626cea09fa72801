#include "cuda/gpu.h"
#include "flow/random_flow.h"
#include "seeds.h"

namespace dy2st::testing {
namespace {

class CudaRandom : public CudaTest {
 protected:
  // Every other one has its single elements on the host.
  void try_seeds(unsigned count, bool has_symbols,
                 const std::function<RandomGraph(unsigned)>& make) {
    state_.uses_nvrtc = std::getenv("DY2ST_SEEDS") == nullptr ? 1 : 0;
    for (const unsigned seed : seeds(count)) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const graph::Symbols::Use use(has_symbols ? std::make_shared<graph::Symbols>() : nullptr);
      const auto [graph, runs] = make(seed);
      kernels::cuda::Residence residence;
      const auto is_on_host = [&](graph::NodeId id) {
        return seed % 2 == 0 && graph.shape(id).empty();
      };
      for (const graph::NodeId id : graph.parameters)
        residence.parameters.is_on_host.push_back(is_on_host(id));
      for (const graph::Output& output : graph.outputs) {
        residence.ends[kernels::Host::kEnd].is_on_host.push_back(
            output.is_handed ? seed % 2 == 0 : is_on_host(output.node));
      }
      std::string text;
      ASSERT_NO_THROW(text = disagreement(graph, {seed, seed % 3 == 0, 0, {}, runs}, residence))
          << print(graph);
      ASSERT_EQ(text, "");
    }
  }

  void try_graphs(unsigned count, int64_t elements, bool is_symbolic) {
    try_seeds(count, is_symbolic, [&](unsigned seed) { return random_graph(seed, elements); });
  }
  void try_flows(unsigned count, int64_t height, int64_t width, bool is_symbolic) {
    try_seeds(count, true,
              [&](unsigned seed) { return random_flow(seed, height, width, is_symbolic); });
  }
};

TEST_F(CudaRandom, SmallGraphs) { try_graphs(10, 60, false); }
TEST_F(CudaRandom, MediumGraphs) { try_graphs(10, 3000, false); }
TEST_F(CudaRandom, LargeGraphs) { try_graphs(4, 100000, false); }
TEST_F(CudaRandom, SymbolicGraphs) { try_graphs(10, 2000, true); }

TEST_F(CudaRandom, SmallFlows) { try_flows(6, 4, 5, false); }
TEST_F(CudaRandom, SymbolicFlows) { try_flows(3, 30, 9, true); }
TEST_F(CudaRandom, FlowsWithLargeBlocks) { try_flows(1, 3000, 100, false); }

}  // namespace
}  // namespace dy2st::testing
