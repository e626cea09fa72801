#include "kernels/cpu/driver/writer.h"

#include <bit>
#include <cstddef>
#include <utility>

#include "kernels/cpu/driver/session.h"

namespace dy2st::kernels::cpu {
namespace {

using flow::Place;
using graph::DType;
using graph::Formula;
using loop::Value;

constexpr size_t kData = offsetof(Cell, data), kOwn = offsetof(Cell, own);
constexpr size_t kCapacity = offsetof(Cell, capacity), kBytes = offsetof(Cell, bytes);

// As Size's operator does it.
Value floor_quotient(Value a, Value b) {
  if (a.dtype() == DType::Float64) return select(b == 0, b, round(a / b, loop::Rounding::Down));
  if (const std::optional<int64_t> known = b.as_int();
      known > 0 && std::has_single_bit<uint64_t>(*known)) {
    return shift_signed(a, std::countr_zero<uint64_t>(*known));
  }
  const Value quotient = a / b;
  return quotient - cast((b != 0) & (quotient * b != a) & ((a ^ b) < 0), DType::Int64);
}

}  // namespace

Writer::Writer(Driver& driver, const flow::Script& script, const loop::Machine& machine)
    : driver_(driver),
      script_(script),
      b_(machine, "driver"),
      registers_(script.places.size()),
      cycles_left_(b_.variable(b_.int64(Session::kPollCycles))) {
  reserve(script.cells.size() * sizeof(Cell));
  for (const std::optional<int64_t>& bytes : script.cells) {
    driver.cells.emplace_back();
    if (bytes) driver.cells.back() = {reserve(*bytes, kAlignment), *bytes};
  }
}

size_t Writer::reserve(size_t bytes, size_t alignment) {
  const size_t offset = (driver_.frame_bytes + alignment - 1) / alignment * alignment;
  driver_.frame_bytes = offset + bytes;
  return offset;
}

size_t Writer::store_words(std::span<const Value> words) {
  const size_t offset = reserve(words.size() * sizeof(int64_t));
  for (size_t i = 0; i < words.size(); ++i) b_.store({in_frame(offset), i}, words[i]);
  return offset;
}

void Writer::call(const void* function, Value first, Value second, Value third) {
  const Value session = b_.parameter(1);
  const Value cycles = third ? b_.call(function, {session, first, second, third})
                             : b_.call(function, {session, first, second});
  fail_if(cycles < 0);
  spend(cycles);
}

void Writer::fail_if(Value condition) {
  b_.if_rarely(condition, [&] { b_.leave(b_.int64(Driver::kFailed)); });
}

void Writer::spend(Value cycles) {
  if (const std::optional<int64_t> known = cycles.as_int()) return spend(*known);
  cycles_left_.set(cycles_left_.get() - cycles);
}

void Writer::pay() {
  if (unpaid_cycles_ > 0) cycles_left_.set(cycles_left_.get() - std::exchange(unpaid_cycles_, 0));
}

Value Writer::poll() {
  pay();
  b_.if_rarely(cycles_left_.get() < 0, [&] {
    cycles_left_.set(b_.call(reinterpret_cast<const void*>(&Session::poll), {b_.parameter(1)}));
  });
  return cycles_left_.get() < 0;
}

Value Writer::scalar(NodeId id) {
  const graph::Graph& graph = outline().graph();
  if (graph.op(id) == graph::Op::Constant) return b_.constant(graph.constant(id));
  const auto& [value, kept] = registers_[index(id)];
  return value ? value : kept.value().get();
}

void Writer::define(NodeId id, Value value) {
  Register& own = registers_[index(id)];
  own.value = value;
  if (own.kept) own.kept->set(value);
  defined_.back().push_back(id);
}

void Writer::close_scope() {
  for (const NodeId id : defined_.back()) registers_[index(id)].value = {};
  defined_.pop_back();
}

void Writer::declare(NodeId id) {
  registers_[index(id)].kept = b_.variable(b_.constant(outline().graph().dtype(id), 0));
}

Value Writer::evaluate(Size size, DType dtype) {
  Known known;
  return evaluate(size, dtype, known);
}

Value Writer::evaluate(Size size, DType dtype, Known& known) {
  if (size.is_constant()) return b_.constant(dtype, size.bits());
  Value& value = known[size.bits()];
  if (value) return value;
  if (size.is_known_at_entry()) {
    return value =
               cast(b_.load(DType::Int64, {b_.parameter(3), driver_.sizes.add(size), true}), dtype);
  }
  const Formula formula = formula_of(size);
  if (formula.form == Formula::Form::Symbol) {
    return value = cast(scalar(outline().graph().bind_of(formula.symbol).value()), dtype);
  }
  const Value a = evaluate(formula.left, dtype, known), b = evaluate(formula.right, dtype, known);
  switch (formula.form) {
    case Formula::Form::Sum: return value = a + b;
    case Formula::Form::Product: return value = a * b;
    case Formula::Form::Quotient: return value = floor_quotient(a, b);
    case Formula::Form::Min: return value = lesser(a, b);
    default: return value = greater(a, b);
  }
}

Value Writer::allocation(Size bytes) {
  const Value exact = size(bytes);
  if (bytes.is_known_at_entry() || bytes.surely_fits()) return exact;
  return select(evaluate(bytes, DType::Float64) < kTooManyBytes, exact, kTooManyBytes);
}

Value Writer::pointer(NodeId id) {
  switch (place(id).kind) {
    case Place::Kind::Buffer: return b_.load(DType::Int64, {b_.parameter(2), place(id).index});
    case Place::Kind::Cell: return get(id, kData);
    case Place::Kind::Register: break;
  }
  const Value where = in_frame(reserve(sizeof(int64_t)));
  b_.store({where}, scalar(id));
  return where;
}

Value Writer::readable_bytes(NodeId id) {
  const bool is_noted = place(id).kind == Place::Kind::Cell && !is_fixed(id);
  return is_noted ? get(id, kBytes) : size(outline().bytes(id));
}

Value Writer::first_element(NodeId id) {
  if (outline().is_scalar(id)) return scalar(id);
  return b_.load(outline().graph().dtype(id), {pointer(id)}, readable_bytes(id) > 0);
}

Value Writer::make_room(NodeId id, std::optional<Size> kept) {
  if (place(id).kind == Place::Kind::Buffer) return pointer(id);
  if (place(id).kind == Place::Kind::Register) return in_frame(reserve(sizeof(int64_t)));
  if (!is_fixed(id)) {
    const Value bytes = allocation(outline().bytes(id));
    Value lacks_room = get(id, kCapacity) < bytes;
    if (kept) lacks_room = lacks_room | (get(id, kData) != get(id, kOwn));
    b_.if_rarely(lacks_room, [&] {
      call(reinterpret_cast<const void*>(&Session::claim), cell(id), size(kept.value_or(0)), bytes);
    });
    set(id, kBytes, bytes);
  }
  const Value own = get(id, kOwn);
  if (!kept) set(id, kData, own);
  return own;
}

Value Writer::make_changeable(NodeId id, std::span<const graph::Layout> changes) {
  const Value bytes = size(outline().bytes(id));
  if (!is_fixed(id)) set(id, kBytes, bytes);
  b_.if_rarely(get(id, kData) != get(id, kOwn), [&] {
    if (script_.changeable_inputs.empty()) {
      return call(reinterpret_cast<const void*>(&Session::claim), cell(id), bytes, bytes);
    }
    const size_t item = item_size(outline().graph().dtype(id));
    std::vector<Value> words = {size(item), size(changes.size())};
    for (const auto& [shape, strides, offset] : changes) {
      words.insert(words.end(), {size(offset * item), size(shape.size())});
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        words.insert(words.end(), {size(shape[axis]), size(strides[axis] * item)});
      }
    }
    call(reinterpret_cast<const void*>(&Session::claim_to_change), cell(id), bytes,
         in_frame(store_words(words)));
  });
  return get(id, kData);
}

void Writer::transfer(const flow::Transfer& transfer) {
  const auto [to, from, how] = transfer;
  if (how == flow::Transfer::How::Swap) {
    if (place(to).index == place(from).index) return;
    for (const size_t field : {kData, kOwn, kCapacity, kBytes}) {
      if (field == kCapacity && is_fixed(to)) return;
      const Value first = get(to, field), second = get(from, field);
      set(to, field, second);
      set(from, field, first);
    }
    return;
  }
  const Value bytes = readable_bytes(from);
  point_to(to, pointer(from), bytes, how == flow::Transfer::How::Copy);
}

void Writer::point_to(NodeId id, Value data, Value bytes, bool copies) {
  set(id, kData, data);
  if (!is_fixed(id)) set(id, kBytes, bytes);
  if (copies) call(reinterpret_cast<const void*>(&Session::claim), cell(id), bytes, bytes);
}

}  // namespace dy2st::kernels::cpu
