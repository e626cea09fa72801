#include "bytecode/operator_table.h"

#include <opcode.h>

#include <array>

#include "frame_hook/names.h"

namespace dy2st::bytecode {
namespace {

template <unaryfunc apply>
PyObject* on_first(PyObject* operand, PyObject*) {
  return apply(operand);
}

template <ternaryfunc apply>
PyObject* with_no_modulus(PyObject* base, PyObject* exponent) {
  return apply(base, exponent, Py_None);
}

template <int operation>
PyObject* rich_compare(PyObject* left, PyObject* right) {
  return PyObject_RichCompare(left, right, operation);
}

}  // namespace

const Operator& unary_operator(Opcode opcode) {
  static const Operator positive{"__pos__"_s, nullptr, nullptr, on_first<PyNumber_Positive>};
  static const Operator negative{"__neg__"_s, nullptr, nullptr, on_first<PyNumber_Negative>};
  static const Operator invert{"__invert__"_s, nullptr, nullptr, on_first<PyNumber_Invert>};
  return opcode == Opcode::Positive ? positive : opcode == Opcode::Negative ? negative : invert;
}

const Operator& binary_operator(int operation) {
  static const auto table = [] {
    std::array<Operator, NB_INPLACE_XOR + 1> rows{};
    const auto add = [&](int number, const char* stem, binaryfunc apply, binaryfunc in_place) {
      const auto name = [&](const char* prefix) {
        return PyUnicode_InternFromString((prefix + std::string(stem) + "__").c_str());
      };
      rows[number] = {name("__"), name("__r"), nullptr, apply};
      rows[number + NB_INPLACE_ADD] = {name("__"), name("__r"), name("__i"), in_place};
    };
    add(NB_ADD, "add", PyNumber_Add, PyNumber_InPlaceAdd);
    add(NB_AND, "and", PyNumber_And, PyNumber_InPlaceAnd);
    add(NB_FLOOR_DIVIDE, "floordiv", PyNumber_FloorDivide, PyNumber_InPlaceFloorDivide);
    add(NB_LSHIFT, "lshift", PyNumber_Lshift, PyNumber_InPlaceLshift);
    add(NB_MATRIX_MULTIPLY, "matmul", PyNumber_MatrixMultiply, PyNumber_InPlaceMatrixMultiply);
    add(NB_MULTIPLY, "mul", PyNumber_Multiply, PyNumber_InPlaceMultiply);
    add(NB_REMAINDER, "mod", PyNumber_Remainder, PyNumber_InPlaceRemainder);
    add(NB_OR, "or", PyNumber_Or, PyNumber_InPlaceOr);
    add(NB_POWER, "pow", with_no_modulus<PyNumber_Power>, with_no_modulus<PyNumber_InPlacePower>);
    add(NB_RSHIFT, "rshift", PyNumber_Rshift, PyNumber_InPlaceRshift);
    add(NB_SUBTRACT, "sub", PyNumber_Subtract, PyNumber_InPlaceSubtract);
    add(NB_TRUE_DIVIDE, "truediv", PyNumber_TrueDivide, PyNumber_InPlaceTrueDivide);
    add(NB_XOR, "xor", PyNumber_Xor, PyNumber_InPlaceXor);
    return rows;
  }();
  return table.at(operation);
}

const Operator& comparison(int operation) {
  static const std::array<Operator, 6> table{{
      {"__lt__"_s, "__gt__"_s, nullptr, rich_compare<Py_LT>},
      {"__le__"_s, "__ge__"_s, nullptr, rich_compare<Py_LE>},
      {"__eq__"_s, "__eq__"_s, nullptr, rich_compare<Py_EQ>},
      {"__ne__"_s, "__ne__"_s, nullptr, rich_compare<Py_NE>},
      {"__gt__"_s, "__lt__"_s, nullptr, rich_compare<Py_GT>},
      {"__ge__"_s, "__le__"_s, nullptr, rich_compare<Py_GE>},
  }};
  return table.at(operation);
}

}  // namespace dy2st::bytecode
