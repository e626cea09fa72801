// Every exact pointwise op, for every dtype and width, against the graph's own scalar rules.
#include <algorithm>
#include <limits>

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

constexpr Op kExactOps[] = {Op::Neg,  Op::Abs, Op::Not, Op::Floor, Op::Ceil, Op::Round, Op::Trunc,
                            Op::Sqrt, Op::Add, Op::Sub, Op::Mul,   Op::Div,  Op::Min,   Op::Max,
                            Op::And,  Op::Or,  Op::Xor, Op::Eq,    Op::Ne,   Op::Lt,    Op::Le};

std::vector<Scalar> edge_values(DType dtype) {
  std::vector<Scalar> values;
  if (is_float(dtype)) {
    const double infinity = std::numeric_limits<double>::infinity();
    for (const double x : {0.0, 1.0, 0.5, 1.5, 2.5, 0.1, 4.0, 1e-40, 1e-310, 0x1p31, 3e9, 0x1p63,
                           1e30, 1e300, infinity, std::nan("")}) {
      values.insert(values.end(), {Scalar::of_float(dtype, x), Scalar::of_float(dtype, -x)});
    }
    return values;
  }
  if (dtype == DType::Bool) return {Scalar::of_int(dtype, 0), Scalar::of_int(dtype, 1)};
  // The last is just past halfway between two Float32s, by less than a Float64 can hold.
  for (const int64_t x : {0L, 1L, 2L, 3L, 8L, 1000L, (1L << 24) + 1, 1L << 30, 1L << 31,
                          (1L << 32) + 5, (1L << 53) + 1, INT64_MAX, (1L << 60) + (1L << 36) + 1}) {
    for (const int64_t y : {x, -x, ~x}) values.push_back(Scalar::of_int(dtype, y));
  }
  return values;
}

// Each value with each, and one more pair so that there is a tail.
struct Pairs {
  explicit Pairs(DType dtype)
      : values(edge_values(dtype)),
        x(dtype, values.size() * values.size() + 1),
        y(dtype, x.size()) {
    for (int64_t i = 0; i < x.size(); ++i) {
      x.set(i, values[i % values.size()]);
      y.set(i, values[i / values.size() % values.size()]);
    }
  }
  std::vector<Scalar> values;
  Array x, y;
};

void for_each_op(const std::function<void(const Width&, Op, DType)>& test) {
  for (const Width& width : widths()) {
    for (const Op op : kExactOps) {
      for (const DType dtype : kDTypes) {
        if ((graph::info(op).accepts >> static_cast<int>(dtype) & 1) == 0) continue;
        SCOPED_TRACE(testing::Message()
                     << graph::info(op).name << ' ' << graph::name(dtype) << ", " << width);
        test(width, op, dtype);
      }
    }
  }
}

void expect_map(const Width& width, const Pairs& in,
                const std::function<Value(Builder&, const Load&)>& body,
                const std::function<Scalar(Scalar, Scalar)>& expected) {
  const Array out(expected(in.x[0], in.y[0]).dtype, in.x.size());
  run_map(compile_map(width, body), out, in.x, in.y);
  for (int64_t i = 0; i < out.size(); ++i) {
    ASSERT_TRUE(same(out[i], expected(in.x[i], in.y[i])))
        << "for " << in.x[i].as_float() << " and " << in.y[i].as_float();
  }
}

TEST(LoopArithmetic, OpsOfLoadedValues) {
  for_each_op([](const Width& width, Op op, DType dtype) {
    expect_map(
        width, Pairs(dtype),
        [&](Builder&, const Load& load) { return apply_to(op, load(dtype, 0), load(dtype, 1)); },
        [&](Scalar x, Scalar y) { return graph::evaluate(op, x, y); });
  });
}

TEST(LoopArithmetic, OpsWithAConstantOnEitherSide) {
  for_each_op([](const Width& width, Op op, DType dtype) {
    if (graph::info(op).arity == 1) return;
    const Pairs in(dtype);
    for (const Scalar c : in.values) {
      SCOPED_TRACE(c.as_float());
      expect_map(
          width, in,
          [&](Builder& b, const Load& load) { return apply(op, {load(dtype, 0), b.constant(c)}); },
          [&](Scalar x, Scalar) { return graph::evaluate(op, x, c); });
      expect_map(
          width, in,
          [&](Builder& b, const Load& load) { return apply(op, {b.constant(c), load(dtype, 0)}); },
          [&](Scalar x, Scalar) { return graph::evaluate(op, c, x); });
    }
  });
}

