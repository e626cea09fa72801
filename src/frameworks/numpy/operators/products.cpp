// Products of vectors, matrices and tensors.
#include <algorithm>
#include <array>

#include "frameworks/formulas/complex.h"
#include "frameworks/formulas/einsum.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/layers.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/operators/reductions.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// Of operands that have one dtype and a rank of 2 or more.
Value watched_matmul(Recording& recording, Value a, Value b) {
  const DType dtype = a.dtype();
  if (dtype == DType::Float16) {
    const Value wide = watched_matmul(recording, cast(a, DType::Float32), cast(b, DType::Float32));
    return checked_cast(recording, wide, dtype);
  }
  if (!is_inexact(dtype)) return matrix_product(a, b);
  cover_underflow(recording);
  const Value product = matmul(a, b);
  if (is_float(dtype)) return watched_total(recording, product);
  demand_finite(product);
  return product;
}

// As a sum, it fuses with whatever makes the vectors.
Value inner_product(Recording& recording, Value a, Value b) {
  if (a.dtype() != DType::Float32 && a.dtype() != DType::Float64) {
    return reshape(watched_matmul(recording, with_unit_axes(a, 1, 0), with_unit_axes(b, 0, 1)), {});
  }
  return reshape(watched_sum(recording, watched(recording, Op::Mul, a, b), {0}), {});
}

// As `@`, for operands of one dtype.
Value product_of(Recording& recording, Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "an operand has no dimensions");
  require(expect(a.shape().back() == b.shape()[b.rank() - std::min<size_t>(b.rank(), 2)]),
          "the inner sizes differ");
  const bool has_rows = a.rank() > 1, has_columns = b.rank() > 1;
  if (!has_rows && !has_columns) return inner_product(recording, a, b);
  if (!has_rows) a = with_unit_axes(a, 1, 0);
  if (!has_columns) b = with_unit_axes(b, 0, 1);
  Shape shape = broadcast(a.shape().first(a.rank() - 2), b.shape().first(b.rank() - 2));
  if (has_rows) shape.push_back(a.shape()[a.rank() - 2]);
  if (has_columns) shape.push_back(b.shape().back());
  check_shape(shape);
  return reshape(watched_matmul(recording, a, b), shape);
}

// The batch axes are nested as the operands' are, around matrices in C order.
Shape matmul_strides(const Shape& shape, const ArrayLike& a, const ArrayLike& b) {
  std::array batches{a.layout, b.layout};
  size_t rank = 0;
  for (Layout& batch : batches) {
    const size_t count = std::max<size_t>(batch.shape.size(), 2) - 2;
    batch.shape.resize(count);
    batch.strides.resize(count);
    rank = std::max(rank, count);
  }
  const Axes outer = iteration_order({shape.begin(), shape.begin() + rank}, batches);
  return nested_strides(shape, joined({outer, axis_range(rank, shape.size())}), 1);
}

// BLAS does large complex products faster than our four real ones, and does half the work for a
// matrix and its own transpose.
std::optional<Operand> product_by_blas(const Args& args, const ArrayLike& a, const ArrayLike& b) {
  constexpr double kLargeMatrix = 1 << 12, kLargeProduct = 1 << 21;
  constexpr int64_t kManyRows = 64;
  if (a.rank() > 2 || b.rank() > a.rank() || b.rank() < 1 || a.tensor == nullptr ||
      b.tensor == nullptr) {
    return std::nullopt;
  }
  Shape shape(a.shape().begin(), a.shape().end() - 1);
  if (b.rank() == 2) shape.push_back(b.shape()[1]);
  const double work = static_cast<double>(graph::element_count(shape).hint()) *
                      static_cast<double>(a.shape().back().hint());
  const DType dtype = args.recording.library.promoted(a.dtype(), b.dtype());
  const auto is_symmetric = [&] {
    return a.tensor->storage == b.tensor->storage && surely(a.layout.offset == b.layout.offset) &&
           surely_equal(permuted(a.layout, {1, 0}).strides, b.layout.strides) &&
           surely(shape[0] == shape.back());
  };
  // A library call would copy the operands, and hide that they are one.
  if (b.rank() == 2 && work >= kLargeProduct && shape[0].hint() >= kManyRows) {
    cover(!is_complex(dtype) && !(is_float(dtype) && is_symmetric()),
          "NumPy is faster for a large complex or symmetric product");
  }
  const bool has_vector = b.rank() == 1 || shape[0].hint() == 1 || shape.back().hint() == 1;
  if (!is_complex(dtype) || !has_vector || work < kLargeMatrix) return std::nullopt;
  require(expect(a.shape().back() == b.shape()[0]), "the inner sizes differ");
  check_shape(shape);
  return call_as_given(args, {expected(args.recording, dtype, shape)});
}

