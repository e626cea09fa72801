// Bytecode, decoded into one small instruction set for every CPython version.
#pragma once

#include <Python.h>

#include <cstdint>
#include <vector>

namespace dy2st::bytecode {

// clang-format off
enum class Opcode : uint8_t {
  Unknown, Nop, Pop, PushNull, Copy, Swap,
  LoadConst, LoadFast, StoreFast, DeleteFast, LoadGlobal, StoreGlobal, DeleteGlobal,
  MakeCell, CopyFreeVars, LoadDeref, StoreDeref, DeleteDeref,
  LoadAttr, LoadMethod, StoreAttr, DeleteAttr, GetItem, SetItem, DeleteItem,
  Positive, Negative, Invert, Not, Binary, Compare, Is, Contains,
  BuildTuple, BuildList, BuildSet, BuildMap, BuildConstKeyMap, BuildSlice, BuildString, Format,
  ListAppend, ListExtend, ListToTuple, SetAdd, SetUpdate, MapAdd, DictUpdate, DictMerge,
  Unpack, UnpackStar, GetIter, ForIter,
  Jump, JumpIfTrue, JumpIfFalse, JumpIfTrueOrPop, JumpIfFalseOrPop, JumpIfNone, JumpIfNotNone,
  Call, CallUnpacked, MakeFunction, Return, ReturnGenerator, Yield, GetYieldFromIter, Send,
  BeforeWith, WithExceptStart, PushExcInfo, PopExcept, CheckExcMatch, Raise, Reraise,
  LoadAssertionError, ImportName, ImportFrom,
};
// clang-format on

// Where an exception goes, and how many values stay on the stack.
struct Handler {
  int target = -1;  // An instruction's index, or -1 for none.
  int depth = 0;
  bool pushes_offset = false;
};

// Offsets count code units. Prefixes, such as EXTENDED_ARG and KW_NAMES, are folded in.
struct Instruction {
  Opcode opcode;
  int arg;           // For a jump, the index of its target.
  PyObject* object;  // A constant, a name, or a call's keyword names. The code object owns it.
  int start;         // Of the first prefix: the only place where CPython can take over.
  int offset;        // Of the instruction proper.
  int end;
  Handler handler;
};

struct Code {
  explicit Code(PyCodeObject* code);

  // Decoded once, and freed with the code object.
  static const Code& of(PyCodeObject* code);

  size_t index_at(int start) const;

  std::vector<Instruction> instructions;
  bool has_loop = false;
};

}  // namespace dy2st::bytecode
