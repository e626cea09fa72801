// The leaves, variables and control flow of builder.h.
#include "kernels/loop/builder.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/loop/emitter.h"
#include "kernels/loop/lanes.h"

namespace dy2st::kernels::loop {
namespace {

constexpr int kParameters = 6;

int64_t bits_of(graph::Scalar scalar) {
  return is_float(scalar.dtype) ? float_to_bits(widened(scalar.dtype), scalar.as_float())
                                : scalar.as_int();
}

Value as_int64(Emitter& emitter, const Operand& operand) {
  if (!operand.value) return coerce(emitter, operand, DType::Int64);
  require(!is_float(operand.value.dtype()) && operand.value.lanes() == 1,
          "an integer scalar is needed");
  return cast(operand.value, DType::Int64);
}

Node branch(Opcode op, Value condition, bool is_rare = false) {
  require(condition.type() == DType::Bool, "a branch needs a Bool scalar");
  return {op, {}, {condition.id(), kNone, kNone, kNone}, is_rare};
}

// A wide variable is the Concat of one for each half.
Value declare(Emitter& emitter, Type type) {
  if (emitter.fits(type)) return emitter.append({Opcode::Variable, type.held()}).named(type.dtype);
  const Type part{type.dtype, type.lanes / 2};
  const Value low = declare(emitter, part);
  return concat(low, declare(emitter, part));
}

}  // namespace

Type Value::type() const {
  require(id_ != kNone, "a value is missing");
  const Type type = emitter_->node(id_).type;
  return narrow_ ? type.with(*narrow_) : type;
}

Value Value::named(DType dtype) const {
  Value result = held();
  if (is_narrow(dtype)) result.narrow_ = dtype;
  return result;
}

Builder& Value::builder() const { return emitter_->builder(); }

std::optional<int64_t> Value::as_int() const {
  const Node node = node_of(*this);
  if (node.op != Opcode::Constant || is_float(node.type.dtype)) return std::nullopt;
  return node.imm;
}

Value Variable::get() const {
  if (node_of(handle_).op == Opcode::Variable) {
    return handle_.emitter().get(handle_.id()).named(handle_.dtype());
  }
  const Value low = Variable(half(handle_, 0)).get();
  return concat(low, Variable(half(handle_, 1)).get());
}

void Variable::set(Operand value) const {
  const Value content = coerce(handle_.emitter(), value, handle_.type());
  if (node_of(handle_).op == Opcode::Variable) {
    handle_.emitter().set(handle_.id(), content.id());
    return;
  }
  for (int which = 0; which < 2; ++which) Variable(half(handle_, which)).set(half(content, which));
}

Builder::Builder(const Machine& machine, std::string name)
    : emitter_(std::make_unique<Emitter>(*this, machine, std::move(name))) {}

Builder::~Builder() = default;

const Machine& Builder::machine() const { return emitter_->machine(); }

Value Builder::parameter(int position) {
  require(position >= 0 && position < kParameters, "there is no such parameter");
  return emitter_->share({.op = Opcode::Parameter, .imm = position});
}

Value Builder::constant(Type type, Operand number) { return coerce(*emitter_, number, type); }

Value Builder::constant(graph::Scalar scalar, int lanes) {
  return emitter_->constant({scalar.dtype, lanes}, bits_of(scalar));
}

Value Builder::literal(DType dtype, std::span<const graph::Scalar> lanes) {
  std::vector<int64_t> bits(lanes.size());
  std::ranges::transform(lanes, bits.begin(), bits_of);
  return emitter_->literal({dtype, static_cast<int>(lanes.size())}, std::move(bits));
}

Value Builder::iota(Type type) {
  std::vector<int64_t> positions(type.lanes);
  std::iota(positions.begin(), positions.end(), 0);
  return cast(emitter_->literal(type.with(DType::Int32), std::move(positions)), type.dtype);
}

Value Builder::first_lanes(Operand count, int lanes) {
  const Value wide_count = as_int64(*emitter_, count);
  if (emitter_->fits({DType::Int64, lanes})) return iota({DType::Int64, lanes}) < wide_count;
  return iota({DType::Int32, lanes}) < cast(greater(lesser(wide_count, lanes), 0), DType::Int32);
}

Value Builder::table(std::span<const int64_t> words) {
  return emitter_->share(
      {.op = Opcode::Table, .imm = emitter_->intern({words.begin(), words.end()})});
}

Value Builder::stack_buffer(int64_t bytes) { return emitter_->reserve_stack(bytes); }

Variable Builder::variable(Value initial) {
  const Variable variable(declare(*emitter_, initial.type()));
  variable.set(initial);
  return variable;
}

void Builder::keep(Value value) {
  if (emitter_->fits(value.type())) {
    emitter_->append({Opcode::Keep, {}, {value.id(), kNone, kNone, kNone}});
    return;
  }
  for (int which = 0; which < 2; ++which) keep(half(value, which));
}

Value Builder::call(const void* function, std::initializer_list<Value> arguments) {
  Node node{.op = Opcode::Call, .imm = reinterpret_cast<int64_t>(function)};
  require(arguments.size() <= node.in.size(), "a call has too many arguments");
  std::ranges::transform(arguments, node.in.begin(),
                         [&](Value argument) { return as_int64(*emitter_, argument).id(); });
  return emitter_->append(node);
}

void Builder::for_range(Operand begin, Operand end, int64_t step,
                        const std::function<void(Value)>& body) {
  require(step > 0 && step <= INT32_MAX, "a loop's step is out of range");
  const Value first = as_int64(*emitter_, begin), limit = as_int64(*emitter_, end);
  if (const std::optional<int64_t> length = (limit - first).as_int(); length && *length <= step) {
    if (*length > 0) body(first);
    return;
  }
  body(emitter_->open({Opcode::For, {}, {first.id(), limit.id(), kNone, kNone}, step}));
  emitter_->close();
}

void Builder::while_loop(const std::function<Value()>& condition, const Body& body) {
  emitter_->open({Opcode::Loop});
  emitter_->divide(branch(Opcode::Break, condition()));
  body();
  emitter_->close();
}

void Builder::if_then(Value condition, const Body& then, const Body& otherwise) {
  if (const std::optional<int64_t> known = condition.as_int()) {
    if (const Body& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  emitter_->open(branch(Opcode::If, condition));
  then();
  if (otherwise) {
    emitter_->divide({Opcode::Else});
    otherwise();
  }
  emitter_->close();
}

void Builder::if_rarely(Value condition, const Body& then) {
  if (condition.as_int()) return if_then(condition, then);
  emitter_->open(branch(Opcode::If, condition, true));
  then();
  emitter_->close();
}

void Builder::leave(Value result) {
  emitter_->append({Opcode::Return, {}, {as_int64(*emitter_, result).id(), kNone, kNone, kNone}});
}

Function Builder::finish(Value result) {
  return emitter_->finish(result ? as_int64(*emitter_, result).id() : kNone);
}

}  // namespace dy2st::kernels::loop
