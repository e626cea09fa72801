// A byte holds the low bits of an integer term of any width, which is all that sums, products and
// logic need. A Bool's byte is all ones or zero.
#include "kernels/cpu/packed.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/loop/lanes.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;
using loop::PackedOp;
using loop::Value;

// The ways in which a term's byte can be read to give its whole value.
enum Readings : uint8_t { kAsUnsigned = 1, kAsSigned = 2, kEither = 3 };

constexpr int32_t kEven = 0x00FF00FF;  // The low byte of each pair.

int readings_of(const Kernel& kernel, int t) {
  const Term& term = kernel.terms[t];
  if (term.dtype == DType::Bool) return kEither;
  if (is_float(term.dtype)) return 0;
  if (term.form == Form::Constant) {
    return (term.bits == static_cast<uint8_t>(term.bits) ? kAsUnsigned : 0) |
           (term.bits == static_cast<int8_t>(term.bits) ? kAsSigned : 0);
  }
  if (item_size(term.dtype) == 1) return is_unsigned(term.dtype) ? kAsUnsigned : kAsSigned;
  if (term.form != Form::Apply || term.op != Op::Cast) return 0;
  return readings_of(kernel, term.operands[0]) & (is_unsigned(term.dtype) ? kAsUnsigned : kEither);
}

int shared_readings(const Kernel& kernel, const Term& term) {
  return readings_of(kernel, term.operands.front()) & readings_of(kernel, term.operands.back());
}

bool works_on_bytes(const Kernel& kernel, const Term& term) {
  const auto is_real = [&](int t) { return is_float(kernel.terms[t].dtype); };
  if (term.form != Form::Apply || is_float(term.dtype)) return false;
  if (std::ranges::any_of(term.operands, is_real)) return false;
  const bool is_by_constant = kernel.terms[term.operands.back()].form == Form::Constant;
  switch (term.op) {
    case Op::Neg:
    case Op::Not:
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::Where: return true;
    case Op::Cast: return term.dtype != DType::Bool || shared_readings(kernel, term) != 0;
    case Op::Min:
    case Op::Max:
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return shared_readings(kernel, term) != 0;
    case Op::Div:
      return is_by_constant && kernel.terms[term.operands.back()].bits > 1 &&
             (shared_readings(kernel, term) & kAsUnsigned) != 0;
    case Op::ShiftLeft: return is_by_constant;
    case Op::ShiftRight:
      return is_by_constant && (shared_readings(kernel, term) & kAsUnsigned) != 0;
    default: return false;
  }
}

class PackedWriter {
 public:
  PackedWriter(const Kernel& kernel, Cursor& at, const std::function<Value(int)>& scalar_of)
      : kernel_(kernel),
        at_(at),
        scalar_of_(scalar_of),
        b_(at.pointers[0].builder()),
        type_(DType::Int32, b_.lanes(DType::Int32)),
        values_(kernel.terms.size()) {}

  void write(const Nest& nest) {
    for (const int s : nest.stores) value_of(kernel_.stores[s].term);  // They may be in place.
    for (const int s : nest.stores) {
      const Store& store = kernel_.stores[s];
      const DType dtype = kernel_.terms[store.term].dtype;
      const Value value = values_[store.term];
      b_.store(address_of(dtype, store.slot, store.address),
               dtype == DType::Bool ? value & repeated(1) : value);
    }
  }

 private:
  Value repeated(Value byte) const { return loop::broadcast(byte * 0x01010101, type_.lanes); }
  Value repeated(int byte) const { return repeated(b_.constant(DType::Int32, byte & 0xFF)); }
  Value is_nonzero(Value x) const { return ~packed(PackedOp::Equal, x, repeated(0)); }

  loop::Address address_of(DType dtype, int slot, const Affine& address) const {
    return {loop::pointer_to(dtype, {at_.pointers[slot], at_.position(address)})};
  }

  Value value_of(int t) {
    if (!values_[t]) values_[t] = compute(t);
    return values_[t];
  }

  Value compute(int t) {
    const Term& term = kernel_.terms[t];
    const bool is_bool = term.dtype == DType::Bool;
    if (!has(term.axes, at_.vector.axis)) {
      const Value number = cast(scalar_of_(t), DType::Int32);
      return repeated((is_bool ? -number : number) & 0xFF);
    }
    if (term.form == Form::Apply) return apply(term);
    const Value loaded = b_.load(type_, address_of(term.dtype, term.slot, term.address));
    return is_bool ? is_nonzero(loaded) : loaded;
  }

