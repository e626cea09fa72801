// The loads and stores of builder.h, and the folding of their addresses.
#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/loop/builder.h"
#include "kernels/loop/emitter.h"
#include "kernels/loop/lanes.h"
#include "kernels/loop/narrow.h"

namespace dy2st::kernels::loop {
namespace {

// An Int64 scalar as a sum of multiples of values, and a constant. It all wraps, as Int64 does.
class LinearSum {
 public:
  struct Term {
    Value value;
    uint64_t factor;
  };

  void add(Value value, uint64_t factor) {
    const Node node = node_of(value);
    if (node.op == Opcode::Constant) {
      constant += factor * node.imm;
      return;
    }
    const Value a = value.emitter().value(node.in[0]), b = value.emitter().value(node.in[1]);
    const bool is_sum = node.op == Opcode::Add || node.op == Opcode::Sub;
    const bool is_multiple = node.op == Opcode::Mul && b.as_int();
    if ((!is_sum && !is_multiple) || ++steps_ > kMostSteps) {
      const auto same = std::ranges::find(terms, value.id(), [](auto& t) { return t.value.id(); });
      if (same != terms.end()) {
        same->factor += factor;
      } else {
        terms.push_back({value, factor});
      }
    } else if (is_multiple) {
      add(a, factor * *b.as_int());
    } else {
      add(a, factor);
      add(b, node.op == Opcode::Add ? factor : -factor);
    }
  }

  std::vector<Term> terms;
  uint64_t constant = 0;

