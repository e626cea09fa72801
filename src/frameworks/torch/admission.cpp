#include "frameworks/torch/admission.h"

#include <algorithm>

#include "frameworks/formulas/complex.h"
#include "frameworks/torch/coverage.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/strides.h"

namespace dy2st::frameworks::torch {
namespace {

// Eager takes few dtypes for these, and warns of uint8.
bool selects(std::string_view parameter) {
  constexpr std::string_view kNames[] = {"index",   "indices", "key",    "mask",   "condition",
                                         "repeats", "target",  "sorter", "offsets"};
  return std::ranges::count(kNames, parameter) > 0;
}

void check_dtype(uint16_t coverage, DType dtype) {
  if (covers(coverage, dtype)) return;
  refuse(Reason::EagerOp,
         "the dtype " + std::string(kDTypeNames[static_cast<size_t>(dtype)]) + " is not covered");
}

void resolve_conjugate(Recording& recording, Operand& operand) {
  const Tensor& tensor = recording.objects.tensor(operand.tensor);
  if (!tensor.traits.is_conjugate) return;
  cover(operand.kind == Kind::Tensor, "a list holds lazy conjugates");
  operand = tensor_operand(recording.stand_in(tensor, formulas::conjugate(recording.read(tensor))));
}

void autocast(Recording& recording, uint16_t coverage, bool writes, Operand& operand) {
  const Tensor& tensor = recording.tensor(operand.tensor);
  const DType dtype = tensor.dtype, short_one = recording.autocast().dtype;
  if (tensor.is_empty_series() || !is_float(dtype) || dtype == DType::Float64) return;
  if ((coverage & kJoined) != 0) {
    return cover(dtype == DType::Float32 || dtype == short_one, "autocast has another dtype");
  }
  const DType wanted = (coverage & kRaised) != 0 ? DType::Float32 : short_one;
  if (dtype == wanted) return;
  cover(!writes && operand.kind == Kind::Tensor && is_half(short_one), "autocast is active");
  recording.forbid_autograd(tensor);
  operand = tensor_operand(
      recording.allocate(cast(recording.read(tensor), wanted), preserved_strides(tensor.layout)));
}

// Of the kinds of padding, autocast knows only replicating, and reflecting in one or two axes.
bool is_cast_in_mode(const Signature& signature, std::span<const Operand> operands) {
  const std::optional<size_t> amounts = signature.position("pad");
  if (!amounts || !signature.position("mode")) return true;
  const std::optional<std::string_view> mode =
      as_text(operands[signature.position("mode").value()]);
  return mode == "replicate" || (mode == "reflect" && operands[*amounts].items.size() <= 4);
}

}  // namespace

bool has_complex(Recording& recording, std::span<const Operand> operands) {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    if (is_complex_number(operand)) return true;
    return operand.kind == Kind::Tensor &&
           is_complex(recording.objects.tensor(operand.tensor).dtype);
  });
}

void admit(Recording& recording, uint16_t coverage, const Signature& signature, bool is_in_place,
           std::span<Operand> operands) {
  if ((coverage & kIgnoresTensors) != 0) return;
  const std::optional<size_t> out = signature.position("out");
  const bool writes = is_in_place || (out && !is_none(operands[*out]));
  const bool is_cast = (coverage & (kLowered | kRaised | kJoined)) != 0 &&
                       recording.is_autocasting() && is_cast_in_mode(signature, operands);
  bool has_tensor = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    for_each_tensor(operands[i], [&](Operand& operand) {
      has_tensor = true;
      if (is_cast) autocast(recording, coverage, writes, operand);
      const DType dtype = recording.objects.tensor(operand.tensor).dtype;
      const bool is_index = is_integer(dtype) && selects(signature.parameters()[i].name);
      check_dtype(is_index ? 0 : coverage, dtype);
      if ((coverage & kKeepsConjugate) == 0) resolve_conjugate(recording, operand);
    });
    if (signature.parameters()[i].type != Signature::Type::DType) continue;
    const std::optional<DType> named = recording.library.dtype_named_by(operands[i].object.get());
    if (named) check_dtype(coverage, *named);
  }
  cover(!has_tensor || (coverage & (kListed | kHidesProducts)) == kListed ||
            !recording.is_autocasting(),
        "autocast is active");
}

void forbid_stand_ins(Recording& recording, const Operand& result) {
  for_each_tensor(result, [&](const Operand& operand) {
    const Tensor& tensor = recording.objects.tensor(operand.tensor);
    cover(tensor.maker != &recording.library || !tensor.traits.is_read_only,
          "the result is a view of a lazy conjugate");
  });
}

}  // namespace dy2st::frameworks::torch
