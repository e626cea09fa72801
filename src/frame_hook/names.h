// Interned Python strings, written "__add__"_s, and their text.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "frame_hook/ref.h"

namespace dy2st {

template <size_t N>
struct Spelling {
  constexpr Spelling(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N];
};

template <Spelling spelling>
PyObject* operator""_s() {
  static PyObject* const name = PyUnicode_InternFromString(spelling.text);
  return name;
}

// A str as UTF-8. Lone surrogates, which file names may hold, are escaped.
inline std::string text_of(PyObject* string) {
  const Ref bytes = Ref::checked(PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace"));
  return PyBytes_AS_STRING(bytes.get());
}

}  // namespace dy2st
