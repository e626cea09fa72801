#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>

#include "graph/autodiff/products.h"
#include "products/harness.h"

namespace dy2st::kernels::cpu {
namespace {

Numbers result_shape(const Numbers& input, const Numbers& weight, const ConvSteps& options) {
  graph::Graph graph;
  const auto x = graph::input(graph, DType::Float32, to_shape(input));
  const auto y = conv(x, graph::input(graph, x.dtype(), to_shape(weight)), to_options(options));
  return to_numbers(y.shape());
}

int64_t positions_in(const Numbers& shape) { return product_of(std::span(shape).subspan(2)); }

int64_t positions(const Numbers& input, const Numbers& weight, const ConvSteps& options) {
  return positions_in(result_shape(input, weight, options));
}

Case conv_case(Random& random, const Layout& input, const Layout& weight,
               const ConvSteps& options) {
  const int64_t depth = product_of(weight.shape) / weight.shape[0];
  return {{random.normal(DType::Float32, input), random.normal(DType::Float32, weight)},
          [=](auto inputs) { return conv(inputs[0], inputs[1], to_options(options)); },
          {.op = graph::Op::Conv, .dtype = DType::Float32, .conv = options},
          8.0 * depth,
          {input.shape[0], weight.shape[0], positions(input.shape, weight.shape, options)}};
}

void expect_gradients(Random& random, const Layout& input, const Layout& weight,
                      const ConvSteps& options, Families* families = nullptr) {
  const Numbers shape = result_shape(input.shape, weight.shape, options);
  const Array g =
      random.normal(DType::Float32, random.one_in(3) ? random.layout(shape) : dense(shape));
  const Case of_input{{g, random.normal(g.dtype(), weight)},
                      [&](auto in) {
                        return conv_inputs(in[0], in[1], to_shape(input.shape),
                                           to_options(options));
                      },
                      {.op = graph::Op::ConvInputs, .dtype = g.dtype(), .conv = options},
                      8.0 * shape[1] * positions_in(weight.shape),
                      {shape[0], input.shape[1], positions_in(input.shape)}};
  const Case of_weight{{random.normal(g.dtype(), input), g},
                       [&](auto in) {
                         return conv_weights(in[0], in[1], to_shape(weight.shape),
                                             to_options(options));
                       },
                       {.op = graph::Op::ConvWeights, .dtype = g.dtype(), .conv = options},
                       40 * std::sqrt(shape[0] * positions_in(shape))};
  // Their workers wait for each other, which is slow with more of them than cores.
  expect_matches_reference(of_input, families, 2);
  expect_matches_reference(of_weight, families, 2);
}

Layout channels_last(const Numbers& s) { return {s, {s[1] * s[2] * s[3], 1, s[1] * s[3], s[1]}}; }

TEST(Conv, RandomShapesOptionsAndStrides) {
  Families families = Families::partly_open();
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Random random(seed);
    const int64_t rank = random.between(1, 3);
    const bool pointwise = random.one_in(6), depthwise = random.one_in(4);
    Numbers input, weight;
    ConvSteps options;
    do {
      options = {{}, {}, {}, depthwise || random.one_in(4) ? random.between(2, 9) : 1};
      const int64_t channels = depthwise ? 1 : random.size_up_to(80);
      input = {random.size_up_to(5), channels * options.groups};
      weight = {random.size_up_to(depthwise ? 2 : 40) * options.groups, channels};
      for (int64_t a = 0; a < rank; ++a) {
        const int64_t taps = pointwise ? 1 : random.size_up_to(7);
        const int64_t padding = pointwise ? 0 : random.between(0, taps);
        const int64_t dilation = random.one_in(4) ? random.between(2, 3) : 1;
        input.push_back(std::max(random.size_up_to(90), dilation * (taps - 1) + 1 - 2 * padding));
        weight.push_back(taps);
        options.stride.push_back(!pointwise && random.one_in(3) ? random.between(2, 4) : 1);
        options.padding.push_back(padding);
        options.dilation.push_back(dilation);
      }
    } while (input[0] * product_of(weight) * positions(input, weight, options) > 400'000);
    const auto layout = [&](const Numbers& s) {
      return random.one_in(3) ? random.layout(s) : dense(s);
    };
    const Layout input_layout = layout(input);
    Families* const open = seed % 3 == 0 ? &families : nullptr;
    expect_matches_reference(conv_case(random, input_layout, layout(weight), options), open);
    if (seed % 2 == 0) expect_gradients(random, input_layout, layout(weight), options, open);
  }
}

TEST(Conv, OneFamilyServesEveryImage) {
  struct Layer {
    Numbers weight;
    ConvSteps steps;
  };
  Random random(4);
  for (const auto& [weight, steps] :
       std::vector<Layer>{{{9, 3, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, 1}},
                          {{9, 8, 3, 3}, {{2, 2}, {2, 2}, {1, 1}, 1}},
                          {{9, 70, 1, 1}, {{1, 1}, {0, 0}, {1, 1}, 1}},
                          {{4, 1, 3, 3}, {{1, 2}, {2, 2}, {1, 1}, 4}},
                          {{2, 2, 2, 3}, {{1, 1}, {1, 1}, {1, 1}, 1}}}) {
    Families families = Families::all_open();
    for (int i = 0; i < 20 && !HasFailure(); ++i) {
      const Numbers shape = {random.between(0, 2), weight[1] * steps.groups, random.size_up_to(12),
                             random.size_up_to(30)};
      const Layout input = i % 4 == 0 ? random.layout(shape) : dense(shape);
      expect_matches_reference(conv_case(random, input, dense(weight), steps), &families, 2);
      if (i % 2 == 0) expect_gradients(random, input, dense(weight), steps, &families);
    }
  }
}

TEST(Conv, SmallImagesSideBySide) {
  Random random(6);
  Families families = Families::all_open();
  for (Families* const open : {static_cast<Families*>(nullptr), &families}) {
    for (const int64_t images : {7, 43}) {
      expect_matches_reference(
          conv_case(random, dense({images, 64, 3}), dense({64, 64, 1}), {{1}, {0}, {1}, 1}), open);
      expect_matches_reference(
          conv_case(random, random.layout({images, 4, 2, 1, 7}), dense({18, 2, 2, 1, 3}),
                    {{1, 1, 1}, {1, 0, 1}, {1, 1, 1}, 2}),
          open);
    }
  }
}

TEST(Conv, EmptyInputsGiveZeros) {
  Random random(5);
  Families families = Families::all_open();
  const ConvSteps padded{{1}, {2}, {1}, 1};
  expect_matches_reference(conv_case(random, dense({2, 3, 0}), dense({4, 3, 2}), padded),
                           &families);
  expect_matches_reference(conv_case(random, dense({2, 0, 9}), dense({4, 0, 2}), padded),
                           &families);
}

TEST(Conv, GradientsOfEmptyTensors) {
  Random random(5);
  Families families = Families::all_open();
  const ConvSteps padded{{2}, {2}, {1}, 1};
  expect_gradients(random, dense({2, 3, 0}), dense({4, 3, 2}), padded, &families);
  expect_gradients(random, dense({2, 3, 9}), dense({0, 3, 2}), padded, &families);
}

TEST(Conv, GradientsOverSeveralTilesAndParts) {
  Random random(7);
  const ConvSteps same{{1, 1}, {1, 1}, {1, 1}, 1};
  expect_gradients(random, dense({2, 35, 3, 3}), dense({131, 35, 3, 3}), same);
  expect_gradients(random, dense({5, 2, 25, 27}), dense({14, 1, 2, 2}),
                   {{1, 1}, {0, 1}, {1, 1}, 2});
  expect_gradients(random, dense({2, 1, 500}), dense({7, 1, 300}), {{3}, {5}, {1}, 1});
  expect_gradients(random, dense({1, 1, 131, 600}), dense({1, 1, 2, 2}), same);
  expect_gradients(random, dense({140, 2, 9}), dense({2, 1, 3}), {{1}, {1}, {1}, 2});
  // Phases that share a convolution, and phases that meet no tap.
  expect_gradients(random, dense({2, 3, 13, 12}), dense({9, 3, 4, 4}), {{4, 4}, {0, 0}, {1, 1}, 1});
  expect_gradients(random, dense({2, 9, 11, 12}), dense({9, 9, 1, 3}), {{2, 4}, {0, 1}, {1, 2}, 1});
  expect_gradients(random, dense({1, 2, 1}), dense({3, 2, 1}), {{2}, {1}, {1}, 1});
}

TEST(Conv, SeveralBlocksOfTapsAndPositions) {
  Random random(1);
  const ConvSteps same{{1, 1}, {1, 1}, {1, 1}, 1};
  for (const auto layout : {dense, channels_last}) {
    expect_matches_reference(
        conv_case(random, layout({2, 130, 14, 14}), layout({7, 130, 3, 3}), same));
  }
  expect_matches_reference(
      conv_case(random, dense({1, 3, 64, 70}), dense({8, 3, 7, 7}), {{2, 2}, {3, 3}, {1, 1}, 1}));
  expect_matches_reference(
      conv_case(random, dense({1, 1, 900}), dense({3, 1, 700}), {{2}, {5}, {1}, 1}));
}

TEST(Conv, FewFiltersOverLargeImages) {
  Random random(2);
  expect_matches_reference(
      conv_case(random, dense({1, 2, 75, 61}), dense({2, 1, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, 2}));
  expect_matches_reference(
      conv_case(random, dense({1, 1, 2, 9000}), dense({3, 1, 2, 3}), {{1, 1}, {1, 2}, {1, 1}, 1}));
  expect_matches_reference(
      conv_case(random, dense({1, 1, 30, 20}), dense({1, 1, 11, 9}), {{1, 2}, {5, 4}, {2, 1}, 1}));
}

#ifdef DY2ST_ONEDNN
constexpr bool kHasOneDnn = true;
#else
constexpr bool kHasOneDnn = false;
#endif

Case small_images(Random& random, int64_t rank, int64_t groups) {
  Numbers input = {32, 16 * groups},
          weight = {(groups > 1 ? 16 : random.between(9, 20)) * groups, 16};
  ConvSteps options{{}, {}, {}, groups};
  for (int64_t a = 0; a < rank; ++a) {
    input.push_back(3);
    weight.push_back(a == 0 ? 5 : 2);
    options.stride.push_back(random.between(1, 2));
    options.dilation.push_back(random.between(1, 2));
    options.padding.push_back(a == 0 ? 2 * options.dilation.back() : 0);
  }
  Layout filters = dense(weight);
  if (random.one_in(3)) filters.strides[2] *= -1;
  return conv_case(random, dense(input), filters, options);
}

TEST(Conv, WideWindowsOnSmallImagesGoToOneDnn) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    Random random(seed);
    const Case test = small_images(random, 2 + seed / 2, 1 + seed % 2);
    for (const Isa isa : isas()) {
      Layout input = test.operands[0].layout();
      const auto make = [&] {
        return make_conv(isa, input, test.operands[1].layout(), test.problem.conv);
      };
      EXPECT_EQ(make()->starts_threads(), kHasOneDnn);
      input.open_sizes = Layout::bit(0);
      EXPECT_FALSE(make()->starts_threads());
    }
    expect_matches_reference(test);
  }
}

// OpenMP's threads do not survive a fork, so a child that opened a region would hang.
TEST(ConvDeathTest, OneWorkerRunsInAForkedChild) {
  Random random(3);
  const Case test = small_images(random, 2, 1);
  expect_matches_reference(test);
  const auto run_alone = [&] {
    alarm(20);
    expect_matches_reference(test, nullptr, 1);
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(run_alone(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace dy2st::kernels::cpu
