// Python's operators: the special methods that the recorder looks up, and the C functions that
// apply them to real objects.
#pragma once

#include <Python.h>

#include "bytecode/code.h"

namespace dy2st::bytecode {

struct Operator {
  PyObject* method;
  PyObject* reflected;
  PyObject* in_place;  // Null unless it is an augmented assignment.
  binaryfunc apply;    // A unary operator ignores the second operand.
};

const Operator& unary_operator(Opcode opcode);
const Operator& binary_operator(int operation);
const Operator& comparison(int operation);

}  // namespace dy2st::bytecode
