// fmod() of math.h.
#include <algorithm>
#include <cmath>

#include "kernels/loop/emitter.h"
#include "kernels/loop/floats.h"
#include "kernels/loop/lanes.h"
#include "kernels/loop/math.h"

namespace dy2st::kernels::loop {
namespace {

// Quotients up to about this are held with all of their integer part.
double reach_of(Value x) { return std::ldexp(1, format_of(x).mantissa_bits); }

// Rounding may make the quotient one too large, and never too small. Either way the difference is
// less than the divisor and a multiple of its last bit, so nothing else rounds.
Value near_remainder(Value dividend, Value divisor) {
  const Value rest = fma(-round(dividend / divisor, Rounding::TowardZero), divisor, dividend);
  return rest + select(rest < 0, divisor, 0);
}

// Long division, a mantissa at a time, of finite numbers. The divisor is positive.
Value far_remainder(Value dividend, Value divisor) {
  Builder& b = dividend.builder();
  const double reach = reach_of(dividend);
  const Value one = b.constant(dividend.type(), 1);
  const Variable multiple = b.variable(divisor);
  const auto is_far = [&] { return dividend / reach >= multiple.get(); };
  b.while_loop([&] { return any(is_far()); },
               [&] { multiple.set(multiple.get() * select(is_far(), reach, one)); });

  const Variable rest = b.variable(near_remainder(dividend, multiple.get()));
  const auto has_more = [&] { return multiple.get() > divisor; };
  b.while_loop([&] { return any(has_more()); },
               [&] {
                 multiple.set(multiple.get() * select(has_more(), 1 / reach, one));
                 rest.set(near_remainder(rest.get(), multiple.get()));
               });
  return rest.get();
}

Value any_remainder(Value dividend, Value divisor) {
  const Value is_finite = dividend < kInfinity;
  const Value divides = is_finite & (divisor > 0) & (divisor < kInfinity);
  const Value rest = far_remainder(select(divides, dividend, 0), select(divides, divisor, 1));
  const Value special = select(is_nan(divisor), divisor, dividend);
  return invalid_where((dividend == kInfinity) | (divisor == 0), select(divides, rest, special));
}

}  // namespace

Value fmod(Value x, Value y) {
  require(x.type() == y.type(), "fmod needs two floats of one type");
  Builder& b = x.builder();
  const Value dividend = abs(x), divisor = abs(y);
  const Value is_near = (dividend / reach_of(x) < divisor) & (divisor < kInfinity);
  const Variable rest =
      b.variable(near_remainder(select(is_near, dividend, 0), select(is_near, divisor, 1)));
  b.if_rarely(~all(is_near), [&] {
    const int lanes = std::min(x.lanes(), b.lanes(x.dtype()));
    rest.set(map_in_parts(x.dtype(), lanes, dividend, divisor, any_remainder));
  });
  return rest.get() | sign_of(x);
}

}  // namespace dy2st::kernels::loop
