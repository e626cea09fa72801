// Operators that make tensors from numbers.
#include <algorithm>
#include <cmath>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/conversions.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using graph::Scalar;

// Checks the options that all factories share, and gives the dtype: the one asked for, or else the
// input's, or else that of a tensor made from a number of kind `inferred`.
DType chosen_dtype(const Args& args, DType inferred) {
  cover(!args.flag("requires_grad") && !args.flag("pin_memory"),
        "the result requires grad or is pinned");
  cover(!args.has("layout") || is_object(args["layout"], args.recording.library.strided.get()),
        "the layout is not strided");
  if (args.has("device")) {
    require_cpu(args, args["device"]);
  } else if (!args.has("input")) {
    require_cpu(args, constant_operand(args.recording.pin("_get_default_device")));
  }
  if (args.has("input")) inferred = args.input().dtype;
  if (const auto dtype = args.dtype()) return *dtype;
  return args.has("input") ? inferred : dtype_for(args.recording, {inferred, 0});
}

// A result that autograd does not connect to the input, whatever that requires.
Operand unconnected(const Args& args, Value value, const Shape& strides) {
  return tensor_operand(args.recording.allocate(value, strides));
}

Operand unconnected(const Args& args, Value value) {
  return unconnected(args, value, contiguous_strides(shape_of(value)));
}

Operand filled(const Args& args, Scalar number) {
  const Scalar value = converted(number, chosen_dtype(args, number.dtype));
  const Shape shape = args.has("size") ? args.ints("size") : args.input().shape();
  check_shape(shape);
  const Value all = constant(args.recording.graph(), value, shape);
  return args.has("size") ? unconnected(args, all)
                          : unconnected(args, all, strides_like_input(args));
}

Recorder filled_with(double number) {
  return [=](const Args& args) { return filled(args, Scalar::of_float(DType::Float64, number)); };
}

Operand record_full(const Args& args) { return filled(args, args.number("fill_value")); }

Operand record_empty(const Args& args) {
  cover(args.recording.pin("_get_deterministic_algorithms").get() == Py_False,
        "deterministic mode fills new memory");
  return filled_with(0)(args);
}

Operand record_arange(const Args& args) {
  const auto number = [&](Args::Name name, int64_t otherwise) {
    return args.has(name) ? args.number(name) : Scalar{DType::Int64, otherwise};
  };
  const Scalar start = number("start", 0), end = number("end", 0), step = number("step", 1);
  const DType kind = std::max({start.dtype, end.dtype, step.dtype, DType::Int64});
  const DType dtype = chosen_dtype(args, kind);
  cover(dtype != DType::Bool && can_cast(kind, dtype), "the dtype is of a lower kind");
  for (Scalar bound : {start, end, step}) {
    // Beyond this, a float64 quotient could miscount.
    cover(std::abs(converted(bound, dtype).as_float()) < 0x1p50, "a number is too large");
  }
  const double span = (end.as_float() - start.as_float()) / step.as_float();
  cover(step.as_float() != 0 && span >= 0 && span < 0x1p50, "the step does not lead to the end");
  const Shape shape{static_cast<int64_t>(std::ceil(span))};
  check_shape(shape);
  Value values = cast(iota(args.recording.graph(), shape, 0), kind);
  if (step.as_float() != 1) values = values * step.as_float();
  if (start.as_float() != 0 || is_float(kind)) values = values + start.as_float();
  return unconnected(args, cast(values, dtype));
}

Operand record_linspace(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  const Shape shape{args.integer("steps")};
  check_shape(shape);
  cover(is_float(dtype) && shape[0] > 1, "the dtype is not floating point, or there is no step");
  const double start = converted(args.number("start"), dtype).as_float();
  const double end = converted(args.number("end"), dtype).as_float();
  const auto last = static_cast<double>(shape[0].pin() - 1);
  const double step = (end - start) / last;
  cover(std::isfinite(converted(Scalar::of_float(DType::Float64, end - start), dtype).as_float()),
        "the range is not finite");
  // Each half counts from its own end, so that both ends are exact.
  const Value i = cast(iota(args.recording.graph(), shape, 0), DType::Float64);
  return unconnected(args,
                     cast(where(i < last / 2, start + step * i, end - step * (last - i)), dtype));
}

