// Elementary and special functions.
#include <cmath>
#include <numbers>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementary.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/special.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/gradients.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Value logit(Value x, const Args& args) {
  const auto slope = [&](Value g) { return g / (x * (1 - x)); };
  if (!args.has("eps") || !(args.real("eps") >= 0)) {
    return with_gradient(log(x / (1 - x)), x, [&](Value g, Value) {
      return select((x < 0) | (x > 1), std::nan(""), slope(g));
    });
  }
  cover(args.real("eps") <= 0.5, "eps is over a half");
  // For a NaN, eager's vector loop gives a gradient of zero, and its scalar loop does not.
  if (needs_gradient(args, "input")) check(~is_nan(x));
  const Value least = parameter(x, args, "eps"), inside = minimum(1 - least, maximum(least, x));
  return with_gradient(log(inside / (1 - inside)), x, [&](Value g, Value) {
    return select(~((x >= least) & (x <= 1 - least)), 0, slope(g));
  });
}

Value entropy(Value x) {
  return with_gradient(select(x < 0, -kInfinity, select(equal(x, 0), 0, -x * log(x))), x,
                       [&](Value g, Value) { return g * -(1 + log(x)); });
}

// Eager adds 1 to erf, so its lower tail is a multiple of the spacing of the floats near 1.
Value normal_cdf(Value x) { return (erfc(x * (-std::numbers::sqrt2 / 2)) - 1 + 1) * 0.5; }

// In float64 both of their branches are long, and eager computes only one.
template <Value (*formula)(Value)>
Value inverse_of_distribution(Value x) {
  constexpr int64_t kMostElements = 128;
  cover(x.dtype() != DType::Float64 || graph::element_count(x.shape()).hint() <= kMostElements,
        "eager is faster on many float64 elements");
  return formula(x);
}

// In place, eager raises in backward.
template <Value (*formula)(Value)>
Value inverse_hyperbolic(Value x, const Args& args) {
  if (args.is_in_place()) forbid_gradient(args, "input");
  return formula(x);
}

Operand record_hypot(const Args& args) {
  save_each(args, {"input", "other"});
  return binary(Domain::Floats, formulas::hypot)(args);
}

Operand record_multivariate_log_gamma(const Args& args) {
  constexpr int64_t kMostTerms = 8;  // Each is a long formula.
  const int64_t p = args.integer("p");
  cover(p >= 1 && p <= kMostTerms && args.input().dtype != DType::Bool,
        "p or the dtype is not covered");
  const Elementwise x(args, Domain::Reals);
  Value total =
      scalar_like(x[0], static_cast<double>(p * (p - 1)) * std::log(std::numbers::pi) / 4);
  // Adding +0 hides the sign of a zero from the gradient, as eager's first term does.
  for (int64_t i = 0; i < p; ++i) total = total + log_gamma(x[0] + static_cast<double>(-i) / 2);
  return args.elementwise_result(total, contiguous_strides(shape_of(total)));
}

}  // namespace

Rows function_rows() {
  using enum Domain;
  return {
      {"sqrt sqrt_", kUnary, unary(Reals, formulas::sqrt)},
      {"rsqrt rsqrt_", kUnary, unary(Reals, formulas::rsqrt)},
      {"exp exp_", kUnary, unary(Reals, formulas::exp)},
      {"log log_", kUnary, unary(Reals, formulas::log)},
      {"log2 log2_", kUnary, unary(Reals, formulas::log2)},
      {"log10 log10_", kUnary, unary(Reals, formulas::log10)},
      {"sin sin_", kUnary, unary(Reals, formulas::sin)},
      {"cos cos_", kUnary, unary(Reals, formulas::cos)},
      {"tan tan_", kUnary, unary(Reals, formulas::tan)},
      {"sinh sinh_", kUnary, unary(Reals, formulas::sinh)},
      {"cosh cosh_", kUnary, unary(Reals, formulas::cosh)},
      {"tanh tanh_", kUnary, unary(Reals, formulas::tanh)},
      {"asin asin_ arcsin arcsin_", kUnary, unary(Reals, formulas::asin)},
      {"acos acos_ arccos arccos_", kUnary, unary(Reals, formulas::acos)},
      {"atan atan_ arctan arctan_", kUnary, unary(Reals, formulas::atan)},
      {"asinh asinh_ arcsinh arcsinh_", kUnary, unary(Reals, inverse_hyperbolic<formulas::asinh>)},
      {"acosh acosh_ arccosh arccosh_", kUnary, unary(Reals, inverse_hyperbolic<formulas::acosh>)},
      {"atanh atanh_ arctanh arctanh_", kUnary, unary(Reals, inverse_hyperbolic<formulas::atanh>)},
      {"exp2 exp2_ _special.special_exp2", kUnary, unary(Reals, formulas::exp2)},
      {"expm1 expm1_ _special.special_expm1", kUnary, unary(Reals, formulas::expm1)},
      {"log1p log1p_ _special.special_log1p", kUnary, unary(Reals, formulas::log1p)},
      {"atan2 atan2_ arctan2 arctan2_", kTwoTensors, binary(Reals, formulas::atan2)},
      {"hypot hypot_", kTwoTensors, record_hypot},
      {"logaddexp", kTwoTensors, binary(Floats, log_add_exp)},
      {"logaddexp2", kTwoTensors, binary(Floats, log_add_exp2)},
      {"xlogy xlogy_ _special.special_xlogy", kTwoOperands, binary(Reals, times_log)},
      {"_special.special_xlog1py", kTwoOperands, binary(Reals, times_log1p)},
      {"logit logit_ _special.special_logit", "Tensor input, Scalar eps=None, *, out",
       unary(Reals, logit)},

      {"sigmoid sigmoid_ _special.special_expit", kUnary, unary(Reals, sigmoid)},
      {"sinc sinc_ _special.special_sinc", kUnary, unary(Reals, sinc)},
      {"erf erf_ _special.special_erf", kUnary, unary(Reals, formulas::erf)},
      {"erfc erfc_ _special.special_erfc", kUnary, unary(Reals, formulas::erfc)},
      {"erfinv erfinv_ _special.special_erfinv", kUnary,
       unary(Reals, inverse_of_distribution<inverse_erf>)},
      {"_special.special_erfcx", kUnary, unary(Reals, scaled_erfc)},
      {"_special.special_ndtr", kUnary, unary(Reals, normal_cdf)},
      {"_special.special_log_ndtr", kUnary, unary(Reals, log_normal_cdf)},
      {"_special.special_ndtri", kUnary, unary(Reals, inverse_of_distribution<inverse_normal_cdf>)},
      {"_special.special_entr", kUnary, unary(Reals, entropy)},
      {"lgamma lgamma_ _special.special_gammaln", kUnary, unary(Reals, log_gamma)},
      {"digamma digamma_ _special.special_digamma _special.special_psi", kUnary,
       unary(Reals, digamma)},
      {"mvlgamma mvlgamma_ _special.special_multigammaln", "Tensor input, int p",
       record_multivariate_log_gamma},
      {"i0 i0_ _special.special_i0 _special.special_modified_bessel_i0", kUnary,
       unary(Reals, bessel_i0)},
      {"_special.special_i1 _special.special_modified_bessel_i1", kUnary, unary(Reals, bessel_i1)},
      {"_special.special_i0e", kUnary, unary(Reals, scaled_bessel_i0)},
      {"_special.special_i1e", kUnary, unary(Reals, scaled_bessel_i1)},
  };
}

}  // namespace dy2st::frameworks::torch
