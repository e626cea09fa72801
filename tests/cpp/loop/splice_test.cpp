#include "kernels/loop/splice.h"

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

// Adds the first `count` floats of words[0] to those of words[1], by way of its stack.
Function add_arrays(const Machine& machine) {
  Builder b(machine);
  const auto word = [&](int i) { return b.load(DType::Int64, {b.parameter(0), i, true}); };
  const Type floats{DType::Float32, b.lanes(DType::Float32)};
  const Value count = b.parameter(1), held = b.stack_buffer(floats.bytes());
  b.for_range(0, count, floats.lanes, [&](Value i) {
    const Value mask = b.first_lanes(count - i, floats.lanes);
    b.store({held}, b.load(floats, {word(0), i, true}, mask));
    b.store({word(1), i}, b.load(floats, {held}) + b.load(floats, {word(1), i}, mask), mask);
  });
  return b.finish();
}

TEST(Splice, ABodyReadsItsInputsAgainAtEachTripUntilTheLoopIsLeft) {
  for (const Machine& machine : machines()) {
    const Function add = add_arrays(machine);
    Builder b(machine);
    const Value x = b.parameter(0), y = x + 11 * sizeof(float), count = b.parameter(1);
    b.for_range(0, 100, 1, [&](Value trip) {
      splice(b, add, std::vector<Argument>{{{}, {x, y}}, {count}});
      splice(b, add, std::vector<Argument>{{{}, {y, x}}, {count}});
      b.if_rarely(b.load(DType::Float32, {x, 10}) > 50.0, [&] { b.leave(trip); });
    });
    const x86::Code code = x86::generate(b.finish(b.int64(-1)));

    std::vector<float> values(22, 1);
    EXPECT_EQ(code.as<int64_t(float*, int64_t)>()(values.data(), 11), 3);
    EXPECT_EQ(std::vector(values.begin() + 9, values.begin() + 13),
              (std::vector<float>{55, 55, 34, 34}));
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