Operand record_eye(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  const Shape shape{args.integer("n"), args.integer(args.has("m") ? "m" : "n")};
  check_shape(shape);
  const Value number = formulas::diagonal_number(args.recording.graph(), shape[0], shape[1]);
  return unconnected(args, cast(formulas::equal(number, 0), dtype));
}

void collect_numbers(const Operand& data, std::span<const Size> shape,
                     std::vector<Scalar>& numbers) {
  if (shape.empty()) {
    cover(as_number(data).has_value(), "the data holds more than numbers");
    numbers.push_back(*as_number(data));
    return;
  }
  cover(is_sequence(data) && std::ssize(data.items) == shape[0], "the data is ragged");
  for (const Operand& item : data.items) collect_numbers(item, shape.subspan(1), numbers);
}

Operand record_tensor(const Args& args) {
  Shape shape;
  for (const Operand* level = &args["data"]; is_sequence(*level); level = level->items.data()) {
    shape.push_back(std::ssize(level->items));
    if (level->items.empty()) break;
  }
  check_shape(shape);
  std::vector<Scalar> numbers;
  collect_numbers(args["data"], shape, numbers);
  const DType dtype = chosen_dtype(
      args, numbers.empty() ? DType::Float64 : std::ranges::max(numbers, {}, &Scalar::dtype).dtype);
  std::vector<int64_t> bits;
  bits.reserve(numbers.size());
  for (Scalar number : numbers) {
    // Eager turns an int into a float by way of float64.
    const bool is_widened = is_float(dtype) && !is_float(number.dtype);
    bits.push_back(
        converted(is_widened ? Scalar::of_float(DType::Float64, number.as_float()) : number, dtype)
            .bits);
  }
  return unconnected(args, literal(args.recording.graph(), dtype, shape, bits));
}

Operand record_as_tensor(const Args& args) {
  require_cpu(args, args["device"]);
  return convert_input(args, args.dtype().value_or(args.input().dtype));
}

}  // namespace

Rows factory_rows() {
  const std::string basic = ", *, dtype dtype=None, Any device=None, bool requires_grad=False";
  const std::string options = basic + ", Any layout=None, bool pin_memory=False";
  const std::string sized = "Ints size" + options, new_sized = "Tensor input, " + sized;
  const std::string like = options + ", Any memory_format=None";
  return {
      {"zeros", sized, filled_with(0)},
      {"ones", sized, filled_with(1)},
      {"empty", sized, record_empty},
      {"full", "Ints size, Scalar fill_value" + options, record_full},
      {"new_zeros", new_sized, filled_with(0)},
      {"new_ones", new_sized, filled_with(1)},
      {"new_empty", new_sized, record_empty},
      {"new_full", "Tensor input, Ints size, Scalar fill_value" + options, record_full},
      {"zeros_like", "Tensor input" + like, filled_with(0)},
      {"ones_like", "Tensor input" + like, filled_with(1)},
      {"empty_like", "Tensor input" + like, record_empty},
      {"full_like", "Tensor input, Scalar fill_value" + like, record_full},
      {"arange", "Scalar end" + options, record_arange},
      {"arange", "Scalar start, Scalar end, Scalar step=1" + options, record_arange},
      {"linspace", "Scalar start, Scalar end, int steps" + options, record_linspace},
      {"eye", "int n" + options, record_eye},
      {"eye", "int n, int m" + options, record_eye},
      {"tensor", "Any data" + basic + ", bool pin_memory=False", record_tensor},
      {"new_tensor", "Tensor input, Any data" + basic, record_tensor},
      {"as_tensor", "Tensor input, dtype dtype=None, Any device=None", record_as_tensor},
      {"as_tensor", "Any data, dtype dtype=None, Any device=None", record_tensor},
  };
}

}  // namespace dy2st::frameworks::torch
