// Context variables.
#include "bytecode/actions.h"
#include "bytecode/models/model.h"

namespace dy2st::bytecode {
namespace {

// A variable's `items` are the tokens of the trace's own calls of set() that are not yet reset. A
// token's `items` hold the value that was set. `has_all_items` marks a variable that an older
// token has reset, to a value that is not known.
//
// In a branch or a loop, set() is only noted, in a field that is merged and undone as any other.
// Its token's `parts` are the call and the token that was noted before. The call is made only if
// the segment ends before it is reset.
constexpr size_t kLatest = 1;  // The offset of no real field.

Sym latest_noted(Trace& t, Sym variable) {
  const Sym token =
      variable->parts.empty() ? nullptr : t.field(variable->parts[0], kLatest, Writer::Anyone);
  return token == nullptr || t.type_of(token) != &PyContextToken_Type ? nullptr : token;
}

void note_latest(Trace& t, Sym variable, Sym token) {
  if (variable->parts.empty()) {
    const Sym holder = variable->parts.emplace_back(t.make(&PyBaseObject_Type));
    holder->serial = 0;
    holder->fields = {{kLatest, t.none()}};
    t.context_variables.push_back(variable);
  }
  t.set_field(variable->parts[0], kLatest, token != nullptr ? token : t.none());
}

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
  const Sym variable = t.for_writing(args[0]), token = t.make(&PyContextToken_Type);
  token->items = {args[1]};
  if (const Sym latest = latest_noted(t, variable); latest != nullptr || t.scope_depth() > 0) {
    token->parts = {t.fixed(args.callee), latest};
    note_latest(t, variable, token);
    return token;
  }
  variable->items.push_back(token);
  t.add_effect({actions::call, {t.fixed(args.callee), variable, args[1]}, 0, token});
  return token;
}

Sym reset(Trace& t, Args& args) {
  const Sym variable = t.for_writing(args[0]), token = args[1];
  if (const Sym latest = latest_noted(t, variable)) {
    if (latest != token) refuse("resetting a context variable out of order");
    note_latest(t, variable, token->parts[1]);
    return t.none();
  }
  t.before_other_write(variable);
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
  if (const Sym latest = latest_noted(t, variable)) return latest->items[0];
  if (!variable->items.empty()) return variable->items.back()->items[0];
  if (variable->has_all_items) refuse("a context variable that was just reset");
  return nullptr;
}

std::vector<Effect> noted_settings(Trace& t) {
  std::vector<Effect> effects;
  for (const Sym variable : t.context_variables) {
    if (is_choice(t.field(variable->parts[0], kLatest, Writer::Anyone))) {
      throw Unconvertible{"a context variable is set on some paths only"};
    }
    for (Sym token = latest_noted(t, variable); token != nullptr; token = token->parts[1]) {
      effects.insert(effects.begin(),
                     {actions::call, {token->parts[0], variable, token->items[0]}, 0, token});
    }
  }
  return effects;
}

std::span<const Model> context_models() { return kModels; }

}  // namespace dy2st::bytecode
