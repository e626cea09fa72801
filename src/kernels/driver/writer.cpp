#include "kernels/driver/writer.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::driver {
namespace {

using fusion::kTooManyBytes;
using graph::DType;
using graph::Formula;
using loop::Value;

constexpr int kDeepestPutOff = 4;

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

Writer::Writer(const flow::Script& script, const loop::Machine& machine,
               int64_t cycles_to_first_poll)
    : b_(machine, "driver"),
      script_(script),
      registers_(script.places.size()),
      cycles_left_(b_.variable(b_.int64(cycles_to_first_poll))) {}

void Writer::fail_if(Value condition) {
  b_.if_rarely(condition, [&] { b_.leave(b_.int64(kFailed)); });
}

void Writer::spend(Value cycles) {
  if (const std::optional<int64_t> known = cycles.as_int()) return spend(*known);
  cycles_left_.set(cycles_left_.get() - cycles);
}

void Writer::pay() {
  if (unpaid_cycles_ > 0) cycles_left_.set(cycles_left_.get() - std::exchange(unpaid_cycles_, 0));
}

void Writer::poll(const std::function<void(Value)>& then) {
  b_.if_rarely(cycles_left_.get() < 0, [&] {
    cycles_left_.set(next_poll());
    then(cycles_left_.get() < 0);
  });
}

bool Writer::has(NodeId id) const {
  const Register& own = registers_[index(id)];
  return own.value || own.kept || own.depth > 0 || outline().graph().op(id) == graph::Op::Constant;
}

Value Writer::scalar(NodeId id) {
  const graph::Graph& graph = outline().graph();
  if (graph.op(id) == graph::Op::Constant) return b_.constant(graph.constant(id));
  const auto& [value, kept, depth] = registers_[index(id)];
  if (depth > 0)
    return graph.op(id) == graph::Op::SizeValue ? size(graph.size_value(id)) : apply(id);
  return value ? value : kept.value().get();
}

Value Writer::apply(NodeId id) {
  std::vector<Value> operands;
  for (const NodeId operand : outline().operands(id)) operands.push_back(scalar(operand));
  return loop::apply(outline().graph().op(id), outline().graph().dtype(id), operands);
}

bool Writer::put_off(NodeId id) {
  const graph::Graph& graph = outline().graph();
  const graph::Op op = graph.op(id);
  const bool is_logic = op == graph::Op::And || op == graph::Op::Or || op == graph::Op::Not;
  const bool is_condition =
      graph.dtype(id) == DType::Bool && (is_logic || graph::info(op).kind == graph::Kind::Compare);
  // A counter's next value is often needed only on the way out.
  const bool is_step =
      op == graph::Op::SizeValue && outline().binds(id).size() == 1 &&
      are_constant(graph.size_value(id) - graph.size_value(outline().binds(id)[0]), 0);
  if (registers_[index(id)].kept || (!is_condition && !is_step)) return false;
  int depth = 1;
  for (const NodeId operand : outline().operands(id)) {
    depth = std::max(depth, registers_[index(operand)].depth + 1);
  }
  if (depth > kDeepestPutOff) return false;
  define(id, {});
  registers_[index(id)].depth = depth;
  return true;
}

void Writer::define(NodeId id, Value value) {
  Register& own = registers_[index(id)];
  defined_.back().emplace_back(id, std::exchange(own.value, value));
  if (own.kept) own.kept->set(value);
}

void Writer::close_scope() {
  for (const auto& [id, before] : defined_.back() | std::views::reverse) {
    registers_[index(id)].value = before;
    registers_[index(id)].depth = 0;
  }
  defined_.pop_back();
}

Value Writer::evaluate(Size size, DType dtype) {
  Known known;
  return evaluate(size, dtype, known);
}

Value Writer::evaluate(Size size, DType dtype, Known& known) {
  if (size.is_constant()) return b_.constant(dtype, size.bits());
  Value& value = known[size.bits()];
  if (value) return value;
  if (size.is_known_at_entry()) return value = cast(entry_size(size), dtype);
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

}  // namespace dy2st::kernels::driver
