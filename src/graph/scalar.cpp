// The meaning of each pointwise op on one element, for folding and for the reference evaluator.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/elements.h"
#include "graph/graph.h"

namespace dy2st::graph {
namespace {

// x86-64 gives the lowest integer for NaN and for what is out of range.
template <class Int>
int64_t truncate(double value) {
  constexpr Int kLowest = std::numeric_limits<Int>::min();
  return std::fabs(value) < -static_cast<double>(kLowest) ? static_cast<Int>(value) : kLowest;
}

int64_t truncate_unsigned(double value) {
  return value >= 0x1p63 ? truncate<int64_t>(value - 0x1p63) ^ INT64_MIN : truncate<int64_t>(value);
}

// To the nearest float with so many digits whose exponents end at `highest`. Ties go to even.
double shorten(double value, int digits, int highest) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), 1 - highest) - (digits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::fabs(rounded) < std::ldexp(2.0, highest) ? rounded : std::copysign(HUGE_VAL, value);
}

bool is_held_as_float(DType dtype) { return is_float(dtype) || is_complex(dtype); }

Scalar held(DType dtype, double value) { return {dtype, std::bit_cast<int64_t>(value)}; }

// It rounds only once on the way to Float32.
template <class Int>
Scalar float_of(DType dtype, Int value) {
  if (widened(dtype) == DType::Float32) return Scalar::of_float(dtype, static_cast<float>(value));
  return held(dtype, static_cast<double>(value));
}

// An element as memory has it, in the low bytes.
uint64_t encoding(Scalar x) {
  if (!is_float(x.dtype) || x.dtype == DType::Float64) return x.bits;
  const auto value = static_cast<float>(x.as_float());
  const auto bits = std::bit_cast<uint32_t>(value);
  if (x.dtype != DType::Float16) return x.dtype == DType::Float32 ? bits : bits >> 16;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (std::fabs(value) < 0x1p-14) return sign | static_cast<uint32_t>(std::fabs(value) * 0x1p24);
  return sign | (((bits >> 13) - (std::isfinite(value) ? 112 << 10 : 0)) & 0x7fff);
}

Scalar decoded(DType dtype, uint64_t bits) {
  if (dtype == DType::Float64) return {dtype, static_cast<int64_t>(bits)};
  if (!is_float(dtype)) return Scalar::of_int(dtype, static_cast<int64_t>(bits));
  const auto word = static_cast<uint32_t>(bits);
  if (dtype != DType::Float16) {
    return held(dtype, std::bit_cast<float>(dtype == DType::Float32 ? word : word << 16));
  }
  const uint32_t size = word & 0x7fff;
  const double value =
      size < 0x400 ? size * 0x1p-24
                   : std::bit_cast<float>((size << 13) + ((size < 0x7c00 ? 112 : 224) << 23));
  return held(dtype, std::copysign(value, size == word ? 1.0 : -1.0));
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
    case Op::Log2: return std::log2(x);
    case Op::Log10: return std::log10(x);
    case Op::Erfc: return std::erfc(x);
    case Op::Atan2: return std::atan2(x, y);
    case Op::Fmod: return std::fmod(x, y);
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
    case Op::ShiftLeft: return a << (b & 63);
    case Op::ShiftRight: return x >> (b & 63);
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    default: throw InternalError(std::string(info(op).name) + " is not arithmetic on integers");
  }
}

uint64_t evaluate_unsigned(Op op, uint64_t x, uint64_t y) {
  switch (op) {
    case Op::Abs: return x;
    case Op::Div: return y == 0 ? 0 : x / y;
    case Op::Min: return std::min(x, y);
    case Op::Max: return std::max(x, y);
    case Op::ShiftRight: return x >> (y & 63);
    default: return evaluate_int(op, static_cast<int64_t>(x), static_cast<int64_t>(y));
  }
}

template <class T>
bool compare(Op op, T x, T y) {
  return op == Op::Eq ? x == y : op == Op::Ne ? x != y : op == Op::Lt ? x < y : x <= y;
}

}  // namespace

Scalar Scalar::of_int(DType dtype, int64_t value) {
  if (is_held_as_float(dtype)) return float_of(dtype, value);
  if (dtype == DType::Bool) return {dtype, value != 0};
  const size_t spare = 64 - 8 * item_size(dtype);
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return {dtype, is_unsigned(dtype) ? static_cast<int64_t>(top >> spare)
                                    : static_cast<int64_t>(top) >> spare};
}

Scalar Scalar::of_float(DType dtype, double value) {
  switch (dtype) {
    case DType::Bool: return {dtype, value != 0};
    case DType::UInt64: return {dtype, truncate_unsigned(value)};
    case DType::Float16: return held(dtype, shorten(value, 11, 15));
    case DType::BFloat16: return held(dtype, shorten(value, 8, 127));
    default: break;
  }
  switch (widened(dtype)) {
    case DType::Int32: return of_int(dtype, truncate<int32_t>(value));
    case DType::Int64: return of_int(dtype, truncate<int64_t>(value));
    case DType::Float32: return held(dtype, static_cast<float>(value));
    default: return held(dtype, value);
  }
}

int64_t Scalar::as_int() const {
  return is_held_as_float(dtype) ? truncate<int64_t>(as_float()) : bits;
}

double Scalar::as_float() const {
  if (is_held_as_float(dtype)) return std::bit_cast<double>(bits);
  return dtype == DType::UInt64 ? static_cast<double>(static_cast<uint64_t>(bits))
                                : static_cast<double>(bits);
}

Scalar convert(Scalar x, DType dtype) {
  if (is_held_as_float(x.dtype)) return Scalar::of_float(dtype, x.as_float());
  if (x.dtype == DType::UInt64 && is_held_as_float(dtype)) {
    return float_of(dtype, static_cast<uint64_t>(x.bits));
  }
  return Scalar::of_int(dtype, x.bits);
}

Scalar evaluate(Op op, Scalar x, Scalar y) {
  if (is_complex(x.dtype)) throw InternalError("a Scalar has no complex arithmetic");
  if (op == Op::Bitcast) return decoded(bitcast_dtype(x.dtype), encoding(x));
  const bool floats = is_float(x.dtype);
  if (info(op).kind == Kind::Compare) {
    if (is_unsigned(x.dtype)) return {DType::Bool, compare<uint64_t>(op, x.bits, y.bits)};
    return {DType::Bool,
            floats ? compare(op, x.as_float(), y.as_float()) : compare(op, x.bits, y.bits)};
  }
  if (floats) {
    const double result = evaluate_float(op, x.as_float(), y.as_float());
    return convert(Scalar::of_float(widened(x.dtype), result), x.dtype);
  }
  if (is_unsigned(x.dtype)) return decoded(x.dtype, evaluate_unsigned(op, x.bits, y.bits));
  const int64_t result = evaluate_int(op, x.bits, y.bits);
  return Scalar::of_int(x.dtype, x.dtype == DType::Bool ? result & 1 : result);
}

DType bitcast_dtype(DType dtype) {
  if (is_float(dtype)) return dtype == DType::Float32 ? DType::Int32 : DType::Int64;
  return dtype == DType::Int32 ? DType::Float32 : DType::Float64;
}

Scalar load_element(DType dtype, const void* address) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, item_size(dtype));
  return decoded(dtype, bits);
}

void store_element(Scalar x, void* address) {
  const uint64_t bits = encoding(x);
  std::memcpy(address, &bits, item_size(x.dtype));
}

}  // namespace dy2st::graph
