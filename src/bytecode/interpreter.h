// Executes a frame's instructions on symbolic values, one at a time.
#pragma once

#include <optional>

#include "bytecode/protocol.h"

namespace dy2st::bytecode {

// A jump whose condition only the running plan will know. The frame is as if it were not taken.
struct Fork {
  Value jumps;
  size_t target;
  Syms stack;  // If it is.
};

class Interpreter {
 public:
  explicit Interpreter(Trace& trace) : t(trace), frame(trace.frames.back()) {}

  Sym execute(const Instruction& instruction);  // Null until the frame returns or yields.
  bool enter_handler(Sym exception);

  // What the last instruction left for the caller to see to.
  std::optional<Fork> fork;
  bool has_item = false;  // A counted iterator has, and it is still to be taken and pushed.
  bool has_varying_test = false;
  bool has_yielded = false;

 private:
  void push(Sym value) { frame.stack.push_back(value); }
  Sym& peek(size_t depth = 1) { return frame.stack[frame.stack.size() - depth]; }
  Sym pop() {
    const Sym top = peek();
    frame.stack.pop_back();
    return top;
  }
  Syms pop(size_t count) {
    Syms values(frame.stack.end() - count, frame.stack.end());
    frame.stack.resize(frame.stack.size() - count);
    return values;
  }

  // What a load leaves: `value`, and for a call a null beside it.
  void push_loaded(Sym value, bool is_for_call) {
    if (is_for_call && !kNullOverCallable) push(nullptr);
    push(value);
    if (is_for_call && kNullOverCallable) push(nullptr);
  }

  Sym function_field(size_t offset) { return t.field(frame.function, offset, Writer::Nobody); }
  Sym globals() { return function_field(offsetof(PyFunctionObject, func_globals)); }
  Sym builtins() { return function_field(offsetof(PyFunctionObject, func_builtins)); }
  Sym bound(Sym value, PyObject* error);
  void jump_if(bool wanted, int target, bool keeps_operand = false);
  void next_or_jump(int target);

  Sym load_global(PyObject* name);
  void load_attr(const Instruction& instruction);
  Sym load_cell(int slot);
  void call_with(const Instruction& instruction);
  void call_unpacked(bool has_keywords);
  Sym make_function();
  void set_function_parts(int flags);
  Sym load_super_attr(const Instruction& instruction);
  Sym make_generator();
  Sym make_dict(const Syms& keys_and_values);
  void merge_into(Sym dict, Sym mapping, bool allow_repeats);
  void unpack(size_t before, std::optional<size_t> after);
  Sym convert(Sym value, int conversion);
  void send(int target);
  Sym load_special(Sym object, PyObject* name);
  void before_with();
  [[noreturn]] void raise(int count);

  Trace& t;
  Frame& frame;
};

}  // namespace dy2st::bytecode
