// Factorizations and Fourier transforms, which are library calls.
#include <utility>

#include "frameworks/formulas/spectra.h"
#include "frameworks/torch/calls.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using formulas::Matrices;
using formulas::Transform;
using Results = std::vector<Expected>;

DType inexact_dtype(const Tensor& tensor) {
  cover((is_float(tensor.dtype) || is_complex(tensor.dtype)) && !is_narrow(tensor.dtype),
        "the dtype is not covered");
  return tensor.dtype;
}

struct Factored : Matrices {
  explicit Factored(const Args& args)
      : Matrices(args.tensor("A").shape()), args(args), dtype(inexact_dtype(args.tensor("A"))) {}

  // LAPACK leaves each matrix column by column.
  Expected by_columns(const Shape& shape) const {
    Axes order = axis_range(0, shape.size());
    if (order.size() > 1) std::swap(order.end()[-1], order.end()[-2]);
    return expected(args, dtype, shape, nested_strides(shape, order, 1));
  }
  Expected matrix(Size height, Size width) const { return by_columns(each({height, width})); }
  Expected like(const Shape& sizes) const { return expected(args, dtype, each(sizes)); }
  Expected real(const Shape& sizes) const { return expected(args, widened(dtype), each(sizes)); }

  const Args& args;
  DType dtype;
};

Recorder factorization(Results (*rule)(const Factored& a), const char* tuple_type = nullptr) {
  return [=](const Args& args) {
    return call_for_tensors(args, as_given(args, rule(Factored(args))), tuple_type);
  };
}

Results square(const Factored& a) { return {a.matrix(a.rows, a.rows)}; }

Results singular_factors(const Factored& a) {
  const bool is_full = a.args.flag("full_matrices");
  return {a.matrix(a.rows, is_full ? a.rows : a.least()), a.real({a.least()}),
          a.matrix(is_full ? a.columns : a.least(), a.columns)};
}

Results orthogonal_factors(const Factored& a) {
  const std::string_view mode = a.args.text("mode");
  cover(mode == "reduced" || mode == "complete", "the mode is not covered");
  const Size inner = mode == "complete" ? a.rows : a.least();
  return {a.matrix(a.rows, inner), a.matrix(inner, a.columns)};
}

// For a matrix on the right side.
Results solution(const Factored& given) {
  Factored a = given;
  const Matrices b(a.args.tensor("B").shape());
  a.batch = broadcast(a.batch, b.batch);
  return {a.matrix(b.rows, b.columns)};
}

Results solution_or_vector(const Factored& a) {
  const Shape& shape = a.args.tensor("B").shape();
  const bool is_vector =
      shape.size() == 1 || (shape.size() == a.batch.size() + 1 && shape == a.each({a.rows}));
  return is_vector ? Results{a.by_columns(a.each({a.rows}))} : solution(a);
}

// Along other axes, or from other layouts, the result's strides depend on the FFT library.
Recorder fourier(Transform transform, size_t usual_count) {
  return [=](const Args& args) {
    const Tensor& input = args.input();
    cover(is_complex(input.dtype) || !as_given(args, {}).name.starts_with("fft_ifft"),
          "the result is a lazy conjugate");
    const Shape lengths = args.has("n") ? args.ints("n") : args.has("s") ? args.ints("s") : Shape();
    const size_t count = usual_count != 0  ? usual_count
                         : lengths.empty() ? input.rank()
                                           : lengths.size();
    require(count <= input.rank(), "the input has too few dimensions");
    const Axes axes = args.has("dim") ? wrap_axes(args.ints("dim"), input.rank())
                                      : axis_range(input.rank() - count, input.rank());
    cover(
        axes == axis_range(input.rank() - axes.size(), input.rank()) && is_contiguous(input.layout),
        "the dimensions are not the last of a contiguous tensor");
    return call_for_tensors(
        args,
        as_given(args, {expected(args, transformed_dtype(transform, inexact_dtype(input)),
                                 transformed_shape(transform, input.shape(), axes, lengths))}));
  };
}

}  // namespace

Rows factorization_rows() {
  const std::string one = "Tensor input, int n=None, int dim=-1, str norm=None";
  const std::string many = "Tensor input, Dims s=None, Dims dim=None, str norm=None";
  return {
      {"_linalg.linalg_solve", "Tensor A, Tensor B", factorization(solution_or_vector)},
      {"_linalg.linalg_solve_triangular",
       "Tensor A, /, Tensor B, *, bool upper, bool unitriangular=False", factorization(solution)},
      {"cholesky_solve", "Tensor B, Tensor A, /, bool upper=False", factorization(solution)},
      {"_linalg.linalg_inv inverse", "Tensor A", factorization(square)},
      {"_linalg.linalg_cholesky cholesky_inverse", "Tensor A, /, *, bool upper=False",
       factorization(square)},
      {"_linalg.linalg_det det logdet", "Tensor A",
       factorization([](const Factored& a) { return Results{a.like({})}; })},
      {"_linalg.linalg_slogdet", "Tensor A",
       factorization([](const Factored& a) { return Results{a.like({}), a.real({})}; },
                     "linalg_slogdet")},
      {"_linalg.linalg_eigvalsh", "Tensor A, /, str UPLO='L'",
       factorization([](const Factored& a) { return Results{a.real({a.rows})}; })},
      {"_linalg.linalg_eigh", "Tensor A, /, str UPLO='L'",
       factorization(
           [](const Factored& a) { return Results{a.real({a.rows}), a.matrix(a.rows, a.rows)}; },
           "linalg_eigh")},
      {"_linalg.linalg_svd", "Tensor A, bool full_matrices=True",
       factorization(singular_factors, "linalg_svd")},
      {"_linalg.linalg_svdvals", "Tensor A",
       factorization([](const Factored& a) { return Results{a.real({a.least()})}; })},
      {"_linalg.linalg_qr", "Tensor A, str mode='reduced'",
       factorization(orthogonal_factors, "linalg_qr")},
      {"_linalg.linalg_pinv", "Tensor A, /",
       factorization([](const Factored& a) { return Results{a.like({a.columns, a.rows})}; })},

      {"_fft.fft_fft _fft.fft_ifft", one, fourier(Transform::Complex, 1)},
      {"_fft.fft_rfft", one, fourier(Transform::FromReal, 1)},
      {"_fft.fft_irfft", one, fourier(Transform::ToReal, 1)},
      {"_fft.fft_fft2 _fft.fft_ifft2", many, fourier(Transform::Complex, 2)},
      {"_fft.fft_rfft2", many, fourier(Transform::FromReal, 2)},
      {"_fft.fft_irfft2", many, fourier(Transform::ToReal, 2)},
      {"_fft.fft_fftn _fft.fft_ifftn", many, fourier(Transform::Complex, 0)},
      {"_fft.fft_rfftn", many, fourier(Transform::FromReal, 0)},
      {"_fft.fft_irfftn", many, fourier(Transform::ToReal, 0)},
  };
}

}  // namespace dy2st::frameworks::torch
