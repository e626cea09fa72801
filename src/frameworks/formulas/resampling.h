// Reading between the elements of an image: resizing, and sampling at given points.
#pragma once

#include <optional>

#include "frameworks/layout.h"

namespace dy2st::frameworks::formulas {

enum class Filter { Nearest, Linear, Cubic };

struct Resizing {
  size_t axis;
  Size size;
  // From one new element to the next, in old ones. Otherwise the sizes give it.
  std::optional<double> step;
  bool aligns_corners = false;  // The centres of the end elements stay in place, not their edges.
};

// Takes the element under the start of each new one, or under its centre. `precision` is the dtype
// in which that is found.
Value resize_nearest(Value x, const Resizing& resizing, bool goes_by_centre, DType precision);
// These two take floats, and a filter that is not Nearest. The second widens it when shrinking,
// and pins both sizes.
Value resize(Value x, const Resizing& resizing, Filter filter);
Value resize_smoothly(Value x, const Resizing& resizing, Filter filter);

// What lies beyond the edges.
enum class Surround { Zeros, Border, Reflection };

struct Sampling {
  Filter filter;
  Surround surround;
  bool aligns_corners;
};

// x is [N, C, spatial...]. The grid is [N, points..., coordinates], which are finite, go from -1 to
// 1 across x, and name its last axis first.
Value sample_grid(Value x, Value grid, const Sampling& sampling);
// The grid that matrices [N, D, D + 1] make of one with these sizes that lies evenly over an image.
Value affine_grid(Value matrices, const Shape& sizes, bool aligns_corners);

}  // namespace dy2st::frameworks::formulas
