#include "frameworks/torch/operators/conversions.h"

#include "frameworks/torch/operators/gradients.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {

Shape strides_like_input(const Args& args) {
  const Tensor& input = args.input();
  const Format format = args.memory_format(Format::Preserve);
  require(fits(format, input.rank()), "the format is for another rank");
  return format == Format::Preserve ? preserved_strides(input.layout)
                                    : strides_in(format, input.shape());
}

Operand convert_input(const Args& args, DType dtype) {
  const Tensor& input = args.input();
  const Format format = args.memory_format(Format::Preserve);
  const bool keeps_format = format == Format::Preserve || format == suggested_format(input.layout);
  const bool stays = input.traits.is_on_gpu == args.recording.is_on_gpu;
  if (stays && dtype == input.dtype && keeps_format && !args.flag("copy")) return args["input"];
  const Value x = args.value_as(args["input"], dtype);
  return args.result(of_input_alone(args, x), strides_like_input(args));
}

namespace {

Operand record_to(const Args& args) {
  if (args.has("other")) return convert_input(args, args.tensor("other").dtype);
  return convert_input(args, args.dtype().value_or(args.input().dtype));
}

Recorder cast_to(DType dtype) {
  return [=](const Args& args) { return convert_input(args, dtype); };
}

Operand record_clone(const Args& args) {
  return args.result(args.value("input"), strides_like_input(args));
}

Operand record_contiguous(const Args& args) {
  const Format format = args.memory_format(Format::Contiguous);
  cover(format != Format::Preserve, "the format is preserve_format");
  if (is_contiguous(args.input().layout, format)) return args["input"];
  require(fits(format, args.input().rank()), "the format is for another rank");
  return args.result(args.value("input"), strides_in(format, args.input().shape()));
}

Operand record_copy(const Args& args) {
  const Tensor& target = args.input();
  connect(args, "input");
  require(fits_into(args.tensor("other").shape(), target.shape()), "the source does not fit");
  return args.elementwise_result(
      broadcast_to(args.value_as(args["other"], target.dtype), target.shape()), {});
}

Operand record_positive(const Args& args) {
  require(args.input().dtype != DType::Bool, "the input is bool");
  return args["input"];
}

}  // namespace

Rows conversion_rows() {
  const std::string formatted = "Tensor input, *, Any memory_format=None";
  const std::string how = ", bool non_blocking=False, bool copy=False, *, Any memory_format=None";
  return {
      {"to", "Tensor input, dtype dtype" + how, record_to},
      {"to", "Tensor input, Tensor other" + how, record_to},
      {"to", "Tensor input, Any device=None, dtype dtype=None" + how, record_to},
      {"type", "Tensor input, dtype dtype, bool non_blocking=False", record_to},
      {"type_as", "Tensor input, Tensor other", record_to},
      {"cpu", formatted, record_to},
      {"cuda", "Tensor input, Any device=None, bool non_blocking=False, *, Any memory_format=None",
       record_to},
      {".bool", formatted, cast_to(DType::Bool)},
      {".byte", formatted, cast_to(DType::UInt8)},
      {".char", formatted, cast_to(DType::Int8)},
      {".short", formatted, cast_to(DType::Int16)},
      {".int", formatted, cast_to(DType::Int32)},
      {".long", formatted, cast_to(DType::Int64)},
      {".half", formatted, cast_to(DType::Float16)},
      {".bfloat16", formatted, cast_to(DType::BFloat16)},
      {".float", formatted, cast_to(DType::Float32)},
      {".double", formatted, cast_to(DType::Float64)},
      {".cfloat", formatted, cast_to(DType::Complex64)},
      {".cdouble", formatted, cast_to(DType::Complex128)},
      {"clone", formatted, record_clone},
      {"contiguous", formatted, record_contiguous},
      {"copy_", "Tensor input, Tensor other, bool non_blocking=False", record_copy},
      {"positive", "Tensor input", record_positive},
  };
}

}  // namespace dy2st::frameworks::torch
