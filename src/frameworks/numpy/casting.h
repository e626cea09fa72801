// NumPy's choice of dtypes for an operation, and its conversion of Python's numbers.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "frameworks/numpy/args.h"

namespace dy2st::frameworks::numpy {

constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }

// Both ends are included. That of UInt64 stops where Int64's does.
struct IntegerRange {
  int64_t least, most;
};
IntegerRange range_of(DType integer);

bool can_cast(const Library& library, DType from, DType to, std::string_view casting);

// As np.result_type, in which Python's numbers are weak.
DType result_type(const Library& library, std::span<const ArrayLike> operands);

// What a caller asks of a ufunc's dtypes.
struct Wishes {
  std::optional<DType> dtype, out;
  std::string_view casting = "same_kind";
};
// The dtypes of the loop that NumPy picks: the inputs', then the outputs'.
std::vector<DType> loop_dtypes(const Library& library, std::string_view ufunc,
                               std::span<const ArrayLike> inputs, const Wishes& wishes);
// The dtype in which the ufunc reduces or accumulates.
DType reduction_dtype(const Library& library, std::string_view ufunc, DType input,
                      const Wishes& wishes);

// Whether it is a Python int that is sure to be in the range of an integer dtype.
bool surely_fits(const ArrayLike& x, DType dtype);
// As a ufunc takes an operand: a Python int that is out of range is an error.
Value weak_cast(Recording& recording, const ArrayLike& x, DType dtype);

}  // namespace dy2st::frameworks::numpy
