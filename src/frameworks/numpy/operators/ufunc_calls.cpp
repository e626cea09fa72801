#include "frameworks/numpy/operators/ufunc_calls.h"

#include <algorithm>

#include "frame_hook/names.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/numpy/float_errors.h"
#include "frameworks/numpy/strides.h"

namespace dy2st::frameworks::numpy {
namespace {

using formulas::select;

std::vector<Layout> layouts_of(std::span<const ArrayLike> operands) {
  std::vector<Layout> layouts;
  for (const ArrayLike& x : operands) layouts.push_back(x.layout);
  return layouts;
}

Shape common_shape(std::span<const ArrayLike> operands) {
  Shape shape;
  for (const ArrayLike& x : operands) {
    if (x.rank() > 0) shape = broadcast(shape, x.shape());
  }
  return shape;
}

// NumPy compares integers by their values, whatever their dtypes. These two are ordered as a and b.
std::vector<Value> comparable_integers(const Library& library, const ArrayLike& a,
                                       const ArrayLike& b) {
  const DType dtype = surely_fits(a, b.dtype())   ? b.dtype()
                      : surely_fits(b, a.dtype()) ? a.dtype()
                                                  : library.promoted(a.dtype(), b.dtype());
  if (is_integer(dtype)) return {cast(a.value, dtype), cast(b.value, dtype)};
  const Value is_negative = (is_unsigned(a.dtype()) ? b.value : a.value) < 0;
  const auto ordered = [&](Value x) {
    return select(is_negative, is_unsigned(x.dtype()) ? 1 : 0, cast(x, DType::UInt64));
  };
  return {ordered(a.value), ordered(b.value)};
}

}  // namespace

bool is_at_least(const Library& library, int minor) {
  const std::string version = text_of(library.module.attr("__version__").get());
  return !version.starts_with("2.") || std::stoi(version.substr(2)) >= minor;
}

ArrayLike in_c_order(Value value) { return laid_out(value, contiguous_strides(shape_of(value))); }

ArrayLike python_float(graph::Graph& graph, double number) {
  return {.value = constant(graph, graph::Scalar::of_float(DType::Float64, number)),
          .is_weak = true};
}

Layout common_layout(std::span<const ArrayLike> operands) {
  const Shape shape = common_shape(operands);
  return {shape, elementwise_strides(shape, layouts_of(operands))};
}

Layout ufunc_layout(std::span<const ArrayLike> inputs, DType dtype) {
  const auto is_cast = [&](const ArrayLike& x) { return x.rank() > 0 && x.dtype() != dtype; };
  if (std::ranges::any_of(inputs, is_cast)) return common_layout(inputs);
  const Shape shape = common_shape(inputs);
  return {shape, plain_ufunc_strides(shape, layouts_of(inputs))};
}

ArrayLike compute(Recording& recording, std::string_view name, std::span<const ArrayLike> inputs,
                  const UfuncOptions& options) {
  const Ufunc& ufunc = *find_ufunc(name);
  const Shape shape = common_shape(inputs);
  const auto is_huge = [](const ArrayLike& x) { return x.is_weak && x.dtype() == DType::UInt64; };
  cover(std::ranges::none_of(inputs, is_huge) || !std::ranges::all_of(inputs, &ArrayLike::is_weak),
        "a Python int has 64 bits");

  std::vector<Value> values;
  DType result_dtype = DType::Bool;
  if (is_comparison(ufunc) && !options.wishes.dtype && is_integer(inputs[0].dtype()) &&
      is_integer(inputs[1].dtype())) {
    values = comparable_integers(recording.library, inputs[0], inputs[1]);
  } else {
    const std::vector<DType> dtypes = loop_dtypes(recording.library, name, inputs, options.wishes);
    for (size_t i = 0; i < inputs.size(); ++i) {
      values.push_back(weak_cast(recording, inputs[i], dtypes[i]));
    }
    result_dtype = dtypes.back();
  }

  const DType dtype = values[0].dtype();
  for (size_t i = 0; i < values.size(); ++i) {
    Value& x = values[i];
    if (x.dtype() == DType::Float16) x = cast(x, DType::Float32);
    // Masked elements give way to one that meets no error, and so raises no flag.
    if (options.mask && (i == 0 || !as_constant(x) || name != "power")) {
      x = select(~*options.mask, name == "arctanh" ? 0 : 1, x);
    }
  }
  const Ufunc::Loop loop = is_complex(dtype) ? ufunc.complex : ufunc.real;
  cover(loop != nullptr, "the operands are complex");
  const Value result =
      checked_cast(recording, loop({recording, values.front(), values.back(), dtype, options.path}),
                   result_dtype);
  if (options.mask) return in_c_order(broadcast_to(result, broadcast(shape, result.shape())));
  if (shape.empty()) return {result};
  return laid_out(broadcast_to(result, shape), ufunc_layout(inputs, dtype).strides);
}

const Tensor* out_of(const Args& args) {
  if (!args.has("out")) return nullptr;
  const Operand& given = args["out"];
  const auto& keywords = args.call.keywords;
  const bool is_named = std::ranges::any_of(
      keywords, [](PyObject* name) { return as_text(constant_operand(name)) == "out"; });
  // Only ufuncs and their methods take a tuple, and only by name.
  const bool takes_tuple =
      is_named &&
      (Py_IS_TYPE(args.call.callable, args.recording.library.ufunc_type) || args.has("ufunc"));
  const bool is_wrapped = takes_tuple && given.kind == Kind::Tuple && given.items.size() == 1;
  const Operand& out = is_wrapped ? given.items[0] : given;
  cover(out.kind == Kind::Tensor, "`out` is not an array");
  const Tensor& tensor = args.recording.tensor(out.tensor);
  require(!args.recording.is_scalar(tensor), "`out` is a scalar");
  return &tensor;
}

std::optional<ArrayLike> mask_of(const Args& args) {
  if (!args.has("where") || is_object(args["where"], Py_True)) return std::nullopt;
  ArrayLike mask = args.array("where");
  cover(mask.dtype() == DType::Bool, "`where` is not boolean");
  return mask;
}

Operand deliver(const Args& args, const ArrayLike& result, const Tensor* out) {
  if (out == nullptr) return args.result(result.value, result.layout.strides);
  require(match(result.shape(), out->shape()), "`out` has another shape");
  args.recording.write(*out, checked_cast(args.recording, result.value, out->dtype));
  return tensor_operand(*out);
}

Operand deliver_as_view(const Args& args, const ArrayLike& result) {
  const Tensor& base = args.recording.allocate(result.value, result.layout.strides);
  return args.view(base, base.layout);
}

const Ufunc& receiver(const Args& args) {
  const Operand& operand = args["ufunc"];
  cover(operand.kind == Kind::Other && operand.source != guards::Source::None,
        "the ufunc is not known");
  const Ref object = Ref::borrow(args.recording.guards.pin_identity(operand.source));
  const Library& library = args.recording.library;
  cover(Py_IS_TYPE(object.get(), library.ufunc_type), "the receiver is no ufunc");
  const std::string name = text_of(object.attr("__name__").get());
  const Ufunc* const ufunc = find_ufunc(name);
  cover(ufunc != nullptr && ufunc->arity == 2 &&
            find_attribute(library.core, name).get() == object.get(),
        "dy2st has no kernel for this ufunc");
  return *ufunc;
}

Operand call_ufunc(const Args& args, std::string_view ufunc, std::span<const ArrayLike> inputs,
                   const Tensor* out) {
  Recording& recording = args.recording;
  UfuncOptions options{{args.dtype(), dtype_of(out)}};
  if (args.has("casting")) options.wishes.casting = args.text("casting");
  const std::string_view casting = options.wishes.casting;
  cover(casting == "same_kind" || casting == "safe" || casting == "unsafe",
        "the casting rule is not covered");
  const std::string_view order = args.has("order") ? args.text("order") : "K";
  cover(order == "K" || order == "C" || order == "F", "the order is not covered");
  if (const std::optional<ArrayLike> mask = mask_of(args)) {
    cover(out != nullptr, "`where` without `out` leaves elements unset");
    require(fits_into(mask->shape(), out->shape()), "`where` does not fit `out`");
    broadcast(common_shape(inputs), mask->shape());
    options.mask = mask->value;
  }

  ArrayLike result = compute(recording, ufunc, inputs, options);
  if (out == nullptr) {
    if (order != "K") result.layout.strides = ordered_strides(result.layout, order[0]);
    const bool wants_array = args.has("out") && is_object(args["out"], Py_Ellipsis);
    return wants_array ? args.new_array(result.value, result.layout.strides)
                       : deliver(args, result);
  }
  require(fits_into(result.shape(), out->shape()), "the result does not fit `out`");
  // Under a mask, NumPy also casts what `out` holds to the loop's dtype.
  cover(!options.mask || result.dtype() == out->dtype, "`where` comes with a cast of `out`");
  const Value value = checked_cast(recording, result.value, out->dtype);
  recording.write(*out, options.mask ? where(*options.mask, value, recording.read(*out)) : value);
  return tensor_operand(*out);
}

}  // namespace dy2st::frameworks::numpy
