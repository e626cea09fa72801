// Losses, and the distances that they use.
#include "frameworks/torch/operators/losses.h"

#include <array>
#include <cmath>
#include <numbers>

#include "frameworks/formulas/activations.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Eager takes several steps, with the operands in any order, so their axes have to nest alike.
Shape agreed_strides(const Args& args, const Shape& shape) {
  std::vector<Layout> layouts;
  for (const Operand* operand : args.array_operands()) {
    layouts.push_back(args.recording.tensor(operand->tensor).layout);
  }
  const Shape strides = elementwise_strides(shape, layouts);
  const Layout result{shape, strides};
  for (const Layout& layout : layouts) {
    cover(is_surely_plain(layout) || !is_empty(layout.shape), "an empty operand has odd strides");
    const Layout copy{layout.shape, elementwise_strides(layout.shape, {&layout, 1})};
    for (const auto& pair : {std::array{layout, result}, std::array{copy, result}}) {
      cover(elementwise_strides(shape, pair) == strides, "the operands' axes nest differently");
    }
  }
  return strides;
}

// A tensor that broadcasts with x, and has its dtype.
Value beside(const Args& args, Args::Name name, Value x) {
  broadcast(x.shape(), args.tensor(name).shape());
  return args.value_of(name, x.dtype());
}

// Eager takes sums and products of integers as such, and turns to the default dtype after that.
Value floats_or_longs(const Args& args, Args::Name name) {
  return args.tensor(name).dtype == DType::Int64 ? args.value(name) : args.floats(name);
}
Value as_float(const Args& args, Value x) {
  return is_float(x.dtype()) ? x : cast(x, args.recording.default_dtype());
}

// The same as `beside`, for one which does not make x any larger.
Value within(const Args& args, Args::Name name, Value x) {
  require(fits_into(args.tensor(name).shape(), x.shape()), "an operand does not fit");
  return args.value_of(name, x.dtype());
}

Operand elementwise_loss(const Args& args, Value losses) {
  if (reduction_of(args) != Reduction::None) return loss_result(args, losses);
  return args.result(losses, agreed_strides(args, shape_of(losses)));
}

// For a formula of the input and a target of its shape.
Recorder pairwise(Value (*formula)(const Args&, Value, Value)) {
  return [=](const Args& args) {
    const Value x = args.floats("input");
    return elementwise_loss(args, formula(args, x, parameter(args, "target", x, shape_of(x))));
  };
}

Value squared_error(const Args& /*args*/, Value x, Value y) { return power(x - y, 2); }
Value absolute_error(const Args& /*args*/, Value x, Value y) { return abs(x - y); }

Value smooth_l1(const Args& args, Value x, Value y) {
  const double beta = args.real("beta");
  require(beta >= 0, "beta is negative");
  const Value gap = x - y, error = abs(gap);
  return with_gradient(
      where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta), gap,
      [&](Value g, Value) { return g * where(error >= beta, sign(gap), gap / beta); });
}

Value huber(const Args& args, Value x, Value y) {
  const double delta = args.real("delta");
  require(delta > 0, "delta is not positive");
  const Value gap = x - y, error = abs(gap);
  return with_gradient(
      where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), gap,
      [&](Value g, Value) { return g * where(error >= delta, sign(gap) * delta, gap); });
}

Value weighted(const Args& args, Value losses) {
  forbid_gradient(args, "weight");
  return args.has("weight") ? losses * within(args, "weight", losses) : losses;
}

// Eager guards it against dividing by zero in one way, and its own derivatives in another.
Value cross_entropy_slope(Value x, Value y, Value g) {
  const Value spread = at_least((1 - x) * x, 1e-12F);
  return with_gradient(g * (x - y) / spread, std::array{g, x, y}, [&](Value h, Value) {
    const Value guarded = (x + 1e-12) * (1 - x + 1e-12);
    return std::vector{(x - y) / guarded * h,
                       (x * x - 2 * x * y + y) / (guarded * guarded) * (h * g), -h * g / spread};
  });
}

