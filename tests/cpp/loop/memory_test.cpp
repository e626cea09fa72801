// Loads and stores. Every Array ends at a page that faults, so an overrun is a crash.
#include <algorithm>

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

void for_each_type(const std::function<void(const Machine&, Type, std::mt19937_64&)>& test) {
  std::mt19937_64 random(1);
  for (const Width& width : widths()) {
    const auto run_on = [&](DType dtype) {
      SCOPED_TRACE(testing::Message() << graph::name(dtype) << ", " << width);
      test(width.machine, {dtype, width.lanes}, random);
    };
    std::ranges::for_each(kDTypes, run_on);
    std::ranges::for_each(kNarrowDTypes, run_on);
  }
}

TEST(LoopMemory, TailsOfEveryLengthStopAtTheEnd) {
  for_each_type([](const Machine& machine, Type type, std::mt19937_64& random) {
    for (int64_t count = 0; count <= type.lanes; ++count) {
      for (const bool is_constant : {false, true}) {
        const Array in(type.dtype, random_elements(type.dtype, count, random));
        const Array out(type.dtype, count), padded(type.dtype, type.lanes);
        Builder b(machine);
        const Value mask = b.first_lanes(is_constant ? b.int64(count) : b.parameter(3), type.lanes);
        const Value x = b.load(type, {b.parameter(0)}, mask);
        b.store({b.parameter(1)}, x, mask);
        b.store({b.parameter(2)}, x);
        run(b, {}, in.data(), out.data(), padded.data(), count);
        for (int64_t i = 0; i < count; ++i) ASSERT_TRUE(same(out[i], in[i])) << count;
        for (int64_t i = 0; i < type.lanes; ++i) {
          ASSERT_TRUE(same(padded[i], i < count ? in[i] : Scalar::of_int(type.dtype, 0))) << count;
        }
      }
    }
  });
}

TEST(LoopMemory, FirstLanesTakesAnyCount) {
  for (const Width& width : widths()) {
    for (const int64_t count : {INT64_MIN, -(1L << 32) + 2, -1L, (1L << 32) + 1, INT64_MAX}) {
      Builder b(width.machine);
      const Value on =
          reduce(Op::Add, cast(b.first_lanes(b.parameter(0), width.lanes), DType::Int32));
      EXPECT_EQ(run(b, on, count), count < 0 ? 0 : width.lanes) << width;
    }
  }
}

TEST(LoopMemory, GathersAndScattersSkipMaskedLanes) {
  for_each_type([](const Machine& machine, Type type, std::mt19937_64& random) {
    for (const DType index_dtype : {DType::Int32, DType::Int64}) {
      for (const bool is_masked : {false, true}) {
        constexpr int kSize = 20, kMiddle = 10;
        const Array table(type.dtype, random_elements(type.dtype, kSize, random));
        Array index(index_dtype, type.lanes), expected(type.dtype, kSize);
        const Array gathered(type.dtype, type.lanes), scattered(type.dtype, kSize);
        const auto is_on = [&](int i) { return !is_masked || i % 3 != 1; };
        for (int i = 0; i < type.lanes; ++i) {
          index.set(i, Scalar::of_int(index_dtype, is_on(i) ? random() % kSize - kMiddle : kSize));
        }
        Builder b(machine);
        const Value at = b.load(type.with(index_dtype), {b.parameter(0)});
        const Value mask = is_masked ? at < kMiddle : Value();
        const auto middle = [&](int k) {
          return pointer_to(type.dtype, {b.parameter(k), kMiddle});
        };
        b.store({b.parameter(2)}, b.gather(type.dtype, {middle(1), at}, mask));
        b.scatter({middle(3), at}, cast(b.iota(type.with(DType::Int32)) & 5, type.dtype), mask);
        run(b, {}, index.data(), table.data(), gathered.data(), scattered.data());

        for (int i = 0; i < type.lanes; ++i) {
          const int64_t position = kMiddle + index[i].bits;
          ASSERT_TRUE(
              same(gathered[i], is_on(i) ? table[position] : Scalar::of_int(type.dtype, 0)));
          if (is_on(i)) expected.set(position, Scalar::of_int(type.dtype, i & 5));
        }
        for (int i = 0; i < kSize; ++i) ASSERT_TRUE(same(scattered[i], expected[i])) << i;
      }
    }
  });
}