 private:
  static constexpr int kMostSteps = 32;  // Keeps a long chain of sums from costing its square.
  int steps_ = 0;
};

// A node with only its address filled in. What varies in the innermost loop becomes the index, and
// the rest is added to the base from the outermost term in, so that each sum can be hoisted.
Node locate(Opcode op, Type type, const Address& address) {
  Emitter& emitter = address.base.emitter();
  const auto size = static_cast<int64_t>(item_size(type.dtype));
  require(address.base.type() == DType::Int64, "a base is not a pointer");
  LinearSum sum;
  if (const Value index = address.index.value) {
    require(is_integer(index.dtype()) && index.lanes() == 1, "an index is not an integer scalar");
    sum.add(cast(index, DType::Int64), 1);
  } else {
    sum.constant = address.index.integer;
  }
  const auto depth = [&](const LinearSum::Term& term) { return emitter.depth(term.value.id()); };
  std::ranges::sort(sum.terms, {}, [&](auto& t) { return std::pair(depth(t), t.value.id()); });

  Node node{.op = op, .type = type.held(), .imm = static_cast<int64_t>(sum.constant * size)};
  if (is_narrow(type.dtype)) node.narrow = type.dtype;
  Value base = address.base, index;
  if (const Node offset = node_of(base); offset.op == Opcode::Add) {
    if (const std::optional<int64_t> bytes = emitter.value(offset.in[1]).as_int()) {
      base = emitter.value(offset.in[0]);
      node.imm += *bytes;
    }
  }
  if (node.imm != static_cast<int32_t>(node.imm)) base = base + std::exchange(node.imm, 0);
  node.scale = static_cast<uint8_t>(size);
  // A read-only load goes no deeper than its address does.
  int innermost = emitter.loop_depth();
  if (address.read_only && !sum.terms.empty())
    innermost = std::min(innermost, depth(sum.terms.back()));
  const bool can_hoist = emitter.depth(base.id()) < innermost;
  for (const LinearSum::Term& term : sum.terms) {
    const uint64_t bytes = term.factor * size;
    if (bytes == 0) continue;
    if (can_hoist && depth(term) < innermost) {
      base = base + term.value * bytes;
    } else if (!index && &term == &sum.terms.back() && (bytes == 2 || bytes == 4 || bytes == 8)) {
      index = term.value;
      node.scale = static_cast<uint8_t>(bytes);
    } else {
      index = index ? index + term.value * term.factor : term.value * term.factor;
    }
  }
  node.in = {base.id(), index.id(), kNone, kNone};
  return node;
}

Address advanced(Address address, const Operand& elements) {
  const Operand& index = address.index;
  const Value wide =
      index.value ? cast(index.value, DType::Int64) : address.base.builder().int64(index.integer);
  address.index = wide + elements;
  return address;
}

// The mask for this many lanes, or none if every lane is on.
Value normalize(Value mask, int lanes) {
  if (!mask || mask.as_int() == 1) return {};
  require(mask.dtype() == DType::Bool, "a mask is not a Bool");
  return broadcast(mask, lanes);
}

bool is_off(Value mask) { return mask && mask.as_int() == 0; }
Value half_of(Value mask, int which) { return mask ? half(mask, which) : mask; }

Value read(const Node& node, const Address& address) {
  Emitter& emitter = address.base.emitter();
  const Value loaded = address.read_only ? emitter.share(node) : emitter.append(node);
  return node.narrow ? loaded.named(*node.narrow) : loaded;
}

// No machine gathers or scatters such elements, and not all can mask them.
bool is_small(DType dtype) { return item_size(dtype) < 4; }

// For an access that the machine cannot make at once: runs `body` for each lane that is on.
void for_each_lane(Builder& builder, int lanes, Value mask,
                   const std::function<void(Value)>& body) {
  const Value on =
      mask ? cast(emit(Opcode::MaskBits, DType::Int32, {mask}), DType::Int64) : builder.int64(-1);
  const auto visit = [&](Value i) {
    builder.if_then((shift_right(on, i) & 1) != 0, [&] { body(i); });
  };
  if (!on.as_int()) return builder.for_range(0, lanes, 1, visit);
  for (int i = 0; i < lanes; ++i) visit(builder.int64(i));
}

// Takes a vector apart: the result gives the lane at any position.
std::function<Value(Value)> lanes_of(Value vector, int scratch) {
  if (vector.dtype() == DType::Bool) {
    const Value bits = emit(Opcode::MaskBits, DType::Int32, {vector});
    return [bits](Value i) { return (shift_right(bits, cast(i, DType::Int32)) & 1) != 0; };
  }
  const Value buffer = vector.emitter().scratch(scratch, vector.type().bytes());
  vector.builder().store({buffer}, vector.held());
  return [=](Value i) {
    return vector.builder().load(widened(vector.dtype()), {buffer, i}).named(vector.dtype());
  };
}

Node indexed(Opcode op, Type type, const Address& address, Value mask) {
  require(is_integer(address.index.value.dtype()), "an index is not an integer");
  return {.op = op,
          .type = type,
          .in = {address.base.id(), address.index.value.id(), mask.id(), kNone},
          .scale = static_cast<uint8_t>(item_size(type.dtype))};
}

Address half_of(const Address& address, int which) {
  return {address.base, half(address.index.value, which), address.read_only};
}

// Gathers the aligned word that each element lies in, which never reaches into another page.
Value gather_small(Type type, const Address& address, Value mask) {
  Builder& builder = address.base.builder();
  const Value bytes =
      cast(address.index.value, DType::Int64) * item_size(type.dtype) + (address.base & 3);
  const std::function<Value(Value, Value)> words_at = [&](Value offsets, Value on) {
    if (!offsets.emitter().fits(offsets.type())) {
      const Value low = words_at(half(offsets, 0), half_of(on, 0));
      return concat(low, words_at(half(offsets, 1), half_of(on, 1)));
    }
    Node node = indexed(Opcode::Gather, offsets.type().with(DType::Int32),
                        {address.base & -4, offsets}, on);
    node.scale = 1;
    return read(node, address);
  };
  const Value low_bits =
      shift_right(words_at(bytes & -4, mask), (cast(bytes, DType::Int32) & 3) * 8);
  if (type.dtype == DType::Bool) return (low_bits & 0xFF) != 0;
  if (is_integer(type.dtype)) return cast(low_bits, type.dtype);
  const Value buffer = bytes.emitter().scratch(1, type.bytes());
  builder.store({buffer}, cast(low_bits, DType::UInt16));
  return builder.load(type, {buffer});
}

Address strided(Type type, const Address& address, int64_t stride) {
  const int64_t reach = stride * type.lanes;
  const DType dtype = reach == static_cast<int32_t>(reach) ? DType::Int32 : DType::Int64;
  return {pointer_to(type.dtype, address), address.base.builder().iota(type.with(dtype)) * stride,
          address.read_only};
}

}  // namespace

Value pointer_to(DType dtype, const Address& address) {
  Emitter& emitter = address.base.emitter();
  const Node node = locate(Opcode::Load, dtype, address);
  Value pointer = emitter.value(node.in[0]);
  if (node.in[1] != kNone) pointer = pointer + emitter.value(node.in[1]) * node.scale;
  return pointer + node.imm;
}

Value Builder::load(Type type, const Address& address, Value mask) {
  mask = normalize(mask, type.lanes);
  if (is_off(mask)) return constant(type, 0);
  if (const DType moved = moved_as(type.dtype); moved != type.dtype) {
    return from_moved(load(type.with(moved), address, mask), type.dtype);
  }
  if (!emitter_->fits(type)) {
    const Type part{type.dtype, type.lanes / 2};
    const Value low = load(part, address, half_of(mask, 0));
    return concat(low, load(part, advanced(address, part.lanes), half_of(mask, 1)));
  }
  if (mask && !type.is_vector()) {
    const Variable result = variable(constant(type, 0));
    if_then(mask, [&] { result.set(load(type, address)); });
    return result.get();
  }
  if (mask && is_small(type.dtype) && !machine().has_masked_bytes) {
    return gather_small(type, strided(type, address, 1), mask);
  }
  Node node = locate(Opcode::Load, type, address);
  node.in[2] = mask.id();
  return read(node, address);
}

void Builder::store(const Address& address, Value value, Value mask) {
  const Type type = value.type();
  mask = normalize(mask, type.lanes);
  if (is_off(mask)) return;
  if (moved_as(type.dtype) != type.dtype) {
    store(address, to_moved(value), mask);
  } else if (!emitter_->fits(type)) {
    store(address, half(value, 0), half_of(mask, 0));
    store(advanced(address, type.lanes / 2), half(value, 1), half_of(mask, 1));
  } else if (mask && !type.is_vector()) {
    if_then(mask, [&] { store(address, value); });
  } else if (mask && is_small(type.dtype) && !machine().has_masked_bytes) {
    const auto element = lanes_of(value, 0);
    for_each_lane(*this, type.lanes, mask,
                  [&](Value i) { store(advanced(address, i), element(i)); });
  } else {
    Node node = locate(Opcode::Store, type, address);
    node.in[2] = mask.id();
    node.in[3] = before_narrowing(value).id();
    emitter_->append(node);
  }
}

Value Builder::gather(DType dtype, const Address& address, Value mask) {
  const Value index = address.index.value;
  if (!index || index.lanes() == 1) return load(dtype, address, mask);
  if (moved_as(dtype) != dtype) return from_moved(gather(moved_as(dtype), address, mask), dtype);
  const Type type = index.type().with(dtype);
  mask = normalize(mask, type.lanes);
  if (is_off(mask)) return constant(type, 0);
  if (!emitter_->fits(type) || !emitter_->fits(index.type())) {
    const Value low = gather(dtype, half_of(address, 0), half_of(mask, 0));
    return concat(low, gather(dtype, half_of(address, 1), half_of(mask, 1)));
  }
  if (is_small(dtype)) return gather_small(type, address, mask);
  return read(indexed(Opcode::Gather, type, address, mask), address);
}

void Builder::scatter(const Address& address, Value value, Value mask) {
  const Value index = address.index.value;
  if (!index || index.lanes() == 1) return store(address, value, mask);
  if (moved_as(value.dtype()) != value.dtype()) return scatter(address, to_moved(value), mask);
  value = broadcast(value, index.lanes());
  mask = normalize(mask, index.lanes());
  if (is_off(mask)) return;
  if (!emitter_->fits(value.type()) || !emitter_->fits(index.type())) {
    for (int which = 0; which < 2; ++which) {
      scatter(half_of(address, which), half(value, which), half_of(mask, which));
    }
  } else if (machine().has_scatter && !is_small(value.dtype())) {
    Node node = indexed(Opcode::Scatter, value.type(), address, mask);
    node.in[3] = value.id();
    emitter_->append(node);
  } else {
    const auto position = lanes_of(index, 0), element = lanes_of(value, 1);
    for_each_lane(*this, index.lanes(), mask,
                  [&](Value i) { store({address.base, position(i)}, element(i)); });
  }
}

Value Builder::load_strided(Type type, const Address& address, int64_t stride, Value mask) {
  if (stride == 1 || !type.is_vector()) return load(type, address, mask);
  if (stride == 0 && !normalize(mask, type.lanes)) {
    return broadcast(load(type.dtype, address), type.lanes);
  }
  if (stride == -1) {
    std::vector<int> backward(type.lanes);
    for (int i = 0; i < type.lanes; ++i) backward[i] = type.lanes - 1 - i;
    mask = normalize(mask, type.lanes);
    const Value forward = load(type, advanced(address, 1 - type.lanes),
                               mask ? loop::shuffle(mask, mask, backward) : mask);
    return loop::shuffle(forward, forward, backward);
  }
  return gather(type.dtype, strided(type, address, stride), mask);
}

void Builder::store_strided(const Address& address, int64_t stride, Value value, Value mask) {
  if (stride == 1 || value.lanes() == 1) return store(address, value, mask);
  scatter(strided(value.type(), address, stride), value, mask);
}

void Builder::prefetch(DType dtype, const Address& address) {
  emitter_->append(locate(Opcode::Prefetch, dtype, address));
}

}  // namespace dy2st::kernels::loop
