// Rewrites that are exact for every input, applied as each node is emitted.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "kernels/loop/emitter.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

using Bits = std::optional<int64_t>;

template <typename Number>
bool holds(Relation relation, Number a, Number b) {
  switch (relation) {
    case Relation::Eq: return a == b;
    case Relation::Ne: return a != b;
    case Relation::Lt: return a < b;
    case Relation::Le: return a <= b;
    case Relation::Below: return static_cast<uint64_t>(a) < static_cast<uint64_t>(b);
  }
  return false;
}

// Nothing if computing it raises a float flag, which has to happen as the code runs.
Bits quiet_result(DType dtype, double result, double a, double b) {
  const int64_t bits = float_to_bits(dtype, result);
  const double rounded = bits_to_float(dtype, bits);
  const bool raises = std::isnan(rounded) ? !std::isunordered(a, b)
                                          : std::isinf(rounded) && !std::isinf(a) && !std::isinf(b);
  return raises ? std::nullopt : Bits(bits);
}

// Rounding a Float32 result through a double is exact for these ops, which have twice the bits.
Bits evaluate_floats(const Node& node, double a, double b) {
  const DType dtype = node.type.dtype;
  switch (node.op) {
    case Opcode::Add: return quiet_result(dtype, a + b, a, b);
    case Opcode::Sub: return quiet_result(dtype, a - b, a, b);
    case Opcode::Mul: return quiet_result(dtype, a * b, a, b);
    case Opcode::Div: return quiet_result(dtype, a / b, a, b);
    case Opcode::Sqrt: return quiet_result(dtype, std::sqrt(a), a, a);
    case Opcode::Compare: return holds(static_cast<Relation>(node.imm), a, b);
    case Opcode::Convert: return is_float(dtype) ? quiet_result(dtype, a, a, a) : std::nullopt;
    default: return std::nullopt;
  }
}

Bits evaluate_integers(const Node& node, int64_t a, int64_t b) {
  const auto wrapping_a = static_cast<uint64_t>(a), wrapping_b = static_cast<uint64_t>(b);
  const DType dtype = node.type.dtype;
  const int64_t count = b & 63;  // A larger one may lie on the side of a Select that is not taken.
  switch (node.op) {
    case Opcode::Add: return wrapping_a + wrapping_b;
    case Opcode::Sub: return wrapping_a - wrapping_b;
    case Opcode::Mul: return wrapping_a * wrapping_b;
    case Opcode::MulHigh: return static_cast<int64_t>(__extension__ __int128{a} * b >> 64);
    case Opcode::Div: return a / b;
    case Opcode::Lesser: return std::min(a, b);
    case Opcode::Greater: return std::max(a, b);
    case Opcode::ShiftLeft: return wrapping_a << count;
    case Opcode::ShiftRight:
      return (dtype == DType::Int32 ? static_cast<uint32_t>(a) : wrapping_a) >> count;
    case Opcode::ShiftSigned: return a >> count;
    case Opcode::Compare: return holds(static_cast<Relation>(node.imm), a, b);
    case Opcode::Convert:
      if (dtype == DType::Float32) return float_to_bits(dtype, static_cast<float>(a));
      return dtype == DType::Float64 ? float_to_bits(dtype, static_cast<double>(a)) : a;
    default: return std::nullopt;
  }
}

// One lane of a node whose first operand has `dtype`.
Bits evaluate(const Node& node, DType dtype, int64_t a, int64_t b, int64_t c) {
  switch (node.op) {
    case Opcode::And: return a & b;
    case Opcode::AndNot: return ~a & b;
    case Opcode::Or: return a | b;
    case Opcode::Xor: return a ^ b;
    case Opcode::Select: return a != 0 ? b : c;
    case Opcode::Bitcast: return a;
    default:
      if (!is_float(dtype)) return evaluate_integers(node, a, b);
      return evaluate_floats(node, bits_to_float(dtype, a), bits_to_float(dtype, b));
  }
}

class Folder {
 public:
  Folder(Emitter& emitter, Node& node) : emitter_(emitter), node_(node) {}

