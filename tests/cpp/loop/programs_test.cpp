// Random programs, with nested control flow and more live values than registers, against an
// interpreter. This is the register allocator's test.
#include <algorithm>
#include <numeric>
#include <optional>

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

using Lanes = std::vector<Scalar>;

// Values and variables are named by their position in a table of types.
struct Statement {
  enum Kind {
    Input,
    Constant,
    Apply,
    Cast,
    Fma,
    Where,
    Sum,
    Gather,
    Reverse,
    Get,
    Set,
    Store,
    Call,
    For,
    While,
    If,
    Rarely
  };
  Kind kind;
  int result = 0, a = 0, b = 0, c = 0;
  Op op = Op::Add;
  std::vector<Statement> body, otherwise;
};

constexpr int kInputs = 64, kOutputs = 16;

int64_t scramble(int64_t a, int64_t b) {
  // Overwrites registers that a C function may, as any might.
  asm volatile("vzeroall; xor %%ecx, %%ecx; xor %%r8d, %%r8d; xor %%r11d, %%r11d" ::
                   : "rcx", "r8", "r11");
  return static_cast<int64_t>(static_cast<uint64_t>(a) * 31 - b);
}

class Program {
 public:
  Program(int lanes, uint64_t seed) : lanes_(lanes), random_(seed) {
    for (const DType dtype : kDTypes) {
      for (const int count : {1, lanes})
        add(statements, {Statement::Input, 0, pick(kInputs - lanes)}, {dtype, count});
    }
    for (int i = pick(40) + 1; i > 0; --i) {
      const int initial = any_value();
      variables.push_back(static_cast<int>(types.size()));
      types.push_back(types[initial]);
      statements.push_back({Statement::Set, variables.back(), initial});
    }
    fill(statements, 0);
  }

  std::vector<Type> types;
  std::vector<int> variables;
  std::vector<Statement> statements;

 private:
  int pick(size_t count) { return static_cast<int>(random_() % count); }
  int any_value() {
    return visible_[visible_.size() - 1 - pick(pick(2) != 0 ? visible_.size() : 6)];
  }
  int value_of(Type type) {
    while (true) {
      if (const int id = any_value(); types[id] == type) return id;
    }
  }
  int fresh(Type type) {
    visible_.push_back(static_cast<int>(types.size()));
    types.push_back(type);
    return visible_.back();
  }
  int add(std::vector<Statement>& block, Statement statement, Type type) {
    statement.result = fresh(type);
    return block.emplace_back(std::move(statement)).result;
  }

  void add_operation(std::vector<Statement>& block, int a) {
    constexpr Op kOps[] = {Op::Add, Op::Add,   Op::Sub, Op::Mul, Op::Div, Op::Min,
                           Op::Max, Op::Xor,   Op::And, Op::Or,  Op::Not, Op::Neg,
                           Op::Abs, Op::Floor, Op::Lt,  Op::Le,  Op::Ne};
    const Type type = types[a];
    const Op op = kOps[pick(std::size(kOps))];
    if ((graph::info(op).accepts >> static_cast<int>(type.dtype) & 1) == 0) return;
    const bool compares = graph::info(op).kind == graph::Kind::Compare;
    add(block, {Statement::Apply, 0, a, value_of(pick(4) == 0 ? Type(type.dtype) : type), 0, op},
        compares ? type.with(DType::Bool) : type);
  }

  void add_control(std::vector<Statement>& block, int depth) {
    Statement control{static_cast<Statement::Kind>(Statement::For + pick(4))};
    control.a = value_of(control.kind < Statement::If ? DType::Int64 : DType::Bool);
    const size_t outer = visible_.size();
    if (control.kind < Statement::If) control.result = fresh(DType::Int64);
    fill(control.body, depth + 1);
    visible_.resize(outer);
    if (control.kind == Statement::If && pick(2) == 0) fill(control.otherwise, depth + 1);
    visible_.resize(outer);
    block.push_back(std::move(control));
  }

