// The shapes that factorizations and Fourier transforms give, in either library.
#pragma once

#include "frameworks/demands.h"

namespace dy2st::frameworks::formulas {

// A stack of matrices.
struct Matrices {
  explicit Matrices(const Shape& shape) {
    require(shape.size() >= 2, "the operand is not a matrix");
    cover(!is_empty(shape), "the operand is empty");
    batch.assign(shape.begin(), shape.end() - 2);
    rows = shape[shape.size() - 2];
    columns = shape.back();
  }

  // With these sizes for each matrix.
  Shape each(const Shape& sizes) const {
    Shape shape = batch;
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return shape;
  }
  Size least() const { return min(rows, columns); }

  Shape batch;
  Size rows, columns;
};

enum class Transform { Complex, FromReal, ToReal };

// `lengths` are those of the signal along the axes, or none for the usual ones.
inline Shape transformed_shape(Transform transform, Shape shape, const Axes& axes,
                               const Shape& lengths) {
  cover(!axes.empty() && !is_empty(shape) && (lengths.empty() || lengths.size() == axes.size()),
        "the operand is empty, or the lengths do not go with the axes");
  Size& last = shape[axes.back()];
  if (transform == Transform::ToReal) last = 2 * (last - 1);
  for (size_t i = 0; i < lengths.size(); ++i) shape[axes[i]] = lengths[i];
  cover(!is_empty(shape), "a length is not positive");
  if (transform == Transform::FromReal) last = last / 2 + 1;
  return shape;
}

// For Float32, Float64 and their complex dtypes.
inline DType transformed_dtype(Transform transform, DType dtype) {
  if (transform == Transform::ToReal) return widened(dtype);
  return widened(dtype) == DType::Float32 ? DType::Complex64 : DType::Complex128;
}

}  // namespace dy2st::frameworks::formulas
