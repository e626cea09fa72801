#include "flow/random_flow.h"

#include <gtest/gtest.h>

#include "seeds.h"

namespace dy2st::testing {
namespace {

void try_seeds(unsigned count, int64_t height, int64_t width, bool is_symbolic, int threads = 1) {
  for (const unsigned seed : seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const graph::Symbols::Use use(std::make_shared<graph::Symbols>());
    const auto [graph, runs] = random_flow(seed, height, width, is_symbolic);
    for (unsigned data = 0; data < (is_symbolic ? 1 : 3); ++data) {
      std::string text;
      const auto watching = data == 1 ? kernels::Watching::Exactly : kernels::Watching::ByFlags;
      ASSERT_NO_THROW(text =
                          disagreement(graph, {seed + data, false, 0, {threads}, runs, watching}))
          << print(graph);
      ASSERT_EQ(text, "");
    }
  }
}

TEST(RandomFlows, Small) { try_seeds(300, 4, 5, false); }
TEST(RandomFlows, TallEnoughForAnUndoLog) { try_seeds(100, 60, 6, false); }
TEST(RandomFlows, Symbolic) { try_seeds(150, 30, 9, true); }
TEST(RandomFlows, LargeEnoughForThreads) { try_seeds(4, 2000, 24, false, 2); }

}  // namespace
}  // namespace dy2st::testing