TEST(LoopArithmetic, OpsOfConstantsFoldToTheSameAnswers) {
  for_each_op([](const Width& width, Op op, DType dtype) {
    if (width.lanes != 1) return;
    const Pairs in(dtype);
    const Array out(graph::evaluate(op, in.x[0], in.y[0]).dtype, in.x.size());
    Builder b(width.machine);
    for (int64_t i = 0; i < out.size(); ++i) {
      b.store({b.parameter(0), i}, apply_to(op, b.constant(in.x[i]), b.constant(in.y[i])));
    }
    run(b, {}, out.data());
    for (int64_t i = 0; i < out.size(); ++i) {
      ASSERT_TRUE(same(out[i], graph::evaluate(op, in.x[i], in.y[i]))) << i;
    }
  });
}

TEST(LoopArithmetic, CastsBetweenAllDtypes) {
  for (const Width& width : widths()) {
    for (const DType from : kDTypes) {
      for (const DType to : kDTypes) {
        SCOPED_TRACE(testing::Message()
                     << graph::name(from) << " to " << graph::name(to) << ", " << width);
        expect_map(
            width, Pairs(from), [&](Builder&, const Load& load) { return cast(load(from, 0), to); },
            [&](Scalar x, Scalar) { return graph::convert(x, to); });
      }
    }
  }
}

// For a float, values of the dtype, and the Float32s at and beside the midpoint to the next one.
std::vector<Scalar> roundings_to(DType dtype) {
  std::vector<Scalar> values = edge_values(widened(dtype));
  for (uint16_t bits = 0; is_float(dtype) && bits < UINT16_MAX; bits += 15) {
    const uint16_t next = bits + 1;
    const double low = graph::load_element(dtype, &bits).as_float();
    const auto middle =
        static_cast<float>((low + graph::load_element(dtype, &next).as_float()) / 2);
    for (const double x : {low, double{middle}, double{std::nextafter(middle, 0.0F)},
                           double{std::nextafter(middle, 2 * middle)}}) {
      values.push_back(Scalar::of_float(DType::Float32, x));
    }
  }
  return values;
}

TEST(LoopArithmetic, NarrowingWrapsOrRoundsAndWideningIsExact) {
  for (const DType dtype : kNarrowDTypes) {
    const DType wide = widened(dtype);
    const Array in(wide, roundings_to(dtype));
    for (const Width& width : widths()) {
      SCOPED_TRACE(testing::Message() << graph::name(dtype) << ", " << width);
      const Array stored(dtype, in.size()), reloaded(wide, in.size()), held(wide, in.size());
      const auto map = [&](const Array& to, const Array& from, const auto& body) {
        run_map(compile_map(width, body), to, from, from);
      };
      map(stored, in, [&](Builder&, const Load& load) { return cast(load(wide, 0), dtype); });
      map(reloaded, stored, [&](Builder&, const Load& load) { return cast(load(dtype, 0), wide); });
      map(held, in, [&](Builder& b, const Load& load) {
        const Variable kept = b.variable(b.constant(Scalar::of_int(dtype, 7), width.lanes));
        b.if_then(b.parameter(1) > 0, [&] { kept.set(cast(load(wide, 0), dtype)); });
        return cast(select(b.parameter(1) > 1, kept.get(), 0), wide);
      });
      for (int64_t i = 0; i < in.size(); ++i) {
        const Scalar expected = graph::convert(in[i], dtype);
        ASSERT_TRUE(same(stored[i], expected)) << in[i].as_float();
        ASSERT_TRUE(same(reloaded[i], graph::convert(expected, wide))) << in[i].as_float();
        ASSERT_TRUE(same(held[i], reloaded[i])) << in[i].as_float();
      }
    }
  }
}