  Value run() {
    if (const Value constant = fold_constants()) return constant;
    if (commutes(node_.op) && source(0).is_constant()) std::swap(node_.in[0], node_.in[1]);

    switch (node_.op) {
      case Opcode::Add:
      case Opcode::Sub: return is_float(dtype()) ? Value() : fold_integer_sum();
      case Opcode::Mul:
      case Opcode::MulLow: return fold_product();
      case Opcode::Div: return fold_quotient();
      case Opcode::Fma: return fold_negations();
      case Opcode::And:
      case Opcode::Or:
      case Opcode::Xor: return fold_logic();
      case Opcode::ShiftLeft:
      case Opcode::ShiftRight:
      case Opcode::ShiftSigned: return bits(1) == 0 ? operand(0) : Value();
      case Opcode::Convert: return fold_conversion();
      case Opcode::Select: return fold_select();
      case Opcode::Bitcast:
        return source(0).op == Opcode::Bitcast ? bitcast(inner(0), dtype()) : Value();
      case Opcode::Broadcast: return fold_broadcast();
      case Opcode::First: return source(0).op == Opcode::Broadcast ? inner(0) : Value();
      case Opcode::Half: return fold_half();
      case Opcode::Concat: return fold_concat();
      default: return {};
    }
  }

 private:
  DType dtype() const { return node_.type.dtype; }
  Value operand(int k) const { return emitter_.value(node_.in[k]); }
  Node source(int k) const { return emitter_.node(node_.in[k]); }
  Value inner(int k, int j = 0) const { return emitter_.value(source(k).in[j]); }
  Bits bits(int k) const { return bits_of(node_.in[k]); }
  Bits bits_of(Id id) const {
    const Node node = emitter_.node(id);
    return node.op == Opcode::Constant ? Bits(node.imm) : std::nullopt;
  }
  bool is_xor_with(int k, int64_t constant) const {
    return source(k).op == Opcode::Xor && bits_of(source(k).in[1]) == constant;
  }
  int64_t lane_bits(int k, int lane) const {
    return node_.in[k] == kNone ? 0 : emitter_.function().lane_bits(source(k), lane);
  }

  Bits constant_lane(int lane) const {
    const int lanes = source(0).type.lanes;
    switch (node_.op) {
      case Opcode::Broadcast:
      case Opcode::First: return lane_bits(0, 0);
      case Opcode::Half: return lane_bits(0, lane + static_cast<int>(node_.imm) * lanes / 2);
      case Opcode::Concat: return lane_bits(lane / lanes, lane % lanes);
      case Opcode::MaskBits: {
        int64_t mask = 0;
        for (int i = 0; i < lanes; ++i) mask |= lane_bits(0, i) << i;
        return mask;
      }
      default:
        return evaluate(node_, source(0).type.dtype, lane_bits(0, lane), lane_bits(1, lane),
                        lane_bits(2, lane));
    }
  }

  Value fold_constants() const {
    bool is_uniform = node_.op != Opcode::Concat;
    for (const Id id : node_.in) {
      if (id == kNone) continue;
      if (!emitter_.node(id).is_constant()) return {};
      is_uniform &= bits_of(id).has_value();
    }
    const Bits first = constant_lane(0);
    if (!first) return {};
    if (is_uniform) return emitter_.constant(node_.type, *first);
    std::vector<int64_t> lanes(node_.type.lanes);
    for (int lane = 0; lane < node_.type.lanes; ++lane) {
      const Bits bits = constant_lane(lane);
      if (!bits) return {};
      lanes[lane] = item_size(dtype()) == 4 ? static_cast<int32_t>(*bits) : *bits;
    }
    return emitter_.literal(node_.type, std::move(lanes));
  }

  // Integers only: in floating point, -0.0 + 0 is +0.0 and sums do not associate.
  Value fold_integer_sum() const {
    if (node_.op == Opcode::Sub) {
      if (node_.in[0] == node_.in[1]) return emitter_.constant(node_.type, 0);
      return bits(1) ? operand(0) + -operand(1) : Value();
    }
    if (bits(1) == 0) return operand(0);
    if (bits(1) && source(0).op == Opcode::Add && bits_of(source(0).in[1])) {
      return inner(0) + (inner(0, 1) + operand(1));
    }
    return {};
  }

  Value fold_product() const {
    const Bits factor = bits(1);
    if (!factor) return {};
    if (is_float(dtype())) return bits_to_float(dtype(), *factor) == 1 ? operand(0) : Value();
    if (*factor == 0) return operand(1);
    if (node_.op == Opcode::MulLow) return {};
    if (*factor == 1) return operand(0);
    // A scalar product stays one, for addresses to take apart.
    if (node_.type.is_vector() && *factor > 0 && std::has_single_bit<uint64_t>(*factor)) {
      return shift_left(operand(0), std::countr_zero<uint64_t>(*factor));
    }
    return {};
  }

