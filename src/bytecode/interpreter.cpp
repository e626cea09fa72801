#include "bytecode/interpreter.h"

#include "bytecode/actions.h"
#include "bytecode/counted.h"
#include "bytecode/joins.h"
#include "bytecode/numbers.h"

namespace dy2st::bytecode {

constexpr size_t kCellContents = offsetof(PyCellObject, ob_ref);

Sym Interpreter::bound(Sym value, PyObject* error) {
  if (value == nullptr) raise_error(t, error);
  return is_choice(value) ? without_unbound(t, value) : value;
}

void Interpreter::jump_if(bool wanted, int target, bool keeps_operand) {
  const Sym operand = pop(), answer = truth_of(t, operand);
  has_varying_test = answer->is_varying;
  if (is_late(answer)) {
    fork = {wanted ? *answer->value : ~*answer->value, static_cast<size_t>(target), frame.stack};
    if (keeps_operand) fork->stack.push_back(operand);
  } else if (truth(t, answer) == wanted) {
    if (keeps_operand) push(operand);
    frame.next = target;
  }
}

void Interpreter::next_or_jump(int target) {
  if (const Counted* counted = counted_part(t, peek())) {
    const Sym more = counted->has_next();
    has_item = is_late(more) || truth(t, more);
    if (is_late(more)) {
      mark_exhausted(t, *counted, ~*more->value);
      fork = {
          ~*more->value, static_cast<size_t>(target), {frame.stack.begin(), frame.stack.end() - 1}};
    }
    if (has_item) return;
  }
  if (const Sym item = next_item(t, peek())) return push(item);
  pop();
  frame.next = target;
}

bool Interpreter::enter_handler(Sym exception) {
  const Instruction& instruction = frame.decoded->instructions[frame.current];
  const Handler& handler = instruction.handler;
  if (handler.target < 0) return false;
  frame.stack.resize(handler.depth);
  if (handler.pushes_offset) push(t.integer(instruction.offset));
  push(exception);
  frame.next = handler.target;
  return true;
}

Sym Interpreter::load_global(PyObject* name) {
  for (const auto scope : {&Interpreter::globals, &Interpreter::builtins}) {
    const Sym dict = (this->*scope)();
    if (t.type_of(dict) != &PyDict_Type) refuse("globals that are no plain dict");
    if (const Sym value = t.dict_get(dict, name)) return value;
  }
  raise_error(t, PyExc_NameError);
}

void Interpreter::load_attr(const Instruction& instruction) {
  const Sym object = pop(), value = get_attr(t, object, instruction.object);
  // CPython leaves a method unbound for its call, which shows in the wording of a TypeError.
  const bool is_c_method = value->action == actions::bind &&
                           value->parts[0]->type == &PyMethodDescr_Type &&
                           value->parts[1] == object;
  if (!instruction.flag || !is_c_method) return push_loaded(value, instruction.flag);
  push(value->parts[0]);
  push(object);
}

Sym Interpreter::load_cell(int slot) {
  const bool is_free = slot >= frame.code->co_nlocalsplus - frame.code->co_nfreevars;
  return bound(t.field(frame.locals[slot], kCellContents, Writer::Anyone),
               is_free ? PyExc_NameError : PyExc_UnboundLocalError);
}

void Interpreter::call_with(const Instruction& instruction) {
  Args args{pop(instruction.arg), {}, true};
  const Sym upper = pop(), lower = pop();
  const Sym callable = lower != nullptr ? lower : upper;
  if (lower != nullptr && upper != nullptr) args.values.insert(args.values.begin(), upper);
  if (PyObject* names = instruction.object) {
    args.keywords.assign(&PyTuple_GET_ITEM(names, 0),
                         &PyTuple_GET_ITEM(names, 0) + PyTuple_GET_SIZE(names));
  }
  push(call(t, callable, std::move(args)));
}

void Interpreter::call_unpacked(bool has_keywords) {
  const Sym keywords = has_keywords ? pop() : nullptr;
  Args args{collect(t, pop(), true), {}, true};
  if (keywords != nullptr) add_keywords(t, args, keywords);
  push(call(t, pop(2)[kNullOverCallable ? 0 : 1], std::move(args)));
}

Sym Interpreter::make_function() {
  const Sym code_object = pop();
  const auto* code = reinterpret_cast<PyCodeObject*>(t.identity_of(code_object));
  const Sym function = t.make(&PyFunction_Type, actions::make_function, {code_object, globals()});
  function->fields = {{offsetof(PyFunctionObject, func_code), code_object},
                      {offsetof(PyFunctionObject, func_globals), globals()},
                      {offsetof(PyFunctionObject, func_builtins), builtins()},
                      {offsetof(PyFunctionObject, func_name), t.constant(code->co_name)},
                      {offsetof(PyFunctionObject, func_qualname), t.constant(code->co_qualname)}};
  return function;
}

// They lie under the function, one for each bit of `flags`.
void Interpreter::set_function_parts(int flags) {
  constexpr size_t kOffsets[] = {
      offsetof(PyFunctionObject, func_defaults),    offsetof(PyFunctionObject, func_kwdefaults),
      offsetof(PyFunctionObject, func_annotations), offsetof(PyFunctionObject, func_closure),
#if PY_MINOR_VERSION >= 14
      offsetof(PyFunctionObject, func_annotate),
#endif
  };
  const Sym function = pop();
  if (function->real) refuse("finishing a function that exists already", Reason::HandBack);
  for (int bit = std::size(kOffsets) - 1; bit >= 0; --bit) {
    if ((flags >> bit & 1) != 0) t.set_field(function, kOffsets[bit], pop());
  }
  push(function);
}

Sym Interpreter::load_super_attr(const Instruction& instruction) {
  const Syms operands = pop(3);
  const bool has_arguments =
      (instruction.arg & 2) != 0 || t.same(operands[0], t.fixed(&PySuper_Type));
  const Sym proxy = call(t, operands[0], has_arguments ? Args{{operands[1], operands[2]}} : Args{});
  return get_attr(t, proxy, instruction.object);
}

Sym Interpreter::make_generator() {
  const Sym generator = t.generators.emplace_back(t.make(&PyGen_Type));
  generator->frame = std::make_unique<Frame>(frame);
  generator->next = [&trace = t, generator] {
    return resume_generator(trace, generator, trace.none(), nullptr);
  };
  return generator;
}

Sym Interpreter::make_dict(const Syms& keys_and_values) {
  const Sym dict = t.make_dict();
  for (size_t i = 0; i < keys_and_values.size(); i += 2) {
    t.dict_set(dict, keys_and_values[i], keys_and_values[i + 1]);
  }
  return dict;
}

void Interpreter::merge_into(Sym dict, Sym mapping, bool allow_repeats) {
  for_each_entry(t, mapping, [&](Sym key, Sym value) {
    if (!allow_repeats && t.dict_get(dict, key) != nullptr) raise_error(t, PyExc_TypeError);
    t.dict_set(dict, key, value);
  });
}

// `after` counts the targets that follow a starred one.
void Interpreter::unpack(size_t before, std::optional<size_t> after) {
  const Sym iterator = get_iter(t, pop());
  const std::optional<Size> left = iterator->counted ? iterator->counted->left() : std::nullopt;
  if (left && !after && !left->is_known_at_entry()) expect(*left == before);
  Syms values;
  while (after || values.size() <= before) {
    const Sym value = next_item(t, iterator);
    if (value == nullptr) break;
    values.push_back(value);
  }
  if (after ? values.size() < before + *after : values.size() != before) {
    raise_error(t, PyExc_ValueError);
  }
  if (after) {
    const auto first = values.begin() + before, last = values.end() - *after;
    const Sym rest = t.make_list({first, last});
    values.insert(values.erase(first, last), rest);
  }
  frame.stack.insert(frame.stack.end(), values.rbegin(), values.rend());
}

Sym Interpreter::convert(Sym value, int conversion) {
  switch (static_cast<Conversion>(conversion)) {
    case Conversion::None: return value;
    case Conversion::Str: return to_text(t, value, "__str__"_s);
    case Conversion::Repr: return to_text(t, value, "__repr__"_s);
    default: refuse("the !a conversion");
  }
}

// One step of `yield from`.
void Interpreter::send(int target) {
  const Sym sent = pop(), receiver = peek();
  const bool is_generator = !receiver->real && receiver->type == &PyGen_Type;
  if (!is_generator && (!receiver->next || !t.is_none(sent))) refuse("yield from such an iterator");
  if (const Sym value =
          is_generator ? resume_generator(t, receiver, sent, nullptr) : next_item(t, receiver)) {
    return push(value);
  }
  peek() = is_generator ? returned_by(t, receiver) : t.none();
  frame.next = target;
}

Sym Interpreter::load_special(Sym object, PyObject* name) {
  const Sym method = bound(t.lookup(t.type_of(object), name), PyExc_TypeError);
  return bound(bind(t, method, object, object->type), PyExc_AttributeError);
}

void Interpreter::before_with() {
  const Sym manager = pop(), enter = load_special(manager, "__enter__"_s);
  push(load_special(manager, "__exit__"_s));
  push(call(t, enter, {}));
}

void Interpreter::raise(int count) {
  if (count == 0) {
    for (auto caller = t.frames.rbegin(); caller != t.frames.rend(); ++caller) {
      if (caller->handling != nullptr) throw Raised{caller->handling};
    }
    refuse("raising the caller's exception again", Reason::Raises);
  }
  // The cause is only checked, since reading __cause__ is refused.
  const Sym cause = count == 2 ? pop() : t.none();
  const Sym exception = to_exception(t, pop());
  if (!t.is_none(cause)) to_exception(t, cause);
  throw Raised{exception};
}

Sym Interpreter::execute(const Instruction& instruction) {
  const int arg = instruction.arg;
  PyObject* const name = instruction.object;
  switch (instruction.opcode) {
    using enum Opcode;
    case Unknown: refuse("a statement that dy2st does not record", Reason::HandBack);
    case Nop: break;
    case Pop: pop(); break;
    case PushNull: push(nullptr); break;
    case Copy: push(peek(arg)); break;
    case Swap: std::swap(peek(), peek(arg)); break;

    case LoadConst: push(t.constant(instruction.object)); break;
    case LoadFast: push(bound(frame.locals[arg], PyExc_UnboundLocalError)); break;
    case TakeFast: push(std::exchange(frame.locals[arg], nullptr)); break;
    case StoreFast: frame.locals[arg] = pop(); break;
    case DeleteFast: {
      // Whoever writes `del` may be waiting for the object's end, however it is shared now.
      PyObject* const real =
          bound(std::exchange(frame.locals[arg], nullptr), PyExc_UnboundLocalError)->real.get();
      if (real != nullptr && frame_hook::has_weak_references(real))
        refuse("deleting an object that has weak references");
      break;
    }
    case LoadGlobal: push_loaded(load_global(name), instruction.flag); break;
    case LoadBuildClass:
      push(bound(t.dict_get(builtins(), "__build_class__"_s), PyExc_NameError));
      break;
    case StoreGlobal: t.dict_set(globals(), t.constant(name), pop()); break;
    case DeleteGlobal: bound(t.dict_pop(globals(), t.constant(name)), PyExc_NameError); break;
    case MakeCell: {
      const Sym cell = t.make(&PyCell_Type, actions::call, {t.fixed(&PyCell_Type)});
      t.set_field(cell, kCellContents, std::exchange(frame.locals[arg], cell));
      break;
    }
    case CopyFreeVars: {
      const Syms cells = t.items(function_field(offsetof(PyFunctionObject, func_closure)));
      std::copy_n(cells.begin(), arg, frame.locals.end() - arg);
      break;
    }
    case LoadDeref: push(load_cell(arg)); break;
    case StoreDeref: t.set_field(frame.locals[arg], kCellContents, pop()); break;
    case DeleteDeref:
      load_cell(arg);
      t.set_field(frame.locals[arg], kCellContents, nullptr);
      break;

    case LoadAttr: load_attr(instruction); break;
    case LoadSuperAttr: push_loaded(load_super_attr(instruction), instruction.flag); break;
    case LoadSpecial: push_loaded(load_special(pop(), name), true); break;
    case StoreAttr: {
      const Syms operands = pop(2);
      set_attr(t, operands[1], name, operands[0]);
      break;
    }
    case DeleteAttr: set_attr(t, pop(), name, nullptr); break;
    case SetItem: {
      const Syms operands = pop(3);
      set_item(t, operands[1], operands[2], operands[0]);
      break;
    }
    case GetSlice: {
      const Sym slice = make_slice(t, pop(2));
      push(get_item(t, pop(), slice));
      break;
    }
    case SetSlice: {
      const Sym slice = make_slice(t, pop(2)), container = pop();
      set_item(t, container, slice, pop());
      break;
    }
    case DeleteItem: {
      const Syms operands = pop(2);
      set_item(t, operands[0], operands[1], nullptr);
      break;
    }

    case Positive:
    case Negative:
    case Invert: push(unary(t, instruction.opcode, pop())); break;
    case Not: push(negation(t, truth_of(t, pop()))); break;
    case ToBool: push(truth_of(t, pop())); break;
    case GetItem: {
      const Sym key = pop();
      push(get_item(t, pop(), key));
      break;
    }
    case Binary: {
      const Sym right = pop();
      push(binary(t, arg, pop(), right));
      break;
    }
    case Compare: {
      const Sym right = pop();
      push(compare(t, arg, pop(), right));
      break;
    }
    case Is: {
      const Sym right = pop(), answer = t.identical(pop(), right);
      push(arg != 0 ? negation(t, answer) : answer);
      break;
    }
    case Contains: {
      const Sym container = pop(), answer = contains(t, container, pop());
      push(arg != 0 ? negation(t, answer) : answer);
      break;
    }

    case BuildTuple: push(t.make_tuple(pop(arg))); break;
    case BuildList: push(t.make_list(pop(arg))); break;
    case BuildSet: push(call(t, t.fixed(&PySet_Type), {{t.make_list(pop(arg))}})); break;
    case BuildMap: push(make_dict(pop(2 * arg))); break;
    case BuildConstKeyMap: {
      const Syms keys = t.items(pop()), values = pop(arg);
      push(t.make_dict());
      for (int i = 0; i < arg; ++i) t.dict_set(peek(), keys[i], values[i]);
      break;
    }
    case BuildSlice: push(make_slice(t, pop(arg))); break;
    case BuildString: push(join_text(t, pop(arg))); break;
    case Convert: push(convert(pop(), arg)); break;
    case Format: {
      const Sym specification = instruction.flag ? pop() : t.constant(""_s);
      push(format(t, convert(pop(), arg), specification));
      break;
    }
    case ListAppend: {
      const Sym item = pop();
      t.append(peek(arg), item);
      break;
    }
    case ListExtend: {
      const Sym iterable = pop();
      extend_list(t, peek(arg), iterable);
      break;
    }
    case ListToTuple: push(t.make_tuple(t.items(pop()))); break;
    case SetAdd:
    case SetUpdate: {
      const Sym operand = pop();
      call_special(t, peek(arg), instruction.opcode == SetAdd ? "add"_s : "update"_s, {{operand}});
      break;
    }
    case MapAdd: {
      const Syms entry = pop(2);
      t.dict_set(peek(arg), entry[0], entry[1]);
      break;
    }
    case DictUpdate:
    case DictMerge: {
      const Sym mapping = pop();
      merge_into(peek(arg), mapping, instruction.opcode == DictUpdate);
      break;
    }

    case Unpack: unpack(arg, std::nullopt); break;
    case UnpackStar: unpack(arg & 0xff, arg >> 8); break;
    case GetIter: push(get_iter(t, pop())); break;
    case ForIter: next_or_jump(arg); break;

    case Jump: frame.next = arg; break;
    case JumpIfTrue: jump_if(true, arg); break;
    case JumpIfFalse: jump_if(false, arg); break;
    case JumpIfTrueOrPop: jump_if(true, arg, true); break;
    case JumpIfFalseOrPop: jump_if(false, arg, true); break;
    case JumpIfNone:
    case JumpIfNotNone:
      if (t.is_none(pop()) == (instruction.opcode == JumpIfNone)) frame.next = arg;
      break;

    case Call: call_with(instruction); break;
    case CallUnpacked: call_unpacked(instruction.flag); break;
    case MakeFunction: push(make_function()); [[fallthrough]];
    case SetFunctionParts: set_function_parts(arg); break;
    case Return: return pop();
    case ReturnGenerator: return make_generator();
    case Yield:
      if (frame.consumer == nullptr) return has_yielded = true, pop();
      (*frame.consumer)(pop());
      push(t.none());
      break;
    case Send: send(arg); break;

    case BeforeWith: before_with(); break;
    case WithExceptStart: {
      const Sym exception = peek();
      push(call(t, peek(instruction.flag ? 5 : 4),
                {{t.fixed(t.type_of(exception)), exception, t.make(&PyTraceBack_Type)}}));
      break;
    }
    case PushExcInfo: {
      const Sym exception = pop();
      push(std::exchange(frame.handling, exception));
      push(exception);
      break;
    }
    case PopExcept: frame.handling = pop(); break;
    case CheckExcMatch: {
      const Sym classes = pop();
      push(t.boolean(matches(t, peek(), classes)));
      break;
    }
    case Raise: raise(arg);
    case Reraise: throw Raised{pop()};
    case GetLength: push(length_of(t, peek())); break;
    case MatchMapping: push(match_kind(t, peek(), Py_TPFLAGS_MAPPING)); break;
    case MatchSequence: push(match_kind(t, peek(), Py_TPFLAGS_SEQUENCE)); break;
    case MatchKeys: push(match_keys(t, peek(2), peek())); break;
    case MatchClass: {
      const Syms operands = pop(3);
      push(match_class(t, operands[0], operands[1], arg, operands[2]));
      break;
    }

    case ImportName: {
      static PyObject* const standard = import_module("builtins").attr("__import__").release();
      const Sym importer = t.dict_get(builtins(), "__import__"_s);
      if (importer == nullptr || !t.same(importer, t.fixed(standard)) ||
          !PyCFunction_Check(standard)) {
        refuse("an import through a replaced __import__", Reason::HandBack);
      }
      const Syms operands = pop(2);
      push(import_name(t, globals(), name, operands[1], operands[0]));
      break;
    }
    case ImportFrom: {
      const Sym value = find_attr(t, peek(), name);
      if (value == nullptr) refuse("importing " + text_of(name));
      push(value);
      break;
    }
  }
  return nullptr;
}

}  // namespace dy2st::bytecode
