#include "frameworks/torch/args.h"

#include <algorithm>

#include "frameworks/torch/admission.h"
#include "frameworks/torch/promotion.h"
#include "graph/autodiff/marks.h"

namespace dy2st::frameworks::torch {

size_t wrap_axis(int64_t axis, size_t rank) {
  const auto count = std::max<int64_t>(static_cast<int64_t>(rank), 1);
  require(axis >= -count && axis < count, "a dimension is out of range");
  return axis < 0 ? axis + count : axis;
}

Axes wrap_axes(const Shape& axes, size_t rank) {
  Axes wrapped;
  for (Size given : axes) {
    const size_t axis = wrap_axis(given.pin(), rank);
    require(std::ranges::count(wrapped, axis) == 0, "a dimension is repeated");
    wrapped.push_back(axis);
  }
  return rank == 0 ? Axes() : wrapped;
}

Operand as_scalar(Recording& recording, const Operand& operand) {
  if (operand.kind != Kind::Tensor) return operand;
  const Tensor& tensor = recording.tensor(operand.tensor);
  if (tensor.rank() > 0 || tensor.traits.requires_grad) return operand;
  return number_operand(recording.read(tensor));
}

bool may_override(const Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Tensor) {
    return !recording.library.is_plain_type(recording.objects.type_of(operand.tensor));
  }
  return (operand.kind == Kind::Other || operand.kind == Kind::Constant) &&
         PyObject_HasAttrString(operand.object.get(), "__torch_function__") != 0;
}

Args::Args(Recording& recording, const bytecode::Call& call, const Signature& signature,
           std::vector<Operand> operands, bool is_in_place, uint16_t coverage)
    : Arguments(call, signature, std::move(operands)),
      recording(recording),
      is_in_place_(is_in_place),
      coverage_(coverage) {
  if ((coverage & kHalf) != 0) half_ = find_half();
}

std::optional<DType> Args::find_half() const {
  if (const std::optional<DType> given = dtype()) return is_half(*given) ? given : std::nullopt;
  std::vector<const Operand*> floats;
  std::vector<DType> dtypes;
  for (const Operand& operand : operands_) {
    if (has("out") && &operand == &(*this)["out"]) continue;
    for_each_tensor(operand, [&](const Operand& one) {
      const DType dtype = recording.tensor(one.tensor).dtype;
      if (can_cast(dtype, DType::Int64)) return;
      floats.push_back(&one);
      dtypes.push_back(dtype);
    });
  }
  if (std::ranges::none_of(dtypes, is_half)) return std::nullopt;
  if ((coverage_ & kMixed) != 0 && is_half(input().dtype)) {
    cover(std::all_of(dtypes.begin() + 1, dtypes.end(),
                      [&](DType one) { return one == dtypes.back(); }),
          "the operands' dtypes differ");
    return input().dtype;
  }
  const DType common = result_type(recording, floats);
  return is_half(common) ? std::optional(common) : std::nullopt;
}

std::vector<const Operand*> Args::array_operands() const {
  std::vector<const Operand*> found;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Signature::Parameter& parameter = signature_.parameters()[i];
    const bool is_array =
        parameter.type == Signature::Type::Tensor || parameter.type == Signature::Type::Operand;
    if (is_array && parameter.name != "out" && !is_none(operands_[i]))
      found.push_back(&operands_[i]);
  }
  return found;
}

std::vector<const Tensor*> Args::tensors(Name name) const {
  std::vector<const Tensor*> found;
  for (const Operand& item : (*this)[name].items) found.push_back(&recording.tensor(item.tensor));
  return found;
}

Value Args::value_as(const Operand& operand, DType dtype) const {
  if (is_complex_number(operand)) {
    cover(is_complex(dtype), "a number is complex");
    const auto part = [&](bool is_imaginary) {
      if (operand.kind == Kind::Number)
        return is_imaginary ? imaginary_part(operand.value) : real_part(operand.value);
      const Py_complex z = PyComplex_AsCComplex(operand.object.get());
      return constant(graph(),
                      graph::Scalar::of_float(DType::Float64, is_imaginary ? z.imag : z.real));
    };
    const Value real = converted(part(false), widened(dtype));
    return make_complex(real, converted(part(true), widened(dtype)));
  }
  const bool is_number = operand.kind != Kind::Tensor;
  const Value x =
      is_number ? number_value(graph(), operand) : recording.read(recording.tensor(operand.tensor));
  if (dtype == half_ && (coverage_ & kFineScalar) != 0 && &operand == &(*this)["other"] &&
      x.dtype() != dtype && graph::element_count(x.shape()) == 1) {
    dtype = DType::Float32;
  }
  return working(is_number ? converted(x, dtype) : cast_as_eager(x, dtype), operand);
}

