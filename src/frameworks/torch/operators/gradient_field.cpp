// `Tensor.grad`, and setting `Tensor.data`. The recorder keeps the first as a field of the object,
// and asks these rows first whether eager would simply read or write that field.

#include "frameworks/torch/autograd/hooks.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

Operand allow_access(const Args& args) {
  const Tensor& leaf = args.input();
  cover(!leaf.is_merged && !leaf.traits.is_inference, "the tensor may have no gradient of its own");
  cover(args.recording.tape->is_leaf(leaf), "the tensor is no leaf");
  return constant_operand(Py_None);
}

Operand allow_assignment(const Args& args) {
  allow_access(args);
  const Tensor &leaf = args.input(), &gradient = args.tensor("gradient");
  cover(gradient.dtype == leaf.dtype, "the gradient has another dtype");
  require(match(gradient.shape(), leaf.shape()), "the gradient has another shape");
  cover_at_run_time(~args.recording.objects.identical(leaf.id, gradient.id),
                    "a tensor is made its own gradient");
  forbid_own_grad_dtype(args.recording, leaf);
  return constant_operand(Py_None);
}

// `weight.data -= step` ends in an assignment that changes nothing.
Operand record_set_data(const Args& args) {
  const Tensor &input = args.input(), &data = args.tensor("data");
  cover(data.origin == Origin::Data && data.parent == input.id && data.converter == nullptr &&
            input.origin == Origin::Imported && args.recording.tape->is_leaf(input),
        "the tensor is given other memory");
  return constant_operand(Py_None);
}

}  // namespace

Rows gradient_field_rows() {
  return {
      {".grad", "Tensor input, Tensor gradient=None",
       [](const Args& a) { return a.has("gradient") ? allow_assignment(a) : allow_access(a); }},
      {".data", "Tensor input, Tensor data", record_set_data},
  };
}

}  // namespace dy2st::frameworks::torch
