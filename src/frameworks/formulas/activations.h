// The activations of neural networks, for floats.
#pragma once

#include "frameworks/formulas/elementwise.h"

namespace dy2st::frameworks::formulas {

// These two take integers as well. The bounds are numbers, and at one the gradient is zero.
Value relu(Value x);
Value hard_tanh(Value x, Value low, Value high);

Value leaky_relu(Value x, Value slope);
Value sigmoid(Value x);
Value log_sigmoid(Value x);
Value silu(Value x);
Value mish(Value x);
Value gelu(Value x, bool is_nan_at_infinity = false);
Value gelu_by_tanh(Value x);
Value softplus(Value x, double beta, double threshold);
// `scale` times x, or below zero, times alpha * (e^(rate * x) - 1).
Value elu(Value x, double alpha, double scale, double rate);
Value hard_sigmoid(Value x);
Value hard_swish(Value x);

}  // namespace dy2st::frameworks::formulas