Operand record_matmul(const Args& args, const ArrayLike& a, const ArrayLike& b, const Tensor* out) {
  Recording& recording = args.recording;
  if (out == nullptr) {
    if (std::optional<Operand> result = product_by_blas(args, a, b)) return *std::move(result);
  }
  const DType dtype = recording.library.promoted(a.dtype(), b.dtype());
  require(out == nullptr || can_cast(recording.library, dtype, out->dtype, "same_kind"),
          "the result cannot be cast to `out`");
  const Value product = product_of(recording, cast(a.value, dtype), cast(b.value, dtype));
  // NumPy casts by making a copy, and looks at the copy's strides.
  cover(std::max(a.rank(), b.rank()) < 4 || a.dtype() == b.dtype(), "batches are cast");
  return deliver(args, laid_out(product, matmul_strides(shape_of(product), a, b)), out);
}

Operand record_matmul_operator(const Args& args) {
  const ArrayLike self = args.array("self"), other = args.array("other");
  if (args.name == "__rmatmul__") return record_matmul(args, other, self, nullptr);
  const bool is_in_place = args.name == "__imatmul__";
  require(!is_in_place || other.rank() > 1, "the second operand is not a matrix");
  return record_matmul(args, self, other, is_in_place ? self.tensor : nullptr);
}

// Both with their common dtype, in which Python's numbers are not weak.
std::pair<Value, Value> promoted_pair(const Args& args) {
  const Value a = args.array("a").value, b = args.array("b").value;
  const DType dtype = args.recording.library.promoted(a.dtype(), b.dtype());
  return {cast(a, dtype), cast(b, dtype)};
}

Axes others(const Axes& axes, size_t rank) {
  Axes rest = axis_range(0, rank);
  std::erase_if(rest, [&](size_t axis) { return std::ranges::count(axes, axis) > 0; });
  return rest;
}

// `dot` takes an operand of one element for a factor. Then a zero hides infinities and NaNs, and a
// lone product is not added to +0.
Value as_dot_has_it(graph::Flow& flow, Value a, Value b, Value product) {
  const Size depth = b.shape()[0], rows = count_along(a, axis_range(0, a.rank() - 1));
  const Size columns = count_along(b, axis_range(1, b.rank()));
  const auto may_be_one = [](Size n) {
    return n.is_known_at_entry() ? bool{n == 1} : possibly(n == 1);
  };
  if (!is_inexact(a.dtype()) || !may_be_one(depth) || !may_be_one(min(rows, columns))) {
    return product;
  }
  if (possibly(rows * columns != 1)) {
    demand_finite(select(as_value(*a.graph, depth != 1), 0, product));
  }
  if (!may_be_one(rows * columns)) return product;
  const auto lone_product = [&] {
    const auto first = [](Value x) { return reshape(slice(flattened(x), 0, 0, 1), {}); };
    const Value factor = first(a);
    return factor * first(b);
  };
  const Size terms = depth * rows * columns;
  if (surely(terms == 1)) return broadcast_to(lone_product(), shape_of(product));
  const graph::Flow::Variable result = flow.declare(product);
  flow.open_if(as_value(*a.graph, terms == 1));
  flow.set(result, broadcast_to(lone_product(), shape_of(product)));
  flow.close_if();
  return flow.get(result);
}

// Sums over pairs of axes. The result has the other axes of a, then those of b.
Value contracted(Recording& recording, Value a, const Axes& left, Value b, const Axes& right) {
  const Axes rows = others(left, a.rank()), columns = others(right, b.rank());
  require(left.size() == right.size() && rows.size() + left.size() == a.rank() &&
              columns.size() + right.size() == b.rank(),
          "the axes do not pair up");
  for (size_t i = 0; i < left.size(); ++i) {
    require(expect(a.shape()[left[i]] == b.shape()[right[i]]), "the inner sizes differ");
  }
  Shape shape;
  for (const size_t axis : rows) shape.push_back(a.shape()[axis]);
  for (const size_t axis : columns) shape.push_back(b.shape()[axis]);
  check_shape(shape);
  Shape first{count_along(a, left)}, second{count_along(b, right)};
  if (!rows.empty()) first.insert(first.begin(), count_along(a, rows));
  if (!columns.empty()) second.push_back(count_along(b, columns));
  a = reshape(permute(a, joined({rows, left})), first);
  b = reshape(permute(b, joined({right, columns})), second);
  return reshape(as_dot_has_it(recording.memory.flow, a, b, product_of(recording, a, b)), shape);
}

// For dot and inner, which differ in the axis of b that they sum over.
Operand record_dot(const Args& args) {
  if (args.name == "dot" && !args.has("out")) {
    const ArrayLike left = args.array("a"), right = args.array("b");
    if (std::optional<Operand> result = product_by_blas(args, left, right))
      return *std::move(result);
  }
  const auto [a, b] = promoted_pair(args);
  cover(a.rank() > 0 && b.rank() > 0, "an operand has no dimensions");
  const size_t axis = b.rank() - (args.name == "dot" && b.rank() > 1 ? 2 : 1);
  const Value product = contracted(args.recording, a, {a.rank() - 1}, b, {axis});
  const Tensor* const out = out_of(args);
  cover(out == nullptr ||
            (out->dtype == product.dtype() && out->rank() > 0 && is_c_contiguous(out->layout)),
        "`out` is not like the result");
  return deliver(args, in_c_order(product), out);
}