TEST(LoopMemory, StridedAccessesWithTails) {
  for_each_type([](const Machine& machine, Type type, std::mt19937_64& random) {
    for (const int64_t stride : {-3, -1, 0, 1, 2, 7}) {
      for (const int64_t count : {int{type.lanes}, (type.lanes + 1) / 2}) {
        const int64_t size = (count - 1) * std::abs(stride) + 1, first = stride < 0 ? size - 1 : 0;
        const Array in(type.dtype, random_elements(type.dtype, size, random));
        const Array dense(type.dtype, type.lanes), out(type.dtype, size);
        Builder b(machine);
        const Value mask = count < type.lanes ? b.first_lanes(b.parameter(3), type.lanes) : Value();
        const Value x = b.load_strided(type, {b.parameter(0), first}, stride, mask);
        b.store({b.parameter(1)}, x);
        b.store_strided({b.parameter(2), first}, stride, x, mask);
        run(b, {}, in.data(), dense.data(), out.data(), count);
        for (int64_t i = 0; i < count; ++i) {
          ASSERT_TRUE(same(dense[i], in[first + i * stride])) << stride;
          ASSERT_TRUE(same(out[first + i * stride], dense[i])) << stride;
        }
      }
    }
  });
}

TEST(LoopMemory, ALoadIsNotMovedPastAStore) {
  for_each_type([](const Machine& machine, Type type, std::mt19937_64&) {
    if (type.dtype == DType::Bool || is_narrow(type.dtype)) return;
    const Array data(type.dtype, std::vector(type.lanes, Scalar::of_int(type.dtype, 3)));
    Builder b(machine);
    const Value vector = b.load(type, {b.parameter(0)}),
                scalar = b.load(type.dtype, {b.parameter(0)});
    b.store({b.parameter(0)}, b.constant(type, 100));
    b.store({b.parameter(0)}, (vector + 1) * scalar);
    run(b, {}, data.data());
    EXPECT_EQ(data[type.lanes - 1].as_int(), 12);
  });
}

TEST(LoopMemory, AnIndexMayBeAnySumOfMultiples) {
  for (const Machine& machine : machines()) {
    constexpr int64_t kFar = int64_t{1} << 40;
    std::vector<int32_t> data(1000);
    for (int i = 0; i < 1000; ++i) data[i] = i * i;
    Builder b(machine);
    const Variable sum = b.variable(b.constant(DType::Int32, 0));
    const Value stride = b.parameter(1), back = b.parameter(2);
    b.for_range(0, 4, 1, [&](Value i) {
      b.for_range(1, 6, 2, [&](Value j) {
        const Value index = (i * stride + 7) * 2 + j * 5 - (j + i) + kFar - back;
        sum.set(sum.get() + b.load(DType::Int32, {b.parameter(0) + 8, index}));
      });
    });
    int64_t expected = 0;
    for (int i = 0; i < 4; ++i) {
      for (int j = 1; j < 6; j += 2) expected += data[2 + (i * 50 + 7) * 2 + j * 5 - (j + i)];
    }
    EXPECT_EQ(run(b, sum.get(), data.data(), int64_t{50}, kFar), expected);
  }
}

TEST(LoopMemory, TablesAndStackBuffersHoldTheirValues) {
  for (const Machine& machine : machines()) {
    constexpr int64_t kWords[] = {3, -5, 7, 1000};
    Builder b(machine);
    const Value small = b.stack_buffer(8), large = b.stack_buffer(8000);
    b.store({small}, b.int64(20));
    b.for_range(0, 1000, 1, [&](Value i) {
      b.store({large, i}, b.load(DType::Int64, {b.table(kWords), i & 3}));
    });
    const Value sum = b.load(DType::Int64, {large, b.parameter(0)}) + b.load(DType::Int64, {small});
    EXPECT_EQ(run(b, sum + (large & 63), int64_t{997}), 15);
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
