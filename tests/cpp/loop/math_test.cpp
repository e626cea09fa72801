// The error of each math function, against libm at a higher precision. docs/numerics.md has the
// command for the dense measurement.
#include "kernels/loop/math.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <numbers>

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

using Wide = long double;

struct MathFunction {
  Op op;
  double (*for_float32)(double, double);
  Wide (*for_float64)(Wide, Wide);
  double low, high;  // Where results are neither constant nor infinite, in Float64.
  double bound;      // In ulp.
};

template <typename Reference>
constexpr MathFunction function(Op op, Reference reference, double low, double high, double bound) {
  return {op, reference, reference, low, high, bound};
}

constexpr MathFunction kFunctions[] = {
    function(
        Op::Exp, [](auto x, auto) { return std::exp(x); }, -750, 750, 1),
    function(
        Op::Expm1, [](auto x, auto) { return std::expm1(x); }, -50, 750, 2.1),
    function(
        Op::Log, [](auto x, auto) { return std::log(x); }, 0, 20, 1.4),
    function(
        Op::Log1p, [](auto x, auto) { return std::log1p(x); }, -1, 20, 1.8),
    function(
        Op::Tanh, [](auto x, auto) { return std::tanh(x); }, -20, 20, 2.7),
    function(
        Op::Erf, [](auto x, auto) { return std::erf(x); }, -7, 7, 2.5),
    function(
        Op::Sin, [](auto x, auto) { return std::sin(x); }, -1e5, 1e5, 2),
    function(
        Op::Cos, [](auto x, auto) { return std::cos(x); }, -1e5, 1e5, 2),
    function(
        Op::Pow, [](auto x, auto y) { return std::pow(x, y); }, 0, 20, 1.2),
    function(
        Op::Log2, [](auto x, auto) { return std::log2(x); }, 0, 20, 1.5),
    function(
        Op::Log10, [](auto x, auto) { return std::log10(x); }, 0, 20, 1.5),
    function(
        Op::Erfc, [](auto x, auto) { return std::erfc(x); }, -7, 28, 3.8),
    function(
        Op::Atan2, [](auto x, auto y) { return std::atan2(x, y); }, -20, 20, 2.4),
    function(
        Op::Fmod, [](auto x, auto y) { return std::fmod(x, y); }, -1e5, 1e5, 0),
};

// A NaN, an infinity or a zero must be the right one. Otherwise one ulp is the spacing of the
// dtype's values around the exact result.
double ulp_error(DType dtype, double actual, Wide exact) {
  const bool is_narrow = dtype == DType::Float32;
  const double rounded = is_narrow ? static_cast<float>(exact) : static_cast<double>(exact);
  if (!std::isfinite(rounded) || !std::isfinite(actual) || exact == 0 ||
      std::signbit(actual) != std::signbit(rounded)) {
    const bool agrees = std::isnan(rounded)
                            ? std::isnan(actual)
                            : actual == rounded && std::signbit(actual) == std::signbit(rounded);
    return agrees ? 0 : std::numeric_limits<double>::infinity();
  }
  const int exponent = std::max(std::ilogb(exact), is_narrow ? -126 : -1022);
  return static_cast<double>(
      std::ldexp(std::abs(actual - exact), (is_narrow ? 23 : 52) - exponent));
}

struct Sample {
  double x, y;
};

std::vector<Sample> special_samples() {
  std::vector<double> values;
  // The last two are the Float32 and the Float64 that lie nearest to a multiple of pi / 2.
  for (const double x : {0.0,
                         1.0,
                         0.5,
                         2.0,
                         3.0,
                         2.5,
                         1e-45,
                         1e-39,
                         0x1p-126,
                         5e-324,
                         1e-310,
                         0x1p-1022,
                         88.7,
                         88.8,
                         103.0,
                         175.0,
                         1417.0,
                         709.7,
                         709.8,
                         745.0,
                         0x1p24 - 1,
                         0x1p53 - 1,
                         0x1.fffffep127,
                         std::numeric_limits<double>::max(),
                         std::numeric_limits<double>::infinity(),
                         std::nan(""),
                         std::numbers::pi,
                         std::numbers::pi / 2,
                         std::ldexp(16367173, 72),
                         std::ldexp(6381956970095103, 797)}) {
    values.insert(values.end(), {x, -x, 2 * x});
  }
  std::vector<Sample> samples;
  for (const double y : values) {
    for (const double x : values) samples.push_back({x, y});
  }
  return samples;
}