Value binary_cross_entropy(const Args& args, Value x, Value y) {
  check((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1));
  const Value losses = (y - 1) * at_least(log1p(-x), -100) - y * at_least(log(x), -100);
  return weighted(args, with_gradient(losses, std::array{x, y}, [&](Value g, Value) {
                    return std::vector{cross_entropy_slope(x, y, g), -log(x / (1 - x)) * g};
                  }));
}

Value cross_entropy_of_logits(const Args& args, Value x, Value y) {
  forbid_gradient(args, "pos_weight");
  const bool is_even = !args.has("pos_weight");
  const Value boost = is_even ? scalar_like(x, 1) : within(args, "pos_weight", x);
  const Value factor = is_even ? boost : (boost - 1) * y + 1, likelihood = log_sigmoid(x);
  const Value losses = (1 - y) * x - likelihood * factor;
  // The sigmoid of x or of -x, from the one exponential that the loss has too.
  const auto chance = [&](Value z) {
    const Value odds = exp(-abs(x));
    return differentiated_as(select(z >= 0, 1, odds) * (1 / (1 + odds)), sigmoid(z));
  };
  return weighted(args, with_gradient(losses, std::array{x, y}, [&](Value g, Value) {
                    return std::vector{(chance(x) * (1 - y) - chance(-x) * y * boost) * g,
                                       (is_even ? -x : log_sigmoid(-x) - boost * likelihood) * g};
                  }));
}

Operand record_soft_margin_loss(const Args& args) {
  const Value x = args.floats("input");
  forbid_gradient(args, "target");
  const Value lag = -x * within(args, "target", x), odds = exp(lag);
  // The chain rule's steps would overflow and underflow in the second derivative.
  const Value losses = with_gradient(log1p(odds), lag, [&](Value g, Value) {
    return g * with_gradient(odds / (1 + odds), lag,
                             [&](Value h, Value) { return h * odds / ((1 + odds) * (1 + odds)); });
  });
  return elementwise_loss(args, losses);
}

Operand record_kl_div(const Args& args) {
  const Value x = args.floats("input"), y = beside(args, "target", x);
  if (args.flag("log_target")) return elementwise_loss(args, exp(y) * (y - x));
  return elementwise_loss(args, times_log(y, y) - y * x);
}

Operand record_poisson_nll_loss(const Args& args) {
  const Value input = floats_or_longs(args, "input"), target = beside(args, "target", input);
  const Value x = as_float(args, input), y = as_float(args, target);
  Value losses = args.flag("log_input") ? exp(x) - as_float(args, target * input)
                                        : x - y * log(x + args.real("eps"));
  if (args.flag("full")) {
    const Value stirling = y * log(y) - y + 0.5 * log(2 * std::numbers::pi * y);
    losses = losses + select(y <= 1, 0, stirling);
  }
  return elementwise_loss(args, losses);
}

Value hinge(const Args& args, Value x) { return clamped(args, x, scalar_like(x, 0)); }

Operand record_hinge_embedding_loss(const Args& args) {
  const Value x = args.floats("input");
  broadcast(x.shape(), args.tensor("target").shape());
  forbid_gradient(args, "target");
  const Value y = args.value_as(args["target"], DType::Float64);
  return elementwise_loss(args, select(equal(y, 1), 0, hinge(args, args.real("margin") - x)) +
                                    select(equal(y, -1), 0, x));
}

// Labels, which are often integers, in the dtype of x.
Value labels_beside(const Args& args, Value x) {
  if (args.tensor("target").dtype != DType::Int64) return beside(args, "target", x);
  broadcast(x.shape(), args.tensor("target").shape());
  return args.value_as(args["target"], x.dtype());
}

Operand record_margin_ranking_loss(const Args& args) {
  const Value x = floats_or_longs(args, "input1"), gap = x - beside(args, "input2", x);
  require(args.tensor("input2").rank() == x.rank() && args.tensor("target").rank() == x.rank(),
          "the ranks differ");
  const Value lead = as_float(args, -labels_beside(args, gap) * gap);
  return elementwise_loss(args, hinge(args, lead + args.real("margin")));
}

