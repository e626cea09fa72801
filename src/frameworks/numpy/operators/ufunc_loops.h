// What each ufunc computes, once its operands have the dtypes of its loop.
#pragma once

#include <span>
#include <string_view>

#include "frameworks/numpy/recording.h"

namespace dy2st::frameworks::numpy {

// Who computes. NumPy's operators of two scalars have code of their own, which reports integer
// overflow.
enum class Path : uint8_t { Ufunc, ScalarOperator };

// Float16 operands come as Float32, and the result is narrowed afterwards.
struct Elements {
  Recording& recording;
  Value x, y;   // A unary ufunc has the same in both.
  DType dtype;  // That of x in the loop.
  Path path;
};

struct Ufunc {
  using Loop = Value (*)(const Elements&);

  std::string_view name;
  size_t arity;
  Loop real;
  Loop complex = nullptr;  // Null if that is left to NumPy.
};

std::span<const Ufunc> all_ufuncs();
const Ufunc* find_ufunc(std::string_view name);
bool is_comparison(const Ufunc& ufunc);

}  // namespace dy2st::frameworks::numpy
