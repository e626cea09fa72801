// Prints the loop IR as CUDA C++. Each thread runs the function, so it has only scalars.
#pragma once

#include <string>
#include <string_view>

#include "kernels/loop/builder.h"

namespace dy2st::kernels::cuda {

inline constexpr loop::Machine kMachine{};

// One of the words that the function is given.
loop::Value word(loop::Builder& builder, size_t position);

// Calls a function of the prelude, or one that is printed earlier. Its result is taken for a
// `dtype` only where arithmetic uses it.
loop::Value call(loop::Builder& builder, const std::string& name, graph::DType dtype,
                 std::initializer_list<loop::Value> arguments = {});
void call_with_words(loop::Builder& builder, const std::string& name,
                     std::span<const loop::Value> words);

// Returns `code`, which is negative, from every thread of the block. The function goes on from here
// when it is called with that code.
void suspend(loop::Builder& builder, int64_t code);

std::string element_type(graph::DType dtype);  // In memory. It is not one that narrow.h moves.

struct Printed {
  std::string text;
  size_t state_words = 0;  // What it keeps while it is suspended.
};

// As `i64 name(const i64* words, i64* state = nullptr, i64 code = 0)`. Numbers are the only part of
// the function that goes into the text, so no text of the user's can.
Printed print(const loop::Function& function, std::string_view name);

}  // namespace dy2st::kernels::cuda