Value Args::working(Value x, const Operand& operand) const {
  if (x.dtype() != half_) return x;
  const Value wide = cast(x, DType::Float32);
  if (operand.kind != Kind::Tensor || !recording.needs_gradient(recording.tensor(operand.tensor)))
    return wide;
  // Every call that reads x shares its wide form, but each one's gradient is rounded on its own.
  return with_gradient(wide, x, [](Value g, Value) { return g; });
}

Value Args::value_of(Name name, DType dtype) const {
  const DType actual = tensor(name).dtype;
  const bool is_stood_for = half_ && dtype == DType::Float32;
  cover(is_stood_for ? actual == half_ || (actual == dtype && (coverage_ & kMixed) != 0)
                     : actual == dtype,
        "the operands' dtypes differ");
  return value(name);
}

Value Args::floats(Name name) const {
  cover(!can_cast(tensor(name).dtype, DType::Int64), "an operand is not floating point");
  return value(name);
}

double Args::real(Name name) const {
  converted(number(name), DType::Float32);
  return number(name).as_float();
}

Shape Args::per_axis(Name name, size_t count, Size least) const {
  Shape values = ints(name);
  if (values.size() == 1) values.assign(count, Size{values[0]});
  require(values.size() == count, "an argument has the wrong length");
  for (Size& value : values) {
    value = value.pin();
    cover(value >= least && value <= INT16_MAX, "an argument is out of range");
  }
  return values;
}

std::optional<DType> Args::dtype() const {
  if (!has("dtype")) return std::nullopt;
  const std::optional<DType> dtype =
      recording.library.dtype_named_by((*this)["dtype"].object.get());
  cover(dtype.has_value(), "the dtype is not covered");
  return dtype;
}

Format Args::memory_format(Format otherwise) const {
  if (!has("memory_format")) return otherwise;
  constexpr std::pair<const char*, Format> kFormats[] = {
      {"contiguous_format", Format::Contiguous},
      {"channels_last", Format::ChannelsLast},
      {"channels_last_3d", Format::ChannelsLast3d},
      {"preserve_format", Format::Preserve}};
  for (const auto& [name, format] : kFormats) {
    if (is_object((*this)["memory_format"], recording.library.module.attr(name).get()))
      return format;
  }
  refuse(Reason::Raises, "memory_format is not one");
}

Operand Args::result(Value value, const Shape& strides) const {
  return deliver(value, strides, false);
}

Operand Args::elementwise_result(Value value, const Shape& strides) const {
  return deliver(value, strides, true);
}

void Args::forbid_overlap(const Array& target, const Array& source, bool is_elementwise) const {
  if (source.storage != target.storage) {
    return recording.memory.keep_apart(target, source, is_elementwise);
  }
  cover(target.dtype == source.dtype && !may_overlap(target.layout, source.layout, is_elementwise),
        "an operand overlaps the target");
}

Operand Args::deliver(Value value, const Shape& strides, bool is_elementwise) const {
  if (half_ && value.dtype() == DType::Float32) value = cast(value, *half_);
  const Operand* destination = is_in_place_ ? &operands_[0]
                               : has("out") ? &(*this)["out"]
                                            : nullptr;
  require(!(is_in_place_ && has("out")), "an in-place operator has no out");
  const Tensor* target = destination ? &recording.tensor(destination->tensor) : nullptr;

  const auto check_source = [&](const Operand& operand) {
    if (operand.kind != Kind::Tensor || &operand == destination) return;
    const Tensor& source = recording.tensor(operand.tensor);
    if (target || !can_cast(value.dtype(), DType::Int64)) recording.forbid_autograd(source);
    if (target) forbid_overlap(*target, source, is_elementwise);
  };
  for (const Operand& operand : operands_) {
    check_source(operand);
    std::ranges::for_each(operand.items, check_source);
  }
  if (!target) return tensor_operand(recording.allocate(value, strides));

  cover(match(value.shape(), target->shape()), "the target has another shape");
  // Operators differ in the casts that they make to `out`.
  cover(is_in_place_ ? can_cast(value.dtype(), target->dtype) : value.dtype() == target->dtype,
        "the target has another dtype");
  recording.write(*target, value);
  return *destination;
}

}  // namespace dy2st::frameworks::torch
