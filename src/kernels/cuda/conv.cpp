// The three ops of a convolution each give one of its input, weight and result from the other two.
#include <algorithm>
#include <numeric>

#include "kernels/cuda/libraries.h"

namespace dy2st::kernels::cuda {
namespace {

using graph::Op;
using Ints = std::vector<int>;

constexpr int kMostChoices = 16;

struct Descriptors {
  Owned conv, input, weight, result;
};

int64_t count_of(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Owned describe_images(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis-- > 0;)
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  Owned images = make(create_images_function(), destroy_images_function());
  set_images(images.get(), kDnnFloat32, std::ssize(shape), shape.data(), strides.data());
  return images;
}

}  // namespace

// The groups, and then a row each for the input, the weight and the result, and for the options.
// cuDNN wants two spatial axes at least.
graph::Shape conv_numbers(const fusion::ProductCall& call) {
  const graph::Shape &first = call.operands[kFirst].shape, &second = call.operands[kSecond].shape;
  const graph::Shape& made = call.result.shape;
  const graph::ConvOptions& options = call.conv;
  graph::Shape numbers = {options.groups};
  const auto add = [&](const graph::Shape& row, int64_t filler) {
    numbers.insert(numbers.end(), made.size() - row.size(), 0);
    numbers.insert(numbers.end(), row.begin(), row.end());
    if (made.size() == 3) numbers.emplace_back(filler);
  };
  add(call.op == Op::ConvInputs ? made : first, 1);
  add(call.op == Op::ConvWeights ? made : second, 1);
  add(call.op == Op::Conv ? made : call.op == Op::ConvInputs ? first : second, 1);
  add(options.padding, 0);
  add(options.stride, 1);
  add(options.dilation, 1);
  return numbers;
}

Method choose_conv_method(const Request& request) {
  const size_t rank = request.numbers.size() / 6;
  const auto row = [&](size_t i) { return request.numbers.subspan(1 + i * rank, rank); };
  const auto ints = [&](size_t i, size_t first = 0) {
    return Ints(row(i).begin() + first, row(i).end());
  };
  const Op op = request.op;
  const int64_t counts[] = {count_of(row(0)), count_of(row(1)), count_of(row(2))};
  if (std::ranges::min(counts) == 0) {
    return zeroing(counts[op == Op::Conv          ? 2
                          : op == Op::ConvWeights ? 1
                                                  : 0] *
                   int64_t{sizeof(float)});
  }
  if (std::ranges::max(counts) > INT32_MAX) throw Failure("a tensor is too large for cuDNN");

  const auto made = std::make_shared<Descriptors>(Descriptors{
      make(create_conv_function(), destroy_conv_function()), describe_images(ints(0)),
      make(create_filter_function(), destroy_filter_function()), describe_images(ints(2))});
  const Handle conv = made->conv.get(), dnn = request.gpu.dnn();
  set_filter(made->weight.get(), kDnnFloat32, kChannelsFirst, rank, ints(1).data());
  set_conv(conv, rank - 2, ints(3, 2).data(), ints(4, 2).data(), ints(5, 2).data(), kCorrelation,
           kDnnFloat32);
  set_conv_groups(conv, request.numbers[0]);
  set_conv_math(conv, request.allows_tf32 ? kAnyMath : kFmaMath);

  const auto pick = [&](auto forward, auto for_inputs, auto for_weights) {
    return op == Op::Conv ? forward : op == Op::ConvInputs ? for_inputs : for_weights;
  };
  const Handle x = made->input.get(), w = made->weight.get(), y = made->result.get();
  const Handle first = pick(x, w, x), second = pick(w, y, y), result = pick(y, x, w);
  const auto& choose =
      pick(choose_conv_function, choose_conv_inputs_function, choose_conv_weights_function)();
  const auto& measure =
      pick(measure_conv_function, measure_conv_inputs_function, measure_conv_weights_function)();
  const auto& run = pick(run_conv_function, run_conv_inputs_function, run_conv_weights_function)();

  ConvChoice choices[kMostChoices] = {};
  int count = 0;
  choose(dnn, first, second, conv, result, kMostChoices, &count, choices);
  for (const ConvChoice& choice : std::span(choices, count)) {
    size_t bytes = 0;
    if (choice.status != 0 ||
        measure.attempt(dnn, first, second, conv, result, choice.algorithm, &bytes) != 0 ||
        bytes > request.workspace_bytes) {
      continue;
    }
    return [=, &run, algorithm = choice.algorithm](std::span<const int64_t> words, Handle stream) {
      static constexpr float kZero = 0, kOne = 1;
      const bool is_swapped = op == Op::ConvInputs;  // cuDNN takes the weight first.
      set_dnn_stream(dnn, stream);
      run(dnn, &kOne, first, words[is_swapped ? kSecond : kFirst], second,
          words[is_swapped ? kFirst : kSecond], made->conv.get(), algorithm, workspace_of(words),
          bytes, &kZero, result, words[kResult]);
    };
  }
  throw Failure("cuDNN has no method for a convolution");
}

}  // namespace dy2st::kernels::cuda
