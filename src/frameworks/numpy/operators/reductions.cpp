#include "frameworks/numpy/operators/reductions.h"

#include <algorithm>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

// The primitive that a ufunc reduces by. Of booleans, the extremes are `all` and `any`.
Op primitive_for(std::string_view ufunc, DType dtype) {
  if (ufunc == "maximum" || ufunc == "fmax") return Op::Amax;
  if (ufunc == "minimum" || ufunc == "fmin") return Op::Amin;
  const bool is_bool = dtype == DType::Bool;
  if (ufunc == "add" || (is_bool && ufunc.ends_with("_or"))) return is_bool ? Op::Amax : Op::Sum;
  cover(ufunc == "multiply" || (is_bool && ufunc.ends_with("_and")),
        "reducing by this ufunc is not covered");
  return is_bool ? Op::Amin : Op::Prod;
}

bool has_identity(std::string_view ufunc) { return !ufunc.ends_with("mum") && ufunc[0] != 'f'; }

Value reduced_by(Recording& recording, Op op, Value x, const Axes& axes, bool skips_nan) {
  if (x.dtype() == DType::Bool) return op == Op::Amax ? any(x, axes) : all(x, axes);
  if (op == Op::Sum) return watched_sum(recording, x, axes);
  cover(!is_complex(x.dtype()), "the array is complex");
  if (op == Op::Prod) {
    if (is_float(x.dtype())) cover_underflow(recording);
    return surely(count_along(x, axes) == 1) ? x : watched_total(recording, reduce(op, x, axes));
  }
  if (!skips_nan || !is_float(x.dtype())) return reduced(op, x, axes);
  const Value numbers = select(is_nan(x), op == Op::Amax ? -kInfinity : kInfinity, x);
  return select(all(is_nan(x), axes), std::numeric_limits<double>::quiet_NaN(),
                reduced(op, numbers, axes));
}

Shape without(const Shape& shape, const Axes& axes) {
  Shape rest;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(shape[axis]);
  }
  return rest;
}

// NumPy stops at the first element that settles a search of booleans, and kernels read them all.
// So it gets the long ones, if they lie in an input and there is nothing to fuse with.
std::optional<Operand> search_by_library(const Args& args, int64_t least_count) {
  const ArrayLike x = args.array("a");
  const graph::Graph& graph = args.graph();
  graph::NodeId source = x.value.id;
  while (graph.op(source) == Op::Reshape) source = graph.inputs(source)[0];
  if (x.dtype() != DType::Bool || graph.op(source) != Op::Input ||
      graph::element_count(x.shape()).hint() < least_count || args.has("out") || mask_of(args)) {
    return std::nullopt;
  }
  const bool is_position = args.name.starts_with("arg");
  const Axes axes = axes_of(args, x.rank());
  constexpr int64_t kLongRow = 512;
  const bool has_long_rows =
      is_position && axes == Axes{x.rank() - 1} && x.shape().back().hint() >= kLongRow;
  if ((axes.size() < x.rank() && !has_long_rows) || args.flag("keepdims")) return std::nullopt;
  return call_as_given(args, {expected(args.recording, is_position ? DType::Int64 : DType::Bool,
                                       without(x.shape(), axes))});
}

Operand record_reduction(const Args& args, std::string_view ufunc, Args::Name array) {
  const ArrayLike x = args.array(array);
  return deliver(args, reduce(args.recording, ufunc, x, reduction_of(args, x)), out_of(args));
}

Recorder reduction(std::string_view ufunc) {
  return [=](const Args& args) { return record_reduction(args, ufunc, "a"); };
}

Recorder logical_reduction(std::string_view ufunc) {
  return [=](const Args& args) {
    const std::optional<Operand> found = search_by_library(args, 1 << 16);
    return found ? *found : record_reduction(args, ufunc, "a");
  };
}

Operand record_count_nonzero(const Args& args) {
  ArrayLike x = args.array("a");
  const bool gives_int =
      !args.has("axis") && !args.flag("keepdims") && !is_at_least(args.recording.library, 3);
  if (x.dtype() != DType::Bool) x = laid_out(truth(x.value), like_strides(x.layout));
  const ArrayLike count = reduce(args.recording, "add", x, reduction_of(args, x));
  return gives_int ? number_operand(count.value) : deliver(args, count);
}

Recorder position(Op extreme) {
  return [=](const Args& args) {
    const std::optional<Operand> found = search_by_library(args, 1 << 14);
    return found ? *found : position_of_extreme(args, extreme, args.array("a").value);
  };
}

