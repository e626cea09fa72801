// The float flags stand in for NumPy's warnings. One that is missing is a wrong result, and one
// that is needless costs speed.
#include <algorithm>
#include <cfenv>
#include <limits>

#include "loop/harness.h"

namespace dy2st::kernels::loop {
namespace {

constexpr int kFlags = FE_OVERFLOW | FE_DIVBYZERO | FE_INVALID;

constexpr Op kFloatOps[] = {Op::Neg,  Op::Abs,   Op::Floor, Op::Round, Op::Sqrt, Op::Exp, Op::Expm1,
                            Op::Log,  Op::Log1p, Op::Log2,  Op::Log10, Op::Tanh, Op::Erf, Op::Erfc,
                            Op::Sin,  Op::Cos,   Op::Add,   Op::Sub,   Op::Mul,  Op::Div, Op::Pow,
                            Op::Fmod, Op::Atan2, Op::Min,   Op::Max,   Op::Eq,   Op::Lt,  Op::Le};

std::vector<Scalar> special_values(DType dtype) {
  std::vector<Scalar> values;
  for (const double x : {0.0, 5e-324, 1e-44, 0.5, 1.0, 2.0, 2.5, 88.8, 709.8, 65519.0, 65520.0, 3e9,
                         1e19, 3e38, 1.7e308, HUGE_VAL, std::nan("")}) {
    values.insert(values.end(), {Scalar::of_float(dtype, x), Scalar::of_float(dtype, -x)});
  }
  return values;
}

bool is_fault(Scalar result, Scalar x, Scalar y) {
  const double a = x.as_float(), b = y.as_float(), c = result.as_float();
  return std::isnan(c) ? !std::isunordered(a, b)
                       : std::isinf(c) && std::isfinite(a) && std::isfinite(b);
}

// Whether the code raises a flag for a vector of ones that has x and y in its last lane.
class Probe {
 public:
  Probe(const Width& width, DType dtype, const std::function<Value(Value, Value)>& body)
      : x_(dtype, std::vector(width.lanes, Scalar::of_int(dtype, 1))),
        y_(dtype, std::vector(width.lanes, Scalar::of_int(dtype, 1))) {
    Builder b(width.machine);
    const Type type{dtype, width.lanes};
    b.keep(body(b.load(type, {b.parameter(0)}), b.load(type, {b.parameter(1)})));
    code_ = x86::generate(b.finish());
  }

  bool raises(Scalar x, Scalar y) {
    x_.set(x_.size() - 1, x);
    y_.set(y_.size() - 1, y);
    std::feclearexcept(kFlags);
    code_.as<void(void*, void*)>()(x_.data(), y_.data());
    return std::fetestexcept(kFlags) != 0;
  }

 private:
  Array x_, y_;
  x86::Code code_;
};

void for_each_width(const std::function<void(const Width&, DType)>& test) {
  for (Width width : widths()) {
    for (const bool is_watched : {false, true}) {
      width.machine.is_watched = is_watched;
      for (const DType dtype : {DType::Float32, DType::Float64}) {
        SCOPED_TRACE(testing::Message() << graph::name(dtype) << ", " << width);
        test(width, dtype);
      }
    }
  }
}

// Where keeping quiet would slow the usual path.
bool may_raise_needlessly(Op op, double x, double y) {
  if (op == Op::Exp || op == Op::Expm1 || op == Op::Log1p) return x == HUGE_VAL;
  if (op == Op::Pow) return std::abs(y) > 1e300 || (x == 0 && std::isinf(y));
  return op == Op::Fmod && std::isunordered(x, y);
}

TEST(LoopFlags, OpsRaiseThemForFaultsAndNothingElse) {
  for_each_width([](const Width& width, DType dtype) {
    const std::vector<Scalar> values = special_values(dtype);
    for (const Op op : kFloatOps) {
      Probe probe(width, dtype, [&](Value x, Value y) { return apply_to(op, x, y); });
      for (const Scalar& x : values) {
        for (const Scalar y : graph::info(op).arity == 1 ? std::span(&x, 1) : std::span(values)) {
          const bool must = is_fault(graph::evaluate(op, x, y), x, y);
          if (!must &&
              (!width.machine.is_watched || may_raise_needlessly(op, x.as_float(), y.as_float())))
            continue;
          ASSERT_EQ(probe.raises(x, y), must)
              << graph::info(op).name << " of " << x.as_float() << ", " << y.as_float();
        }
      }
    }
  });
}

TEST(LoopFlags, CastsRaiseThemOutOfRange) {
  for_each_width([](const Width& width, DType from) {
    for (const DType to : {DType::Int32, DType::Int64, DType::Float16, DType::Float32}) {
      Probe probe(width, from, [&](Value x, Value) { return cast(x, to); });
      for (const Scalar x : special_values(from)) {
        const bool must = is_float(to)
                              ? is_fault(graph::convert(x, to), x, x)
                              : !(std::abs(x.as_float()) < std::ldexp(0.5, 8 * item_size(to)));
        ASSERT_EQ(probe.raises(x, x), must) << x.as_float() << " to " << graph::name(to);
      }
    }
  });
}

TEST(LoopFlags, AFaultAmongConstantsIsLeftToRun) {
  for_each_width([](const Width& width, DType dtype) {
    Probe probe(width, dtype,
                [](Value x, Value) { return 1 / (x.builder().iota(x.type()) - (x.lanes() - 1)); });
    EXPECT_TRUE(probe.raises(Scalar::of_int(dtype, 1), Scalar::of_int(dtype, 1)));
  });
}

TEST(LoopFlags, IntegerDivisionRaisesNone) {
  for (const Width& width : widths()) {
    for (const DType dtype : {DType::Int32, DType::Int64}) {
      Probe probe(width, dtype, [](Value x, Value y) { return x / y; });
      for (const int divisor : {0, 1, 3}) {
        EXPECT_FALSE(
            probe.raises(Scalar::of_int(dtype, INT32_MIN), Scalar::of_int(dtype, divisor)));
      }
    }
  }
}

}  // namespace
}  // namespace dy2st::kernels::loop