// Such dividends are the first that an inexact reciprocal gets wrong.
TEST(LoopArithmetic, QuotientsAtAndBesideMultiplesOfEverySize) {
  std::mt19937_64 random(5);
  for (int trial = 0; trial < 60; ++trial) {
    const DType dtype = trial % 3 == 0 ? DType::Int32 : DType::Int64;
    const auto number = [&] {
      const auto width = static_cast<int>(8 * item_size(dtype));
      return static_cast<int64_t>(random()) >> (64 - width + random() % (width - 2));
    };
    const Scalar divisor = Scalar::of_int(dtype, number() | (trial % 2 + 1));
    std::vector<int64_t> sources(300);
    std::ranges::generate(sources, number);
    std::ranges::sort(sources);  // So that whole vectors take the quick path.
    Array x(dtype, std::ssize(sources)), out(dtype, x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const Scalar whole = graph::evaluate(Op::Div, Scalar::of_int(dtype, sources[i]), divisor);
      x.set(i, graph::evaluate(Op::Add, graph::evaluate(Op::Mul, whole, divisor),
                               Scalar::of_int(dtype, i % 3 - 1)));
    }
    for (const Width& width : widths()) {
      const auto body = [&](Builder& b, const Load& load) {
        return load(dtype, 0) / b.constant(divisor);
      };
      run_map(compile_map(width, body), out, x, x);
      for (int64_t i = 0; i < x.size(); ++i) {
        ASSERT_TRUE(same(out[i], graph::evaluate(Op::Div, x[i], divisor)))
            << x[i].bits << " / " << divisor.bits << ", " << width;
      }
    }
  }
}

TEST(LoopArithmetic, BelowTestsBothEndsOfARange) {
  for (const DType dtype : {DType::Int32, DType::Int64}) {
    for (const Machine& machine : machines()) {
      expect_map(
          {machine, 1}, Pairs(dtype),
          [&](Builder&, const Load& load) {
            const Value x = load(dtype, 0), y = max(load(dtype, 1), 0);
            return cast(below(x, y), dtype) + select(~below(x, 8), 0, y) + cast(below(2, y), dtype);
          },
          [&](Scalar x, Scalar y) {
            const uint64_t limit = std::max<int64_t>(y.bits, 0);
            return Scalar::of_int(dtype, (x.bits >= 0 && x.bits < y.bits) +
                                             (x.bits >= 0 && x.bits < 8 ? limit : 0) + (limit > 2));
          });
    }
  }
}

TEST(LoopArithmetic, AMaskOfAnyDtypeSelectsAmongAnyOther) {
  for (const Width& width : widths()) {
    for (const DType tested : kDTypes) {
      for (const DType chosen : kDTypes) {
        SCOPED_TRACE(testing::Message()
                     << graph::name(tested) << ", " << graph::name(chosen) << ", " << width);
        expect_map(
            width, Pairs(tested),
            [&](Builder&, const Load& load) {
              const Value x = load(tested, 0), y = load(tested, 1);
              return select((x != 0) & ~(x == y), cast(x, chosen), cast(y, chosen));
            },
            [&](Scalar x, Scalar y) {
              const bool is_first = x.as_float() != 0 && graph::evaluate(Op::Ne, x, y).bits != 0;
              return graph::convert(is_first ? x : y, chosen);
            });
      }
    }
  }
}

TEST(LoopArithmetic, FmaRoundsOnceWithEverySign) {
  for (const Width& width : widths()) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      for (int signs = 0; signs < 4; ++signs) {
        const auto flip = [&](auto x, int bit) { return (signs & bit) != 0 ? -x : x; };
        expect_map(
            width, Pairs(dtype),
            [&](Builder&, const Load& load) {
              return fma(flip(load(dtype, 0), 1), 0.75, flip(load(dtype, 1), 2));
            },
            [&](Scalar x, Scalar y) {
              const double a = flip(x.as_float(), 1), c = flip(y.as_float(), 2);
              return Scalar::of_float(
                  dtype, dtype == DType::Float32 ? std::fmaf(a, 0.75F, c) : std::fma(a, 0.75, c));
            });
      }
    }
  }
}

TEST(LoopArithmetic, ShiftsByVaryingCounts) {
  for (const Width& width : widths()) {
    for (const DType dtype : {DType::Int32, DType::Int64}) {
      const int last = dtype == DType::Int32 ? 31 : 63;
      expect_map(
          width, Pairs(dtype),
          [&](Builder&, const Load& load) {
            const Value x = load(dtype, 0), bits = load(dtype, 1) & last;
            return shift_left(x, bits) + 3 * shift_right(x, bits) + 5 * shift_signed(x, bits);
          },
          [&](Scalar x, Scalar y) {
            const int64_t bits = y.bits & last;
            const uint64_t plain = dtype == DType::Int32 ? static_cast<uint32_t>(x.bits) : x.bits;
            const auto sign_filled = static_cast<uint64_t>(x.bits >> bits);
            return Scalar::of_int(dtype, (plain << bits) + 3 * (plain >> bits) + 5 * sign_filled);
          });
    }
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
