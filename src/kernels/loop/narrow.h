// The narrow dtypes, which registers hold widened: their casts, and their form in memory.
#pragma once

#include "kernels/loop/builder.h"

namespace dy2st::kernels::loop {

Value cast_narrow(Value x, DType dtype);  // From or to one, by way of its widened dtype.

// What may be stored in place of x, since a store wraps or rounds by itself.
Value before_narrowing(Value x);

// A back end moves Float16 and the integers of 1 or 2 bytes. The others are moved as this.
constexpr DType moved_as(DType dtype) {
  switch (dtype) {
    case DType::UInt32: return DType::Int32;
    case DType::UInt64: return DType::Int64;
    case DType::BFloat16: return DType::UInt16;
    default: return dtype;
  }
}

// Both are only for those others.
Value to_moved(Value x);
Value from_moved(Value moved, DType dtype);

}  // namespace dy2st::kernels::loop
