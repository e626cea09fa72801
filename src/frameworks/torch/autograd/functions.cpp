#include "frameworks/torch/autograd/functions.h"

#include <algorithm>
#include <utility>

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

// Nothing notices a change to a tensor that is only an attribute of `ctx`, and eager's `backward`
// then reads the new values. So it has to be one that the Function has made and kept to itself.
void forbid_unsaved(Recording& recording, const Functions::Open& open, const Operand& operand) {
  Objects& objects = recording.objects;
  for_each_tensor(operand, [&](const Operand& one) {
    const Tensor& tensor = objects.tensor(one.tensor);
    if (tensor.is_empty_series() || std::ranges::count(open.saved, tensor.storage) > 0) return;
    cover(!objects.is_imported(tensor.storage) && tensor.storage != open.result &&
              objects.owner_of(tensor.storage) >= open.first_new,
          "backward reads an input or the result, which was not given to save_for_backward");
    if (objects.owner_of(tensor.storage) < open.gradient)
      recording.tape->keep_private(tensor.storage);
  });
}

// While `backward` is recorded, the result and its gradient are the rule's placeholders. Both
// require grad, so that the rule can be differentiated too.
Operand open_rule(Recording& recording, Functions::Opened& opened, const Tensor& result,
                  const Operand& first_new, const Operand& saved) {
  cover(is_float(result.dtype) && !recording.is_autocasting() && !recording.is_inference_mode(),
        "the result is not real, or a mode is active");
  const graph::OpenRule rule(recording.memory.contents(result.storage));
  const Tape::Call tracked(*recording.tape, {});
  recording.memory.restate(result.storage, rule.result);
  recording.tape->note_result(result, rule.result);
  recording.is_on_gpu = result.traits.is_on_gpu;
  const Tensor& gradient =
      recording.allocate(read_strided(rule.gradient, result.layout), result.layout.strides);
  opened = {rule,
            recording.objects.calls.size(),
            static_cast<TensorId>(as_int(first_new)->pin()),
            gradient.id,
            result.storage,
            {}};
  for_each_tensor(saved, [&](const Operand& one) {
    opened->saved.push_back(recording.tensor(one.tensor).storage);
  });
  return tensor_operand(gradient);
}

// The operands are the result, the inputs that need a gradient, those, and what is saved.
void close_rule(Recording& recording, const Functions::Open& open, std::span<const Operand> args) {
  Tape& tape = *recording.tape;
  cover(recording.objects.calls.size() == open.library_calls &&
            !tape.has_written_behind(open.gradient),
        "backward calls the library, or writes to a tensor that it has not made");
  std::vector<Value> inputs, gradients;
  const Operand given = unpacked(args[1]), found = unpacked(args[2]);
  forbid_unsaved(recording, open, found);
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
  const Value value = open.rule.close(inputs, gradients);
  Tape::Call tracked(tape, inputs);
  recording.memory.restate(result.storage, value);
  tape.note_result(result, value);
  for_each_tensor(args[3], [&](const Operand& one) { tape.save(recording.tensor(one.tensor)); });
  tracked.finish({});
}

}  // namespace

Functions::Functions(const Library& library)
    : apply_(Ref::checked(PyMapping_GetItemString(
          library.c_module.attr("_FunctionBase").attr("__dict__").get(), "apply"))) {
  for (const char* name : {"is_grad_enabled", "_set_grad_enabled"})
    of_grad_mode_.push_back(library.c_module.attr(name));
  for (const char* name : {"requires_grad", "is_leaf", "grad_fn"})
    of_a_tensors_history_.push_back(library.tensor_base.attr(name));
}

void Functions::admit(Recording& recording, const Open& open, const bytecode::Call& call) const {
  if (knows(call.callable)) return;
  const auto is_among = [&](const std::vector<Ref>& callables) {
    return std::ranges::count(callables, call.callable, &Ref::get) > 0;
  };
  // It is recorded with grad on, but eager has that only under create_graph.
  cover(!is_among(of_grad_mode_) &&
            !(is_among(of_a_tensors_history_) && call.args[0].tensor >= open.gradient),
        "a custom Function's backward depends on grad mode");
  for (const Operand& arg : call.args) forbid_unsaved(recording, open, arg);
}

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
    close_rule(recording, std::exchange(opened, {}).value(), call.args);
  } else {
    const Tensor& result = new_result(recording, call.args[0], call.args[1]);
    if (is_object(call.args[2], Py_True))
      return open_rule(recording, opened, result, call.args[1], call.args[3]);
  }
  return constant_operand(Py_None);
} catch (bytecode::Refusal& refusal) {
  refusal.cause = "a custom Function: " + refusal.cause;
  throw;
}

}  // namespace dy2st::frameworks::torch
