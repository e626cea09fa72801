// Operators that make tensors from numbers.
#include <algorithm>
#include <array>

#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/torch/operators/conversions.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;
using graph::Scalar;

// Checks the options that all factories share. Gives the dtype asked for, or else the input's.
std::optional<DType> given_dtype(const Args& args) {
  cover(!args.flag("requires_grad") && !args.flag("pin_memory"),
        "the result requires grad or is pinned");
  cover(!args.has("layout") || is_object(args["layout"], args.recording.library.strided.get()),
        "the layout is not strided");
  if (args.has("device")) {
    require_cpu(args, args["device"]);
  } else if (!args.has("input")) {
    require_cpu(args, constant_operand(args.recording.pin("_get_default_device")));
  }
  return args.has("input") ? args.dtype().value_or(args.input().dtype) : args.dtype();
}

// The same, or else that of a tensor made from a number of kind `inferred`.
DType chosen_dtype(const Args& args, DType inferred) {
  const std::optional<DType> given = given_dtype(args);
  return given ? *given : dtype_for(args.recording, inferred);
}

// A result that autograd does not connect to the input, whatever that requires.
Operand unconnected(const Args& args, Value value, const Shape& strides) {
  return tensor_operand(args.recording.allocate(value, strides));
}

Operand unconnected(const Args& args, Value value) {
  return unconnected(args, value, contiguous_strides(shape_of(value)));
}

Operand filled(const Args& args, Value number) {
  const Value value = converted(number, chosen_dtype(args, number.dtype()));
  const Shape shape = args.has("size") ? args.ints("size") : args.input().shape();
  if (args.has("size")) check_given_shape(args.graph(), shape);
  const Value all = broadcast_to(value, shape);
  return args.has("size") ? unconnected(args, all)
                          : unconnected(args, all, strides_like_input(args));
}

Recorder filled_with(double number) {
  return [=](const Args& args) {
    return filled(args, constant(args.graph(), Scalar::of_float(DType::Float64, number)));
  };
}

Operand record_full(const Args& args) {
  return filled(args, number_value(args.graph(), args["fill_value"]));
}

Operand record_empty(const Args& args) {
  cover(args.recording.pin("_get_deterministic_algorithms").get() == Py_False,
        "deterministic mode fills new memory");
  return filled_with(0)(args);
}

// Beyond this, a float64 quotient could miscount.
constexpr int64_t kLargestBound = int64_t{1} << 50;

Size integer_range_length(Size start, Size end, Size step) {
  for (Size bound : {start, end, step}) {
    cover(expect(bound > -kLargestBound) && expect(bound < kLargestBound), "a number is too large");
  }
  const Size sign = happens(step < 0) ? -1 : 1, span = sign * (end - start), stride = sign * step;
  require(expect(stride > 0) && expect(span >= 0), "the step does not lead to the end");
  return (span + stride - 1) / stride;
}

Size real_range_length(Value start, Value end, Value step) {
  constexpr int64_t kHint = 64;
  const Value span = (end - start) / step;
  const Value largest = maximum(maximum(abs(start), abs(end)), maximum(abs(step), span));
  cover_at_run_time((span >= 0) & (largest < kLargestBound), "the step does not lead to the end");
  return as_size(cast(rounded(Op::Ceil, span), DType::Int64), kHint, 0, kLargestBound);
}

Operand record_arange(const Args& args) {
  const auto given = [&](Args::Name name, int64_t otherwise) {
    return args.has(name) ? args[name] : int_operand(otherwise);
  };
  const std::array bounds{given("start", 0), given("end", 0), given("step", 1)};
  DType kind = DType::Int64;
  for (const Operand& bound : bounds) kind = promoted(kind, number_type(bound).value());
  const DType dtype = chosen_dtype(args, kind);
  cover(dtype != DType::Bool && can_cast(kind, dtype), "the dtype is of a lower kind");
  for (const Operand& bound : bounds) args.value_as(bound, dtype);  // For the test of its range.

  const Value start = args.value_as(bounds[0], kind), step = args.value_as(bounds[2], kind);
  const auto size = [&](size_t i) {
    cover(as_int(bounds[i]).has_value(), "a number is a bool or too large");
    return *as_int(bounds[i]);
  };
  const Shape shape{is_float(kind) ? real_range_length(start, args.value_as(bounds[1], kind), step)
                                   : integer_range_length(size(0), size(1), size(2))};
  check_shape(shape);
  return unconnected(args, cast(cast(iota(args.graph(), shape, 0), kind) * step + start, dtype));
}

