#include "kernels/loop/lanes.h"

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

using Vectors = std::vector<Value>;
using Expected = std::function<Scalar(const Array& in, int vector, int lane)>;

// Gives `body` `count` random vectors, and checks every lane of those that it returns.
void expect_lanes(const Width& width, DType dtype, int count,
                  const std::function<Vectors(Vectors)>& body, const Expected& expected) {
  SCOPED_TRACE(testing::Message() << count << " of " << graph::name(dtype) << ", " << width);
  std::mt19937_64 random(count);
  const Array in(dtype, random_elements(dtype, count * width.lanes, random));
  Builder b(width.machine);
  Vectors vectors(count);
  for (int k = 0; k < count; ++k)
    vectors[k] = b.load({dtype, width.lanes}, {b.parameter(0), k * width.lanes});
  vectors = body(vectors);
  const Array out(dtype, vectors.size() * width.lanes);
  for (size_t k = 0; k < vectors.size(); ++k) {
    b.store({b.parameter(1), k * width.lanes}, broadcast(vectors[k], width.lanes));
  }
  run(b, {}, in.data(), out.data());
  for (int i = 0; i < out.size(); ++i) {
    ASSERT_TRUE(same(out[i], expected(in, i / width.lanes, i % width.lanes))) << "at " << i;
  }
}

void for_each_type(const std::function<void(const Width&, DType, int lanes)>& test) {
  for (const Width& width : widths()) {
    for (const DType dtype : kDTypes) test(width, dtype, width.lanes);
  }
}

Scalar combine(Op op, const Array& in, int first, int count) {
  Scalar result = in[first];
  for (int i = 1; i < count; ++i) result = graph::evaluate(op, result, in[first + i]);
  return result;
}

TEST(LoopLanes, Transposes) {
  for_each_type([](const Width& width, DType dtype, int lanes) {
    const auto body = [](Vectors rows) {
      transpose(rows);
      return rows;
    };
    expect_lanes(width, dtype, lanes, body,
                 [&](const Array& in, int k, int i) { return in[i * lanes + k]; });
  });
}

TEST(LoopLanes, InterleavesAndDeinterleaves) {
  for_each_type([](const Width& width, DType dtype, int lanes) {
    for (int n = 1; n <= 8; ++n) {
      expect_lanes(width, dtype, n, deinterleave,
                   [&](const Array& in, int k, int i) { return in[i * n + k]; });
      expect_lanes(width, dtype, n, interleave, [&](const Array& in, int k, int i) {
        return in[(k * lanes + i) % n * lanes + (k * lanes + i) / n];
      });
    }
  });
}

TEST(LoopLanes, ShufflesAtRandom) {
  std::mt19937_64 random(2);
  for_each_type([&](const Width& width, DType dtype, int lanes) {
    for (int trial = 0; trial < 60; ++trial) {
      // Flipping and exchanging bits of the position gives the patterns that have instructions.
      const uint64_t flip = random() % (2 * lanes), p = random() % 5, q = random() % 6;
      std::vector<int> picks(lanes);
      for (int i = 0; i < lanes; ++i) {
        const uint64_t differ = (i >> p ^ i >> q) & 1;
        picks[i] = (trial % 4 == 0 ? random() : i ^ differ << p ^ differ << q ^ flip) % (2 * lanes);
      }
      expect_lanes(
          width, dtype, 2, [&](Vectors v) { return Vectors{loop::shuffle(v[0], v[1], picks)}; },
          [&](const Array& in, int, int i) { return in[picks[i]]; });
    }
  });
}

TEST(LoopLanes, TakesAnyLane) {
  for_each_type([](const Width& width, DType dtype, int lanes) {
    const auto body = [&](const Vectors& v) {
      Vectors each(lanes);
      for (int i = 0; i < lanes; ++i) each[i] = lane(v[0], i);
      return each;
    };
    expect_lanes(width, dtype, 1, body, [](const Array& in, int k, int) { return in[k]; });
  });
}

TEST(LoopLanes, Reduces) {
  for_each_type([](const Width& width, DType dtype, int lanes) {
    for (const Op op : {Op::Add, Op::Min, Op::Max, Op::And, Op::Or}) {
      if ((graph::info(op).accepts >> static_cast<int>(dtype) & 1) == 0) continue;
      expect_lanes(
          width, dtype, 1, [&](Vectors v) { return Vectors{reduce(op, v[0])}; },
          [&](const Array& in, int, int) { return combine(op, in, 0, lanes); });
      for (const int count : {1, (lanes + 3) / 2 % (lanes + 1), lanes}) {
        if (count == 0) continue;
        const auto body = [&](const Vectors& v) {
          return Vectors{select(v[0].builder().first_lanes(count, lanes), reduce_each(op, v), 0)};
        };
        expect_lanes(width, dtype, count, body, [&](const Array& in, int, int i) {
          return i < count ? combine(op, in, i * lanes, lanes) : Scalar::of_int(dtype, 0);
        });
      }
    }
  });
}

TEST(LoopLanes, AnyAndAllSeeEveryLane) {
  for (const Width& width : widths()) {
    for (int64_t position = 0; position <= width.lanes; ++position) {
      Builder b(width.machine);
      const Value is_it = b.iota({DType::Int64, width.lanes}) == b.parameter(0);
      const Value both = cast(any(is_it), DType::Int64) + 2 * cast(all(~is_it), DType::Int64);
      EXPECT_EQ(run(b, both, position), position < width.lanes ? 1 : 2) << width;
    }
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
