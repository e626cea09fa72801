#include "kernels/cpu/products/softmax.h"

#include <bit>
#include <limits>

#include "kernels/loop/lanes.h"
#include "kernels/loop/math.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::Op;
using loop::Address;
using loop::Value;
using loop::Variable;
using Call = Softmax::Call;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int kState = Softmax::kStateSize;

Address highest_of(Value state, Value query) { return {state, query * kState}; }
Address total_of(Value state, Value query) { return {state, query * kState + 1}; }
Address earlier_highest_of(Value state, Value query) { return {state, query * kState + 2}; }

// Zero for a query that sees no key.
Value inverse_total(Format format, Value state, Value query) {
  const Value total = state.builder().load(format.dtype, total_of(state, query));
  return select(total == 0, 0, 1 / total);
}

// Scales, biases and masks a row, and returns its highest score. A NaN may be passed over here,
// since it spreads through the weights.
Value finish_scores(const Softmax& spec, Value row, Value query, Value keys) {
  loop::Builder& b = row.builder();
  const loop::Type vector = spec.format.vector();
  const Value visible =
      spec.causal ? min(argument(b, offsetof(Call, visible)) + query, keys) : keys;
  const Value bias = argument(b, offsetof(Call, bias));
  const Variable highest = b.variable(b.constant(vector, kHidden));
  const auto finish = [&](Value key, Value mask) {
    Value score = b.load(vector, {row, key}) * std::bit_cast<double>(spec.scale_bits);
    if (spec.has_bias) {
      const Value across = read(b, spec.bias.column);
      const Address from{bias, query * read(b, spec.bias.row) + key * across};
      score = score + load_strided(vector, from, across, mask);
    }
    if (mask) score = select(mask, score, kHidden);
    b.store({row, key}, score);
    highest.set(greater(score, highest.get()));
  };
  const Value whole = max(visible, 0) & -vector.lanes;
  b.for_range(0, whole, vector.lanes, [&](Value key) { finish(key, {}); });
  b.for_range(whole, keys, vector.lanes,
              [&](Value key) { finish(key, b.first_lanes(visible - key, vector.lanes)); });
  return reduce(Op::Max, highest.get());
}

// Returns the total of the weights.
Value exponentiate(const Softmax& spec, Value row, Value keys, Value reference) {
  loop::Builder& b = row.builder();
  const loop::Type vector = spec.format.vector();
  const Variable total = b.variable(b.constant(vector, 0));
  b.for_range(0, keys, vector.lanes, [&](Value key) {
    const Value weight = exp(b.load(vector, {row, key}) - reference);
    b.store({row, key}, weight);
    total.set(total.get() + weight);
  });
  return reduce(Op::Add, total.get());
}

}  // namespace

// Each pass covers every query, so that the processor overlaps the short chains of short rows.
void Softmax::emit(loop::Builder& b) const {
  const graph::DType dtype = format.dtype;
  const Value state = argument(b, offsetof(Call, state)), keys = argument(b, offsetof(Call, keys));
  const Value is_later = argument(b, offsetof(Call, is_first)) == 0;
  const auto for_queries = [&](const std::function<void(Value, Value)>& body) {
    b.for_range(0, argument(b, offsetof(Call, queries)), 1, [&](Value query) {
      const Value scores = argument(b, offsetof(Call, scores));
      body(query, loop::pointer_to(dtype, {scores, query * scores_stride}));
    });
  };
  for_queries([&](Value query, Value row) {
    const Value earlier = select(is_later, b.load(dtype, highest_of(state, query)), kHidden);
    b.store(earlier_highest_of(state, query), earlier);
    b.store(highest_of(state, query), greater(finish_scores(*this, row, query, keys), earlier));
  });
  for_queries([&](Value query, Value row) {
    // While every score is hidden, any finite reference gives weights of zero.
    const Value highest = b.load(dtype, highest_of(state, query));
    const Value reference = select(highest == kHidden, 0, highest);
    const Variable total = b.variable(exponentiate(*this, row, keys, reference));
    b.if_then(is_later, [&] {
      const Value factor = exp(b.load(dtype, earlier_highest_of(state, query)) - reference);
      total.set(fma(b.load(dtype, total_of(state, query)), factor, total.get()));
      const Value sums = argument(b, offsetof(Call, sums));
      const Value width = read(b, sums_stride);
      b.for_range(0, width, format.lanes(), [&](Value i) {
        const Address at{sums, query * width + i};
        b.store(at, b.load(format.vector(), at) * factor);
      });
    });
    b.store(total_of(state, query), total.get());
  });
}

void SoftmaxBackward::emit(loop::Builder& b) const {
  const loop::Type vector = format.vector();
  const Value keys = argument(b, offsetof(Call, keys));
  b.for_range(0, argument(b, offsetof(Call, queries)), 1, [&](Value query) {
    const auto row = [&](size_t member) {
      return loop::pointer_to(format.dtype, {argument(b, member), query * stride});
    };
    const Value weights = row(offsetof(Call, weights)), gradients = row(offsetof(Call, gradients));
    const Value factor = inverse_total(format, argument(b, offsetof(Call, state)), query);
    const Variable sum = b.variable(b.constant(vector, 0));
    const auto add = [&](Value key, Value mask) {
      const Value gradient = b.load(vector, {gradients, key}, mask);
      sum.set(fma(b.load(vector, {weights, key}), gradient, sum.get()));
    };
    const Value whole = keys & -vector.lanes;
    b.for_range(0, whole, vector.lanes, [&](Value key) { add(key, {}); });
    b.if_then(whole < keys, [&] { add(whole, b.first_lanes(keys - whole, vector.lanes)); });
    const Value mean = reduce(Op::Add, sum.get()) * factor;
    b.for_range(0, keys, vector.lanes, [&](Value key) {
      const Value weight = b.load(vector, {weights, key}) * factor;
      b.store({weights, key}, weight);
      const Value centred = b.load(vector, {gradients, key}) - mean;
      b.store({gradients, key}, weight * centred * std::bit_cast<double>(scale_bits));
    });
  });
}

void Normalize::emit(loop::Builder& b) const {
  const Value state = argument(b, offsetof(Call, state)), sums = argument(b, offsetof(Call, sums));
  const Value result = argument(b, offsetof(Call, result));
  b.for_range(0, argument(b, offsetof(Call, queries)), 1, [&](Value query) {
    const Value factor = inverse_total(format, state, query);
    for_extents(read(b, width), vectors, [&](Value i, Extent extent) {
      const Value value = b.load(format.vector(), {sums, query * read(b, sums_stride) + i});
      b.store({result, query * read(b, result_stride) + i}, value * factor,
              extent.mask(0, format.lanes()));
    });
  });
}

}  // namespace dy2st::kernels::cpu
