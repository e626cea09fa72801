#include "frameworks/torch/calls.h"

#include "frame_hook/names.h"

namespace dy2st::frameworks::torch {
namespace {

void check_operand(Recording& recording, const Operand& operand) {
  cover(!may_override(recording, operand), "an operand overrides torch's functions");
  if (operand.kind == Kind::Tensor) {
    const Tensor& tensor = recording.tensor(operand.tensor);
    cover(!recording.needs_gradient(tensor), "its gradient is not covered");
    cover(!tensor.traits.is_conjugate, "an operand is a lazy conjugate");
  }
  for (const Operand& item : operand.items) check_operand(recording, item);
}

}  // namespace

std::vector<Value> call_torch(Recording& recording, CallRequest request) {
  // The call is made in the thread's settings, not in the trace's. No draw depends on those.
  cover(request.hooks.save || !recording.has_changed_autocast(), "autocast has been switched");
  for (size_t i = 0; i < request.call.args.size(); ++i) {
    if (i != request.blank) check_operand(recording, request.call.args[i]);
  }
  return record_call(recording.objects, recording.guards, std::move(request));
}

CallRequest as_given(const Args& args, std::vector<Expected> results) {
  cover(!args.has("out"), "it has `out`");
  return {text_of(Ref::borrow(args.call.callable).attr("__name__").get()), args.call,
          std::move(results)};
}

Operand call_for_tensors(const Args& args, CallRequest request, const char* tuple_type) {
  const std::vector<Expected> results = request.results;
  std::vector<Operand> made;
  for (const Value value : call_torch(args.recording, std::move(request))) {
    made.push_back(tensor_operand(args.recording.allocate(value, results[made.size()].strides)));
  }
  if (made.size() == 1) return made[0];
  const Ref& torch = args.recording.library.module;
  return tuple_operand(std::move(made),
                       tuple_type != nullptr ? torch.attr("return_types").attr(tuple_type) : Ref());
}

}  // namespace dy2st::frameworks::torch