Recorder accumulation(std::string_view ufunc) {
  return [=](const Args& args) { return accumulate(args, ufunc, args.array("a")); };
}

Operand record_accumulate(const Args& args) {
  const ArrayLike x = args.array("array");
  require(x.rank() > 0, "the array has no dimensions");
  return accumulate(args, receiver(args).name, x);
}

Value running_total(Recording& recording, Op op, Value x, size_t axis) {
  if (is_complex(x.dtype())) {
    cover(op == Op::CumSum, "the array is complex");
    const Value real = running_total(recording, op, real_part(x), axis);
    return make_complex(real, running_total(recording, op, imaginary_part(x), axis));
  }
  if (is_integer(x.dtype())) return scan(op, x, axis);
  cover(x.dtype() != DType::Float16, "NumPy rounds each partial result to float16");
  if (op == Op::CumProd) cover_underflow(recording);
  const Value totals = watched_total(recording, scan(op, x, axis));
  if (op == Op::CumProd || surely(graph::element_count(x.shape()) == 0)) return totals;
  // The primitive starts from +0, and NumPy from the first element, so it keeps a leading run of
  // -0.
  const DType narrow = expect(x.shape()[axis] < INT32_MAX) ? DType::Int32 : DType::Int64;
  const Value place = cast(iota(*x.graph, shape_of(x), axis), narrow);
  const Value others = where(equal(x, 0) & sign_bit(x), size_like(place, x.shape()[axis]), place);
  return select(place < reduced(Op::Amin, others, {axis}), -0.0, totals);
}

}  // namespace

Axes axes_of(const Args& args, size_t rank) {
  if (!args.has("axis")) return axis_range(0, rank);
  require(args["axis"].kind != Kind::List, "the axes are a list");
  Axes axes;
  for (const Size each : args.ints("axis")) axes.push_back(wrap_axis(each.pin(), rank));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is repeated");
  return axes;
}

Reduction reduction_of(const Args& args, const ArrayLike& x) {
  Reduction reduction{axes_of(args, x.rank()),
                      args.flag("keepdims"),
                      {args.dtype(), dtype_of(out_of(args))},
                      mask_of(args)};
  if (reduction.mask) {
    require(fits_into(reduction.mask->shape(), x.shape()), "`where` does not fit the array");
  }
  if (args.has("initial")) {
    reduction.initial = args.array("initial");
    cover(reduction.initial->rank() == 0, "`initial` is not one number");
  }
  return reduction;
}

ArrayLike shaped_as_reduced(Value kept, const ArrayLike& x, const Reduction& reduction) {
  std::vector layouts{x.layout};
  if (reduction.mask) layouts.push_back(reduction.mask->layout);
  const Shape shape = shape_of(kept);
  const bool has_one_order = !reduction.keeps_axes && reduction.axes.size() + 1 >= x.rank();
  const Shape strides = has_one_order
                            ? Shape(shape.size(), 1)
                            : nested_strides(shape, iteration_order(x.shape(), layouts), 1);
  if (reduction.keeps_axes) return laid_out(kept, strides);
  return laid_out(reshape(kept, without(shape, reduction.axes)), without(strides, reduction.axes));
}

ArrayLike reduce(Recording& recording, std::string_view ufunc, const ArrayLike& x,
                 const Reduction& reduction) {
  const DType dtype = reduction_dtype(recording.library, ufunc, x.dtype(), reduction.wishes);
  const Op op = primitive_for(ufunc, dtype);
  const Axes& axes = reduction.axes;
  std::optional<Value> initial;
  if (reduction.initial) {
    // It is assigned to an element, which holds a scalar to the dtype's range as well.
    cover(reduction.initial->is_weak ||
              can_cast(recording.library, reduction.initial->dtype(), dtype, "safe"),
          "`initial` has another dtype");
    initial = weak_cast(recording, *reduction.initial, dtype);
  }
  Value terms = checked_cast(recording, x.value, dtype);
  if (!has_identity(ufunc)) {
    require(initial || !reduction.mask, "`where` needs `initial`");
    cover(expect(count_along(terms, axes) > 0), "there is nothing to reduce");
  }
  if (reduction.mask) {
    const Value neutral = has_identity(ufunc)
                              ? scalar_like(terms, op == Op::Sum || op == Op::Amax ? 0 : 1)
                              : initial.value();
    terms = where(reduction.mask->value, terms, neutral);
  }
  if (dtype == DType::Float16) {
    cover(op != Op::Prod, "NumPy may round each partial product to float16");
    terms = cast(terms, DType::Float32);
  }
  Value total = reduced_by(recording, op, terms, axes, ufunc[0] == 'f');
  if (initial) {
    // Our sums start from +0.
    if (op == Op::Sum && !is_integer(dtype)) {
      const Value parts[] = {real_part(*initial), imaginary_part(*initial)};
      for (const Value part : parts) demand(truth(part) | ~sign_bit(part), "`initial` is -0");
    }
    const ArrayLike first = in_c_order(cast(*initial, total.dtype()));
    total = compute(recording, ufunc, {first, in_c_order(total)}).value;
  }
  return shaped_as_reduced(checked_cast(recording, total, dtype), x, reduction);
}