// A quarter have random bits, and the rest lie in the function's range, at every scale of it.
std::vector<Sample> random_samples(const MathFunction& f, DType dtype, int count,
                                   std::mt19937_64& random) {
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  std::vector<Sample> samples(count);
  for (Sample& sample : samples) {
    const int kind = static_cast<int>(random() % 4);
    sample.x = kind == 0 ? bits_to_float(dtype, static_cast<int64_t>(random()))
                         : std::ldexp(uniform(f.low, f.high),
                                      kind == 1 ? 0 : -static_cast<int>(random() % 20));
    if (graph::info(f.op).arity == 1) continue;
    if (f.op != Op::Pow) {
      sample.y =
          random() % 4 == 0 ? bits_to_float(dtype, static_cast<int64_t>(random())) : uniform(-8, 8);
      continue;
    }
    const double reach = dtype == DType::Float32 ? 100 : 745;
    sample.y =
        random() % 2 == 0 ? uniform(-reach, reach) / std::log(std::abs(sample.x)) : uniform(-8, 8);
    if (sample.x < 0) sample.y = std::round(sample.y);
  }
  return samples;
}

// One function and dtype, compiled at several widths, and the worst error of each so far.
class Measurement {
 public:
  struct Entry {
    Width width;
    x86::Code code;
    double error = 0;
    Sample at = {};
  };

  Measurement(const MathFunction& f, DType dtype, const std::vector<Width>& widths)
      : f_(f), dtype_(dtype) {
    for (const Width& width : widths) {
      entries.push_back({width, compile_map(width, [&](Builder&, const Load& load) {
                           return apply_to(f.op, load(dtype, 0), load(dtype, 1));
                         })});
    }
  }

  void add(const std::vector<Sample>& samples) {
    const int64_t count = std::ssize(samples);
    Array x(dtype_, count), y(dtype_, count), out(dtype_, count);
    std::vector<Wide> exact(count);
    for (int64_t i = 0; i < count; ++i) {
      x.set(i, Scalar::of_float(dtype_, samples[i].x));
      y.set(i, Scalar::of_float(dtype_, samples[i].y));
      const double a = x[i].as_float(), b = y[i].as_float();
      exact[i] = dtype_ == DType::Float32 ? f_.for_float32(a, b) : f_.for_float64(a, b);
    }
    const bool is_bounded = f_.op >= Op::Tanh && f_.op <= Op::Cos;
    for (Entry& entry : entries) {
      run_map(entry.code, out, x, y);
      for (int64_t i = 0; i < count; ++i) {
        const double actual = out[i].as_float();
        const double error =
            is_bounded && std::abs(actual) > 1 ? HUGE_VAL : ulp_error(dtype_, actual, exact[i]);
        if (error <= entry.error) continue;
        entry.error = error;
        entry.at = {x[i].as_float(), y[i].as_float()};
      }
    }
  }

  void expect_within_bound() const {
    for (const Entry& entry : entries) {
      EXPECT_LE(entry.error, f_.bound)
          << graph::info(f_.op).name << ' ' << graph::name(dtype_) << " at "
          << testing::PrintToString(entry.at.x) << ", " << entry.at.y << "; " << entry.width;
    }
  }

  std::vector<Entry> entries;

 private:
  const MathFunction& f_;
  DType dtype_;
};

TEST(LoopMath, EveryFunctionIsWithinItsBoundAtEveryWidth) {
  std::mt19937_64 random(3);
  for (const MathFunction& f : kFunctions) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      Measurement measurement(f, dtype, widths());
      measurement.add(special_samples());
      measurement.add(random_samples(f, dtype, 40'001, random));
      measurement.expect_within_bound();
    }
  }
}

