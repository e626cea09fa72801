// Writing, adding and reducing by index.
#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/scatters.h"
#include "frameworks/torch/coverage.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/indexing.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

// Combines a source into a tensor of the input's shape, at the places that the call names.
using Scatter = std::function<Value(Value, Value, Combine)>;

// What leaves any number as it is.
Value identity_of(Combine combine, Value like) {
  if (combine == Combine::Add || combine == Combine::Mul) {
    return scalar_like(like, combine == Combine::Mul ? 1 : 0);
  }
  const DType dtype = like.dtype();
  if (is_float(dtype)) return scalar_like(like, combine == Combine::Min ? kInfinity : -kInfinity);
  const bool is_signed = is_integer(dtype) && !is_unsigned(dtype);
  const int64_t least = is_signed ? INT64_MIN >> (64 - 8 * item_size(dtype)) : 0;
  const Value lowest = constant(*like.graph, graph::Scalar::of_int(dtype, least));
  return combine == Combine::Min ? ~lowest : lowest;
}

// All that equal an extreme share its gradient. As in eager, an element of x that does counts even
// if it took no part. `read` gives what lies at the places that the source went to.
Value shared_out(Value extremes, Value x, Value source, bool includes_self, const Scatter& scatter,
                 const std::function<Value(Value)>& read) {
  return with_gradient(extremes, std::array{x, source}, [&](Value g, Value) {
    const Value in_base = cast(equal(x, extremes), x.dtype());
    const Value in_source = cast(equal(source, read(extremes)), x.dtype());
    const Value share = g / scatter(in_base, in_source, Combine::Add), own = in_base * share;
    return std::vector{
        includes_self ? own : scatter(own, constant_like(source, 0), Combine::Replace),
        in_source * read(share)};
  });
}

Value reduced_into(const Args& args, Value x, Value source, const Scatter& scatter,
                   const std::function<Value(Value)>& read) {
  constexpr std::pair<std::string_view, Combine> kReductions[] = {{"sum", Combine::Add},
                                                                  {"mean", Combine::Add},
                                                                  {"prod", Combine::Mul},
                                                                  {"amin", Combine::Min},
                                                                  {"amax", Combine::Max}};
  const std::string_view name = args.text("reduce");
  const auto* known =
      std::ranges::find(kReductions, name, &std::pair<std::string_view, Combine>::first);
  cover(known != std::end(kReductions), "the reduction is not covered");
  const auto spread = [&](Value number) { return broadcast_to(number, shape_of(source)); };
  const bool includes_self = args.flag("include_self");
  const Combine combine = known->second;
  const Value start =
      includes_self ? x : scatter(x, spread(identity_of(combine, x)), Combine::Replace);
  const Value total = scatter(start, source, combine);
  if (combine == Combine::Min || combine == Combine::Max)
    return shared_out(total, x, source, includes_self, scatter, read);
  for (const char* operand : {"input", "src"}) {
    if (combine == Combine::Mul) forbid_gradient(args, operand);
  }
  if (name != "mean") return total;
  require(x.dtype() != DType::Bool, "the input is bool");
  const Value first = broadcast_to(scalar_like(x, includes_self ? 1 : 0), shape_of(x));
  const Value count = at_least(scatter(first, spread(scalar_like(x, 1)), Combine::Add), 1);
  return is_float(x.dtype()) ? total / count : floor_divide(total, count);
}

// The input, with an axis at least, as what the source is written to.
Value target_for(const Args& args, Value source) {
  if (args.is_in_place())
    forbid_sparse_scatter(args.input().layout, graph::element_count(source.shape()));
  return with_an_axis(args.value("input"));
}

Value source_along(const Args& args, const Shape& shape) {
  if (args.has("value")) return broadcast_to(fill_value(args, args.input()), shape);
  Value source = with_an_axis(args.value_of("src", args.input().dtype));
  cover(source.rank() == shape.size(), "the ranks differ");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    cover(expect(shape[axis] <= source.shape()[axis]), "the index is too large");
    // Eager's gradient has the shape of the index, so backward raises.
    if (needs_gradient(args, "src"))
      cover(expect(shape[axis] == source.shape()[axis]), "the source is larger than the index");
    source = slice(source, axis, 0, shape[axis]);
  }
  return source;
}

