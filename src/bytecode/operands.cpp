// Passes the trace's objects to a tensor library's calls, and takes their results.
#include "bytecode/actions.h"
#include "bytecode/numbers.h"
#include "bytecode/protocol.h"
#include "bytecode/snapshot.h"

namespace dy2st::bytecode {
namespace {

bool is_token(PyObject* object) {
  if (!PyType_Check(object)) return std::string_view(Py_TYPE(object)->tp_name) == "_NoValueType";
  return PyType_HasFeature(reinterpret_cast<PyTypeObject*>(object), Py_TPFLAGS_IMMUTABLETYPE) != 0;
}

// Or one that a compiled loop has grown. To guard its items would cost more than the call does.
bool is_long_real_list(Trace& t, Sym list) {
  return list->real && (PyList_GET_SIZE(list->real.get()) > kMaxGuardedWhole || t.has_series(list));
}

// Guards that no other path comes to lead to one of these tensors.
void keep_distinct(Trace& t, std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    if (operand.kind == Operand::Kind::Tensor) t.for_writing(t.tensor(operand.tensor));
    keep_distinct(t, operand.items);
  }
}

}  // namespace

Session& Trace::session() {
  if (!session_) session_ = framework.begin(*this, flow);
  return *session_;
}

void Trace::set_mode(uint32_t wanted) {
  if (wanted != mode()) session().set_mode(wanted);
}

TensorId Trace::id_of(Sym object) {
  object = canonical(object);
  if (!object->tensor) {
    object->tensor = session().import(object->real.get(), source_of(object));
    tensors_[*object->tensor] = object;
    imported_.push_back(object);
  }
  return *object->tensor;
}

Sym Trace::tensor(TensorId id) {
  Sym& object = tensors_[id];
  if (object == nullptr) {
    object = make(session_->type_of(id));
    object->tensor = id;
    object->is_shared = session_->is_merged(id);
  }
  return object;
}

// An attribute of one object would be missed through the other.
std::optional<TensorId> Trace::id_for_sharing(Sym object) {
  if (object == nullptr || is_choice(object) || !is_tensor(object)) return std::nullopt;
  if (!object->real && !object->fields.empty()) return std::nullopt;
  const Sym attributes = instance_dict(object, false);
  if (attributes != nullptr && dict_length(attributes) > 0) return std::nullopt;
  canonical(object)->is_shared = true;
  if (attributes != nullptr) canonical(attributes)->is_shared = true;
  return id_of(object);
}

Value Trace::import_float(Sym real) {
  if (!real->value) {
    real->value = session().import_float(source_of(real));
    imported_.push_back(real);
  }
  return *real->value;
}

bool Trace::may_be_one_tensor(Sym a, Sym b) {
  const auto is_merged = [&](Sym x) { return x->tensor && session_->is_merged(*x->tensor); };
  return (is_merged(a) && is_tensor(b)) || (is_merged(b) && is_tensor(a));
}

Sym Trace::identical(Sym a, Sym b) {
  const auto is_late_bool = [&](Sym x) { return is_late(x) && x->type == &PyBool_Type; };
  if ((is_late_bool(a) || is_late_bool(b)) && type_of(a) == type_of(b)) {
    return compare(*this, Py_EQ, a, b);
  }
  const bool may_be_shared =
      a != b && may_be_one_tensor(a, b) && std::string_view(type_of(a)->tp_name) != "numpy.bool";
  if (!may_be_shared) return boolean(same(a, b));
  // The session takes the tensors that it has imported to be different objects.
  for (const Sym side : {a, b}) for_writing(side);
  for (const Sym other : imported_) {
    if (other->is_shared) for_writing(other);
  }
  return number(*this, session_->identical(id_of(a), id_of(b)));
}

// With `spells_out`, whatever can be held to a constant is.
Operand Trace::to_operand(Sym object, int depth, bool spells_out) {
  using enum Operand::Kind;
  const bool is_kept_open = is_open(object) && (!spells_out || !can_be_forced(object)) &&
                            (is_number(*this, object) || is_a(object, &PyTuple_Type));
  if (is_late(object) && object->type == &PyComplex_Type)
    return {.kind = Number, .value = *object->value};
  if (is_kept_open && object->type == &PyLong_Type) {
    if (const std::optional<Size> size = size_of(*this, object))
      return {.kind = Integer, .size = *size};
  } else if (is_kept_open && is_number(*this, object)) {
    return {.kind = Number, .value = value_of(*this, object)};
  }
  if (!is_kept_open || object->type == &PyLong_Type) {
    PyObject* const value = constant_of(object);
    if (value != nullptr && !PyTuple_CheckExact(value)) return {Constant, Ref::borrow(value)};
  }
  if (is_tensor(object)) return {Tensor, {}, id_of(object)};
  if (const auto& series = object->series;
      series && !object->real && !spells_out && !series->has_tuples) {
    const Column& column = series->columns[0];
    if (column.tensors) return {Operand::Kind::Series, {}, *column.tensors};
    if (!is_constant_type(object->type))
      return {.kind = Numbers, .value = numbers_anywhere(column)};
  }
  // Such as float and np.int32, which name dtypes, and NumPy's stand-in for a missing argument.
  if (object->real && is_token(object->real.get()))
    return {Constant, Ref::borrow(identity_of(object))};
  Operand operand{Other};
  Syms parts;
  if (depth < kMaxNesting && is_a(object, &PyTuple_Type)) {
    operand.kind = Tuple;
    if (is_constant_type(object->type)) operand.object = Ref::borrow(as_object(object->type));
    parts = items(object);
  } else if (depth < kMaxNesting && object->type == &PyList_Type &&
             !is_long_real_list(*this, object)) {
    operand.kind = List;
    parts = items(object);
  } else if (depth < kMaxNesting && object->type == &PySlice_Type) {
    operand.kind = Slice;
    parts = slice_parts(*this, object);
  } else {
    operand.object = Ref::borrow(as_object(object->type));
    if (object->real) operand.source = source_of(object);
  }
  for (const Sym part : parts) operand.items.push_back(to_operand(part, depth + 1, spells_out));
  return operand;
}

