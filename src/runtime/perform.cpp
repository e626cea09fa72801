#include "runtime/perform.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "bytecode/actions.h"
#include "bytecode/operator_table.h"
#include "frame_hook/internals.h"
#include "frame_hook/names.h"
#include "frame_hook/scratch.h"

namespace dy2st::runtime {
namespace {

using bytecode::Instruction;
using bytecode::Opcode;

bool checked(int status) {
  if (status < 0) throw PythonError();
  return status != 0;
}

Performed pushing(PyObject* new_reference) { return {{Ref::checked(new_reference)}, 1}; }

// What a load leaves: `value`, and for a call a null beside it.
Performed loading(Ref value, bool is_for_call) {
  if (!is_for_call) return {{std::move(value)}, 1};
  Performed performed{{}, 2};
  performed.values[bytecode::kNullOverCallable ? 0 : 1] = std::move(value);
  return performed;
}

PyObject* call(const Instruction& instruction, std::span<const Ref> operands) {
  Scratch<PyObject*, 16> values(operands.size());
  size_t count = 0;
  for (const Ref& operand : operands) {
    if (operand) values[count++] = operand.get();
  }
  PyObject* const keywords = instruction.object;
  const size_t positional = count - 1 - (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
  return PyObject_Vectorcall(values[0], values.data() + 1,
                             positional | PY_VECTORCALL_ARGUMENTS_OFFSET, keywords);
}

Ref convert(const Ref& value, int conversion) {
  constexpr std::array<unaryfunc, 4> kFunctions{nullptr, PyObject_Str, PyObject_Repr,
                                                PyObject_ASCII};
  return conversion == 0 ? value : Ref::checked(kFunctions[conversion](value.get()));
}

Ref slice_of(std::span<const Ref> bounds) {
  return Ref::checked(PySlice_New(bounds[0].get(), bounds[1].get(), nullptr));
}

Ref special_method(PyObject* object, PyObject* name) {
  Ref found = Ref::borrow(frame_hook::find_in_mro(Py_TYPE(object), name));
  if (!found) return Ref::borrow(object).attr(PyUnicode_AsUTF8(name));
  if (Py_TYPE(found.get())->tp_descr_get == nullptr) return found;
  return bytecode::actions::bind(std::array{found.get(), object}, 0);
}

Performed apply(const Instruction& instruction, std::span<const Ref> operands) {
  PyObject *const a = operands[0].get(), *const name = instruction.object;
  PyObject* const b = operands.size() > 1 ? operands[1].get() : nullptr;
  const int arg = instruction.arg;
  switch (instruction.opcode) {
    using enum Opcode;
    case Pop: return {};
    case Call: return pushing(call(instruction, operands));
    case CallUnpacked:
      return pushing(PyObject_Call(a != nullptr ? a : b,
                                   Ref::checked(PySequence_Tuple(operands[2].get())).get(),
                                   operands.size() == 4 ? operands[3].get() : nullptr));
    case LoadAttr: return loading(Ref::checked(PyObject_GetAttr(a, name)), instruction.flag);
    case LoadSuperAttr: {
      const std::array arguments{b, operands[2].get()};
      const Ref proxy = Ref::checked(PyObject_Vectorcall(a, arguments.data(), arg & 2, nullptr));
      return loading(Ref::checked(PyObject_GetAttr(proxy.get(), name)), instruction.flag);
    }
    case LoadSpecial: return loading(special_method(a, name), true);
    case GetSlice: return pushing(PyObject_GetItem(a, slice_of(operands.last(2)).get()));
    case SetSlice: checked(PyObject_SetItem(b, slice_of(operands.last(2)).get(), a)); return {};
    case ToBool: return pushing(PyBool_FromLong(checked(PyObject_IsTrue(a))));
    case Convert: return {{convert(operands[0], arg)}, 1};
    case StoreAttr: checked(PyObject_SetAttr(b, name, a)); return {};
    case DeleteAttr: checked(PyObject_SetAttr(a, name, nullptr)); return {};
    case GetItem: return pushing(PyObject_GetItem(a, b));
    case SetItem: checked(PyObject_SetItem(b, operands[2].get(), a)); return {};
    case DeleteItem: checked(PyObject_DelItem(a, b)); return {};
    case Positive:
    case Negative:
    case Invert: return pushing(bytecode::unary_operator(instruction.opcode).apply(a, nullptr));
    case Not: return pushing(PyBool_FromLong(checked(PyObject_Not(a))));
    case Binary: return pushing(bytecode::binary_operator(arg).apply(a, b));
    case Compare: {
      Performed result = pushing(bytecode::comparison(arg).apply(a, b));
      if (!instruction.flag) return result;
      return pushing(PyBool_FromLong(checked(PyObject_IsTrue(result.values[0].get()))));
    }
    case Contains:
      return pushing(PyBool_FromLong(checked(PySequence_Contains(b, a)) != (arg != 0)));
    case Format: return pushing(PyObject_Format(convert(operands[0], arg).get(), b));
    case GetIter: return pushing(PyObject_GetIter(a));
    case ForIter: {
      Ref item = Ref::steal(PyIter_Next(a));
      if (item) return {{operands[0], std::move(item)}, 2};
      return {.jumps = true};
    }
    case JumpIfTrue:
    case JumpIfFalse:
      return {.jumps = checked(PyObject_IsTrue(a)) == (instruction.opcode == JumpIfTrue)};
    case JumpIfTrueOrPop:
    case JumpIfFalseOrPop:
      if (checked(PyObject_IsTrue(a)) != (instruction.opcode == JumpIfTrueOrPop)) return {};
      return {{operands[0]}, 1, true};
    case BeforeWith: {
      const Ref enter = special_method(a, "__enter__"_s), exit = special_method(a, "__exit__"_s);
      return {{exit, Ref::checked(PyObject_CallNoArgs(enter.get()))}, 2};
    }
    case ImportName:
      return pushing(PyImport_ImportModuleLevelObject(name, PyEval_GetGlobals(), Py_None, b,
                                                      PyLong_AsLong(a)));
    default: throw std::logic_error("an instruction that has an operand count cannot be performed");
  }
}

}  // namespace

std::optional<size_t> operand_count(const Instruction& instruction, std::span<const Ref> stack) {
  switch (instruction.opcode) {
    using enum Opcode;
    case Pop:
    case LoadAttr:
    case ToBool:
    case Convert:
    case DeleteAttr:
    case Positive:
    case Negative:
    case Invert:
    case Not:
    case GetIter:
    case ForIter:
    case JumpIfTrue:
    case JumpIfFalse:
    case JumpIfTrueOrPop:
    case JumpIfFalseOrPop: return 1;
    case StoreAttr:
    case GetItem:
    case DeleteItem:
    case Binary:
    case Compare:
    case Contains:
    case ImportName: return 2;
    case LoadSuperAttr:
    case GetSlice:
    case SetItem: return 3;
    case SetSlice: return 4;
    case Format: return instruction.flag ? 2 : 1;
    case Call: return instruction.arg + 2;
    case CallUnpacked: {
      const bool has_keywords = instruction.flag;
      PyObject* const positional = stack[stack.size() - 1 - has_keywords].get();
      if (has_keywords && stack.back() && !PyDict_CheckExact(stack.back().get()))
        return std::nullopt;
      if (Py_TYPE(positional)->tp_iter == nullptr) return std::nullopt;
      return 3 + has_keywords;
    }
    case LoadSpecial:
    case BeforeWith:
      for (PyObject* method : {"__enter__"_s, "__exit__"_s}) {
        if (frame_hook::find_in_mro(Py_TYPE(stack.back().get()), method) == nullptr)
          return std::nullopt;
      }
      return 1;
    default: return std::nullopt;
  }
}

Performed perform(const Instruction& instruction, std::span<const Ref> operands) {
  try {
    return apply(instruction, operands);
  } catch (const PythonError&) {
    return {};
  }
}

}  // namespace dy2st::runtime
