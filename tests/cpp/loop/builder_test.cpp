// What the builder does to a function on its way in, seen through the printer.
#include "kernels/loop/math.h"
#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

constexpr Type kFloats{DType::Float32, 8};

TEST(LoopBuilder, SharesHoistsAndFoldsAddresses) {
  Builder b(x86::machine(Isa::Avx2), "scale_rows");
  const Value data = b.parameter(0), factor = b.parameter(1);
  b.for_range(0, b.parameter(2), 1, [&](Value row) {
    b.for_range(0, 64, 8, [&](Value column) {
      const Address address{data, row * 100 + column + (2 + 3 * b.int64(4))};
      const Value scale = sqrt(b.load(DType::Float32, {factor, row, true}));
      const Value x = b.load(kFloats, address);
      b.store(address, fma(-x, scale, x * 3) / 4 + x * 3);
    });
  });
  EXPECT_EQ(print(b.finish()), R"(scale_rows:
  %0: i64 = Parameter 0
  %1: i64 = Parameter 1
  %2: i64 = Parameter 2
  %8: i64 = For 0 %2 step 1
    %9: f32 = Load [%1 + %8 * 4]
    %10: f32 = Sqrt %9
    %11: i64 = Mul %8 400
    %12: i64 = Add %0 %11
    %13: f32x8 = Broadcast %10
    %14: i64 = For 0 64 step 8
      %15: f32x8 = Load [%12 + %14 * 4 + 56]
      %16: f32x8 = Mul %15 3
      %17: f32x8 = Fma %15 %13 %16 -product
      %18: f32x8 = Mul %17 0.25
      %19: f32x8 = Add %18 %16
      Store [%12 + %14 * 4 + 56] %19
    End
  End
  Return
)");
}

TEST(LoopBuilder, DropsWhatNothingNeeds) {
  Builder b(x86::machine(Isa::Avx2));
  const Variable unread = b.variable(b.int64(0));
  b.for_range(0, b.parameter(0), 1, [&](Value i) { unread.set(unread.get() + i); });
  sin(b.load(kFloats, {b.parameter(1)}));
  b.for_range(5, 5, 1, [&](Value i) { b.store({b.parameter(1)}, i); });
  b.if_then(b.int64(1) < 0, [&] { b.store({b.parameter(1)}, b.int64(0)); });
  EXPECT_EQ(print(b.finish(b.parameter(0) * 1 + 0)), R"(kernel:
  %0: i64 = Parameter 0
  Return %0
)");
}

TEST(LoopBuilder, KeepsFloatsWholeBesideAWideMask) {
  Builder b(x86::machine(Isa::Avx2));
  const Value keep = b.load(kFloats.with(DType::Int64), {b.parameter(0)}) != 0;
  b.store({b.parameter(1)}, select(keep, b.load(kFloats, {b.parameter(1)}), -1));
  EXPECT_EQ(print(b.finish()), R"(kernel:
  %0: i64 = Parameter 0
  %1: i64x4 = Load [%0]
  %2: i64x4 = Load [%0 + 32]
  %4: boolx4 = Compare %1 0 ne
  %5: boolx4 = Compare %2 0 ne
  %6: boolx8 = Concat %4 %5
  %7: i64 = Parameter 1
  %8: f32x8 = Load [%7]
  %10: f32x8 = Select %6 %8 -1
  Store [%7] %10
  Return
)");
}

TEST(LoopBuilder, UsesOnlyScalarsOnAMachineWithoutVectors) {
  Builder b({});
  const Value x = b.load({DType::Float32, b.lanes(DType::Float32)}, {b.parameter(0)});
  b.store({b.parameter(0)}, pow(erf(x), reduce(Op::Add, cos(x))));
  const Function function = b.finish();
  EXPECT_GT(function.nodes.size(), 100);
  for (const Node& node : function.nodes) EXPECT_EQ(node.type.lanes, 1);
}

TEST(LoopBuilder, RefusesMisuse) {
  Builder b(x86::machine(Isa::Avx2));
  const Value x = b.load(kFloats, {b.parameter(0)});
  Value escaped;
  b.if_then(b.parameter(1) > 0, [&] { escaped = x + 1; });
  EXPECT_THROW(escaped * x, graph::InternalError);
  EXPECT_THROW(x + b.parameter(1), graph::InternalError);
  EXPECT_THROW(x + concat(x, x), graph::InternalError);
  EXPECT_THROW(b.parameter(1) * 0.5, graph::InternalError);
  EXPECT_THROW(b.constant({DType::Float32, 2}, 0), graph::InternalError);
  EXPECT_THROW(b.if_then(x > 0, [] {}), graph::InternalError);
  EXPECT_THROW(b.parameter(6), graph::InternalError);
  EXPECT_THROW(apply(Op::Sum, {x}), graph::InternalError);
}

}  // namespace
}  // namespace dy2st::kernels::loop
