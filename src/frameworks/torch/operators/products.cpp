// Matrix products.
#include <algorithm>
#include <array>
#include <cmath>

#include "frameworks/formulas/einsum.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/recurrent.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/operators/layers.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Value product_of(const Args& args, Args::Name left, Args::Name right) {
  const Value a = numbers(args, left), b = args.value_of(right, a.dtype());
  require(a.rank() > 0 && b.rank() > 0, "an operand has no dimensions");
  require(expect(a.shape().back() == b.shape()[b.rank() - std::min<size_t>(b.rank(), 2)]),
          "the inner sizes differ");
  broadcast(batch_of(a), batch_of(b));
  return matrix_product(a, b);
}

bool is_one_matrix(const Tensor& x, const Tensor& partner) {
  return x.rank() <= 2 || (x.rank() == 3 && partner.rank() == 3 && surely(x.shape()[0] == 1));
}

// Eager multiplies plain matrices or one batch of them, and saves whatever copies that takes.
void save_matrices(const Args& args, Args::Name left, Args::Name right) {
  for (const auto& [name, other] : {std::pair(left, right), std::pair(right, left)}) {
    if (!needs_gradient(args, other)) continue;
    save_inner(args);
    const Tensor &own = args.tensor(name), &partner = args.tensor(other);
    if (name == "weight") {
      // It is the transpose that is saved, which keeps its memory if the weight is given another.
      args.recording.tape->save(args.recording.view(own, own.layout));
    } else if (is_one_matrix(own, partner)) {
      save(args, name);
    } else if (is_one_matrix(partner, own)) {
      if (name == left) save_if_contiguous(args, name);
    } else if (surely_equal(std::span(own.shape()).first(own.rank() - 2),
                            std::span(partner.shape()).first(partner.rank() - 2))) {
      own.rank() == 3 ? save(args, name) : save_if_contiguous(args, name);
    }
  }
}

Operand record_matmul(const Args& args) {
  save_matrices(args, "input", "other");
  return args.result(product_of(args, "input", "other"));
}

// The product of the last two tensor parameters, which have exactly these ranks and equal batches.
Value strict_product(const Args& args, Args::Name left, Args::Name right, size_t left_rank,
                     size_t right_rank) {
  const Tensor& a = args.tensor(left);
  const Tensor& b = args.tensor(right);
  require(a.rank() == left_rank && b.rank() == right_rank, "an operand has the wrong rank");
  require(left_rank < 3 || expect(a.shape()[0] == b.shape()[0]), "the batch sizes differ");
  return product_of(args, left, right);
}

Recorder product(Args::Name right, size_t left_rank, size_t right_rank) {
  return [=](const Args& args) {
    return args.result(strict_product(args, "input", right, left_rank, right_rank));
  };
}

// beta * input + alpha * x, where the input does not broadcast beyond x. A beta of zero hides even
// NaN.
Value added_to_input(const Args& args, Value x) {
  const Value input = args.value_of("input", x.dtype());
  require(fits_into(input.shape(), x.shape()), "the added tensor does not fit");
  const auto times = [&](Value term, Args::Name factor) {
    return args.real(factor) == 1 ? term : multiply(term, args.value_as(args[factor], x.dtype()));
  };
  cover(std::isfinite(args.real("alpha")), "alpha is not finite");
  const Value term = times(input, "beta");
  return add(times(x, "alpha"), args.real("beta") == 0 ? scalar_like(x, 0) : term);
}

// With an alpha of zero, some of eager's kernels skip the product, and others spread its NaNs.
Operand added_result(const Args& args, Value product, Args::Name right) {
  if (is_float(product.dtype()) && is_empty(args.tensor(right).shape())) {
    cover(product.rank() > 1 || match(args.input().shape(), product.shape()), "eager warns");
    // Eager then adds nothing, which is as adding -0.
    product = constant_like(product, std::copysign(0.0, -args.real("alpha")));
  }
  if (args.real("alpha") == 0 && is_float(product.dtype())) check(is_finite(product));
  return args.result(added_to_input(args, product));
}

Recorder added_product(Args::Name left, Args::Name right, size_t left_rank, size_t right_rank) {
  return [=](const Args& args) {
    save_factors(args, left, right);
    return added_result(args, strict_product(args, left, right, left_rank, right_rank), right);
  };
}

