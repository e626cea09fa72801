#include "frameworks/formulas/activations.h"

#include <array>
#include <numbers>

namespace dy2st::frameworks::formulas {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value relu(Value x) {
  // By the result, which the next layer keeps anyway.
  return with_gradient(at_least(x, 0), x, [](Value g, Value y) { return select(y <= 0, 0, g); });
}

Value hard_tanh(Value x, Value low, Value high) {
  return with_gradient(minimum(high, maximum(low, x)), x,
                       [&](Value g, Value y) { return select(~((y > low) & (y < high)), 0, g); });
}

Value leaky_relu(Value x, Value slope) {
  return with_gradient(where(x > 0, x, x * slope), std::array{x, slope}, [&](Value g, Value) {
    return std::vector{where(x > 0, g, g * slope), select(x > 0, 0, x * g)};
  });
}

Value sigmoid(Value x) {
  return with_gradient(1 / (1 + exp(-x)), x, [](Value g, Value y) { return g * (1 - y) * y; });
}

Value log_sigmoid(Value x) {
  return with_gradient(at_most(x, 0) - log1p(exp(-abs(x))), x,
                       [&](Value g, Value) { return g * sigmoid(-x); });
}

Value silu(Value x) {
  return with_gradient(x / (1 + exp(-x)), x, [&](Value g, Value) {
    const Value gate = sigmoid(x);
    return g * gate * (1 + x * (1 - gate));
  });
}

Value mish(Value x) {
  const Value gate = tanh(log1p(exp(x)));
  return with_gradient(
      x * gate, x, [&](Value g, Value) { return g * (gate + x * sigmoid(x) * (1 - gate * gate)); });
}

Value gelu(Value x, bool is_nan_at_infinity) {
  const Value half = x * 0.5;
  const Value twice_below = 1 + erf((is_nan_at_infinity ? x - half : half) * sqrt2);
  return with_gradient(half * twice_below, x, [&](Value g, Value) {
    return g * (0.5 * twice_below + x * (exp(-half * x) * (inv_sqrtpi / sqrt2)));
  });
}

Value gelu_by_tanh(Value x) {
  constexpr double kSqrtTwoOverPi = sqrt2 * inv_sqrtpi, kCubic = 0.044715;
  const Value half = 0.5 * x, t = tanh(kSqrtTwoOverPi * (x + kCubic * (x * x * x)));
  return with_gradient(half * (1 + t), x, [&](Value g, Value) {
    const Value inner_slope = kSqrtTwoOverPi * (1 + 3 * kCubic * (x * x));
    return g * (0.5 * (1 + t) + half * (1 - t * t) * inner_slope);
  });
}

Value softplus(Value x, double beta, double threshold) {
  const Value is_linear = x * beta > threshold;
  return with_gradient(where(is_linear, x, log1p(exp(x * beta)) / beta), x,
                       [&](Value g, Value) { return where(is_linear, g, g * sigmoid(x * beta)); });
}

Value elu(Value x, double alpha, double scale, double rate) {
  const Value y = where(x < 0, expm1(x * rate) * (alpha * scale), x * scale);
  return with_gradient(y, x, [&](Value g, Value) {
    const Value below =
        select(x >= 0, 0, x * rate);  // So that it cannot overflow where it is unused.
    return where(x > 0, g * scale, g * (alpha * scale * rate) * exp(below));
  });
}

Value hard_sigmoid(Value x) {
  constexpr double kSlope = 1.0F / 6;  // torch's is a float32 in any dtype.
  return with_gradient(at_most(at_least(x + 3, 0), 6) / 6, x,
                       [&](Value g, Value) { return select(~(abs(x) < 3), 0, g * kSlope); });
}

Value hard_swish(Value x) {
  return with_gradient(x * at_most(at_least(x + 3, 0), 6) / 6, x, [&](Value g, Value) {
    return select(x <= -3, 0, where(x >= 3, g, g * (x / 3 + 0.5)));
  });
}

}  // namespace dy2st::frameworks::formulas