  void fill(std::vector<Statement>& block, int depth) {
    for (int left = pick(depth == 0 ? 120 : 60) + 1; left > 0; --left) {
      const int a = any_value(), variable = variables[pick(variables.size())], roll = pick(100);
      const Type type = types[a];
      if (roll < 30) {
        add_operation(block, a);
      } else if (roll < 36) {
        add(block, {Statement::Input, 0, pick(kInputs - lanes_)}, type);
      } else if (roll < 40) {
        add(block, {Statement::Constant, 0, pick(9) - 4}, type);
      } else if (roll < 46) {
        add(block, {Statement::Cast, 0, a}, type.with(kDTypes[pick(5)]));
      } else if (roll < 52 && is_float(type.dtype)) {
        add(block, {Statement::Fma, 0, a, value_of(type), value_of(type)}, type);
      } else if (roll < 56) {
        add(block, {Statement::Where, 0, value_of(type.with(DType::Bool)), a, value_of(type)},
            type);
      } else if (roll < 58 && is_integer(type.dtype)) {
        add(block, {Statement::Sum, 0, a}, type.dtype);
      } else if (roll < 60 && is_integer(type.dtype)) {
        add(block, {Statement::Gather, 0, a, value_of(type.with(DType::Bool))},
            type.with(DType::Int32));
      } else if (roll < 62) {
        add(block, {Statement::Reverse, 0, a}, type);
      } else if (roll < 74) {
        add(block, {Statement::Get, 0, variable}, types[variable]);
      } else if (roll < 88) {
        block.push_back({Statement::Set, variable, value_of(types[variable])});
      } else if (roll < 94) {
        block.push_back({Statement::Store, pick(kOutputs), a});
      } else if (roll < 95) {
        add(block, {Statement::Call, 0, value_of(DType::Int64), value_of(DType::Int64)},
            DType::Int64);
      } else if (depth < 3) {
        add_control(block, depth);
      }
    }
  }

  int lanes_;
  std::mt19937_64 random_;
  std::vector<int> visible_;
};

// Inputs are small Int32s. A store folds its value into a row of Int64 checksums, so that a wrong
// value is not hidden by a later one.
class Interpreter {
 public:
  Interpreter(const Program& program, const Array& in, int lanes)
      : sums(kOutputs * lanes),
        program_(program),
        in_(in),
        lanes_(lanes),
        values_(program.types.size()) {
    execute(program.statements);
    for (const int variable : program.variables) store(0, variable);
  }

  std::vector<uint64_t> sums;

 private:
  Scalar at(int id, int lane) const { return values_[id][lane % values_[id].size()]; }

  void store(int row, int id) {
    for (int i = 0; i < lanes_; ++i) {
      uint64_t& sum = sums[row * lanes_ + i];
      sum = sum * 3 + graph::convert(at(id, i), DType::Int64).bits;
    }
  }

  Scalar compute(const Statement& s, DType dtype, int i) const {
    switch (s.kind) {
      case Statement::Input: return graph::convert(in_[s.a + i], dtype);
      case Statement::Constant: return Scalar::of_int(dtype, s.a);
      case Statement::Apply: return graph::evaluate(s.op, at(s.a, i), at(s.b, i));
      case Statement::Cast: return graph::convert(at(s.a, i), dtype);
      case Statement::Where: return at(at(s.a, i).bits != 0 ? s.b : s.c, i);
      case Statement::Gather:
        return at(s.b, i).bits != 0 ? in_[at(s.a, i).bits & 31] : Scalar{dtype, 0};
      case Statement::Reverse: return at(s.a, lanes_ - 1 - i);
      case Statement::Call: return {dtype, scramble(at(s.a, 0).bits, at(s.b, 0).bits)};
      case Statement::Fma: {
        const double a = at(s.a, i).as_float(), b = at(s.b, i).as_float(),
                     c = at(s.c, i).as_float();
        return Scalar::of_float(dtype,
                                dtype == DType::Float32 ? std::fmaf(a, b, c) : std::fma(a, b, c));
      }
      case Statement::Sum: {
        uint64_t sum = 0;
        for (const Scalar x : values_[s.a]) sum += x.bits;
        return Scalar::of_int(dtype, static_cast<int64_t>(sum));
      }
      default: return at(s.a, i);
    }
  }

  void execute(const std::vector<Statement>& block) {
    for (const Statement& s : block) {
      if (s.kind == Statement::Store) {
        store(s.result, s.a);
      } else if (s.kind >= Statement::If) {
        execute(at(s.a, 0).bits != 0 ? s.body : s.otherwise);
      } else if (s.kind >= Statement::For) {
        for (int64_t i = 0; i < (at(s.a, 0).bits & 3); ++i) {
          values_[s.result] = {{DType::Int64, i}};
          execute(s.body);
        }
      } else {
        const Type type = program_.types[s.result];
        Lanes result(type.lanes);
        for (int i = 0; i < type.lanes; ++i) result[i] = compute(s, type.dtype, i);
        values_[s.result] = result;
      }
    }
  }