Operand record_addbmm(const Args& args) {
  const Value a = numbers(args, "batch1"), b = args.value_of("batch2", a.dtype());
  require(a.rank() == 3 && b.rank() == 3 && expect(a.shape()[0] == b.shape()[0]) &&
              expect(a.shape()[2] == b.shape()[1]),
          "the operands are not batches that match");
  const Size depth = a.shape()[0] * a.shape()[2];
  const Value x = matrix_product(reshape(permute(a, Axes{1, 0, 2}), {a.shape()[1], depth}),
                                 reshape(b, {depth, b.shape()[2]}));
  save_factors(args, "batch1", "batch2");
  return added_result(args, x, "batch2");
}

struct Outer {
  Value value;
  std::vector<Layout> layouts;  // Of a column and a row.
};

Outer outer_product(const Args& args, Args::Name left) {
  const Tensor& a = args.tensor(left);
  const Tensor& b = args.tensor("vec2");
  require(a.rank() == 1 && b.rank() == 1, "an operand is not a vector");
  const Value column = with_unit_axes(args.value(left), 0, 1);
  return {multiply(column, args.value_of("vec2", column.dtype())),
          {reshaped(a.layout, {a.shape()[0], 1}).value(), b.layout}};
}

Operand record_outer(const Args& args) {
  const auto [value, layouts] = outer_product(args, "input");
  return args.result(value, elementwise_strides(shape_of(value), layouts));
}

Operand record_addr(const Args& args) {
  auto [product, layouts] = outer_product(args, "vec1");
  for (const char* factor : {"alpha", "beta"}) {
    const DType given = args.number(factor).dtype, dtype = product.dtype();
    require(given == DType::Bool ? dtype == given
                                 : is_integer(given) || is_float(dtype) || is_complex(dtype),
            "a factor does not suit the dtype");
  }
  save_factors(args, "vec1", "vec2");
  const Value x = added_to_input(args, product);
  const Layout& input = args.input().layout;
  layouts.insert(layouts.begin(),
                 input.shape == shape_of(x) ? input : expanded(input, shape_of(x)));
  return args.result(x, elementwise_strides(shape_of(x), layouts));
}

Value conjugated(Value x) {
  return is_complex(x.dtype()) ? make_complex(real_part(x), -imaginary_part(x)) : x;
}

Operand record_vdot(const Args& args) {
  strict_product(args, "input", "other", 1, 1);
  return args.result(matrix_product(conjugated(args.value("input")), args.value("other")));
}

Operand record_vecdot(const Args& args) {
  const Value x = args.floats("x"), y = args.value_of("y", x.dtype());
  Shape shape = broadcast(x.shape(), y.shape());
  cover(!shape.empty(), "the operands have no axes");
  cover(x.rank() > 1 || y.rank() > 1 || match(x.shape(), y.shape()), "vectors differ in length");
  const size_t axis = args.axis("dim", shape.size());
  shape.erase(shape.begin() + axis);
  return args.result(reshape(sum(x * y, {axis}), shape));
}

// Sums over these pairs of axes. The result has the other axes of the input, and then of `other`.
Operand contracted(const Args& args, const Axes& left, const Axes& right) {
  Value a = numbers(args, "input"), b = args.value_of("other", a.dtype());
  const auto others = [](Value x, const Axes& summed) {
    Axes axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](size_t axis) { return std::ranges::count(summed, axis) > 0; });
    return axes;
  };
  const Axes rows = others(a, left), columns = others(b, right);
  Shape shape;
  for (size_t axis : rows) shape.push_back(a.shape()[axis]);
  for (size_t axis : columns) shape.push_back(b.shape()[axis]);
  check_shape(shape);
  require(left.size() == right.size(), "the numbers of axes differ");
  for (size_t i = 0; i < left.size(); ++i) {
    // tensordot lets an axis of size 1 broadcast.
    if (args.has("dims_self") && surely(a.shape()[left[i]] == 1)) b = sum(b, {right[i]});
    if (args.has("dims_self") && surely(b.shape()[right[i]] == 1)) a = sum(a, {left[i]});
    cover(expect(a.shape()[left[i]] == b.shape()[right[i]]), "the summed sizes differ");
  }
  const Size depth = count_along(a, left);
  const Value product = matrix_product(
      reshape(permute(a, joined({rows, left})), {count_along(a, rows), depth}),
      reshape(permute(b, joined({right, columns})), {depth, count_along(b, columns)}));
  return args.result(reshape(product, shape));
}

