// Models: what the recorder does in place of a C function of Python's or its standard library.
#pragma once

#include <cstdint>
#include <span>

#include "bytecode/protocol.h"

namespace dy2st::bytecode {

constexpr size_t kAny = SIZE_MAX;

struct Model {
  // Separated by spaces, such as "len", "dict.get" or "collections:OrderedDict.get". A method's
  // receiver is its first argument, already checked. A class stands for calling it.
  const char* names;
  size_t min_args, max_args;  // Positional.
  Sym (*function)(Trace& t, Args& args);
  bool takes_keywords = false;
};
constexpr bool kKeywords = true;

const Model* find_model(PyObject* callable);

// Refuses a call with any other keyword.
void accept_keywords(const Args& args, std::initializer_list<PyObject*> names);

// One table for each file of this folder.
std::span<const Model> builtin_models();
std::span<const Model> class_models();
std::span<const Model> context_models();
std::span<const Model> iterator_models();
std::span<const Model> mapping_models();
std::span<const Model> sequence_models();
std::span<const Model> set_models();
std::span<const Model> total_models();

}  // namespace dy2st::bytecode
