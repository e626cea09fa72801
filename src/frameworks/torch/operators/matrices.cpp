// Triangles, diagonals, and products of each element with others.
#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/operators/elementwise.h"
#include "frameworks/torch/operators/reductions.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

template <bool keeps_upper>
Operand record_triangle(const Args& args) {
  const Value x = args.value("input");
  require(x.rank() >= 2, "the input has no matrices");
  const Value number = diagonal_number(*x.graph, x.shape()[x.rank() - 2], x.shape().back());
  const Value edge = args.value_as(args["diagonal"], DType::Int64);
  return args.result(select(keeps_upper ? number < edge : number > edge, 0, x));
}

// Zeros, with the last axis of x along a diagonal of two new axes.
Operand embedded(const Args& args, Value x, Size offset, int64_t dim1, int64_t dim2) {
  require(x.rank() > 0, "the input has no dimensions");
  const Axes plane = wrap_axes({dim1, dim2}, x.rank() + 1);
  const Size side = x.shape().back() + max(offset, -offset);
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(std::min(plane[0], plane[1])), side);
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(std::max(plane[0], plane[1])), side);
  check_given_shape(args.graph(), shape);
  const Layout place = diagonal_of({shape, contiguous_strides(shape)}, plane[0], plane[1], offset);
  return args.result(write_strided(broadcast_to(scalar_like(x, 0), shape), place, x));
}

Operand record_diag(const Args& args) {
  const Tensor& input = args.input();
  const Size offset = args.size("diagonal");
  if (input.rank() == 1) return embedded(args, args.value("input"), offset, 0, 1);
  require(input.rank() == 2, "the input is neither a vector nor a matrix");
  return args.result(
      args.recording.read({input.storage, input.dtype, diagonal_of(input.layout, 0, 1, offset)}));
}

Operand record_trace(const Args& args) {
  require(args.input().rank() == 2 && args.input().dtype != DType::Bool,
          "the input is bool, or not a matrix");
  const Value x = accumulated_input(args);
  const Layout whole{shape_of(x), contiguous_strides(shape_of(x))};
  return args.result(overall(sum, read_strided(x, diagonal_of(whole, 0, 1, 0))));
}

Operand record_kron(const Args& args) {
  const Tensor &a = args.input(), &b = args.tensor("other");
  cover(is_contiguous(a.layout) && is_contiguous(b.layout), "an operand is not contiguous");
  const size_t rank = std::max(a.rank(), b.rank());
  const DType dtype = computation_type(args, Domain::All, args.array_operands());
  cover(a.dtype == b.dtype || std::min(a.rank(), b.rank()) > 0, "the operands' dtypes differ");
  const Value x = with_unit_axes(args.value_as(args["input"], dtype), rank - a.rank(), 0);
  const Value y = with_unit_axes(args.value_as(args["other"], dtype), rank - b.rank(), 0);
  Shape outer, inner, shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    outer.insert(outer.end(), {x.shape()[axis], 1});
    inner.insert(inner.end(), {1, y.shape()[axis]});
    shape.push_back(x.shape()[axis] * y.shape()[axis]);
  }
  check_shape(shape);
  return args.result(reshape(multiply(reshape(x, outer), reshape(y, inner)), shape));
}

Operand record_cross(const Args& args) {
  const Value x = args.value("input"), y = args.value_of("other", x.dtype());
  require(x.rank() > 0 && x.rank() == y.rank() && x.dtype() != DType::Bool,
          "the ranks are zero or differ, or the dtype is bool");
  const size_t axis = args.axis("dim", x.rank());
  require(expect(x.shape()[axis] == 3) && expect(y.shape()[axis] == 3), "the size is not 3");
  broadcast(x.shape(), y.shape());
  const auto term = [&](int i, int j) { return slice(x, axis, i, 1) * slice(y, axis, j, 1); };
  return args.result(concat(
      std::array{term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, axis));
}

}  // namespace

Rows matrix_rows() {
  return {
      {"tril tril_", "Tensor input, int diagonal=0, *, out", record_triangle<false>},
      {"triu triu_", "Tensor input, int diagonal=0, *, out", record_triangle<true>},
      {"diag", "Tensor input, int diagonal=0", record_diag},
      {"diagflat", "Tensor input, int offset=0",
       [](const Args& a) {
         return embedded(a, flattened(a.value("input")), a.size("offset"), 0, 1);
       }},
      {"diag_embed", "Tensor input, int offset=0, int dim1=-2, int dim2=-1",
       [](const Args& a) {
         return embedded(a, a.value("input"), a.size("offset"), a.integer("dim1"),
                         a.integer("dim2"));
       }},
      {"trace", "Tensor input", record_trace},
      {"kron", "Tensor input, Tensor other", record_kron},
      {"cross", "Tensor input, Tensor other, int dim", record_cross},
      {"_linalg.linalg_cross", "Tensor input, Tensor other, *, int dim=-1", record_cross},
  };
}

}  // namespace dy2st::frameworks::torch