Value without_axis(Value x, size_t axis) {
  Shape shape = shape_of(x);
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Operand record_cosine_embedding_loss(const Args& args) {
  const Value x = args.value("input1"), y = beside(args, "input2", x);
  const size_t last = args.tensor("target").rank();
  require(last <= 1 && x.rank() == last + 1 && y.rank() == x.rank(), "the ranks do not match");
  const auto total = [&](Value terms) {
    const Value wide = is_float(terms.dtype()) ? terms : cast(terms, DType::Int64);
    return as_float(args, without_axis(sum(wide, {last}), last));
  };
  const Value cosine = total(multiply(x, y)) /
                       sqrt((total(multiply(x, x)) + 1e-12) * (total(multiply(y, y)) + 1e-12));
  broadcast(cosine.shape(), args.tensor("target").shape());
  forbid_gradient(args, "target");
  const Value label = args.value_as(args["target"], DType::Float64);
  return loss_result(args,
                     select(~equal(label, 1), 0, 1 - cosine) +
                         select(~equal(label, -1), 0, hinge(args, cosine - args.real("margin"))));
}

double norm_order(const Args& args, Size length) {
  const double order = args.number("p").as_float();
  cover(order == 0 || (std::abs(order) > 1e-3 && (std::abs(order) < 1e3 || std::isinf(order))),
        "the order is out of range");
  cover((order >= 0 && !std::isinf(order)) || !happens(length == 0), "the vectors are empty");
  return order;
}

// Between the vectors along the last axis, which stays.
Value distance(const Args& args, Args::Name from, Args::Name to) {
  const Value x = floats_or_longs(args, from);
  const Value gap = as_float(args, x - beside(args, to, x)) + args.real("eps");
  cover(gap.rank() > 0, "the operands have no axes");
  // Eager then gives None for a gradient.
  for (const Args::Name name : {from, to}) {
    if (args.number("p").as_float() == 0) forbid_gradient(args, name);
  }
  return norm(gap, {gap.rank() - 1}, norm_order(args, gap.shape().back()));
}

Operand record_pairwise_distance(const Args& args) {
  const Value lengths = distance(args, "x1", "x2");
  return args.result(args.flag("keepdim") ? lengths : without_axis(lengths, lengths.rank() - 1));
}

Operand record_triplet_margin_loss(const Args& args) {
  const size_t rank = args.tensor("anchor").rank();
  require(args.tensor("positive").rank() == rank && args.tensor("negative").rank() == rank,
          "the ranks differ");
  const Value near = distance(args, "anchor", "positive");
  Value far = distance(args, "anchor", "negative");
  broadcast(near.shape(), far.shape());
  if (args.flag("swap")) far = minimum(far, distance(args, "positive", "negative"));
  return loss_result(args, without_axis(hinge(args, args.real("margin") + near - far), rank - 1));
}

Operand record_pdist(const Args& args) {
  const Value x = args.floats("input");
  require(x.rank() == 2, "the input is not a matrix");
  const Size count = x.shape()[0], pairs = count * (count - 1) / 2;
  const double order = norm_order(args, x.shape()[1]);
  require(order >= 0, "the order is negative");
  if (order == 0 || std::isinf(order)) check(is_finite(x));
  if (std::isinf(order)) forbid_gradient(args, "input");  // Eager does not share it out among ties.
  check_finite_for_gradient(x);
  // The pairs come row by row from the upper triangle, and a quadratic gives the row of each.
  const Value pair = cast(iota(args.graph(), {pairs}, 0), DType::Float64);
  const Value rows = size_like(pair, count), half = rows - 0.5;
  const Value i = apply(Op::Floor, half - sqrt(half * half - 1 - 2 * pair));
  const Value j = pair - rows * i + i * (i + 1) / 2 + i + 1;
  const Value gap = take(x, 0, cast(i, DType::Int64)) - take(x, 0, cast(j, DType::Int64));
  return args.result(without_axis(norm(gap, {1}, order), 1));
}

Operand record_cosine_similarity(const Args& args) {
  const Value first = args.floats("x1"), second = beside(args, "x2", first);
  Shape shape = broadcast(first.shape(), second.shape());
  if (shape.empty()) shape.emplace_back(1);
  require(args.real("eps") >= 0, "eps is negative");
  const size_t axis = args.axis("dim", shape.size());
  save_each(args, {"x1", "x2"});
  const auto unit = [&](Value x) {
    // Only along the axis does broadcasting change a length.
    x = with_unit_axes(x, shape.size() - x.rank(), 0);
    Shape stretched = shape_of(x);
    stretched[axis] = shape[axis];
    const Value length = norm(broadcast_to(x, stretched), {axis}, 2);
    return x / differentiated_as(at_least(length, args.real("eps")), length);
  };
  return args.result(without_axis(sum(unit(first) * unit(second), {axis}), axis));
}

}  // namespace

