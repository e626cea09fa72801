// The meaning of each pointwise op on one element, for folding and for the reference evaluator.
#include <bit>
#include <cmath>
#include <limits>

#include "graph/graph.h"

namespace dy2st::graph {
namespace {

// x86-64 gives the lowest integer for NaN and for what is out of range.
template <class Int>
int64_t truncate(double value) {
  constexpr Int kLowest = std::numeric_limits<Int>::min();
  return std::fabs(value) < -static_cast<double>(kLowest) ? static_cast<Int>(value) : kLowest;
}

// Done in double, which has enough digits that rounding again to float changes no exact op.
double evaluate_float(Op op, double x, double y) {
  switch (op) {
    case Op::Neg: return -x;
    case Op::Abs: return std::fabs(x);
    case Op::Floor: return std::floor(x);
    case Op::Ceil: return std::ceil(x);
    case Op::Round: return std::nearbyint(x);
    case Op::Trunc: return std::trunc(x);
    case Op::Sqrt: return std::sqrt(x);
    case Op::Exp: return std::exp(x);
    case Op::Expm1: return std::expm1(x);
    case Op::Log: return std::log(x);
    case Op::Log1p: return std::log1p(x);
    case Op::Tanh: return std::tanh(x);
    case Op::Erf: return std::erf(x);
    case Op::Sin: return std::sin(x);
    case Op::Cos: return std::cos(x);
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return x / y;
    case Op::Pow: return std::pow(x, y);
    case Op::Min: return std::isnan(x) || x < y ? x : y;
    case Op::Max: return std::isnan(x) || x > y ? x : y;
    default: throw InternalError(std::string(info(op).name) + " is not arithmetic on floats");
  }
}

int64_t evaluate_int(Op op, int64_t x, int64_t y) {
  const auto a = static_cast<uint64_t>(x);  // Unsigned arithmetic wraps.
  const auto b = static_cast<uint64_t>(y);
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return x < 0 ? -a : a;
    case Op::Not: return ~x;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return y == 0 ? 0 : y == -1 ? -a : x / y;
    case Op::Min: return x < y ? x : y;
    case Op::Max: return x > y ? x : y;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    default: throw InternalError(std::string(info(op).name) + " is not arithmetic on integers");
  }
}

template <class T>
bool compare(Op op, T x, T y) {
  return op == Op::Eq ? x == y : op == Op::Ne ? x != y : op == Op::Lt ? x < y : x <= y;
}

}  // namespace

Scalar Scalar::of_int(DType dtype, int64_t value) {
  switch (dtype) {
    case DType::Bool: return {dtype, value != 0};
    case DType::Int32: return {dtype, static_cast<int32_t>(value)};
    case DType::Int64: return {dtype, value};
    case DType::Float32: return of_float(dtype, static_cast<float>(value));  // Rounds only once.
    default: return of_float(dtype, static_cast<double>(value));
  }
}

Scalar Scalar::of_float(DType dtype, double value) {
  switch (dtype) {
    case DType::Bool: return {dtype, value != 0};
    case DType::Int32: return {dtype, truncate<int32_t>(value)};
    case DType::Int64: return {dtype, truncate<int64_t>(value)};
    case DType::Float32: return {dtype, std::bit_cast<int64_t>(double{static_cast<float>(value)})};
    default: return {dtype, std::bit_cast<int64_t>(value)};
  }
}

int64_t Scalar::as_int() const { return is_float(dtype) ? truncate<int64_t>(as_float()) : bits; }

double Scalar::as_float() const {
  return is_float(dtype) ? std::bit_cast<double>(bits) : static_cast<double>(bits);
}

Scalar convert(Scalar x, DType dtype) {
  return is_float(x.dtype) ? Scalar::of_float(dtype, x.as_float()) : Scalar::of_int(dtype, x.bits);
}

Scalar evaluate(Op op, Scalar x, Scalar y) {
  const bool floats = is_float(x.dtype);
  if (info(op).kind == Kind::Compare) {
    return {DType::Bool,
            floats ? compare(op, x.as_float(), y.as_float()) : compare(op, x.bits, y.bits)};
  }
  if (floats) return Scalar::of_float(x.dtype, evaluate_float(op, x.as_float(), y.as_float()));
  const int64_t result = evaluate_int(op, x.bits, y.bits);
  return Scalar::of_int(x.dtype, x.dtype == DType::Bool ? result & 1 : result);
}

}  // namespace dy2st::graph