// The vector that the index is expanded from, if it names whole slices of the input.
std::optional<Value> index_of_slices(const Args& args, size_t axis) {
  Array index = args.tensor("index");
  if (index.rank() < 2 || is_empty(index.shape())) return {};
  for (size_t other = 0; other < index.rank(); ++other) {
    const bool is_expanded = surely(index.layout.strides[other] == 0);
    if (other != axis && !(is_expanded && index.shape()[other] == args.input().shape()[other]))
      return {};
  }
  index.layout = permuted(index.layout, {axis});
  return args.recording.read(index);
}

template <Combine combine>
Operand record_scatter(const Args& args) {
  const size_t axis = args.axis("dim", args.input().rank());
  const Value target = with_an_axis(args.value("input")), given = index_along(args, target, axis);
  const std::optional<Value> slices = index_of_slices(args, axis);
  const Value index = checked_index(slices.value_or(given), target.shape()[axis]);
  cover(!slices || combine == Combine::Replace || !is_half(args.input().dtype),
        "eager accumulates such slices in float32");
  const auto scatter = [&](Value x, Value source, Combine how) {
    return slices ? scatter_slices(x, axis, index, source, how)
                  : scatter_along(x, axis, index, source, how);
  };
  if (combine == Combine::Replace || needs_gradient(args, "src")) save(args, "index");
  const auto read = [&](Value x) {
    return slices ? take(x, axis, index) : take_along(x, axis, index);
  };
  const Value source = source_along(args, shape_of(given)), x = target_for(args, source);
  const Value written = args.has("reduce") ? reduced_into(args, x, source, scatter, read)
                                           : scatter(x, source, combine);
  return args.result(reshape(written, args.input().shape()));
}

template <Combine combine>
Operand record_index_write(const Args& args) {
  const Tensor& input = args.input();
  Shape shape = shape_of(with_an_axis(args.value("input")));
  const size_t axis = args.axis("dim", input.rank());
  const bool is_fill = args.has("value");
  cover(args.tensor("index").rank() <= 1 && !is_empty(shape),
        "the index is not a vector, or the input is empty");
  if (combine == Combine::Replace) args.value_of("index", DType::Int64);
  const Value index = flattened(is_fill ? wrapped_index(args.value("index"), shape[axis])
                                        : indices_in(args, "index", shape[axis]));
  shape[axis] = index.shape()[0];
  const auto written = [&](Value source) {
    return reshape(scatter_slices(target_for(args, source), axis, index, source, combine),
                   input.shape());
  };
  if (is_fill) {
    forbid_gradient(args, "value");  // Eager counts an index once, however often it comes.
    return args.result(written(broadcast_to(fill_value(args, input), shape)),
                       preserved_strides(input.layout));
  }
  const Value source = with_an_axis(args.value_of("source", input.dtype));
  cover(args.tensor("source").rank() == input.rank() && match(source.shape(), shape),
        "the source has another shape");
  if (needs_gradient(args, "source")) save(args, "index");
  save_each(args, {"source"});
  return args.result(written(scaled(source, args, "alpha")));
}

Operand record_put(const Args& args) {
  const Tensor& input = args.input();
  const Value x = flattened(args.value("input")),
              source = flattened(args.value_of("source", input.dtype));
  const Value index = flattened(wrapped_index(args.value_of("index", DType::Int64), x.shape()[0]));
  require(match(index.shape(), source.shape()), "the index and the source differ in size");
  if (args.is_in_place()) forbid_sparse_scatter(input.layout, index.shape()[0]);
  save_each(args, {"source"});
  const Combine combine = args.flag("accumulate") ? Combine::Add : Combine::Replace;
  return args.result(reshape(scatter_slices(x, 0, index, source, combine), input.shape()),
                     preserved_strides(input.layout));
}

