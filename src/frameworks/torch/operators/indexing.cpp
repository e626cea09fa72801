// Gathers, scatters and fills.
#include "frameworks/torch/operators/indexing.h"

#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/sorting.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

Value fill_value(const Args& args, const Tensor& target) {
  const Operand& value = args["value"];
  if (value.kind == Kind::Tensor) {
    const Tensor& source = args.tensor("value");
    cover(source.rank() == 0, "the value has dimensions");
    // Some operators test a narrowing conversion for overflow.
    cover(promoted(source.dtype, target.dtype) == target.dtype, "the value is of a wider dtype");
  }
  return args.value_as(value, target.dtype);
}

void forbid_sparse_scatter(Size target_elements, Size written_elements) {
  // Passing over this many elements takes about as long as leaving the segment.
  constexpr int64_t kFreeElements = 1 << 16;
  cover(target_elements.hint() <= kFreeElements + 8 * written_elements.hint(),
        "it writes few elements of a large tensor");
}

namespace {

using namespace formulas;

Operand record_fill(const Args& args) {
  const Tensor& target = args.input();
  const Value value = args.has("value") ? fill_value(args, target)
                                        : constant(args.recording.graph(), {target.dtype, 0});
  return args.result(broadcast_to(value, target.shape()));
}

Operand record_masked_fill(const Args& args) {
  const Value mask = args.value_of("mask", DType::Bool), x = args.value("input");
  broadcast(mask.shape(), x.shape());
  return args.result(where(mask, fill_value(args, args.input()), x));
}

Value indices_in(const Args& args, Args::Name name, Size size) {
  cover(is_integer(args.tensor(name).dtype), "the indices are not integers");
  cover(expect(size > 0), "the indexed dimension is empty");
  return checked_index(args.value(name), size);
}

Operand record_embedding(const Args& args) {
  const Tensor& weight = args.tensor("weight");
  require(weight.rank() == 2, "the weight is not a matrix");
  const Value indices = indices_in(args, "indices", weight.shape()[0]);
  return args.result(take(args.value("weight"), 0, indices));
}

Operand record_index_select(const Args& args) {
  const Tensor& input = args.input();
  const Tensor& index = args.tensor("index");
  cover(input.rank() > 0 && index.rank() <= 1, "an operand's rank is not covered");
  const size_t axis = args.axis("dim", input.rank());
  const Value positions = indices_in(args, "index", input.shape()[axis]);
  return args.result(take(args.value("input"), axis, flattened(positions)));
}

// The axis of a gather or a scatter.
size_t indexed_axis(const Args& args) {
  const Tensor& input = args.input();
  const Tensor& index = args.tensor("index");
  cover(input.rank() > 0 && index.rank() == input.rank(), "the ranks are zero or differ");
  const size_t axis = args.axis("dim", input.rank());
  for (size_t other = 0; other < input.rank(); ++other) {
    cover(other == axis || expect(index.shape()[other] <= input.shape()[other]),
          "the index is too large");
  }
  return axis;
}

Operand record_gather(const Args& args) {
  const size_t axis = indexed_axis(args);
  const Value x = args.value("input");
  return args.result(take_along(x, axis, indices_in(args, "index", x.shape()[axis])));
}

Value scattered_values(const Args& args, const Shape& shape) {
  if (args.has("value")) return broadcast_to(fill_value(args, args.input()), shape);
  Value source = args.value_of("src", args.input().dtype);
  cover(source.rank() == shape.size(), "the ranks differ");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    cover(expect(shape[axis] <= source.shape()[axis]), "the index is too large");
    source = slice(source, axis, 0, shape[axis]);
  }
  return source;
}

Operand record_scatter(const Args& args) {
  const size_t axis = indexed_axis(args);
  const Value x = args.value("input"), index = indices_in(args, "index", x.shape()[axis]);
  if (args.is_in_place()) {
    forbid_sparse_scatter(graph::element_count(x.shape()), graph::element_count(index.shape()));
  }
  return args.result(scatter_along(x, axis, index, scattered_values(args, shape_of(index))));
}

Operand record_one_hot(const Args& args) {
  const Size classes = args.size("num_classes");
  cover(expect(classes > 0), "the number of classes is not given");
  args.value_of("input", DType::Int64);
  check_shape({classes, args.input().element_count()});
  const Value index = with_unit_axes(indices_in(args, "input", classes), 0, 1);
  const Value is_hot = apply(graph::Op::Eq, index, iota(args.recording.graph(), {classes}, 0));
  return args.result(cast(is_hot, DType::Int64));
}

}  // namespace

Rows indexing_rows() {
  return {
      {"fill_", "Tensor input, Operand value", record_fill},
      {"zero_", "Tensor input", record_fill},
      {"masked_fill masked_fill_", "Tensor input, Tensor mask, Operand value", record_masked_fill},
      {"embedding",
       "Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool "
       "sparse=False",
       record_embedding},
      {"index_select", "Tensor input, int dim, Tensor index, *, out", record_index_select},
      {"gather", "Tensor input, int dim, Tensor index, *, bool sparse_grad=False, out",
       record_gather},
      {"scatter scatter_", "Tensor input, int dim, Tensor index, Tensor src", record_scatter},
      {"scatter scatter_", "Tensor input, int dim, Tensor index, Scalar value", record_scatter},
      {"_nn.one_hot", "Tensor input, int num_classes=-1", record_one_hot},
  };
}

}  // namespace dy2st::frameworks::torch
