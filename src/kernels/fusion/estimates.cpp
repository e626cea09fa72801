#include "kernels/fusion/estimates.h"

#include <algorithm>
#include <cmath>

namespace dy2st::kernels::fusion {
namespace {

constexpr double kLeastSymbol = 16;

// With fewer rows than this, a symbolic length has to be ready for threads even if its hint is
// small.
constexpr double kFewRows = 4;

double at_typical_symbols(Size size) {
  if (size.is_constant()) return static_cast<double>(size.hint());
  using Form = graph::Formula::Form;
  const graph::Formula formula = formula_of(size);
  if (formula.form == Form::Symbol) {
    const double raised = std::max(static_cast<double>(size.hint()), kLeastSymbol);
    return std::min(raised, static_cast<double>(size.bounds().most));
  }
  const double a = at_typical_symbols(formula.left), b = at_typical_symbols(formula.right);
  switch (formula.form) {
    case Form::Sum: return a + b;
    case Form::Product: return a * b;
    case Form::Quotient: return b == 0 ? 0 : std::floor(a / b);
    case Form::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

}  // namespace

Amount::Amount(Size size)
    : typical(std::abs(at_typical_symbols(size))),
      hinted(static_cast<double>(size.hint())),
      most(static_cast<double>(size.bounds().most)) {}

Amount::Amount(AxisSet axes, std::span<const Size> extents) : typical(1), hinted(1), most(1) {
  for (; axes != 0; axes &= axes - 1) *this *= extents[std::countr_zero(axes)];
}

Amount& Amount::operator*=(const Amount& other) {
  typical *= other.typical;
  hinted *= other.hinted;
  most *= other.most;
  return *this;
}

Amount& Amount::operator+=(const Amount& other) {
  typical += other.typical;
  hinted += other.hinted;
  most += other.most;
  return *this;
}

bool starves_threads(const Amount& rows, const Amount& elements) {
  if (rows.most < kFewRows) return elements.most >= kThreadedElements;
  return (rows.typical < kEnoughRows && elements.typical >= kThreadedElements) ||
         (rows.hinted < kEnoughRows && elements.hinted >= kThreadedElements);
}

double magnitude(Size size) {
  const double typical = std::abs(at_typical_symbols(size));
  if (size.is_constant() || typical >= kLeastSymbol) return typical;
  const auto [least, most] = size.bounds();
  return std::clamp(std::max(-static_cast<double>(least), static_cast<double>(most)), 1.0,
                    kLeastSymbol);
}

}  // namespace dy2st::kernels::fusion
