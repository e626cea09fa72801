#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "bytecode/code.h"
#include "frame_hook/internals.h"
#include "frame_hook/names.h"

namespace dy2st::bytecode {
namespace {

// What an opcode's argument means.
// clang-format off
enum class Argument : uint8_t {
  Number, HighNibble, Flag, FlagSet, ConversionAndFlag, BinaryOperator, Intrinsic,
  Constant, SmallInt, CommonConstant,
  Name, MethodName, NameAndFlag, NameAndTwoFlags, SpecialName,
  Forward, ForwardPastOne, ForwardPastTwo, Backward,
  // These decode as two instructions.
  ThenLoadFast, ThenStoreFast, ThenReturn, ComparisonAndFlag,
  // These are prefixes of the next instruction, or make one of the last.
  HighBits, KeywordNames, Prefix, AfterKeywordNames,
};
// clang-format on

struct Row {
  Opcode opcode = Opcode::Unknown;
  Argument argument = Argument::Number;
  bool has_argument = true;
};

struct Tables {
  Tables();

  std::array<Row, 256> rows;
  std::vector<PyObject*> common_constants{PyExc_AssertionError};
};

Tables::Tables() {
  const Ref module = import_module("opcode"), numbers = module.attr("opmap");
  const long first_with_argument = PyLong_AsLong(module.attr("HAVE_ARGUMENT").get());
  const auto add = [&](int since, const char* name, Opcode opcode, Argument argument) {
    PyObject* const found = PyDict_GetItemString(numbers.get(), name);
    const long number = found != nullptr ? PyLong_AsLong(found) : 256;
    if (since > PY_MINOR_VERSION || number >= 256) return;
    rows[number] = {opcode, argument, number >= first_with_argument};
  };
#define DY_OPCODE(since, theirs, ours, argument) \
  add(since, #theirs, Opcode::ours, Argument::argument);
#include "bytecode/opcodes.def"
#undef DY_OPCODE
  if (PY_MINOR_VERSION >= 14) {
    PyObject* const constants = module.attr("_common_constants").release();
    common_constants.assign(PySequence_Fast_ITEMS(constants),
                            PySequence_Fast_ITEMS(constants) + Py_SIZE(constants));
  }
}

const Tables& tables() {
  static const Tables instance;
  return instance;
}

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

Opcode intrinsic(int number) {
  switch (number) {
    case 3:
      return Opcode::Nop;  // StopIteration in a generator, which the recorder converts itself.
    case 5: return Opcode::Positive;
    case 6: return Opcode::ListToTuple;
    default: return Opcode::Unknown;
  }
}

// Fills in the operands of an instruction whose `arg` is still CPython's. Returns the instruction
// that comes second, if it decodes as two.
std::optional<Instruction> decode(Instruction& in, Argument argument, const PyCodeObject* code) {
  constexpr int kSubscript = 26;  // Of BINARY_OP, from 3.14.
  const int arg = in.arg;
  const auto name = [&](int flag_bits) {
    in.object = PyTuple_GET_ITEM(code->co_names, arg >> flag_bits);
    in.arg = arg & ((1 << flag_bits) - 1);
    in.flag = (in.arg & 1) != 0;
  };
  const auto then = [&](Opcode opcode, int second_arg = 0) {
    return Instruction{opcode, false, true, second_arg, nullptr, in.start, in.offset, in.end};
  };
  switch (argument) {
    using enum Argument;
    case HighNibble: in.arg = arg >> 4; break;
    case Flag: in.flag = (arg & 1) != 0; break;
    case FlagSet: in.flag = true; break;
    case ConversionAndFlag:
      in.arg = arg & 3;
      in.flag = (arg & 4) != 0;
      break;
    case BinaryOperator: in.opcode = arg == kSubscript ? Opcode::GetItem : in.opcode; break;
    case Intrinsic: in.opcode = intrinsic(arg); break;
    case Constant: in.object = PyTuple_GET_ITEM(code->co_consts, arg); break;
    case SmallInt: in.object = Ref::checked(PyLong_FromLong(arg)).get(); break;  // Immortal.
    case CommonConstant: in.object = tables().common_constants.at(arg); break;
    case Name: name(0); break;
    case MethodName:
      name(0);
      in.flag = true;
      break;
    case NameAndFlag: name(1); break;
    case NameAndTwoFlags: name(2); break;
    case SpecialName:
      in.object = std::array{"__enter__"_s, "__exit__"_s, "__aenter__"_s, "__aexit__"_s}.at(arg);
      break;
    case ThenLoadFast:
    case ThenStoreFast:
      in.arg = arg >> 4;
      return then(argument == ThenLoadFast ? Opcode::LoadFast : Opcode::StoreFast, arg & 15);
    case ThenReturn:
      in.object = PyTuple_GET_ITEM(code->co_consts, arg);
      return then(Opcode::Return);
    case ComparisonAndFlag:
      in.arg = arg >> 5;
      in.flag = (arg & 16) != 0;
      return in.flag ? std::optional(then(Opcode::ToBool)) : std::nullopt;
    default: break;
  }
  return std::nullopt;
}

}  // namespace

Code::Code(PyCodeObject* code) {
  constexpr int kCache = 0;
  const Ref bytecode = Ref::checked(PyCode_GetCode(code));
  const std::span<const uint8_t> bytes = bytes_of(bytecode.get());
  const int units = bytes.size() / 2;
  std::vector<std::pair<size_t, int>> jumps;  // Each with the instructions to skip at its target.
  Instruction next{};
  for (int offset = 0, end = 0, high = 0; offset < units; offset = end) {
    const auto [opcode, argument, has_argument] = tables().rows[bytes[2 * offset]];
    next.arg = std::exchange(high, 0) << 8 | (has_argument ? bytes[2 * offset + 1] : 0);
    for (end = offset + 1; end < units && bytes[2 * end] == kCache;) ++end;
    switch (argument) {
      using enum Argument;
      case HighBits: high = next.arg; continue;
      case KeywordNames: next.object = PyTuple_GET_ITEM(code->co_consts, next.arg); continue;
      case Prefix: continue;
      case AfterKeywordNames:
        next.object = instructions.back().object;
        next.start = instructions.back().start;
        instructions.pop_back();
        break;
      case Forward:
      case ForwardPastOne:
      case ForwardPastTwo:
      case Backward:
        next.arg = argument == Backward ? end - next.arg : end + next.arg;
        jumps.emplace_back(instructions.size(),
                           argument == ForwardPastTwo ? 2 : argument == ForwardPastOne);
        break;
      default: break;
    }
    next.opcode = opcode;
    next.offset = offset;
    next.end = end;
    const std::optional<Instruction> second = decode(next, argument, code);
    instructions.push_back(next);
    if (second) instructions.push_back(*second);
    next = {.start = end};
  }
  for (const auto& [jump, skipped] : jumps) {
    const size_t target = index_at(instructions[jump].arg) + skipped;
    instructions[jump].arg = target;
    instructions[target].may_head_a_loop |= target <= jump;
  }
  attach_handlers(*this, bytes_of(code->co_exceptiontable));
}

Code& Code::of(PyCodeObject* code) { return frame_hook::CodeExtra<Code>::of(code); }

size_t Code::index_at(int start) const {
  return std::ranges::lower_bound(instructions, start, {}, &Instruction::start) -
         instructions.begin();
}

bool Code::has_except_blocks() const {
  return std::ranges::count(instructions, Opcode::PushExcInfo, &Instruction::opcode) > 0;
}

void load_opcode_tables() { tables(); }

bool has_loop(PyCodeObject* code) {
  const Ref bytecode = Ref::checked(PyCode_GetCode(code));
  const std::span<const uint8_t> bytes = bytes_of(bytecode.get());
  for (size_t i = 0; i < bytes.size(); i += 2) {
    const Row& row = tables().rows[bytes[i]];
    if (row.argument == Argument::Backward) return true;
  }
  return false;
}

}  // namespace dy2st::bytecode