  // The reciprocal of a power of two is exact, unless it leaves the range of Float32.
  Value fold_quotient() const {
    if (!is_float(dtype()) || !bits(1)) return {};
    const double divisor = bits_to_float(dtype(), *bits(1));
    int exponent = 0;
    const bool is_exact =
        std::abs(std::frexp(divisor, &exponent)) == 0.5 && std::abs(exponent) < 126;
    return is_exact ? operand(0) * (1 / divisor) : Value();
  }

  // A UInt32 is held as an Int64, and often only passes through that.
  Value fold_conversion() const {
    if (dtype() != DType::Int32 || source(0).type.dtype != DType::Int64) return {};
    if (source(0).op == Opcode::And && bits_of(source(0).in[1]) == UINT32_MAX) {
      return cast(inner(0), DType::Int32);
    }
    return source(0).op == Opcode::Convert && inner(0).dtype() == DType::Int32 ? inner(0) : Value();
  }

  Value fold_negations() const {
    for (int k = 0; k < 3; ++k) {
      if (!is_xor_with(k, sign_bit(dtype()))) continue;
      node_.in[k] = inner(k).id();
      node_.imm ^= k == 2 ? 2 : 1;
    }
    return {};
  }

  Value fold_logic() const {
    const int64_t ones = dtype() == DType::Bool ? 1 : -1;
    if (bits(1) == 0) return operand(node_.op == Opcode::And ? 1 : 0);
    if (node_.op == Opcode::Xor) {
      if (bits(1) && is_xor_with(0, *bits(1))) return inner(0);
      const bool negates_comparison =
          bits(1) == 1 && source(0).op == Opcode::Compare && !is_float(inner(0).dtype());
      if (!negates_comparison) return {};
      switch (static_cast<Relation>(source(0).imm)) {
        case Relation::Eq: return inner(0) != inner(0, 1);
        case Relation::Ne: return inner(0) == inner(0, 1);
        case Relation::Lt: return inner(0) >= inner(0, 1);
        case Relation::Le: return inner(0) > inner(0, 1);
        case Relation::Below: return {};
      }
    }
    if (bits(1) == ones) return operand(node_.op == Opcode::And ? 0 : 1);
    if (node_.in[0] == node_.in[1]) return operand(0);
    for (int k = 0; k < 2 && node_.op == Opcode::And; ++k) {
      if (is_xor_with(k, ones)) return emit(Opcode::AndNot, node_.type, {inner(k), operand(1 - k)});
    }
    return {};
  }

  Value fold_select() const {
    if (bits(0)) return operand(*bits(0) != 0 ? 1 : 2);
    if (node_.in[1] == node_.in[2]) return operand(1);
    if (is_xor_with(0, 1)) return select(inner(0), operand(2), operand(1));
    // A watched machine expands Lesser and Greater into this very Select.
    const Node test = source(0);
    if (!is_float(dtype()) || emitter_.machine().is_watched || test.op != Opcode::Compare ||
        static_cast<Relation>(test.imm) != Relation::Lt) {
      return {};
    }
    if (test.in[0] == node_.in[1] && test.in[1] == node_.in[2])
      return lesser(operand(1), operand(2));
    if (test.in[0] == node_.in[2] && test.in[1] == node_.in[1])
      return greater(operand(1), operand(2));
    return {};
  }

  Value fold_broadcast() const {
    if (!emitter_.fits(node_.type)) {
      const Value part = broadcast(operand(0), node_.type.lanes / 2);
      return concat(part, part);
    }
    Node load = source(0);
    if (load.op != Opcode::Load || load.narrow) return {};
    load.op = Opcode::LoadSplat;
    load.type = node_.type;
    if (emitter_.is_shared(node_.in[0])) return emitter_.share(load);
    return emitter_.follows_every_effect(node_.in[0]) ? emitter_.append(load) : Value();
  }

  Value fold_half() const {
    if (source(0).op == Opcode::Concat) return inner(0, static_cast<int>(node_.imm));
    if (source(0).op == Opcode::Broadcast) return broadcast(inner(0), node_.type.lanes);
    // The halves of a splat are equal, and the low one takes no instruction.
    if (source(0).op == Opcode::LoadSplat) node_.imm = 0;
    return {};
  }

  Value fold_concat() const {
    const Node low = source(0), high = source(1);
    const bool rejoins = low.op == Opcode::Half && high.op == Opcode::Half &&
                         low.in[0] == high.in[0] && low.imm == 0 && high.imm == 1;
    return rejoins ? inner(0) : Value();
  }

  Emitter& emitter_;
  Node& node_;
};

}  // namespace

Value fold(Emitter& emitter, Node& node) { return Folder(emitter, node).run(); }

}  // namespace dy2st::kernels::loop
