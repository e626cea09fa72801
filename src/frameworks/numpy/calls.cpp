#include "frameworks/numpy/calls.h"

#include <algorithm>

namespace dy2st::frameworks::numpy {

Expected expected(const Recording& recording, DType dtype, const Shape& shape) {
  const Library& library = recording.library;
  return {shape.empty() ? &library.scalars : &library.arrays, dtype, shape,
          contiguous_strides(shape)};
}

std::vector<Value> call_numpy(Recording& recording, CallRequest request) {
  for (const Operand& operand : request.call.args) {
    if (operand.kind == Kind::Tensor) recording.tensor(operand.tensor);
  }
  const auto is_array = [](const Operand& x) { return x.kind == Kind::Tensor || is_sequence(x); };
  // A draw does arithmetic that NumPy reports on only with its parameters' arrays.
  if (!request.hooks.save || std::ranges::any_of(request.call.args, is_array)) {
    request.hooks.variable = recording.errors.variable();
    request.hooks.value = recording.errors.raising();
  }
  return record_call(recording.objects, recording.guards, std::move(request));
}

Operand call_as_given(const Args& args, std::vector<Expected> results, CallHooks hooks) {
  Recording& recording = args.recording;
  const std::vector<Value> values = call_numpy(recording, {.name = std::string(args.name),
                                                           .call = args.call,
                                                           .results = results,
                                                           .hooks = std::move(hooks)});
  std::vector<Operand> made;
  for (size_t i = 0; i < values.size(); ++i) {
    const Maker* const maker = results[i].maker;
    made.push_back(maker == nullptr ? number_operand(values[i])
                   : maker == &recording.library.scalars
                       ? args.result(values[i])
                       : args.new_array(values[i], results[i].strides));
  }
  return made.size() == 1 ? made[0] : tuple_operand(std::move(made));
}

}  // namespace dy2st::frameworks::numpy