Operand record_tensordot(const Args& args) {
  const auto axes = [&](Args::Name name, size_t rank) {
    cover(rank > 0 || args.ints(name).empty(), "an operand has no axes");
    return wrap_axes(args.ints(name), rank);
  };
  return contracted(args, axes("dims_self", args.input().rank()),
                    axes("dims_other", args.tensor("other").rank()));
}

Operand record_inner(const Args& args) {
  const Tensor& a = args.input();
  const Tensor& b = args.tensor("other");
  if (a.rank() > 0 && b.rank() > 0) return contracted(args, {a.rank() - 1}, {b.rank() - 1});
  const Value x = args.value("input"), scaled = multiply(x, args.value_of("other", x.dtype()));
  return args.result(scaled, elementwise_strides(shape_of(scaled), std::array{a.layout, b.layout}));
}

// Multiplies in the order that takes the fewest operations, going by hints.
Value chain_product(const std::vector<Value>& factors) {
  const size_t count = factors.size();
  std::vector<double> sides;  // The rows of each factor, and then the columns of the last.
  for (size_t i = 0; i <= count; ++i) {
    const Value x = factors[i == 0 ? 0 : i - 1];
    const bool is_vector_end = x.rank() == 1 && (i == 0 || i == count);
    sides.push_back(
        is_vector_end ? 1 : static_cast<double>((i == 0 ? x.shape()[0] : x.shape().back()).hint()));
  }
  // For the factors from i up to j: the least cost, and where that cuts them.
  std::vector best(count + 1, std::vector<std::pair<double, size_t>>(count + 1));
  for (size_t length = 2; length <= count; ++length) {
    for (size_t i = 0, j = length; j <= count; ++i, ++j) {
      best[i][j].first = kInfinity;
      for (size_t k = i + 1; k < j; ++k) {
        const double cost = best[i][k].first + best[k][j].first + sides[i] * sides[k] * sides[j];
        best[i][j] = std::min(best[i][j], {cost, k});
      }
    }
  }
  const auto product = [&](const auto& self, size_t i, size_t j) -> Value {
    const size_t k = best[i][j].second;
    return j == i + 1 ? factors[i] : matrix_product(self(self, i, k), self(self, k, j));
  };
  return product(product, 0, count);
}

Operand record_multi_dot(const Args& args) {
  const std::vector<const Tensor*> tensors = args.tensors("tensors");
  require(tensors.size() >= 2, "there are not two operands");
  std::vector<Value> factors;
  for (const Tensor* tensor : tensors) {
    const bool is_at_end = factors.empty() || factors.size() + 1 == tensors.size();
    require(tensor->rank() == 2 || (tensor->rank() == 1 && is_at_end),
            "an operand has the wrong rank");
    require(factors.empty() || expect(factors.back().shape().back() == tensor->shape()[0]),
            "the inner sizes differ");
    cover(tensor->dtype == tensors[0]->dtype && tensor->dtype != DType::Bool,
          "the dtypes differ, or are bool");
    factors.push_back(args.recording.read(*tensor));
  }
  return args.result(chain_product(factors));
}

Operand record_linear(const Args& args) {
  const Value x = numbers(args, "input");
  save_matrices(args, "input", "weight");
  if (args.tensor("weight").rank() != 1 || args.has("bias")) {
    return args.result(affine_map(args, x, "weight", "bias"));
  }
  return args.result(product_of(args, "input", "weight"));
}

Operand record_bilinear(const Args& args) {
  const Value x = numbers(args, "input1"), weight = args.value_of("weight", x.dtype());
  require(x.rank() > 0 && weight.rank() == 3 && expect(x.shape().back() == weight.shape()[1]),
          "the weight does not fit");
  cover(!is_empty(weight.shape()), "the weight is empty");
  const Size outputs = weight.shape()[0], left = weight.shape()[1], right = weight.shape()[2];
  Shape shape = shape_of(x);
  shape.back() = right;
  const Value y = parameter(args, "input2", x, shape);
  for (const char* name : {"input1", "input2", "weight"}) {
    if (needs_gradient(args, name)) save_inner(args);
    check_finite_for_gradient(args.value(name));
  }
  const Size rows = count_along(x, axis_range(0, x.rank() - 1));
  const Value mapped =
      linear(reshape(y, {rows, right}), reshape(weight, {outputs * left, right}), {});
  const Value terms = reshape(mapped, {rows, outputs, left}) * reshape(x, {rows, 1, left});
  shape.back() = outputs;
  const Value result = reshape(sum(terms, {2}), shape);
  return args.result(args.has("bias") ? result + parameter(args, "bias", x, {outputs}) : result);
}