  Value apply(const Term& term) {
    const Term &first = kernel_.terms[term.operands.front()],
               &last = kernel_.terms[term.operands.back()];
    const Value x = value_of(term.operands.front()), y = value_of(term.operands.back());
    const auto count = static_cast<int>(std::clamp<int64_t>(last.bits, 0, 8));
    switch (term.op) {
      case Op::Cast:
        if (term.dtype == DType::Bool) return is_nonzero(x);
        return first.dtype == DType::Bool ? x & repeated(1) : x;
      case Op::Neg: return packed(PackedOp::Sub, repeated(0), x);
      case Op::Not: return ~x;
      case Op::Add: return packed(PackedOp::Add, x, y);
      case Op::Sub: return packed(PackedOp::Sub, x, y);
      case Op::Mul: {
        const Value odd = packed(PackedOp::MulPairs, shift_right(x, 8), y & ~kEven);
        return (packed(PackedOp::MulPairs, x, y) & kEven) | odd;
      }
      case Op::Div: {
        // Sixteen bits of the reciprocal are enough for a dividend of eight.
        const Value factor = b_.constant(type_, (0xFFFF / last.bits + 1) * 0x00010001);
        const auto divide = [&](Value bytes) {
          return packed(PackedOp::MulHighPairs, bytes & kEven, factor);
        };
        const Value odd = divide(shift_right(x, 8));
        return divide(x) | shift_left(odd, 8);
      }
      case Op::ShiftLeft: return shift_left(x, count) & repeated(0xFF << count);
      case Op::ShiftRight: return shift_right(x, count) & repeated(0xFF >> count);
      case Op::Where: return (x & value_of(term.operands[1])) | (~x & y);
      case Op::Eq: return packed(PackedOp::Equal, x, y);
      case Op::Ne: return ~packed(PackedOp::Equal, x, y);
      case Op::And:
      case Op::Or:
      case Op::Xor: return loop::apply(term.op, {x, y});
      default: return order(term, x, y);
    }
  }

  // Flipping the top bit puts signed bytes in the order of unsigned ones.
  Value order(const Term& term, Value x, Value y) const {
    const Value flip = repeated((shared_readings(kernel_, term) & kAsUnsigned) != 0 ? 0 : 0x80);
    x = x ^ flip;
    y = y ^ flip;
    const Value extreme = packed(term.op == Op::Max ? PackedOp::Max : PackedOp::Min, x, y);
    if (term.op == Op::Le) return packed(PackedOp::Equal, extreme, x);
    return term.op == Op::Lt ? ~packed(PackedOp::Equal, extreme, y) : extreme ^ flip;
  }

  const Kernel& kernel_;
  Cursor& at_;
  const std::function<Value(int)>& scalar_of_;
  loop::Builder& b_;
  const loop::Type type_;
  std::vector<Value> values_;  // By term.
};

}  // namespace

int packed_size(const Kernel& kernel, const Nest& nest, int axis) {
  if (!nest.only_stores() || kernel.product_slot >= 0) return 0;
  const size_t size = item_size(kernel.terms[kernel.stores[nest.stores[0]].term].dtype);
  const auto is_dense = [&](DType dtype, const Affine& address) {
    return item_size(dtype) == size && identical(address.step(axis), 1);
  };
  const auto suits_store = [&](int s) {
    const Term& term = kernel.terms[kernel.stores[s].term];
    return is_dense(term.dtype, kernel.stores[s].address) && (size == 1 || has(term.axes, axis));
  };
  const auto suits_term = [&](int t) {
    const Term& term = kernel.terms[t];
    if (!has(term.axes, axis)) return true;
    if (term.form == Form::Load) return term.operands.empty() && is_dense(term.dtype, term.address);
    return size == 1 && works_on_bytes(kernel, term);
  };
  const bool suits = size <= 2 && std::ranges::all_of(nest.stores, suits_store) &&
                     std::ranges::all_of(nest.computed, suits_term);
  return suits ? static_cast<int>(size) : 0;
}

void write_packed_body(const Kernel& kernel, const Nest& nest, Cursor& at,
                       const std::function<Value(int)>& scalar_of) {
  PackedWriter(kernel, at, scalar_of).write(nest);
}

}  // namespace dy2st::kernels::cpu
