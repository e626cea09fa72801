// The Actions that recipes are made of. Each comment lists the operands.
#pragma once

#include "bytecode/recipe.h"

namespace dy2st::bytecode::actions {

using Operands = std::span<PyObject* const>;

Ref call(Operands operands, size_t);              // callable, arguments...
Ref bind(Operands operands, size_t);              // descriptor, receiver
Ref allocate(Operands operands, size_t);          // built-in base, class, arguments of __new__...
Ref make_tuple(Operands operands, size_t);        // items...
Ref make_function(Operands operands, size_t);     // code, globals
Ref set_field(Operands operands, size_t offset);  // object, value or null
Ref set_gradient(Operands operands, size_t);      // tensor, tensor or None
Ref instance_dict(Operands operands, size_t);     // object
Ref append(Operands operands, size_t);            // list, items...
Ref extend(Operands operands, size_t);            // list, list
Ref clear(Operands operands, size_t);             // list
Ref tuple_of_series(Operands operands, size_t);   // list
Ref zip_lists(Operands operands, size_t);         // lists...
Ref choose(Operands operands, size_t);            // position, alternatives or nulls...
Ref set_items(Operands operands, size_t);         // dict, then keys and values in turn
Ref delete_item(Operands operands, size_t);       // dict, key
Ref add_all(Operands operands, size_t);           // set, items...

constexpr size_t kGradient = 2;  // The offset of no real field, which stands for a tensor's `grad`.
inline Action to_set(size_t offset) { return offset == kGradient ? set_gradient : set_field; }

}  // namespace dy2st::bytecode::actions
