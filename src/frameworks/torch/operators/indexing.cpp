// Gathers and fills.
#include "frameworks/torch/operators/indexing.h"

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/gradients.h"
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

Value given_indices(const Args& args, Args::Name name) {
  const DType dtype = args.tensor(name).dtype;
  require(dtype == DType::Int32 || dtype == DType::Int64, "the indices are not int32 or int64");
  return args.value(name);
}

Value indices_in(const Args& args, Args::Name name, Size size) {
  return formulas::checked_index(given_indices(args, name), size);
}

void forbid_sparse_scatter(const Layout& target, Size written_elements) {
  // Passing over this many elements takes about as long as leaving the segment.
  constexpr int64_t kFreeElements = 1 << 14;
  cover(
      is_surely_dense_in(target, axis_range(0, target.shape.size())) ||
          graph::element_count(target.shape).hint() <= kFreeElements + 2 * written_elements.hint(),
      "it writes few elements of a large tensor that is not contiguous");
}

Size count_of_classes(Value x) {
  constexpr int64_t kMost = int64_t{1} << 31, kUsual = 16;
  require(!is_empty(x.shape()), "the input is empty");
  const Value largest = reshape(formulas::reduced(graph::Op::Amax, x, axis_range(0, x.rank())), {});
  check((x >= 0) & (x < kMost));
  return as_size(formulas::at_most(formulas::at_least(largest, 0), kMost) + 1, kUsual, 1,
                 kMost + 1);
}

Value index_along(const Args& args, Value x, size_t axis) {
  const Value index = with_an_axis(given_indices(args, "index"));
  cover(index.rank() == x.rank(), "the ranks differ");
  for (size_t other = 0; other < x.rank(); ++other) {
    cover(other == axis || expect(index.shape()[other] <= x.shape()[other]),
          "the index is too large");
  }
  return index;
}

namespace {

using namespace formulas;

Operand record_fill(const Args& args) {
  const Tensor& target = args.input();
  connect(args, "input");
  const Value value = args.has("value") ? fill_value(args, target)
                                        : constant(args.recording.graph(), {target.dtype, 0});
  return args.result(broadcast_to(value, target.shape()), preserved_strides(target.layout));
}

Operand record_masked_fill(const Args& args) {
  const Value mask = args.value_of("mask", DType::Bool), x = args.value("input");
  broadcast(mask.shape(), x.shape());
  return args.result(where(mask, fill_value(args, args.input()), x));
}

Operand record_masked_scatter(const Args& args) {
  const Value x = args.value("input"),
              source = flattened(args.value_of("source", args.input().dtype));
  const Shape shape = broadcast(x.shape(), args.tensor("mask").shape());
  const Value mask = broadcast_to(args.value_of("mask", DType::Bool), shape);
  const Value wanted = overall(count_nonzero, mask);
  check(wanted <= size_like(wanted, source.shape()[0]));
  const Value places = reshape(cumsum(cast(flattened(mask), DType::Int64), 0) - 1, shape);
  return args.result(where(mask, take(source, 0, places), x));
}

Operand record_embedding(const Args& args) {
  const Tensor& weight = args.tensor("weight");
  require(weight.rank() == 2, "the weight is not a matrix");
  const Value indices = indices_in(args, "indices", weight.shape()[0]);
  const Value rows = take(args.value("weight"), 0, indices);
  if (args.flag("sparse") || args.flag("scale_grad_by_freq")) forbid_gradient(args, "weight");
  return args.result(with_gradient(rows, rows, [&](Value g, Value) {
    if (surely(args.size("padding_idx") < 0)) return g;
    return select(
        with_unit_axes(equal(indices, size_like(indices, args.size("padding_idx"))), 0, 1), 0, g);
  }));
}

Operand record_index_select(const Args& args) {
  const Value x = with_an_axis(args.value("input"));
  const size_t axis = args.axis("dim", x.rank());
  const Value index = indices_in(args, "index", x.shape()[axis]);
  require(index.rank() <= 1, "the index is not a vector");
  cover(expect(x.shape()[axis] > 0), "the indexed dimension is empty");
  const Value chosen = take(x, axis, flattened(index));
  if (args.input().rank() > 0) return args.result(chosen);
  require(expect(chosen.shape()[0] == 1), "a scalar has several indices");
  return args.result(reshape(chosen, {}));
}

Operand record_gather(const Args& args) {
  const Tensor& given = args.tensor("index");
  const size_t axis = args.axis("dim", args.input().rank());
  if (args.flag("sparse_grad")) forbid_gradient(args, "input");
  // Eager asks nothing of an empty index.
  if (surely(given.element_count() == 0)) {
    return args.result(broadcast_to(scalar_like(args.value("input"), 0), given.shape()));
  }
  const Value x = with_an_axis(args.value("input"));
  const Value index = checked_index(index_along(args, x, axis), x.shape()[axis]);
  return args.result(reshape(take_along(x, axis, index), given.shape()));
}

Operand record_take(const Args& args) {
  const Value x = flattened(args.value("input"));
  return args.result(take(x, 0, wrapped_index(args.value_of("index", DType::Int64), x.shape()[0])));
}

Operand record_take_along_dim(const Args& args) {
  const Value x = args.value("input"), given = args.value_of("indices", DType::Int64);
  if (!args.has("dim")) {
    cover(is_contiguous(args.input().layout) && is_contiguous(args.tensor("indices").layout),
          "an operand is not contiguous");
    const Value index = indices_in(args, "indices", args.input().element_count());
    return args.result(take(flattened(x), 0, flattened(index)));
  }
  cover(x.rank() > 0 && given.rank() == x.rank(), "the ranks are zero or differ");
  const size_t axis = args.axis("dim", x.rank());
  Shape shape = shape_of(x);
  shape[axis] = 1;
  shape = broadcast(shape, given.shape());
  const Value index = broadcast_to(indices_in(args, "indices", x.shape()[axis]), shape);
  shape[axis] = x.shape()[axis];
  return args.result(take_along(broadcast_to(x, shape), axis, index));
}

Operand record_one_hot(const Args& args) {
  const Value x = args.value_of("input", DType::Int64);
  const Size given = args.size("num_classes");
  const Size classes = happens(given == -1) ? count_of_classes(x) : given;
  require(expect(classes > 0), "there are no classes");
  check_shape({classes, args.input().element_count()});
  const Value index = with_unit_axes(checked_index(x, classes), 0, 1);
  return args.result(cast(equal(index, iota(args.graph(), {classes}, 0)), DType::Int64));
}

}  // namespace

Rows indexing_rows() {
  return {
      {"fill_ torch.fill", "Tensor input, Operand value", record_fill},
      {"zero_", "Tensor input", record_fill},
      {"masked_fill masked_fill_", "Tensor input, Tensor mask, Operand value", record_masked_fill},
      {"embedding",
       "Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool "
       "sparse=False",
       record_embedding},
      {"index_select", "Tensor input, int dim, Tensor index, *, out", record_index_select},
      {"gather", "Tensor input, int dim, Tensor index, *, bool sparse_grad=False, out",
       record_gather},
      {"take", "Tensor input, Tensor index", record_take},
      {"take_along_dim", "Tensor input, Tensor indices, int dim=None", record_take_along_dim},
      {"masked_scatter masked_scatter_", "Tensor input, Tensor mask, Tensor source",
       record_masked_scatter},
      {"_nn.one_hot", "Tensor input, int num_classes=-1", record_one_hot},
  };
}

}  // namespace dy2st::frameworks::torch