Operand position_of_extreme(const Args& args, Op extreme, Value x) {
  cover(!is_complex(x.dtype()), "the array is complex");
  const Axes axes = axes_of(args, x.rank());
  require(expect(count_along(x, axes) > 0), "there is nothing to choose from");
  const Value kept = position_of(extreme, x, axes);
  return args.result(args.flag("keepdims") ? kept : reshape(kept, without(shape_of(kept), axes)));
}

Operand accumulate(const Args& args, std::string_view ufunc, ArrayLike x) {
  Recording& recording = args.recording;
  if (!args.has("axis") || x.rank() == 0) x = in_c_order(flattened(x.value));
  const size_t axis = args.has("axis") ? args.axis("axis", x.rank()) : 0;
  const Tensor* const out = out_of(args);
  const DType dtype =
      reduction_dtype(recording.library, ufunc, x.dtype(), {args.dtype(), dtype_of(out)});
  const Op op = primitive_for(ufunc, dtype);
  Value value = checked_cast(recording, x.value, dtype);
  if (op == Op::Sum || op == Op::Prod) {
    value = running_total(recording, op == Op::Sum ? Op::CumSum : Op::CumProd, value, axis);
  } else {
    cover(ufunc[0] != 'f' && !is_complex(dtype), "accumulating by this ufunc is not covered");
    const DType working = dtype == DType::Bool ? DType::Int32 : dtype;
    value = cast(scan(op == Op::Amax ? Op::CumMax : Op::CumMin, cast(value, working), axis), dtype);
  }
  return deliver(args, laid_out(value, elementwise_strides(x.shape(), {&x.layout, 1})), out);
}

Rows reduction_rows() {
  const std::string start = "Any a, Dims axis=None, ", one_axis = "Any a, int axis=None, ";
  const std::string typed = "Any dtype=None, ", keep = "Any out=None, bool keepdims=False";
  const std::string masked = keep + ", *, Operand where=True";
  Rows rows{
      {"np.any", start + masked, logical_reduction("logical_or")},
      {"np.all", start + masked, logical_reduction("logical_and")},
      {".any", start + "*, " + masked, logical_reduction("logical_or")},
      {".all", start + "*, " + masked, logical_reduction("logical_and")},
      {"np.count_nonzero", start + "*, bool keepdims=False", record_count_nonzero},
      {"argmax", one_axis + "*, bool keepdims=False", position(Op::Amax)},
      {"argmin", one_axis + "*, bool keepdims=False", position(Op::Amin)},
      {"cumsum", one_axis + typed + "Any out=None", accumulation("add")},
      {"cumprod", one_axis + typed + "Any out=None", accumulation("multiply")},
      {"ufunc.accumulate", "Any ufunc, /, Any array, int axis=0, " + typed + "Any out=None",
       record_accumulate},
  };
  const std::string typed_start = start + typed;
  const std::string method_start = "Any ufunc, /, Any array, Dims? axis=0, " + typed;
  // An `initial` of None is not the same as none.
  for (const std::string& rest : {masked, keep + ", Operand initial, Operand where=True"}) {
    rows.push_back({"sum", typed_start + rest, reduction("add")});
    rows.push_back({"prod", typed_start + rest, reduction("multiply")});
    rows.push_back({"max np.amax", start + rest, reduction("maximum")});
    rows.push_back({"min np.amin", start + rest, reduction("minimum")});
    rows.push_back({"ufunc.reduce", method_start + rest,
                    [](const Args& a) { return record_reduction(a, receiver(a).name, "array"); }});
  }
  return rows;
}

}  // namespace dy2st::frameworks::numpy
