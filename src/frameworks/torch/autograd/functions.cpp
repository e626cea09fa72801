#include "frameworks/torch/autograd/functions.h"

#include <algorithm>

#include "frameworks/torch/admission.h"
#include "frameworks/torch/autograd/tape.h"

namespace dy2st::frameworks::torch {
namespace {

// Eager gives a view or an alias for any other result.
const Tensor& new_result(Recording& recording, const Operand& result, const Operand& first) {
  cover(result.kind == Kind::Tensor, "forward does not give one tensor");
  const Tensor& tensor = recording.tensor(result.tensor);
  cover(tensor.origin == Origin::Allocated && index(tensor.id) >= size_t(as_int(first)->pin()) &&
            !tensor.traits.requires_grad && tensor.scope == current_scope(recording.memory.flow) &&
            !recording.memory.is_mirrored(tensor.storage),
        "forward does not give a new tensor");
  return tensor;
}

// While `backward` is recorded, the result and its gradient are the rule's placeholders. Both
// require grad, so that the rule can be differentiated too.
Operand open_rule(Recording& recording, Functions::Opened& opened, const Tensor& result) {
  cover(is_float(result.dtype) && !recording.is_autocasting() && !recording.is_inference_mode(),
        "the result is not real, or a mode is active");
  const graph::OpenRule rule(recording.memory.contents(result.storage));
  const Tape::Call tracked(*recording.tape, {});
  recording.memory.restate(result.storage, rule.result);
  recording.tape->note_result(result, rule.result);
  const Tensor& gradient =
      recording.allocate(read_strided(rule.gradient, result.layout), result.layout.strides);
  opened.emplace(gradient.id, Functions::Open{rule, recording.objects.calls.size()});
  return tensor_operand(gradient);
}

// The operands are the result, its gradient, the inputs that need one, theirs, and what is saved.
void close_rule(Recording& recording, const Functions::Opened& opened,
                std::span<const Operand> args) {
  Tape& tape = *recording.tape;
  const auto& [rule, library_calls] = opened.at(args[1].tensor);
  cover(recording.objects.calls.size() == library_calls && !tape.has_written_behind(args[1].tensor),
        "backward calls the library, or writes to a tensor that it has not made");
  std::vector<Value> inputs, gradients;
  const Operand given = unpacked(args[2]), found = unpacked(args[3]);
  for (size_t i = 0; i < given.items.size(); ++i) {
    if (is_none(found.items[i])) continue;
    cover(found.items[i].kind == Kind::Tensor, "a gradient is no tensor");
    const Tensor &input = recording.tensor(given.items[i].tensor),
                 &gradient = recording.tensor(found.items[i].tensor);
    cover(is_float(input.dtype) && is_float(gradient.dtype) &&
              match(input.shape(), gradient.shape()) && possibly(input.element_count() > 0) &&
              !may_overlap_itself(input.layout),
          "a gradient is unlike its input");
    tape.check_view(input);
    inputs.push_back(recording.memory.read(input, true));
    gradients.push_back(recording.memory.read(gradient, true));
  }
  cover(inputs.size() == given.items.size(), "an input that needs a gradient gets none");
  const Tensor& result = recording.tensor(args[0].tensor);
  const Value value = rule.close(inputs, gradients);
  Tape::Call tracked(tape, inputs);
  recording.memory.restate(result.storage, value);
  tape.note_result(result, value);
  for_each_tensor(args[4], [&](const Operand& one) { tape.save(recording.tensor(one.tensor)); });
  tracked.finish({});
}

}  // namespace

Functions::Functions(const Library& library)
    : apply_(Ref::checked(PyMapping_GetItemString(
          library.c_module.attr("_FunctionBase").attr("__dict__").get(), "apply"))) {}

bool Functions::knows(PyObject* callable) const {
  return std::ranges::count(
             std::array{&apply_, &count_tensors_, &open_rule_, &call_ahead_, &close_rule_},
             callable, &Ref::get) > 0;
}

Operand Functions::record(Recording& recording, Opened& opened, const bytecode::Call& call) try {
  recording.enter();
  const Ref module = import_module("dy2st._function");
  if (call.callable == apply_.get()) {
    cover(call.keywords.empty(), "it has keyword arguments");
    count_tensors_ = module.attr("count_tensors");
    open_rule_ = module.attr("open_rule");
    call_ahead_ = module.attr("call_ahead");
    close_rule_ = module.attr("close_rule");
    return {Kind::Forward, module.attr("apply")};
  }
  if (call.callable == call_ahead_.get()) return {Kind::Ahead, call_ahead_};
  if (call.callable == count_tensors_.get()) return int_operand(index(recording.objects.next_id()));
  if (call.callable == close_rule_.get()) {
    close_rule(recording, opened, call.args);
  } else {
    const Tensor& result = new_result(recording, call.args[0], call.args[1]);
    if (is_object(call.args[2], Py_True)) return open_rule(recording, opened, result);
  }
  return constant_operand(Py_None);
} catch (bytecode::Refusal& refusal) {
  refusal.cause = "a custom Function: " + refusal.cause;
  throw;
}

}  // namespace dy2st::frameworks::torch