// Whether the rows or else the columns are adjacent, and each starts on a multiple of 16 bytes.
bool has_aligned_matrices(const Tensor& x) {
  const auto shape = std::span(x.shape()).last(2), strides = std::span(x.layout.strides).last(2);
  const size_t inner = strides[0] == 1 && strides[1] >= max(shape[0], 1) ? 0 : 1;
  return strides[inner] == 1 && strides[1 - inner] >= max(shape[inner], 1) &&
         strides[1 - inner] * item_size(x.dtype) % 16 == 0;
}

// Each run of the input's rows times its own matrix, as the experts of a mixture have it.
Operand record_grouped_mm(const Args& args) {
  const Value x = args.floats("input"), weights = args.value_of("mat2", x.dtype());
  cover(x.rank() == 2 && weights.rank() == 3 && args.has("offs") && !args.has("bias") &&
            !args.has("out_dtype") && args.input().dtype != DType::Float64 &&
            !is_empty(x.shape()) && !is_empty(weights.shape()),
        "only rows in groups, times a batch of matrices, are covered");
  const Size rows = x.shape()[0], depth = x.shape()[1], columns = weights.shape()[2];
  const Value ends = args.value_of("offs", DType::Int32);
  require(expect(depth == weights.shape()[1]) && match(ends.shape(), weights.shape().first(1)),
          "the sizes do not match");
  cover(has_aligned_matrices(args.input()) && has_aligned_matrices(args.tensor("mat2")) &&
            columns * item_size(args.input().dtype) % 16 == 0,
        "a stride is not a multiple of 16 bytes");
  const Value bounds = pad(cast(ends, DType::Int64), {1}, {0}, {DType::Int64, 0});
  return args.result(
      fill_pieces(args.recording.memory.flow, bounds, rows, zeros(x, {rows, columns}),
                  [&](Size group, Size first, Size count, Value result) {
                    const Value weight = reshape(slice(weights, 0, group, 1), {depth, columns});
                    return with_rows(result, first, matmul(slice(x, 0, first, count), weight));
                  }));
}

}  // namespace

Rows product_rows() {
  const std::string factors = ", *, Scalar beta=1, Scalar alpha=1, out";
  return {
      {"matmul __matmul__ _linalg.linalg_matmul", "Tensor input, Tensor other, *, out",
       record_matmul},
      {"dot", "Tensor input, Tensor tensor, *, out", product("tensor", 1, 1)},
      {"mv", "Tensor input, Tensor vec, *, out", product("vec", 2, 1)},
      {"mm", "Tensor input, Tensor mat2, *, out", product("mat2", 2, 2)},
      {"bmm", "Tensor input, Tensor mat2, *, out", product("mat2", 3, 3)},
      {"addmv addmv_", "Tensor input, Tensor mat, Tensor vec" + factors,
       added_product("mat", "vec", 2, 1)},
      {"addmm addmm_", "Tensor input, Tensor mat1, Tensor mat2" + factors,
       added_product("mat1", "mat2", 2, 2)},
      {"baddbmm baddbmm_", "Tensor input, Tensor batch1, Tensor batch2" + factors,
       added_product("batch1", "batch2", 3, 3)},
      {"addbmm addbmm_", "Tensor input, Tensor batch1, Tensor batch2" + factors, record_addbmm},
      {"addr addr_", "Tensor input, Tensor vec1, Tensor vec2" + factors, record_addr},
      {"outer ger", "Tensor input, Tensor vec2", record_outer},
      {"vdot", "Tensor input, Tensor other", record_vdot},
      {"inner", "Tensor input, Tensor other", record_inner},
      {"tensordot", "Tensor input, Tensor other, Ints dims_self, Ints dims_other",
       record_tensordot},
      {"_linalg.linalg_vecdot", "Tensor x, Tensor y, *, int dim=-1", record_vecdot},
      {"_linalg.linalg_multi_dot", "Tensors tensors", record_multi_dot},
      {"_nn.linear", "Tensor input, Tensor weight, Tensor bias=None", record_linear},
      {"bilinear", "Tensor input1, Tensor input2, Tensor weight, Tensor bias=None",
       record_bilinear},
      {"_grouped_mm",
       "Tensor input, Tensor mat2, Tensor offs=None, Tensor bias=None, Any out_dtype=None",
       record_grouped_mm},
  };
}

}  // namespace dy2st::frameworks::torch
