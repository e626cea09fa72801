// Functions that add primitives to a graph. They infer the result's shape and dtype, fold what is
// exact to fold, and throw InternalError on operands that the primitive does not accept.
//
// A value that surely has no elements is always an Input or a Constant, and only Cond, Carry and
// While read one. A symbolic size may turn out to be anything within its bounds, 0 and 1 included.
// Sizes that a primitive needs to be equal have one canonical form: where they do not, the builder
// expects them to be equal and adds a View. Besides that, only broadcasting assumes anything. That
// a view stays inside its source, or that a size is not negative, is for the caller to see to.
#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"

namespace dy2st::graph {

struct Value {
  Graph* graph;
  NodeId id;

  DType dtype() const { return graph->dtype(id); }
  std::span<const Size> shape() const { return graph->shape(id); }
  size_t rank() const { return shape().size(); }
};
inline Shape shape_of(Value x) { return {x.shape().begin(), x.shape().end()}; }

Value input(Graph& graph, DType dtype, const Shape& shape);  // The next parameter.
Value constant(Graph& graph, Scalar value, const Shape& shape = {});
Value constant_like(Value like, double value);
Value literal(Graph& graph, DType dtype, const Shape& shape, std::span<const int64_t> bits);
Value iota(Graph& graph, const Shape& shape, size_t axis);

// A size as an Int64 scalar, and a fact as a Bool scalar. Neither assumes anything.
Value as_value(Graph& graph, Size size);
Value as_value(Graph& graph, Fact fact);
// An Int64 scalar as a size: what as_value was given, or else an inner symbol, defined by a Bind
// node. The caller vouches for the bounds, so it checks them first if need be. Asking again for
// the same node gives the same symbol, wherever that Bind is still in scope.
Size as_size(Value scalar, int64_t hint, std::optional<Size> least = {},
             std::optional<Size> most = {});

// The value of every element, when it is known to be one constant.
std::optional<Scalar> as_constant(Value x);

// Any Pointwise or Compare op but Cast. Operands broadcast as in NumPy; dtypes must agree.
Value apply(Op op, Value x);
Value apply(Op op, Value x, Value y);
Value where(Value condition, Value x, Value y);
Value cast(Value x, DType dtype);     // From a complex dtype to a real one, it takes the real part.
Value bitcast(Value x, DType dtype);  // To any real dtype of the same size.
// The parts are Float32 or Float64. Of a real value, the last two give itself and zeros.
Value make_complex(Value real, Value imaginary);
Value real_part(Value x);
Value imaginary_part(Value x);

// A number takes the dtype of the other operand.
#define DY_OPERATOR(symbol, op, first, second)                                             \
  inline Value operator symbol(Value x, Value y) { return apply(Op::op, first, second); }  \
  inline Value operator symbol(Value x, double y) { return x symbol constant_like(x, y); } \
  inline Value operator symbol(double x, Value y) { return constant_like(y, x) symbol y; }
DY_OPERATOR(+, Add, x, y)
DY_OPERATOR(-, Sub, x, y)
DY_OPERATOR(*, Mul, x, y)
DY_OPERATOR(/, Div, x, y)
DY_OPERATOR(&, And, x, y)
DY_OPERATOR(|, Or, x, y)
DY_OPERATOR(<, Lt, x, y)
DY_OPERATOR(<=, Le, x, y)
DY_OPERATOR(>, Lt, y, x)
DY_OPERATOR(>=, Le, y, x)
#undef DY_OPERATOR
inline Value operator-(Value x) { return apply(Op::Neg, x); }
inline Value operator~(Value x) { return apply(Op::Not, x); }

// The NumPy broadcast of two shapes, if they have one.
std::optional<Shape> broadcast_shapes(std::span<const Size> a, std::span<const Size> b);

// Views of views become one View, and a reshape that merges no axes becomes a View too. A
// Reshape node only ever merges adjacent axes.
Value view(Value x, const Shape& shape, const IndexMap& map);
Value reshape(Value x, const Shape& shape);
Value broadcast_to(Value x, const Shape& shape);
Value permute(Value x, std::span<const size_t> order);  // The result's axis i is x's order[i].
Value slice(Value x, size_t axis, Size start, Size length, Size step = 1);

// Where a strided tensor lies among the row-major elements of its base.
struct Layout {
  Shape shape, strides;
  Size offset = 0;
};
// Reads that tensor, with no Reshape wherever the base's own axes can express it.
Value read_strided(Value base, const Layout& layout);
// The base with that tensor replaced by `part`. No two of its elements may share a place.
Value write_strided(Value base, const Layout& layout, Value part);

// `base` with view(base, part.shape(), map) replaced by `part`. The map must be one to one.
Value update(Value base, const IndexMap& map, Value part);
Value pad(Value x, const Shape& low, const Shape& high, Scalar fill);  // No amount is negative.
Value concat(std::span<const Value> parts, size_t axis);

// result[i] = source[indices[0][i], indices[1][i], ...], the Int64 indices broadcast together. An
// index out of range is clamped, so callers add a check. Index an axis by iota to keep it whole.
Value gather(Value source, std::span<const Value> indices);

// Any Reduce op. The axes stay, with size 1. Amin and Amax need at least one element. A float sum
// starts from +0.0, as eager's does.
Value reduce(Op op, Value x, std::span<const size_t> axes);
Value scan(Op op, Value x, size_t axis);  // Any Scan op.
inline Value cumsum(Value x, size_t axis) { return scan(Op::CumSum, x, axis); }

Value matmul(Value a, Value b);           // Both of rank 2 or more. Batch axes broadcast.
Value summed_products(Value a, Value b);  // The same without a MatMul, for equal batch axes.
Value attention(Value q, Value k, Value v, std::optional<Value> bias, AttentionOptions options);
Value conv(Value x, Value weight, const ConvOptions& options);

// The first `count` of the Int64 positions that sort each row of the last axis. Equal elements keep
// their order, in either direction, and NaN is greater than everything.
Value argsort(Value x, bool descending, Size count);
inline Value argsort(Value x, bool descending) { return argsort(x, descending, x.shape().back()); }
// The Int64 positions of the first `count` true elements of a Bool vector. If it has fewer, the
// rest are 0.
Value nonzero(Value mask, Size count);
// For each row of `values`, the Int64 places in that row of `sorted` at which to insert them. Both
// have the same leading axes. NaN is greater than everything.
Value search(Value sorted, Value values, bool is_right);

// For base [N, R], Int64 rows [M] and source [M, R]: the base with source[i] combined into
// base[rows[i]], for each i in turn. A row out of range is skipped, so callers add a check.
Value scatter(Value base, Value rows, Value source, Combine combine);

// The writes of a Scatter, sorted by row: row n gets those that counts[n] elements of `order` name,
// from starts[n] on. `others` is any other vector with an element for each write, such as the far
// end of each edge of a graph, and sorted_others[j] is others[order[j]]. All are Int64.
struct Grouping {
  Value starts, counts, order, others, sorted_others;
};
// The same Scatter, whose caller vouches for the grouping. If that is wrong, so is the result, but
// nothing is read or written out of bounds.
Value scatter(Value base, Value rows, Value source, Combine combine, const Grouping& grouping);

void check(Value condition);
// For the indices in a tensor, which eager checks on a GPU by an assertion. So may a plan there.
void check_indices(Value condition);
inline bool is_index_check(const Graph& graph, NodeId check) { return !graph.attrs(check).empty(); }
// As `check`, for a condition that has the result's shape and is false only where the one operation
// that gives `result` overflows, divides by zero or is invalid, as IEEE 754 has those. So a plan
// may compute the result and look at the processor's flags instead.
void watch(Value result, Value condition);

// Has the plan's host make a call, which may fail the run. It is made whenever it is reached, in
// order with the other calls, and perhaps before earlier checks. It gives a Bool scalar of no use.
Value call(Graph& graph, size_t number, std::span<const Value> operands);
// The same, but it is made only if one of its results is needed.
Value pure_call(Graph& graph, size_t number, std::span<const Value> operands);
// One of the tensors that the call gave. No operand or result is complex.
Value result(Value call, size_t position, DType dtype, const Shape& shape);

}  // namespace dy2st::graph