// One end of each edge of a dy2st.vertex graph, which has checked and sorted them.
struct Ends {
  explicit Ends(const Args& args)
      : index(vector(args, "index")),
        grouping{vector(args, "starts"), vector(args, "counts"), vector(args, "order"),
                 vector(args, "others"), vector(args, "sorted_others")} {
    const auto& [starts, counts, order, others, sorted_others] = grouping;
    cover(match(starts.shape(), counts.shape()) && match(order.shape(), index.shape()) &&
              match(others.shape(), index.shape()) && match(sorted_others.shape(), index.shape()),
          "the indices differ in length");
    cover(expect(nodes() > 0), "there are no nodes");
  }

  static Value vector(const Args& args, Args::Name name) {
    cover(args.tensor(name).rank() == 1, "an index is not a vector");
    const bool is_short = args.tensor(name).dtype == DType::Int32;
    return cast(args.value_of(name, is_short ? DType::Int32 : DType::Int64), DType::Int64);
  }

  Size nodes() const { return grouping.counts.shape()[0]; }

  Value start_for(Value edges, Combine combine) const {
    Shape shape = shape_of(edges);
    shape[0] = nodes();
    return broadcast_to(identity_of(combine, edges), shape);
  }

  // Each of these two is the other's gradient.
  Value spread(Value x) const {
    return with_gradient(take(x, 0, index), x, [&](Value g, Value) { return summed(g); });
  }
  Value summed(Value edges) const {
    const Value sums =
        scatter_grouped(start_for(edges, Combine::Add), index, grouping, edges, Combine::Add);
    return with_gradient(sums, edges, [&](Value g, Value) { return spread(g); });
  }

  Value index;
  graph::Grouping grouping;
};

Operand record_spread(const Args& args) {
  const Ends ends(args);
  const Value x = args.value("input");
  cover(x.rank() > 0 && expect(x.shape()[0] == ends.nodes()), "the rows are not the nodes");
  return args.result(ends.spread(x));
}

Operand record_collect(const Args& args) {
  const Ends ends(args);
  const Value edges = args.value("input");
  cover(edges.rank() > 0 && expect(edges.shape()[0] == ends.index.shape()[0]),
        "the rows are not the edges");
  cover(edges.dtype() != DType::Bool, "the input is bool");
  const std::string_view name = args.text("reduce");
  if (name == "sum") return args.result(ends.summed(edges));
  cover(name == "amin" || name == "amax", "the reduction is not covered");
  const Combine combine = name == "amin" ? Combine::Min : Combine::Max;
  const auto scatter = [&](Value x, Value source, Combine how) {
    return scatter_grouped(x, ends.index, ends.grouping, source, how);
  };
  const Value start = ends.start_for(edges, combine);
  save(args, "input");
  return saved(args, args.result(shared_out(scatter(start, edges, combine), start, edges, true,
                                            scatter, [&](Value x) { return ends.spread(x); })));
}

}  // namespace

Rows scattering_rows() {
  using enum Combine;
  const std::string indexed = "Tensor input, int dim, Tensor index, ";
  const std::string reducing = ", str reduce, *, bool include_self=True";
  const std::string ends =
      "Tensor index, Tensor starts, Tensor counts, Tensor order, Tensor others, Tensor "
      "sorted_others";
  constexpr std::string_view kEnds = "index starts counts order others sorted_others";
  return {
      {"dy2st.vertex._ends:spread_rows", "Tensor input, " + ends, record_spread, kEnds},
      {"dy2st.vertex._ends:collect_rows", "Tensor input, str reduce, " + ends, record_collect,
       kEnds},
      {"scatter scatter_", indexed + "Tensor src", record_scatter<Replace>},
      {"scatter scatter_", indexed + "Scalar value", record_scatter<Replace>},
      {"scatter_add scatter_add_", indexed + "Tensor src", record_scatter<Add>},
      {"scatter_reduce scatter_reduce_", indexed + "Tensor src" + reducing, record_scatter<Add>},
      {"index_fill index_fill_", indexed + "Operand value", record_index_write<Replace>},
      {"index_copy index_copy_", indexed + "Tensor source", record_index_write<Replace>},
      {"index_add index_add_", indexed + "Tensor source, *, Scalar alpha=1",
       record_index_write<Add>},
      {"put put_", "Tensor input, Tensor index, Tensor source, bool accumulate=False", record_put},
  };
}

}  // namespace dy2st::frameworks::torch
