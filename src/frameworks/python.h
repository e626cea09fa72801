// Calling a library's Python objects, and finding them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "frame_hook/ref.h"
#include "graph/size.h"

namespace dy2st::frameworks {

template <typename... Refs>
Ref invoke(const Ref& callable, const Refs&... args) {
  return Ref::checked(PyObject_CallFunctionObjArgs(callable.get(), args.get()..., nullptr));
}
Ref make_int(int64_t value);
Ref make_int_tuple(std::span<const graph::Size> values);  // Pins them.

// Null unless the program has imported it to its end.
Ref imported_module(const char* name);
// Null if `owner` is, or where this version of the library has no such attribute.
Ref find_attribute(const Ref& owner, std::string_view name);

// The `__name__` of a function, a descriptor, a class or one of NumPy's callables. Otherwise empty.
std::string own_name(PyObject* object);

// Whether it is a method, slot or attribute of a type written in C.
bool is_descriptor(PyObject* object);
// Whether it is that, or a C function or class of this name. So it is false for what a program put
// under that name before we first looked.
bool is_original(PyObject* object, std::string_view name);
// Whether it is a C function of that package.
bool is_function_of(PyObject* object, std::string_view package);

}  // namespace dy2st::frameworks
