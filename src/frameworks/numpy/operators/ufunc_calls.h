// Calling a ufunc: its dtypes, broadcasting, the layout of its result, `out` and `where`.
#pragma once

#include <span>

#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/operators/ufunc_loops.h"

namespace dy2st::frameworks::numpy {

// Whether this is NumPy 2.`minor` or later.
bool is_at_least(const Library& library, int minor);

// An array that is yet to be made.
inline ArrayLike laid_out(Value value, Shape strides) {
  return {value, {shape_of(value), std::move(strides)}};
}
ArrayLike in_c_order(Value value);
ArrayLike python_float(graph::Graph& graph, double number);
// As np.asarray, after which a Python number has a say in the dtype.
inline ArrayLike strong(ArrayLike x) {
  x.is_weak = false;
  return x;
}

// The shape that they broadcast to, and the strides that NumPy's iterator gives a result.
Layout common_layout(std::span<const ArrayLike> operands);
// The same for a ufunc whose loop takes that dtype.
Layout ufunc_layout(std::span<const ArrayLike> inputs, DType dtype);

struct UfuncOptions {
  Wishes wishes;
  std::optional<Value> mask;  // Where it is false, the result is anything and nothing is reported.
  Path path = Path::Ufunc;
};
ArrayLike compute(Recording& recording, std::string_view ufunc, std::span<const ArrayLike> inputs,
                  const UfuncOptions& options = {});
inline ArrayLike compute(Recording& recording, std::string_view ufunc,
                         std::initializer_list<ArrayLike> inputs,
                         const UfuncOptions& options = {}) {
  return compute(recording, ufunc, std::span(inputs), options);
}

// The array called `out`, which may come in a tuple. Null if there is none.
const Tensor* out_of(const Args& args);
inline std::optional<DType> dtype_of(const Tensor* out) {
  return out != nullptr ? std::optional(out->dtype) : std::nullopt;
}
// The Bool array called `where`. Nothing if that is True.
std::optional<ArrayLike> mask_of(const Args& args);

// Writes a result to `out`, which must have its shape, or else makes an array or a scalar of it.
Operand deliver(const Args& args, const ArrayLike& result, const Tensor* out = nullptr);

// For a function that gives a view of all of an array that it has made.
Operand deliver_as_view(const Args& args, const ArrayLike& result);

// The ufunc whose method is called, which takes two operands. Refuses one that has no loop here.
const Ufunc& receiver(const Args& args);

// The whole of a call, with whichever of `where`, `dtype`, `casting` and `order` the row has.
Operand call_ufunc(const Args& args, std::string_view ufunc, std::span<const ArrayLike> inputs,
                   const Tensor* out);

}  // namespace dy2st::frameworks::numpy