Sym Trace::from_operand(const Operand& operand) {
  using enum Operand::Kind;
  if (operand.kind == Constant) return constant(operand.object.get());
  if (operand.kind == Tensor) return tensor(operand.tensor);
  if (operand.kind == Other) return make(reinterpret_cast<PyTypeObject*>(operand.object.get()));
  if (operand.kind == Integer) return number(*this, operand.size);
  if (operand.kind == Number) return number(*this, operand.value);
  if (operand.kind == Numbers) {
    const Sym list = make_list({});
    list->series = bytecode::Series{{column_of(operand.value)}};
    return list;
  }
  if (operand.kind == Operand::Kind::Series)
    return make_tuple(bytecode::Series{{{operand.tensor}}});
  Syms parts;
  for (const Operand& item : operand.items) parts.push_back(from_operand(item));
  if (operand.kind == List) return make_list(std::move(parts));
  if (!operand.object) return make_tuple(std::move(parts));
  auto* const type = reinterpret_cast<PyTypeObject*>(operand.object.get());
  if (type == &PyDict_Type) return call(*this, fixed(type), {{make_list(std::move(parts))}});
  const bool is_named_tuple =
      PyType_HasFeature(type, Py_TPFLAGS_BASETYPE) && PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE);
  return is_named_tuple ? make_tuple_of(type, std::move(parts))
                        : make_struct(type, std::move(parts));
}

Sym Trace::call_framework(PyObject* callable, const Args& args) {
  ++tensor_calls_;
  if (repetition && tensor_calls_ > repetition->last_call) throw LateRefusal(repetition->beyond);
  std::vector<Operand> operands;
  const auto record = [&](bool spells_out) {
    operands.clear();
    operands.reserve(args.values.size());
    for (const Sym value : args.values) operands.push_back(to_operand(value, 0, spells_out));
    return session().call(
        {callable, operands, args.keywords, frames.empty() ? nullptr : frames.back().code});
  };
  const uint32_t backward_passes = session().backward_passes();
  Operand result{};
  try {
    try {
      result = record(false);
    } catch (const graph::Undecided&) {
      result = record(true);
    }
  } catch (const graph::Undecided&) {
    if (has_computed_from_sizes) throw;
    refuse("an argument of " + qualified_name(callable) + " is known only at run time",
           Reason::EagerOp);
  } catch (const PythonError&) {
    raise_pending_error(*this);
  }
  if (session_->backward_passes() != backward_passes) {
    last_backward_call = tensor_calls_;
    // The gradient of an input has a share from every name that it goes by.
    keep_distinct(*this, operands);
  }
  // If any of it cannot be compiled, the whole call is the exit.
  if (result.kind == Operand::Kind::Forward || result.kind == Operand::Kind::Ahead) {
    struct Restoring {
      Trace& trace;
      std::optional<Ahead> outer;
      ~Restoring() { trace.ahead = outer; }
    } const restoring{*this, ahead};
    if (result.kind == Operand::Kind::Ahead) ahead = {args[0]->serial, next_serial()};
    return inline_call(*this, fixed(result.object.get()), {args.values, args.keywords});
  }
  if (result.kind == Operand::Kind::Other && !result.object) return args[0];
  met_tensor |= result.kind == Operand::Kind::Tensor;
  return from_operand(result);
}

PyObject* Trace::context_value(PyObject* variable) {
  const Sym value = value_set_in_trace(*this, fixed(variable));
  if (value != nullptr && !value->real) refuse("a library's context variable holds a new object");
  return value != nullptr ? identity_of(value) : nullptr;
}

size_t Trace::add_library_call(std::string name) {
  library_calls.push_back({{Reason::LibraryCall, std::move(name)}, locate(*this)});
  return library_calls.size() - 1;
}

std::unique_ptr<Program> Trace::finish(const Escaping& escaping) {
  return session_ || !escaping.numbers.empty() || is_converted ? session().finish(escaping)
                                                               : nullptr;
}

}  // namespace dy2st::bytecode
