#include <gtest/gtest.h>

#include "plan/arguments.h"
#include "plan/random_graph.h"
#include "seeds.h"

namespace dy2st::testing {
namespace {

void try_seeds(unsigned count, int64_t elements, const std::vector<int>& threads,
               bool is_symbolic = false) {
  for (const unsigned seed : seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const graph::Symbols::Use use(is_symbolic ? std::make_shared<graph::Symbols>() : nullptr);
    const auto [graph, runs] = random_graph(seed, elements);
    std::string text;
    ASSERT_NO_THROW(text = disagreement(graph, {seed, seed % 3 == 0, 0, threads, runs}))
        << print(graph);
    ASSERT_EQ(text, "");
  }
}

TEST(RandomPlans, Small) { try_seeds(1000, 60, {1}); }
TEST(RandomPlans, Medium) { try_seeds(500, 3000, {2}); }
TEST(RandomPlans, LargeEnoughForThreads) { try_seeds(40, 100000, {1, 2, 3}); }

TEST(RandomPlans, SymbolicSmall) { try_seeds(400, 200, {1}, true); }
TEST(RandomPlans, SymbolicMedium) { try_seeds(150, 5000, {2}, true); }
TEST(RandomPlans, SymbolicLargeEnoughForThreads) { try_seeds(15, 100000, {1, 3}, true); }

}  // namespace
}  // namespace dy2st::testing
