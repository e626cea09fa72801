// Making a tensor a leaf of autograd's graph, and asking whether it is one.
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

Operand record_requires_grad(const Args& args) {
  const Tensor& input = args.input();
  Tape& tape = *args.recording.tape;
  if (input.traits.requires_grad) {
    cover(args.flag("requires_grad"), "the tensor ceases to require grad");
    tape.check_view(input);
  } else if (args.flag("requires_grad")) {
    tape.make_leaf(input);
  }
  return args["input"];
}

}  // namespace

Rows leaf_rows() {
  return {
      {".requires_grad_", "Tensor input, bool requires_grad=True", record_requires_grad},
      {".grad_fn", "Tensor input",
       [](const Args& a) {
         cover(a.recording.tape->is_leaf(a.input()), "the tensor is no leaf");
         return constant_operand(Py_None);
       }},
      {".is_leaf", "Tensor input",
       [](const Args& a) { return bool_operand(a.recording.tape->is_leaf(a.input())); }},
  };
}

}  // namespace dy2st::frameworks::torch
