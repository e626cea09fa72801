// Writes a function of the loop IR. C++ that runs against a Builder is the kernel's text:
//
//   Builder b(x86::machine(isa), "double");
//   const Value in = b.parameter(0), out = b.parameter(1);
//   const Type floats{DType::Float32, b.lanes(DType::Float32)};
//   b.for_range(0, b.parameter(2), floats.lanes, [&](Value i) {
//     b.store({out, i}, b.load(floats, {in, i}) * 2.0);
//   });
//   const x86::Code code = x86::generate(b.finish());
//
// Lanes. A value has one lane, or a power of two that is at least lanes(Float64). One that is wider
// than a register is split over several, so a kernel picks one lane count for all its dtypes:
// lanes(Float32) keeps float32 work at full width beside an int64 or bool mask, and twice that
// unrolls it. A scalar operand beside a vector one is broadcast. Dtypes never promote.
//
// Narrow dtypes. Their values are held as widened(dtype). They can be loaded, stored, selected,
// moved between lanes and cast, and take no arithmetic.
//
// What comes free. Constants fold, equal pure values are one value, unused ones are dropped, and
// pure values move out of the loops that they do not depend on (but never out of a branch).
// Otherwise instructions keep their order, so emit each near its use. Float arithmetic is never
// reassociated or contracted: ask for fma().
//
// Scope. A value may be used until the body that it was made in ends. Variables carry values out
// of a body, and around a loop. Misuse throws graph::InternalError.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "graph/graph.h"
#include "kernels/loop/ir.h"

namespace dy2st::kernels::loop {

class Builder;
class Emitter;

// An immutable value. A default-constructed one stands for "none".
class Value {
 public:
  Value() = default;
  Value(Emitter* emitter, Id id) : emitter_(emitter), id_(id) {}

  explicit operator bool() const { return id_ != kNone; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  std::optional<int64_t> as_int() const;  // If every lane is this integer or Bool constant.
  Builder& builder() const;

  Emitter& emitter() const { return *emitter_; }
  Id id() const { return id_; }

  // Between a narrow dtype and its widened one, for free. The number must be one that both have.
  Value held() const { return {emitter_, id_}; }
  Value named(DType dtype) const;

 private:
  Emitter* emitter_ = nullptr;
  Id id_ = kNone;
  std::optional<DType> narrow_;
};

// A value, or a C++ number, which becomes a constant of the dtype that its place calls for.
struct Operand {
  Operand(Value value) : value(value) {}
  Operand(double number) : number(number), is_real(true) {}
  template <std::integral Integer>
  Operand(Integer integer) : integer(static_cast<int64_t>(integer)) {}

  Value value;
  double number = 0;
  int64_t integer = 0;
  bool is_real = false;
};

// Element `index` of the array at `base`, whose dtype is the access's own. Write the index as one
// sum of multiples: its constant becomes a displacement, and its invariant terms leave the loop.
struct Address {
  Value base;
  Operand index = 0;  // An integer scalar; for gather() and scatter(), a vector of either width.

  // The function never writes here, and the address is valid even if the loops around the load
  // run no trips. Such loads are shared and leave loops as pure values do.
  bool read_only = false;
};

// A mutable value of one type, which lives in a register while one can be spared.
class Variable {
 public:
  Variable() = default;
  Value get() const;
  void set(Operand value) const;

 private:
  friend class Builder;
  explicit Variable(Value handle) : handle_(handle) {}
  Value handle_;
};

class Builder {
 public:
  using Body = std::function<void()>;

  explicit Builder(const Machine& machine, std::string name = "kernel");
  Builder(const Builder&) = delete;
  ~Builder();

  const Machine& machine() const;
  int lanes(DType dtype) const { return machine().lanes(dtype); }

  // One of the C function's first six arguments, each a pointer or an int64_t.
  Value parameter(int position);
  Value constant(Type type, Operand number);
  Value constant(graph::Scalar scalar, int lanes = 1);
  Value int64(int64_t number) { return constant(DType::Int64, number); }
  Value literal(DType dtype, std::span<const graph::Scalar> lanes);
  Value iota(Type type);                        // 0, 1, 2, ...
  Value first_lanes(Operand count, int lanes);  // A mask; any count, even negative, will do.
  Value table(std::span<const int64_t> words);  // The address of a constant array.
  Value stack_buffer(int64_t bytes);            // Aligned to 64 bytes. Keep it to some kilobytes.
  Variable variable(Value initial);

