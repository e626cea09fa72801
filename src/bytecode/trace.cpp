#include "bytecode/trace.h"

#include <algorithm>

#include "bytecode/actions.h"
#include "bytecode/limits.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {

Sym Args::keyword(PyObject* name) const {
  for (size_t i = 0; i < keywords.size(); ++i) {
    if (PyUnicode_Compare(keywords[i], name) == 0) return values[count() + i];
  }
  return nullptr;
}

Args Args::with_first(Sym first) const {
  Args more{{}, keywords, is_plain_call};
  more.values.reserve(values.size() + 1);
  more.values.push_back(first);
  more.values.insert(more.values.end(), values.begin(), values.end());
  return more;
}

Args Args::without_first() const {
  return {{values.begin() + 1, values.end()}, keywords, is_plain_call};
}

bool Trace::is_in_a_frame(Sym object) const {
  const auto is_it = [&](Sym slot) {
    return slot != nullptr && slot->real.get() == object->real.get();
  };
  return std::ranges::any_of(frames, [&](const Frame& frame) {
    return is_it(frame.function) || std::ranges::any_of(frame.locals, is_it) ||
           std::ranges::any_of(frame.stack, is_it);
  });
}

void Trace::count_step(bool is_resumable) {
  if (++step_ == stop_) throw Stopped();
  for (const Sym mortal : mortals) {
    // The segment would keep it alive to its own end.
    if (is_resumable && !is_in_a_frame(mortal))
      refuse(std::string("the end of a ") + type_of(mortal)->tp_name);
  }
  if (is_resumable) checkpoint = step_;
  if (step_ == test_switches.exit_step) refuse("a forced exit", test_switches.exit_reason);
  if (options.needs_tensors && !met_tensor && step_ > kMaxStepsWithoutTensors) {
    refuse("it works on no tensor", Reason::HandBack);
  }
  if (step_ > kMaxSteps || words_made > kMaxWordsMade || tensor_calls_ > kMaxTensorCalls) {
    is_over_budget = true;
    refuse("the trace is too long", Reason::HandBack);
  }
}

Operand Trace::to_operand(Sym object, int depth) {
  using enum Operand::Kind;
  if (PyObject* value = constant_of(object); value != nullptr && !PyTuple_CheckExact(value)) {
    return {Constant, Ref::borrow(value)};
  }
  if (is_tensor(object)) {
    object = canonical(object);
    if (!object->tensor) {
      object->tensor = session_->import(object->real.get(), source_of(object));
      tensors_[*object->tensor] = object;
      imported_.push_back(object);
    }
    return {Tensor, {}, *object->tensor};
  }
  Operand operand{Other};
  Syms parts;
  if (depth < kMaxNesting && is_a(object, &PyTuple_Type)) {
    operand.kind = Tuple;
    parts = items(object);
  } else if (depth < kMaxNesting && object->type == &PyList_Type) {
    operand.kind = List;
    parts = items(object);
  } else if (depth < kMaxNesting && object->type == &PySlice_Type) {
    operand.kind = Slice;
    parts = slice_parts(*this, object);
  } else {
    operand.object = Ref::borrow(as_object(object->type));
  }
  for (const Sym part : parts) operand.items.push_back(to_operand(part, depth + 1));
  return operand;
}

Sym Trace::from_operand(const Operand& operand) {
  if (operand.kind == Operand::Kind::Constant) return constant(operand.object.get());
  if (operand.kind == Operand::Kind::Tensor) {
    Sym& tensor = tensors_[operand.tensor];
    if (tensor == nullptr) {
      tensor = make(session_->type_of(operand.tensor));
      tensor->tensor = operand.tensor;
    }
    return tensor;
  }
  Syms parts;
  for (const Operand& item : operand.items) parts.push_back(from_operand(item));
  if (operand.kind == Operand::Kind::List) return make_list(std::move(parts));
  if (!operand.object) return make_tuple(std::move(parts));

  // A struct sequence's members are its items.
  auto* const type = reinterpret_cast<PyTypeObject*>(operand.object.get());
  const Sym result = make(type, actions::call, {constant(as_object(type)), make_tuple(parts)});
  for (size_t i = 0; i < parts.size(); ++i) {
    set_field(result, offsetof(PyTupleObject, ob_item) + i * sizeof(PyObject*), parts[i]);
  }
  result->items = std::move(parts);
  result->is_sealed = true;
  return result;
}

Sym Trace::call_framework(PyObject* callable, const Args& args) {
  if (!session_) session_ = framework.begin(*this, flow_);
  ++tensor_calls_;
  std::vector<Operand> operands;
  operands.reserve(args.values.size());
  for (const Sym value : args.values) operands.push_back(to_operand(value, 0));
  try {
    const Operand result = session_->call({callable, operands, args.keywords});
    met_tensor |= result.kind == Operand::Kind::Tensor;
    return from_operand(result);
  } catch (const PythonError&) {
    raise_pending_error(*this);
  }
}

std::unique_ptr<Program> Trace::finish(std::span<const TensorId> escaping) {
  return session_ ? session_->finish({{escaping.begin(), escaping.end()}}) : nullptr;
}

}  // namespace dy2st::bytecode
