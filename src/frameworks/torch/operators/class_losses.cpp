// Losses of scores for classes.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/operators/losses.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// The scores as [N, classes, ...], where one sample alone is a batch of one.
Value class_scores(const Args& args) {
  const Value x = args.floats("input");
  cover(x.rank() > 0, "the input has no axes");
  const Value scores = x.rank() == 1 ? with_unit_axes(x, 1, 0) : x;
  cover(!happens(scores.shape()[1] == 0), "there are no classes");
  return scores;
}

Value class_weights(const Args& args, Value scores) {
  const Shape shape{scores.shape()[1]};
  forbid_gradient(args, "weight");
  if (args.has("weight")) return parameter(args, "weight", scores, shape);
  return broadcast_to(scalar_like(scores, 1), shape);
}

// The shape of the input without its classes.
Shape sample_shape(const Args& args) {
  Shape shape = args.input().shape();
  shape.erase(shape.begin() + (shape.size() == 1 ? 0 : 1));
  return shape;
}

// A class for each sample, lined up with the scores.
Value target_classes(const Args& args, Value scores) {
  Shape shape = shape_of(scores);
  shape[1] = 1;
  return reshape(parameter(args, "target", as_value(args.graph(), 0), sample_shape(args)), shape);
}

template <bool takes_logits>
Operand record_class_loss(const Args& args) {
  const Value scores = class_scores(args), weights = class_weights(args, scores);
  const Value logs = takes_logits ? log_softmax(scores, {1}) : scores;
  const Value each_weight = with_unit_axes(weights, 0, scores.rank() - 2);
  const Value classes = size_like(scores, scores.shape()[1]);
  const double smoothing = takes_logits ? args.real("label_smoothing") : 0;
  cover(smoothing >= 0 && smoothing <= 1, "the smoothing is out of range");
  save(args, "weight");
  if (takes_logits && is_float(args.tensor("target").dtype)) {
    require(args.integer("ignore_index") < 0, "probabilities have no index to ignore");
    Value target =
        reshape(parameter(args, "target", scores, args.input().shape()), shape_of(scores));
    if (smoothing == 0 && needs_gradient(args, "input")) save(args, "target");
    if (smoothing > 0) target = target * (1 - smoothing) + smoothing / classes;
    const Value gains = reshape(sum(logs * target * each_weight, {1}), sample_shape(args));
    return args.result(-reduced_loss(args, gains));
  }
  const Value target = target_classes(args, scores);
  // Eager has kernels for these ranks, and makes any other input a contiguous batch of images.
  const bool is_image = scores.rank() == 4, is_as_given = is_image || scores.rank() == 2;
  const auto keep = is_as_given ? save : save_if_contiguous;
  keep(args, "target");
  if (!takes_logits) keep(args, "input");
  if (!takes_logits && is_image && needs_gradient(args, "input")) {
    const Layout gradient{args.input().shape(), preserved_strides(args.input().layout)};
    cover(is_contiguous(gradient), "eager's backward may raise");
  }
  const Value is_ignored = equal(target, args.value_as(args["ignore_index"], DType::Int64));
  const Value index = checked_index(select(is_ignored, 0, target), scores.shape()[1]);
  const Value weight = select(is_ignored, 0, take(weights, 0, index));
  Value likelihood = take_along(logs, 1, index);
  if (takes_logits) {
    // This needs no sum over the classes.
    likelihood = with_gradient(likelihood, scores, [&](Value g, Value) {
      return placed_at(g, index, scores, 1) - exp(logs) * g;
    });
  }
  Value losses = -likelihood * weight;
  if (smoothing > 0) {
    losses = (1 - smoothing) * losses - sum(logs * each_weight, {1}) * (smoothing / classes);
  }
  const Value count = args.has("weight")
                          ? overall(sum, weight)
                          : cast(overall(count_nonzero, ~is_ignored), scores.dtype());
  return loss_result(args, reshape(select(is_ignored, 0, losses), sample_shape(args)), count);
}

// These two take a number for a vector, and a vector for a matrix.
Value margin_scores(const Args& args) {
  const Value x = args.floats("input");
  cover(x.rank() <= 2 && !is_empty(x.shape()), "the input is empty or has many axes");
  return with_unit_axes(x, 2 - x.rank(), 0);
}

Operand record_multi_margin_loss(const Args& args) {
  const Value x = margin_scores(args), target = args.value_of("target", DType::Int64);
  const Size rows = x.shape()[0], classes = x.shape()[1];
  require(target.rank() <= 1 && expect(graph::element_count(target.shape()) == rows),
          "the target does not fit");
  const double order = args.real("p");
  require(order == 1 || order == 2, "p is neither 1 nor 2");
  const Value index = checked_index(reshape(target, {rows, 1}), classes);
  const Value excess = args.real("margin") - take_along(x, 1, index) + x;
  const Value counts = (excess > 0) & not_equal(iota(args.graph(), {classes}, 0), index);
  const Value terms =
      (order == 1 ? excess : excess * excess) * take(class_weights(args, x), 0, index);
  const Value losses = sum(select(~counts, 0, terms), {1}) / size_like(x, classes);
  return loss_result(args, reshape(losses, shape_of(target)));
}

Operand record_multilabel_margin_loss(const Args& args) {
  // Every class is compared with every other, where eager looks only at the targets.
  constexpr int64_t kMostClasses = 32;
  const Value x = margin_scores(args), each = iota(args.graph(), {x.shape()[1]}, 0);
  const Size classes = x.shape()[1];
  cover(classes <= kMostClasses, "there are many classes");
  const Value target = reshape(parameter(args, "target", each, args.input().shape()), shape_of(x));
  checked_index(target + 1, classes + 1);
  // A row's targets end at its first -1.
  const Value is_listed = with_unit_axes(equal(cumsum(cast(target < 0, DType::Int32), 1), 0), 0, 1);
  const Value is_target = any(is_listed & equal(with_unit_axes(target, 0, 1), each), {1});
  const Value excess =
      1 - with_unit_axes(take_along(x, 1, target), 0, 1) + reshape(x, {x.shape()[0], 1, classes});
  const Value losses = sum(select(~(is_listed & ~is_target & (excess > 0)), 0, excess), {1, 2});
  const Shape shape = args.input().rank() == 2 ? Shape{x.shape()[0]} : Shape();
  return loss_result(args, reshape(losses, shape) / size_like(x, classes));
}

}  // namespace

Rows class_loss_rows() {
  const std::string pair = "Tensor input, Tensor target", reduction = ", int reduction=1";
  const std::string classes = pair + ", Tensor weight=None" + reduction + ", int ignore_index=-100";
  return {
      {"_nn.nll_loss_nd", classes, record_class_loss<false>},
      {"_nn.cross_entropy_loss", classes + ", Scalar label_smoothing=0", record_class_loss<true>},
      {"_nn.multi_margin_loss",
       pair + ", Scalar p=1, Scalar margin=1, Tensor weight=None" + reduction,
       record_multi_margin_loss},
      {"_nn.multilabel_margin_loss", pair + reduction, record_multilabel_margin_loss},
  };
}

}  // namespace dy2st::frameworks::torch