  // No alignment is needed. `mask` is a Bool of the same lanes, or a Bool scalar: memory under its
  // false lanes is not touched, and loads as zero. A constant mask of all true costs nothing.
  // But an element under 4 bytes may be read with the rest of its aligned word.
  // broadcast() of a scalar load is one instruction, or an operand of its only user.
  Value load(Type type, const Address& address, Value mask = {});
  Value gather(DType dtype, const Address& address, Value mask = {});
  Value load_strided(Type type, const Address& address, int64_t stride, Value mask = {});
  void store(const Address& address, Value value, Value mask = {});
  void scatter(const Address& address, Value value, Value mask = {});
  void store_strided(const Address& address, int64_t stride, Value value, Value mask = {});
  void prefetch(DType dtype, const Address& address);  // Into every cache level; never faults.

  // Has a value computed even if nothing uses it, for the float flags that this raises.
  void keep(Value value);

  // Calls a C function of up to four pointer or int64_t arguments, which must not throw.
  // The result is its int64_t or pointer, if it returns one.
  Value call(const void* function, std::initializer_list<Value> arguments);

  // for (int64_t i = begin; i < end; i += step) body(i), with step > 0. `body` is called at most
  // once, and constant bounds that give one trip or none leave no loop.
  void for_range(Operand begin, Operand end, int64_t step, const std::function<void(Value)>& body);
  void while_loop(const std::function<Value()>& condition, const Body& body);

  // Conditions are Bool scalars. A constant one calls only the body that it picks.
  void if_then(Value condition, const Body& then, const Body& otherwise = nullptr);
  void if_rarely(Value condition, const Body& then);  // Costs the other path one untaken jump.

  void leave(Value result);  // Returns at once, as the last thing in a branch.

  // `result` is an integer or Bool scalar, returned as an int64_t. The builder is spent after this.
  Function finish(Value result = {});

 private:
  std::unique_ptr<Emitter> emitter_;
};

// The address of an element, as a pointer.
Value pointer_to(DType dtype, const Address& address);

// Any Pointwise or Compare op of graph/ops.def, exactly as it is defined there. `dtype` is the
// result's, which only Cast and Bitcast need.
Value apply(graph::Op op, DType dtype, std::span<const Value> operands);
Value apply(graph::Op op, std::initializer_list<Value> operands);

// The same ops by name. At least one operand must be a Value.
Value cast(Value x, DType dtype);
Value operator-(Value x);
Value operator~(Value x);
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator%(Operand a, Operand b);  // Of integers: a - a / b * b.
Value operator&(Operand a, Operand b);  // These three also act on the bits of floats.
Value operator|(Operand a, Operand b);
Value operator^(Operand a, Operand b);
Value operator==(Operand a, Operand b);
Value operator!=(Operand a, Operand b);
Value operator<(Operand a, Operand b);
Value operator<=(Operand a, Operand b);
Value operator>(Operand a, Operand b);
Value operator>=(Operand a, Operand b);
Value below(Operand a, Operand b);  // 0 <= a < b, for integer scalars with b >= 0.
Value select(Value condition, Operand a, Operand b);
Value min(Operand a, Operand b);
Value max(Operand a, Operand b);
Value abs(Value x);
Value sqrt(Value x);
Value round(Value x, Rounding rounding = Rounding::Even);

// a < b ? a : b, and a > b ? a : b. One instruction, where min() and max() of floats take three.
Value lesser(Operand a, Operand b);
Value greater(Operand a, Operand b);

Value fma(Operand a, Operand b, Operand c);  // a * b + c, rounded once. Negations are free.
Value bitcast(Value x, DType dtype);
Value shift_left(Operand x, Operand bits);    // `bits` is below the dtype's width.
Value shift_right(Operand x, Operand bits);   // Fills with zeros.
Value shift_signed(Operand x, Operand bits);  // Right, filling with the sign.

}  // namespace dy2st::kernels::loop
