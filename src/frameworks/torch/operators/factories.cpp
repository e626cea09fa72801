// Operators that make tensors from numbers.
#include "frameworks/torch/operators/factories.h"

#include <algorithm>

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
  return args.has("input") ? args.dtype().value_or(args.input().dtype) : args.dtype();
}

Operand filled(const Args& args, Value number) {
  const Value value = converted(number, chosen_dtype(args, number.dtype()));
  const Shape shape = args.has("size") ? args.ints("size") : args.input().shape();
  if (args.has("size")) check_given_shape(args.graph(), shape);
  const Value all = broadcast_to(value, shape);
  if (!args.has("size")) return unconnected(args, all, strides_like_input(args));
  const Format format = args.memory_format(Format::Contiguous);
  require(format != Format::Preserve && fits(format, shape.size()), "the format does not fit");
  return unconnected(args, all, strides_in(format, shape));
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

Operand record_empty_permuted(const Args& args) {
  const Shape shape = args.ints("size"), given = args.ints("physical_layout");
  require(given.size() == shape.size() && std::ranges::all_of(given, [](Size a) { return a >= 0; }),
          "the layout is not a permutation");
  const Operand plain = record_empty(args);
  return unconnected(args, args.recording.read(args.recording.tensor(plain.tensor)),
                     nested_strides(shape, wrap_axes(given, shape.size()), 1));
}

Operand record_scalar_tensor(const Args& args) {
  const DType dtype = chosen_dtype(args, DType::Float64);
  return unconnected(args, converted(number_value(args.graph(), args["s"]), dtype));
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
  return convert_input(args, args.dtype().value_or(args.input().dtype));
}

}  // namespace

DType chosen_dtype(const Args& args, DType inferred) {
  const std::optional<DType> given = given_dtype(args);
  return given ? *given : dtype_for(args.recording, inferred);
}

Operand unconnected(const Args& args, Value value, const Shape& strides) {
  return tensor_operand(args.recording.allocate(value, strides));
}

Operand unconnected(const Args& args, Value value) {
  return unconnected(args, value, contiguous_strides(shape_of(value)));
}

Rows factory_rows() {
  const std::string basic = kBasicOptions, options = factory_options();
  const std::string sized = "Ints size" + options, new_sized = "Tensor input, " + sized;
  const std::string like = options + ", Any memory_format=None";
  return {
      {"zeros", sized, filled_with(0)},
      {"ones", sized, filled_with(1)},
      {"empty", sized + ", Any memory_format=None", record_empty},
      {"full", "Ints size, Scalar fill_value" + options, record_full},
      {"new_zeros", new_sized, filled_with(0)},
      {"new_ones", new_sized, filled_with(1)},
      {"new_empty", new_sized, record_empty},
      {"new_full", "Tensor input, Ints size, Scalar fill_value" + options, record_full},
      {"zeros_like", "Tensor input" + like, filled_with(0)},
      {"ones_like", "Tensor input" + like, filled_with(1)},
      {"empty_like", "Tensor input" + like, record_empty},
      {"full_like", "Tensor input, Scalar fill_value" + like, record_full},
      {"empty_permuted", "Ints size, Ints physical_layout" + options, record_empty_permuted},
      {"scalar_tensor", "Scalar s" + options, record_scalar_tensor},
      {"tensor", "Any data" + basic + ", bool pin_memory=False", record_tensor},
      {"new_tensor", "Tensor input, Any data" + basic, record_tensor},
      {"as_tensor", "Tensor input, dtype dtype=None, Any device=None", record_as_tensor},
      {"as_tensor", "Any data, dtype dtype=None, Any device=None", record_tensor},
  };
}

}  // namespace dy2st::frameworks::torch
