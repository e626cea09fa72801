#include "frameworks/reinterpret.h"

#include <utility>

#include "graph/complex.h"

namespace dy2st::frameworks {
namespace {

struct Plane {
  Layout layout;
  bool is_imaginary;
};

// What part_layout was given, if the layout surely keeps to one part.
std::optional<Plane> plane_of(Layout layout) {
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    Size& stride = layout.strides[axis];
    if (!surely(stride % 2 == 0) && !surely(layout.shape[axis] == 1)) return std::nullopt;
    stride = stride / 2;
  }
  const bool is_imaginary = surely(layout.offset % 2 == 1);
  if (!is_imaginary && !surely(layout.offset % 2 == 0)) return std::nullopt;
  layout.offset = layout.offset / 2;
  return Plane{std::move(layout), is_imaginary};
}

}  // namespace

Layout part_layout(const Layout& layout, bool is_imaginary) {
  Layout part{layout.shape, layout.strides, layout.offset * 2 + (is_imaginary ? 1 : 0)};
  for (Size& stride : part.strides) stride *= 2;
  return part;
}

Layout pairs_layout(const Layout& layout) {
  return with_axis(part_layout(layout, false), layout.shape.size(), 2, 1);
}

std::optional<Layout> complex_layout(const Layout& pairs) {
  if (pairs.shape.empty() || pairs.shape.back() != 2 || pairs.strides.back() != 1) return {};
  const std::optional<Plane> plane = plane_of(selected(pairs, pairs.shape.size() - 1, 0));
  return plane && !plane->is_imaginary ? std::optional(plane->layout) : std::nullopt;
}

Value read_as(DType dtype, Value base, const Layout& layout) {
  if (dtype == base.dtype()) return read_strided(base, layout);
  if (is_complex(dtype)) return from_pairs(read_as(widened(dtype), base, pairs_layout(layout)));
  if (!is_complex(base.dtype())) return bitcast(read_strided(base, layout), dtype);
  const std::optional<Plane> plane = plane_of(layout);
  if (!plane) return read_as(dtype, as_pairs(base), layout);
  return read_as(dtype, plane->is_imaginary ? imaginary_part(base) : real_part(base),
                 plane->layout);
}

Value write_as(Value base, const Layout& layout, Value part) {
  if (part.dtype() == base.dtype()) return write_strided(base, layout, part);
  if (is_complex(part.dtype())) return write_as(base, pairs_layout(layout), as_pairs(part));
  if (!is_complex(base.dtype())) return write_strided(base, layout, bitcast(part, base.dtype()));
  const std::optional<Plane> plane = plane_of(layout);
  if (!plane) return from_pairs(write_as(as_pairs(base), layout, part));
  Value real = real_part(base), imaginary = imaginary_part(base);
  Value& written = plane->is_imaginary ? imaginary : real;
  written = write_as(written, plane->layout, part);
  return make_complex(real, imaginary);
}

}  // namespace dy2st::frameworks