Operand record_linspace(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  const Shape shape{args.size("steps")};
  check_shape(shape);
  cover(is_float(dtype) && expect(shape[0] > 1),
        "the dtype is not floating point, or there is no step");
  const Value start = cast(args.value_as(args["start"], dtype), DType::Float64);
  const Value end = cast(args.value_as(args["end"], dtype), DType::Float64);
  cover_at_run_time(is_finite(cast(end - start, dtype)), "the range is not finite");
  const Value last = size_like(start, shape[0] - 1), step = (end - start) / last;
  // Each half counts from its own end, so that both ends are exact.
  const Value i = cast(iota(args.graph(), shape, 0), DType::Float64);
  return unconnected(args,
                     cast(where(i < last / 2, start + step * i, end - step * (last - i)), dtype));
}

Operand record_eye(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  const Shape shape{args.size("n"), args.size(args.has("m") ? "m" : "n")};
  check_shape(shape);
  const Value number = diagonal_number(args.recording.graph(), shape[0], shape[1]);
  return unconnected(args, cast(equal(number, 0), dtype));
}

void collect_elements(const Operand& data, std::span<const Size> shape,
                      std::vector<const Operand*>& elements) {
  if (shape.empty()) return elements.push_back(&data);
  cover(is_sequence(data) && std::ssize(data.items) == shape[0], "the data is ragged");
  for (const Operand& item : data.items) collect_elements(item, shape.subspan(1), elements);
}

// The dtype that a number or a tensor of rank 0 asks for.
DType element_dtype(const Args& args, const Operand& element) {
  if (const auto type = number_type(element)) return dtype_for(args.recording, *type);
  cover(element.kind == Kind::Tensor, "the data holds more than numbers");
  const Tensor& tensor = args.recording.tensor(element.tensor);
  cover(tensor.rank() == 0 && !tensor.traits.requires_grad, "the data holds more than numbers");
  return tensor.dtype;
}

Value element_value(const Args& args, const Operand& element, DType dtype) {
  const Value number = element.kind == Kind::Tensor
                           ? args.recording.read(args.recording.tensor(element.tensor))
                           : number_value(args.graph(), element);
  if (number.dtype() == dtype) return number;
  cover(element.kind != Kind::Tensor || can_cast(number.dtype(), dtype),
        "an element is of a higher kind");
  // Eager turns an int into a float by way of float64.
  return converted(is_float(dtype) ? cast(number, DType::Float64) : number, dtype);
}

Operand record_tensor(const Args& args) {
  cover(args["data"].kind != Kind::Tensor, "eager warns of copying a tensor so");
  Shape shape;
  for (const Operand* level = &args["data"]; is_sequence(*level); level = level->items.data()) {
    shape.push_back(std::ssize(level->items));
    if (level->items.empty()) break;
  }
  check_shape(shape);
  std::vector<const Operand*> elements;
  collect_elements(args["data"], shape, elements);
  DType inferred = elements.empty() ? args.recording.default_dtype() : DType::Bool;
  for (const Operand* element : elements)
    inferred = promoted(inferred, element_dtype(args, *element));
  const DType dtype = given_dtype(args).value_or(inferred);

  std::vector<Value> values;
  values.reserve(elements.size());
  for (const Operand* element : elements) values.push_back(element_value(args, *element, dtype));
  return unconnected(args, reshape(vector_of(args.graph(), dtype, values), shape));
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
