// Bytecode, decoded into one small instruction set for every CPython version.
#pragma once

#include <Python.h>

#include <cstdint>
#include <vector>

namespace dy2st::bytecode {

// clang-format off
enum class Opcode : uint8_t {
  Unknown, Nop, Pop, PushNull, Copy, Swap,
  LoadConst, LoadFast, TakeFast, StoreFast, DeleteFast,
  LoadGlobal, StoreGlobal, DeleteGlobal, LoadBuildClass,
  MakeCell, CopyFreeVars, LoadDeref, StoreDeref, DeleteDeref,
  LoadAttr, LoadSuperAttr, LoadSpecial, StoreAttr, DeleteAttr,
  GetItem, GetSlice, SetItem, SetSlice, DeleteItem,
  Positive, Negative, Invert, Not, ToBool, Binary, Compare, Is, Contains,
  BuildTuple, BuildList, BuildSet, BuildMap, BuildConstKeyMap, BuildSlice,
  BuildString, Convert, Format,
  ListAppend, ListExtend, ListToTuple, SetAdd, SetUpdate, MapAdd, DictUpdate, DictMerge,
  Unpack, UnpackStar, GetIter, ForIter,
  Jump, JumpIfTrue, JumpIfFalse, JumpIfTrueOrPop, JumpIfFalseOrPop, JumpIfNone, JumpIfNotNone,
  Call, CallUnpacked, MakeFunction, SetFunctionParts, Return, ReturnGenerator, Yield, Send,
  BeforeWith, WithExceptStart, PushExcInfo, PopExcept, CheckExcMatch, Raise, Reraise,
  ImportName, ImportFrom, GetLength, MatchMapping, MatchSequence, MatchKeys, MatchClass,
};
// clang-format on

constexpr bool is_jump(Opcode opcode) {
  return (opcode >= Opcode::ForIter && opcode <= Opcode::JumpIfNotNone) || opcode == Opcode::Send;
}

// A call's arguments lie over two values: a function and its first argument, or a callable and a
// null. This says which of the latter two is on top.
constexpr bool kNullOverCallable = PY_MINOR_VERSION >= 13;

// The `arg` of Convert and Format.
enum class Conversion { None, Str, Repr, Ascii };

// Where an exception goes, and how many values stay on the stack.
struct Handler {
  int target = -1;  // An instruction's index, or -1 for none.
  int depth = 0;
  bool pushes_offset = false;
};

// Offsets count code units. Prefixes, such as EXTENDED_ARG and KW_NAMES, are folded in.
struct Instruction {
  Opcode opcode;
  // For a load, that it pushes a null as well, for a call. For Format, that there is a
  // specification; for Compare, that ToBool follows; for CallUnpacked, that there is a place for
  // keywords; and for WithExceptStart, that __exit__ lies with a null.
  bool flag;
  bool is_second;    // Of two that decode from one, so that CPython cannot take over before it.
  int arg;           // For a jump, the index of its target.
  PyObject* object;  // A constant, a name, or a call's keyword names. The code object owns it.
  int start;         // Of the first prefix: the only place where CPython can take over.
  int offset;        // Of the instruction proper.
  int end;
  Handler handler;
  bool may_head_a_loop;  // A jump leads back to it.
};

struct Code {
  explicit Code(PyCodeObject* code);

  // Decoded once, and freed with the code object.
  static Code& of(PyCodeObject* code);

  size_t index_at(int start) const;
  bool has_except_blocks() const;  // Or `finally` or `with` blocks.

  std::vector<Instruction> instructions;
  bool is_skipped = false;  // By dy2st.skip.
};

bool has_loop(PyCodeObject* code);

// Imports the opcode module, which must not happen inside the frame hook.
void load_opcode_tables();

}  // namespace dy2st::bytecode
