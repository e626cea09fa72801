// Guesses at symbolic sizes, for choices that change only how fast a kernel is.
//
// One kernel serves every value of a symbol, and the hint is just the first that was seen. So a
// symbol is taken to be large enough to fill a vector and to share among threads, whatever its
// hint.
#pragma once

#include <span>

#include "kernels/fusion/affine.h"

namespace dy2st::kernels::fusion {

// Work on this many elements is worth sharing among threads, which takes this many rows.
constexpr double kThreadedElements = 1 << 16;
constexpr double kEnoughRows = 16;

// A number of elements. The typical amounts of parts add up to that of their whole.
struct Amount {
  Amount() = default;
  Amount(Size size);
  Amount(AxisSet axes, std::span<const Size> extents);

  Amount& operator*=(const Amount& other);
  Amount& operator+=(const Amount& other);

  double typical = 0, hinted = 0, most = 0;
};

// Whether these rows are too few for the threads that this many elements could keep busy.
bool starves_threads(const Amount& rows, const Amount& elements);

// The absolute value of an extent or a stride. A symbolic one never counts as short.
double magnitude(Size size);

}  // namespace dy2st::kernels::fusion
