// The calling thread's record of overflow, division by zero and invalid operations.
#pragma once

#include <xmmintrin.h>

#include "kernels/plan.h"

namespace dy2st::kernels::cpu::float_flags {

constexpr unsigned kWatched = _MM_EXCEPT_INVALID | _MM_EXCEPT_DIV_ZERO | _MM_EXCEPT_OVERFLOW;

inline bool are_raised() { return (_mm_getcsr() & kWatched) != 0; }
inline void raise() { _mm_setcsr(_mm_getcsr() | _MM_EXCEPT_INVALID); }

// Writing the register is far slower than reading it.
inline void clear() {
  if (are_raised()) _mm_setcsr(_mm_getcsr() & ~kWatched);
}

// Whether they are raised. If so, the run's caller is told.
inline bool report(const Run& run) {
  if (!are_raised()) return false;
  if (run.has_raised_flags != nullptr) *run.has_raised_flags = true;
  return true;
}

}  // namespace dy2st::kernels::cpu::float_flags
