// Context variables.
#include "bytecode/actions.h"
#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

// A variable's `items` are the tokens of the trace's own calls of set() that are not yet reset. A
// token's `items` hold the value that was set. `has_all_items` marks a variable that an older
// token has reset, to a value that is not known.

Ref read_value(PyObject* variable, PyObject*) {
  PyObject* value = nullptr;
  // The variable itself stands for "no value", and hides its default.
  PyContextVar_Get(variable, variable, &value);
  Ref owned = Ref::steal(value);
  return value == variable ? Ref() : owned;
}

Ref read_default(PyObject* variable, PyObject*) {
  PyObject* value = nullptr;
  PyContextVar_Get(variable, nullptr, &value);
  return Ref::steal(value);
}

Ref read_can_reset(PyObject* variable, PyObject* token) {
  return Ref::borrow(frame_hook::can_reset(variable, token) ? token : nullptr);
}

Sym get(Trace& t, Args& args) {
  const Sym variable = t.canonical(args[0]);
  if (const Sym set = value_set_in_trace(t, variable)) return set;
  const Sym value = t.read(args.count() == 2 ? read_value : read_default, variable);
  if (value == nullptr && args.count() == 1) raise_error(t, PyExc_LookupError);
  return value != nullptr ? value : args[1];
}

Sym set(Trace& t, Args& args) {
  t.before_other_write(args[0]);
  const Sym variable = t.for_writing(args[0]), token = t.make(&PyContextToken_Type);
  token->items = {args[1]};
  variable->items.push_back(token);
  t.add_effect({actions::call, {t.fixed(args.callee), variable, args[1]}, 0, token});
  return token;
}

Sym reset(Trace& t, Args& args) {
  t.before_other_write(args[0]);
  const Sym variable = t.for_writing(args[0]), token = args[1];
  if (!variable->items.empty() && variable->items.back() == token) {
    variable->items.pop_back();
  } else if (token->real && t.type_of(token) == &PyContextToken_Type && variable->items.empty() &&
             !t.canonical(token)->is_written &&
             t.read(read_can_reset, variable, token) != nullptr) {
    t.for_writing(token);
    variable->has_all_items = true;
  } else {
    refuse("resetting a context variable out of order");
  }
  t.add_effect({actions::call, {t.fixed(args.callee), variable, token}});
  return t.none();
}

constexpr Model kModels[] = {
    {"_contextvars:ContextVar.get", 1, 2, get},
    {"_contextvars:ContextVar.set", 2, 2, set},
    {"_contextvars:ContextVar.reset", 2, 2, reset},
};

}  // namespace

Sym value_set_in_trace(Trace& t, Sym variable) {
  variable = t.canonical(variable);
  if (!variable->items.empty()) return variable->items.back()->items[0];
  if (variable->has_all_items) refuse("a context variable that was just reset");
  return nullptr;
}

std::span<const Model> context_models() { return kModels; }

}  // namespace dy2st::bytecode