TEST(LoopMath, PowersThatAreExactComeOutExact) {
  for (const Width& width : widths()) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      Array x(dtype, 70), y(dtype, 70), out(dtype, 70);
      for (int i = 0; i < 70; ++i) {
        x.set(i, Scalar::of_int(dtype, i / 7 + 1));
        y.set(i, Scalar::of_int(dtype, i % 7));
      }
      run_map(
          compile_map(width, [&](Builder&,
                                 const Load& load) { return pow(load(dtype, 0), load(dtype, 1)); }),
          out, x, y);
      for (int i = 0; i < 70; ++i)
        EXPECT_EQ(out[i].as_float(), std::pow(i / 7 + 1, i % 7)) << width;
    }
  }
}

TEST(LoopMath, LogarithmsOfPowersOfTheBaseAreWhole) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const auto& [op, base] : {std::pair(Op::Log2, 2), std::pair(Op::Log10, 10)}) {
      const int most = static_cast<int>((dtype == DType::Float32 ? 126 : 1022) / std::log2(base));
      Array x(dtype, 2 * most + 1), out(dtype, x.size());
      for (int i = 0; i < x.size(); ++i)
        x.set(i, Scalar::of_float(dtype, std::pow(base, i - most)));
      for (const Width& width : widths()) {
        const auto body = [&](Builder&, const Load& load) { return apply(op, {load(dtype, 0)}); };
        run_map(compile_map(width, body), out, x, x);
        for (int i = 0; i < x.size(); ++i)
          ASSERT_TRUE(same(out[i], Scalar::of_int(dtype, i - most))) << width;
      }
    }
  }
}

// Programs lean on these: a GELU far below zero is zero only if erf is exactly -1 there.
TEST(LoopMath, FixedPointsAndLimitsAreExact) {
  constexpr struct {
    Op op;
    double x, y;
  } kCases[] = {
      {Op::Exp, 0, 1},
      {Op::Exp, -HUGE_VAL, 0},
      {Op::Exp, -1e9, 0},
      {Op::Expm1, -38, -1},
      {Op::Expm1, -HUGE_VAL, -1},
      {Op::Tanh, 19.5, 1},
      {Op::Tanh, -HUGE_VAL, -1},
      {Op::Erf, 6, 1},
      {Op::Erf, -HUGE_VAL, -1},
      {Op::Erfc, 0, 1},
      {Op::Erfc, -7, 2},
      {Op::Atan2, 1, std::numbers::pi / 4},
      {Op::Atan2, -1, -3 * std::numbers::pi / 4},
      {Op::Cos, 0, 1},
      {Op::Cos, std::numbers::pi, -1},
      {Op::Cos, 2 * std::numbers::pi, 1},
      {Op::Sin, std::numbers::pi / 2, 1},
  };
  for (const Width& width : widths()) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      for (const auto& c : kCases) {
        const Array x(dtype, {Scalar::of_float(dtype, c.x)}), out(dtype, 1);
        run_map(compile_map(width,
                            [&](Builder&, const Load& load) {
                              return apply_to(c.op, load(dtype, 0), load(dtype, 0));
                            }),
                out, x, x);
        EXPECT_TRUE(same(out[0], Scalar::of_float(dtype, c.y)))
            << graph::info(c.op).name << ' ' << graph::name(dtype) << " of " << c.x << ", "
            << width;
      }
    }
  }
}

// Prints the table of docs/numerics.md.
TEST(LoopMath, DISABLED_DenseMeasurement) {
  constexpr int kBatch = 1 << 16, kBatches = 256;
  std::vector<Width> full;
  for (const Machine& machine : machines())
    full.push_back({machine, machine.lanes(DType::Float32)});
  std::mt19937_64 random(4);
  for (const MathFunction& f : kFunctions) {
    std::printf("| %s |", std::string(graph::info(f.op).name).c_str());
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      Measurement measurement(f, dtype, full);
      for (int batch = 0; batch < kBatches; ++batch)
        measurement.add(random_samples(f, dtype, kBatch, random));
      for (const Measurement::Entry& entry : measurement.entries)
        std::printf(" %.2f |", entry.error);
      measurement.expect_within_bound();
    }
    std::printf("\n");
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
