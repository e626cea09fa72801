#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "graph/attrs.h"
#include "graph/operands.h"
#include "products/harness.h"

namespace dy2st::kernels::cpu {
namespace {

struct Sizes {
  int64_t heads, queries, keys, depth, width;
};

// The result is laid out as transformers wants it, with the heads inside the queries.
Case attention_case(Random& random, DType dtype, Sizes n, bool has_bias, bool causal) {
  std::vector<Layout> layouts = {random.layout({n.heads, n.queries, n.depth}),
                                 random.layout({n.heads, n.keys, n.depth}),
                                 random.layout({n.heads, n.keys, n.width})};
  if (has_bias) layouts.push_back(random.layout({n.heads, n.queries, n.keys}));
  const Layout result{{n.heads, n.queries, n.width}, {n.width, n.heads * n.width, 1}};
  const graph::AttentionOptions options{1 / std::sqrt(n.depth + 0.5), causal};
  Case test{{},
            [=](auto inputs) {
              const auto bias = has_bias ? std::optional(inputs[3]) : std::nullopt;
              return attention(inputs[0], inputs[1], inputs[2], bias, options);
            },
            {.op = graph::Op::Attention, .dtype = dtype, .attention = options},
            200,
            {},
            result.strides};
  for (const Layout& layout : layouts) test.operands.push_back(random.normal(dtype, layout));
  return test;
}

Case gradients_case(Random& random, Case test) {
  Numbers shape = test.operands[0].layout().shape;
  shape.back() = test.operands[2].layout().shape.back();
  test.operands.insert(test.operands.begin() + 3,
                       random.normal(test.problem.dtype, random.layout(shape)));
  test.problem.op = graph::Op::AttentionGrads;
  test.meaning = [options = test.problem.attention](auto inputs) {
    return emit(*inputs[0].graph, {graph::Op::AttentionGrads, ids(inputs), encode(options)});
  };
  test.tolerance = 1000;
  test.result_strides = {};
  return test;
}

TEST(Attention, RandomShapesAndStrides) {
  Families families = Families::partly_open();
  for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Random random(seed);
    Sizes n{};
    do {
      n = {random.between(1, 3), random.size_up_to(400), random.size_up_to(900),
           random.size_up_to(140), random.size_up_to(140)};
    } while (n.heads * n.queries * n.keys * (n.depth + n.width + 20) > 2'000'000);
    const DType dtype = random.one_in(3) ? DType::Float64 : DType::Float32;
    const bool has_bias = random.one_in(2), causal = random.one_in(3);
    const Case test = attention_case(random, dtype, n, has_bias, causal);
    Families* const open = seed % 3 == 0 ? &families : nullptr;
    expect_matches_reference(test, open);
    if (seed % 2 == 0) expect_matches_reference(gradients_case(random, test), open, 2);
  }
}

TEST(Attention, OneFamilyServesEverySize) {
  Families families = Families::all_open();
  Random random(2);
  const auto size = [&](int64_t most) { return random.one_in(12) ? 0 : random.size_up_to(most); };
  for (int i = 0; i < 150 && !HasFailure(); ++i) {
    const Sizes n{size(2), size(i % 8 == 0 ? 70 : 7), size(i % 8 == 1 ? 600 : 40), size(24),
                  size(24)};
    const Case test = attention_case(random, DType::Float32, n, true, false);
    expect_matches_reference(test, &families, 2);
    if (i % 3 == 0) expect_matches_reference(gradients_case(random, test), &families, 2);
  }
}

TEST(Attention, AGrowingCacheNeedsNoNewKernels) {
  for (const Isa isa : isas()) {
    Families families = Families::all_open();
    size_t early = 0;
    for (int64_t keys = 1; keys < 600; ++keys) {
      const Layout q = dense({12, 1, 64}), cache = dense({12, keys, 64});
      families.product(isa, {graph::Op::Attention, DType::Float32, {q, cache, cache}, q, {0.125}});
      if (keys == 16) early = families.kernel_count();
    }
    EXPECT_GT(early, 0);
    EXPECT_EQ(families.kernel_count(), early);
  }
}

TEST(Attention, CausalOverSeveralBlocksOfKeys) {
  Random random(1);
  expect_matches_reference(attention_case(random, DType::Float32, {1, 600, 570, 8, 5}, true, true));
}

TEST(Attention, CausalGradientsOverSeveralBlocksOfQueries) {
  Random random(3);
  for (const Sizes n : {Sizes{2, 130, 101, 8, 20}, Sizes{1, 50, 150, 33, 5}}) {
    expect_matches_reference(
        gradients_case(random, attention_case(random, DType::Float32, n, false, true)));
  }
}

TEST(Attention, AHiddenRowGivesNoGradient) {
  Random random(0);
  Case test = attention_case(random, DType::Float32, {1, 3, 21, 8, 8}, true, false);
  test.operands[3] = random.normal(DType::Float32, dense({1, 3, 21}));
  for (int64_t key = 0; key < 30; ++key) test.operands[3].set(key, -INFINITY);
  expect_matches_reference(gradients_case(random, test));
}

TEST(Attention, HiddenAndSpoiledRows) {
  constexpr int64_t kKeys = 700;
  for (unsigned seed = 0; seed < 4; ++seed) {
    Random random(seed);
    Case test = attention_case(random, DType::Float32, {1, 6, kKeys, 32, 32}, true, false);
    Array& bias = test.operands[3];
    for (int64_t key = 0; key < kKeys; ++key) {
      bias.set(key, -INFINITY);
      bias.set(kKeys + key, -FLT_MAX);
      if (key < kKeys - 1) bias.set(2 * kKeys + key, -INFINITY);
      if (key > 0) bias.set(3 * kKeys + key, -INFINITY);
    }
    bias.set(4 * kKeys + 3, NAN);
    bias.set(5 * kKeys + 600, INFINITY);
    expect_matches_reference(test);
  }
}

}  // namespace
}  // namespace dy2st::kernels::cpu
