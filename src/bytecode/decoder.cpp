#include <Python.h>
#include <opcode.h>

#include <algorithm>
#include <array>
#include <span>

#include "bytecode/code.h"
#include "frame_hook/internals.h"
#include "frame_hook/ref.h"

namespace dy2st::bytecode {
namespace {

// What an opcode's argument means. The last three mark prefixes of the next instruction.
enum class Argument : uint8_t {
  Number,
  Constant,
  Name,
  NameAndFlag,
  Forward,
  Backward,
  HighBits,
  KeywordNames,
  Prefix,
};

struct Row {
  Opcode opcode = Opcode::Unknown;
  Argument argument = Argument::Number;
};

constexpr std::array<Row, 256> kRows = [] {
  std::array<Row, 256> rows;
#define DY_OPCODE(theirs, ours, argument) rows[theirs] = {Opcode::ours, Argument::argument};
#if PY_MINOR_VERSION == 11
#include "bytecode/opcodes_311.def"
#else
#error "dy2st has no opcode table for this version of CPython"
#endif
#undef DY_OPCODE
  return rows;
}();

std::span<const uint8_t> bytes_of(PyObject* bytes) {
  return {reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes)),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

// Six bits to a byte, most significant first. Bit 6 says that more follow.
int read_varint(std::span<const uint8_t>& bytes) {
  int value = 0;
  for (bool more = true; more && !bytes.empty(); bytes = bytes.subspan(1)) {
    value = value << 6 | (bytes[0] & 63);
    more = (bytes[0] & 64) != 0;
  }
  return value;
}

void attach_handlers(Code& code, std::span<const uint8_t> table) {
  while (!table.empty()) {
    const int first = read_varint(table), end = first + read_varint(table);
    const int target = code.index_at(read_varint(table)), depth_and_flag = read_varint(table);
    auto covered = std::ranges::lower_bound(code.instructions, first, {}, &Instruction::offset);
    for (; covered != code.instructions.end() && covered->offset < end; ++covered) {
      covered->handler = {target, depth_and_flag >> 1, (depth_and_flag & 1) != 0};
    }
  }
}

}  // namespace

Code::Code(PyCodeObject* code) {
  const Ref bytecode = Ref::checked(PyCode_GetCode(code));
  const std::span<const uint8_t> bytes = bytes_of(bytecode.get());
  const int units = bytes.size() / 2;
  std::vector<size_t> jumps;
  Instruction next{};
  for (int offset = 0, end = 0, high = 0; offset < units; offset = end) {
    const auto [opcode, argument] = kRows[bytes[2 * offset]];
    next.arg = std::exchange(high, 0) << 8 | bytes[2 * offset + 1];
    for (end = offset + 1; end < units && bytes[2 * end] == CACHE;) ++end;
    switch (argument) {
      case Argument::Number: break;
      case Argument::Constant: next.object = PyTuple_GET_ITEM(code->co_consts, next.arg); break;
      case Argument::Name: next.object = PyTuple_GET_ITEM(code->co_names, next.arg); break;
      case Argument::NameAndFlag:
        next.object = PyTuple_GET_ITEM(code->co_names, next.arg >> 1);
        next.arg &= 1;
        break;
      case Argument::Forward:
      case Argument::Backward:
        has_loop |= argument == Argument::Backward;
        next.arg = argument == Argument::Forward ? end + next.arg : end - next.arg;
        jumps.push_back(instructions.size());
        break;
      case Argument::HighBits: high = next.arg; continue;
      case Argument::KeywordNames:
        next.object = PyTuple_GET_ITEM(code->co_consts, next.arg);
        continue;
      case Argument::Prefix: continue;
    }
    next.opcode = opcode;
    next.offset = offset;
    next.end = end;
    instructions.push_back(next);
    next = {.start = end};
  }
  for (const size_t jump : jumps) instructions[jump].arg = index_at(instructions[jump].arg);
  attach_handlers(*this, bytes_of(code->co_exceptiontable));
}

const Code& Code::of(PyCodeObject* code) { return frame_hook::CodeExtra<Code>::of(code); }

size_t Code::index_at(int start) const {
  return std::ranges::lower_bound(instructions, start, {}, &Instruction::start) -
         instructions.begin();
}

}  // namespace dy2st::bytecode
