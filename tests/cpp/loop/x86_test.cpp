// The quality of the x86 back end's register allocation, and the life of its code pages.
#include <fstream>
#include <sstream>

#include "kernels/loop/math.h"
#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

void expect_no_overhead(const x86::Code& code) {
  EXPECT_EQ(code.overhead().moves, 0);
  EXPECT_EQ(code.overhead().spills, 0);
  EXPECT_EQ(code.overhead().reloads, 0);
}

// c[rows, vectors * lanes] = a[rows, depth] @ b[depth, vectors * lanes], for each of some tiles.
x86::Code compile_product(const Machine& machine, int rows, int vectors, int depth) {
  Builder b(machine);
  const Type type{DType::Float32, vectors * machine.lanes(DType::Float32)};
  b.for_range(0, b.parameter(3), 1, [&](Value tile) {
    std::vector<Variable> sums(rows);
    for (Variable& sum : sums) sum = b.variable(b.constant(type, 0));
    b.for_range(0, depth, 2, [&](Value pair) {
      for (const Value k : {pair, pair + 1}) {
        const Value right = b.load(type, {b.parameter(1), k * type.lanes});
        for (int r = 0; r < rows; ++r) {
          const Value left =
              b.load(DType::Float32, {b.parameter(0), (tile * rows + r) * depth + k});
          sums[r].set(fma(left, right, sums[r].get()));
        }
      }
    });
    for (int r = 0; r < rows; ++r)
      b.store({b.parameter(2), (tile * rows + r) * type.lanes}, sums[r].get());
  });
  return x86::generate(b.finish());
}

TEST(X86, AccumulatorsStayInTheirRegisters) {
  constexpr int kDepth = 10, kTiles = 2;
  std::mt19937_64 random(5);
  for (const Machine& machine : machines()) {
    for (const int vectors : {1, 2, 4}) {
      const int accumulators = machine.vector_registers - (vectors == 4 ? 8 : 4);
      const int rows = accumulators / vectors, columns = vectors * machine.lanes(DType::Float32);
      SCOPED_TRACE(testing::Message() << rows << " by " << columns);
      const x86::Code code = compile_product(machine, rows, vectors, kDepth);
      expect_no_overhead(code);

      const Array a(DType::Float32,
                    random_elements(DType::Float32, kTiles * rows * kDepth, random));
      const Array b(DType::Float32, random_elements(DType::Float32, kDepth * columns, random));
      const Array c(DType::Float32, kTiles * rows * columns);
      code.as<void(void*, void*, void*, int64_t)>()(a.data(), b.data(), c.data(), kTiles);
      for (int i = 0; i < c.size(); ++i) {
        int64_t sum = 0;
        for (int k = 0; k < kDepth; ++k)
          sum += a[i / columns * kDepth + k].as_int() * b[k * columns + i % columns].as_int();
        ASSERT_EQ(c[i].as_int(), sum) << i;
      }
    }
  }
}

TEST(X86, ConstantsOfALongFormulaCauseNoSpills) {
  for (const Machine& machine : machines()) {
    const x86::Code code =
        compile_map({machine, machine.lanes(DType::Float32)}, [](Builder&, const Load& load) {
          const Value x = load(DType::Float32, 0), y = load(DType::Float32, 1);
          return x * erf(y) + exp(x) * tanh(y) + expm1(x + y);
        });
    EXPECT_EQ(code.overhead().spills, 0);
    EXPECT_EQ(code.overhead().reloads, 0);
  }
}

// The assembler refuses operands that an instruction does not take, even where none can be run.
TEST(X86, NarrowWorkAssemblesForAvx512OnAnyProcessor) {
  for (const int lanes : {1, 8, 16}) {
    const auto body = [&](Builder& b, const Load& load) {
      for (const DType dtype : kNarrowDTypes) {
        const Value x = cast(load(dtype, 0), widened(dtype)), index = load(DType::Int32, 1);
        const Value narrowed = cast(select(x < 3, x + x, x), dtype);
        b.keep(narrowed);
        b.store({b.parameter(0)}, narrowed, index > 0);
        b.store({b.parameter(0)}, b.gather(dtype, {b.parameter(2), index}));
      }
      Value words = load(DType::Int32, 0);
      for (int op = 0; lanes == 16 && op <= static_cast<int>(PackedOp::MulHighPairs); ++op) {
        words = packed(static_cast<PackedOp>(op), words, load(DType::Int32, 1));
      }
      return words;
    };
    EXPECT_TRUE(compile_map({x86::machine(Isa::Avx512), lanes}, body));
  }
}

TEST(X86, CompilesAVeryLongChain) {
  constexpr int kLength = 100'000;
  for (const Machine& machine : machines()) {
    Builder b(machine);
    Value x = b.parameter(0);
    uint64_t expected = 7;
    for (int64_t i = 0; i < kLength; ++i) {
      x = (x * 3) ^ i;
      expected = (expected * 3) ^ i;
    }
    EXPECT_EQ(run(b, x, int64_t{7}), static_cast<int64_t>(expected));
  }
}

// As /proc/self/maps gives them, or nothing if the address is not mapped.
std::string permissions(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0, end = 0;
    char dash = 0;
    std::string flags;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> flags;
    if (begin <= address && address < end) return flags;
  }
  return "";
}

TEST(X86, CodeIsNotWritableAndGoesWithItsLastOwner) {
  for (const Machine& machine : machines()) {
    Builder b(machine);
    x86::Code code = x86::generate(b.finish(b.int64(42))), copy = code;
    const void* const entry = code.entry();
    code = {};
    EXPECT_EQ(permissions(entry), "r-xp");
    EXPECT_EQ(copy.as<int64_t()>()(), 42);
    copy = {};
    EXPECT_EQ(permissions(entry), "");
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