Reduction reduction_of(const Args& args) {
  require(args.integer("reduction") >= 0 && args.integer("reduction") <= 2,
          "the reduction is unknown");
  return static_cast<Reduction>(args.integer("reduction"));
}

Value reduced_loss(const Args& args, Value losses, std::optional<Value> count) {
  if (reduction_of(args) == Reduction::None) return losses;
  if (losses.rank() == 0) losses = flattened(losses);  // So that the sum starts from +0.
  if (reduction_of(args) == Reduction::Sum) return overall(sum, losses);
  cover(is_float(losses.dtype()), "a mean of integers is asked for");
  return count ? overall(sum, losses) / *count : overall(mean, losses);
}

Operand loss_result(const Args& args, Value losses, std::optional<Value> count) {
  return args.result(reduced_loss(args, losses, count));
}

Rows loss_rows() {
  const std::string pair = "Tensor input, Tensor target", reduction = ", int reduction=1";
  const std::string ranked = "Tensor input1, Tensor input2, Tensor target, Scalar margin=0";
  return {
      {"_nn.mse_loss", pair + reduction, pairwise(squared_error)},
      {"_nn.l1_loss", pair + reduction, pairwise(absolute_error)},
      {"_nn.smooth_l1_loss", pair + reduction + ", Scalar beta=1", pairwise(smooth_l1)},
      {"_nn.huber_loss", pair + reduction + ", Scalar delta=1", pairwise(huber)},
      {"_nn.binary_cross_entropy", pair + ", Tensor weight=None" + reduction,
       pairwise(binary_cross_entropy)},
      {"binary_cross_entropy_with_logits",
       pair + ", Tensor weight=None, Tensor pos_weight=None" + reduction,
       pairwise(cross_entropy_of_logits)},
      {"_nn.soft_margin_loss", pair + reduction, record_soft_margin_loss},
      {"kl_div", pair + reduction + ", *, bool log_target=False", record_kl_div},
      {"poisson_nll_loss", pair + ", bool log_input, bool full, Scalar eps, int reduction",
       record_poisson_nll_loss},
      {"hinge_embedding_loss", pair + ", Scalar margin=1" + reduction, record_hinge_embedding_loss},
      {"margin_ranking_loss", ranked + reduction, record_margin_ranking_loss},
      {"cosine_embedding_loss", ranked + reduction, record_cosine_embedding_loss},
      {"triplet_margin_loss",
       "Tensor anchor, Tensor positive, Tensor negative, Scalar margin=1, Scalar p=2, Scalar "
       "eps=1e-6, bool swap=False" +
           reduction,
       record_triplet_margin_loss},
      {"pairwise_distance", "Tensor x1, Tensor x2, Scalar p=2, Scalar eps=1e-6, bool keepdim=False",
       record_pairwise_distance},
      {"pdist", "Tensor input, Scalar p=2", record_pdist},
      {"cosine_similarity", "Tensor x1, Tensor x2, int dim=1, Scalar eps=1e-8",
       record_cosine_similarity},
  };
}

}  // namespace dy2st::frameworks::torch