Operand record_vdot(const Args& args) {
  if (const ArrayLike left = args.array("a"), right = args.array("b"); left.rank() == 1) {
    if (std::optional<Operand> result = product_by_blas(args, left, right))
      return *std::move(result);
  }
  const auto [a, b] = promoted_pair(args);
  return args.result(product_of(args.recording, flattened(conjugate(a)), flattened(b)));
}

Operand record_outer(const Args& args) {
  const Value a = flattened(args.array("a").value), b = flattened(args.array("b").value);
  const std::array inputs{in_c_order(with_unit_axes(a, 0, 1)), in_c_order(with_unit_axes(b, 1, 0))};
  return call_ufunc(args, "multiply", inputs, out_of(args));
}

Operand record_tensordot(const Args& args) {
  const auto [a, b] = promoted_pair(args);
  const Operand& axes = args["axes"];
  std::array<Axes, 2> summed;
  if (const std::optional<Size> count = as_int(axes)) {
    const int64_t n = count->pin();
    cover(n >= 0 && static_cast<size_t>(n) <= std::min(a.rank(), b.rank()),
          "the count of axes is out of range");
    summed = {axis_range(a.rank() - n, a.rank()), axis_range(0, n)};
  } else {
    cover(is_sequence(axes) && axes.items.size() == 2, "the axes are not a pair");
    for (size_t side = 0; side < 2; ++side) {
      const Operand& given = axes.items[side];
      for (const Operand& item : is_sequence(given) ? given.items : std::vector{given}) {
        cover(as_int(item).has_value(), "an axis is not an int");
        summed[side].push_back(wrap_axis(as_int(item)->pin(), (side == 0 ? a : b).rank()));
      }
    }
  }
  // The result is a view of the product of two matrices.
  const Value product = contracted(args.recording, a, summed[0], b, summed[1]);
  const Shape matrix{count_along(a, others(summed[0], a.rank())),
                     count_along(b, others(summed[1], b.rank()))};
  const Tensor& base =
      args.recording.allocate(reshape(product, matrix), contiguous_strides(matrix));
  return tensor_operand(args.recording.view(base, in_c_order(product).layout));
}

Operand record_trace(const Args& args) {
  const ArrayLike x = args.array("a");
  cover(x.rank() == 2, "the array is not a matrix");
  const Size offset = args.size("offset"), row = max(-offset, 0), column = max(offset, 0);
  const Size length = max(min(x.shape()[0] - row, x.shape()[1] - column), 0);
  graph::IndexMap map(2, 1);
  map.offset = {row, column};
  map.step(0, 0) = map.step(1, 0) = 1;
  cover(expect(length > 0), "the diagonal is empty");
  const ArrayLike diagonal = in_c_order(view(x.value, {length}, map));
  return deliver(args, reduce(args.recording, "add", diagonal, {{0}, false, {args.dtype()}}));
}

Operand record_cross(const Args& args) {
  Recording& recording = args.recording;
  const auto [a, b] = promoted_pair(args);
  cover(a.rank() > 0 && b.rank() > 0 && expect(a.shape().back() == 3) &&
            expect(b.shape().back() == 3),
        "the vectors do not have three elements");
  const auto term = [&, a = a, b = b](int i, int j) {
    const ArrayLike first = in_c_order(slice(a, a.rank() - 1, i % 3, 1));
    return compute(recording, "multiply", {first, in_c_order(slice(b, b.rank() - 1, j % 3, 1))});
  };
  std::vector<Value> parts;
  for (int i = 0; i < 3; ++i) {
    parts.push_back(compute(recording, "subtract", {term(i + 1, i + 2), term(i + 2, i + 1)}).value);
  }
  return deliver_as_view(args, in_c_order(concat(parts, parts[0].rank() - 1)));
}

}  // namespace

Rows product_rows() {
  const std::string pair = "Any a, Any b";
  return {
      {"np.matmul", pair + ", /, Any out=None",
       [](const Args& a) {
         const ArrayLike left = a.array("a"), right = a.array("b");
         return record_matmul(a, left, right, out_of(a));
       }},
      {"array.__matmul__ array.__rmatmul__ array.__imatmul__", "Tensor self, Any other, /",
       record_matmul_operator},
      {"np.dot array.dot", pair + ", Any out=None", record_dot},
      {"np.inner", pair + ", /", record_dot},
      {"np.vdot", pair + ", /", record_vdot},
      {"np.outer", pair + ", Any out=None", record_outer},
      {"np.tensordot", pair + ", Any axes=2", record_tensordot},
      {"np.trace array.trace", "Any a, int offset=0, *, Any dtype=None", record_trace},
      {"np.cross", pair, record_cross},
  };
}

}  // namespace dy2st::frameworks::numpy