  const Program& program_;
  const Array& in_;
  int lanes_;
  std::vector<Lanes> values_;
};

class Translator {
 public:
  Translator(const Program& program, Builder& b, int lanes)
      : program_(program),
        b_(b),
        lanes_(lanes),
        values_(program.types.size()),
        variables_(values_.size()) {
    translate(program.statements);
    for (const int variable : program.variables) store(0, variables_[variable]->get());
  }

 private:
  void store(int row, Value value) {
    const Address address{b_.parameter(1), row * lanes_};
    b_.store(address, b_.load({DType::Int64, lanes_}, address) * 3 + cast(value, DType::Int64));
  }

  Value compute(const Statement& s) {
    const Type type = program_.types[s.result];
    if (s.kind == Statement::Constant) return b_.constant(type, s.a);
    if (s.kind == Statement::Input) {
      return cast(b_.load(type.with(DType::Int32), {b_.parameter(0), s.a, s.a % 2 == 0}),
                  type.dtype);
    }
    const Value a = values_[s.a], b = values_[s.b], c = values_[s.c];
    switch (s.kind) {
      case Statement::Apply:
        return graph::info(s.op).arity == 1 ? apply(s.op, {a}) : apply(s.op, {a, b});
      case Statement::Cast: return cast(a, type.dtype);
      case Statement::Fma: return fma(a, b, c);
      case Statement::Where: return select(a, b, c);
      case Statement::Sum: return reduce(Op::Add, a);
      case Statement::Gather: return b_.gather(DType::Int32, {b_.parameter(0), a & 31}, b);
      case Statement::Reverse: {
        std::vector<int> picks(type.lanes);
        std::iota(picks.rbegin(), picks.rend(), 0);
        return loop::shuffle(a, a, picks);
      }
      case Statement::Call: return b_.call(reinterpret_cast<const void*>(&scramble), {a, b});
      default: return variables_[s.a]->get();
    }
  }

  void translate_control(const Statement& s) {
    const Value a = values_[s.a];
    const auto body = [&] { translate(s.body); };
    const auto trip = [&](Value i) {
      values_[s.result] = i;
      body();
    };
    if (s.kind == Statement::For) return b_.for_range(0, a & 3, 1, trip);
    if (s.kind == Statement::Rarely) return b_.if_rarely(a, body);
    if (s.kind == Statement::If) {
      return s.otherwise.empty() ? b_.if_then(a, body)
                                 : b_.if_then(a, body, [&] { translate(s.otherwise); });
    }
    const Variable counter = b_.variable(b_.int64(0));
    b_.while_loop([&] { return counter.get() < (a & 3); },
                  [&] {
                    trip(counter.get());
                    counter.set(counter.get() + 1);
                  });
  }

  void translate(const std::vector<Statement>& block) {
    for (const Statement& s : block) {
      if (s.kind >= Statement::For) {
        translate_control(s);
      } else if (s.kind == Statement::Store) {
        store(s.result, values_[s.a]);
      } else if (s.kind != Statement::Set) {
        values_[s.result] = compute(s);
      } else if (variables_[s.result]) {
        variables_[s.result]->set(values_[s.a]);
      } else {
        variables_[s.result] = b_.variable(values_[s.a]);
      }
    }
  }

  const Program& program_;
  Builder& b_;
  int lanes_;
  std::vector<Value> values_;
  std::vector<std::optional<Variable>> variables_;
};

TEST(LoopPrograms, RandomProgramsMatchAnInterpreter) {
  int spills = 0;
  for (const Width& width : widths()) {
    for (uint64_t seed = 0; seed < 150; ++seed) {
      const Program program(width.lanes, seed);
      std::mt19937_64 random(seed);
      Array in(DType::Int32, kInputs);
      for (int i = 0; i < kInputs; ++i) in.set(i, Scalar::of_int(DType::Int32, random() % 16 - 5));
      Builder b(width.machine);
      const Translator translator(program, b, width.lanes);
      const x86::Code code = x86::generate(b.finish());
      std::vector<uint64_t> sums(kOutputs * width.lanes);
      code.as<void(void*, void*)>()(in.data(), sums.data());
      ASSERT_EQ(sums, Interpreter(program, in, width.lanes).sums)
          << "seed " << seed << ", " << width;
      spills += code.overhead().spills;
    }
  }
  EXPECT_TRUE(spills > 0 || widths().empty());
}

}  // namespace
}  // namespace dy2st::kernels::loop
