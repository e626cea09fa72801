// Factorizations and Fourier transforms, which are library calls.
#include "frameworks/formulas/spectra.h"
#include "frameworks/numpy/calls.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using formulas::Transform;

// The dtype in which NumPy answers for an operand.
DType inexact_dtype(const Tensor& a) {
  cover(a.dtype != DType::Float16, "the operand is float16");
  return is_float(a.dtype) || is_complex(a.dtype) ? a.dtype : DType::Float64;
}

struct Matrices : formulas::Matrices {
  explicit Matrices(const Args& args)
      : formulas::Matrices(args.tensor("a").shape()),
        recording(args.recording),
        dtype(inexact_dtype(args.tensor("a"))) {}

  Expected like(const Shape& sizes) const { return expected(recording, dtype, each(sizes)); }
  Expected real(const Shape& sizes) const {
    return expected(recording, widened(dtype), each(sizes));
  }

  const Recording& recording;
  DType dtype;
};

using Rule = std::vector<Expected> (*)(const Matrices& a, const Args& args);

// Several results come as that named tuple.
Recorder factorization(Rule rule, const char* tuple_type = nullptr) {
  return [=](const Args& args) {
    Operand result = call_as_given(args, rule(Matrices(args), args));
    if (result.kind == Kind::Tuple)
      result.object = args.recording.library.module.attr("linalg").attr("_linalg").attr(tuple_type);
    return result;
  };
}

std::vector<Expected> square(const Matrices& a, const Args& /*args*/) {
  return {a.like({a.rows, a.rows})};
}

std::vector<Expected> singular_values(const Matrices& a, const Args& args) {
  const Expected values = a.real({a.least()});
  if (!args.flag("compute_uv")) return {values};
  const bool is_full = args.flag("full_matrices");
  return {a.like({a.rows, is_full ? a.rows : a.least()}), values,
          a.like({is_full ? a.columns : a.least(), a.columns})};
}

std::vector<Expected> orthogonal_factors(const Matrices& a, const Args& args) {
  const std::string_view mode = args.text("mode");
  cover(mode == "reduced" || mode == "complete", "the mode is not covered");
  const Size inner = mode == "complete" ? a.rows : a.least();
  return {a.like({a.rows, inner}), a.like({inner, a.columns})};
}

Operand record_solve(const Args& args) {
  Matrices a(args);
  const Tensor& b = args.tensor("b");
  require(b.rank() > 0, "the right side is a scalar");
  a.dtype = args.recording.library.promoted(a.dtype, inexact_dtype(b));
  if (b.rank() == 1) return call_as_given(args, {a.like({a.rows})});
  a.batch = broadcast(a.batch, std::span(b.shape()).first(b.rank() - 2));
  return call_as_given(args, {a.like({a.rows, b.shape().back()})});
}

// The result of each step is made like its operand, and so keeps the order of the axes.
Recorder fourier(Transform transform) {
  return [=](const Args& args) {
    const Tensor& a = args.tensor("a");
    Axes axes = axis_range(0, a.rank());
    if (args.has("axes") || args.has("axis")) {
      axes.clear();
      for (const Size axis : args.ints(args.has("axes") ? "axes" : "axis"))
        axes.push_back(wrap_axis(axis.pin(), a.rank()));
    } else if (args.name.ends_with('2')) {
      cover(a.rank() >= 2, "the operand is a vector");
      axes = axis_range(a.rank() - 2, a.rank());
    }
    const Shape lengths = args.has("n") ? args.ints("n") : args.has("s") ? args.ints("s") : Shape();
    cover(!args.has("s") || args.has("axes") || args.name.ends_with('2'),
          "NumPy warns of lengths without axes");
    const Shape shape = transformed_shape(transform, a.shape(), axes, lengths);
    cover(is_dense(a.layout) || a.rank() == 1 || memory_order(a.layout) == axis_range(0, a.rank()),
          "the operand has gaps and is not in C order");
    return call_as_given(
        args, {{&args.recording.library.arrays, transformed_dtype(transform, inexact_dtype(a)),
                shape, nested_strides(shape, memory_order(a.layout), 1)}});
  };
}

}  // namespace

Rows factorization_rows() {
  using Results = std::vector<Expected>;
  const std::string one = "Tensor a, int n=None, int axis=-1, str norm=None";
  const std::string many = "Tensor a, Dims s=None, Dims axes=None, str norm=None";
  return {
      {"linalg.solve", "Tensor a, Tensor b", record_solve},
      {"linalg.inv", "Tensor a", factorization(square)},
      {"linalg.cholesky", "Tensor a, /, *, bool upper=False", factorization(square)},
      {"linalg.pinv", "Tensor a, Scalar rcond=None",
       factorization(
           [](const Matrices& a, const Args&) { return Results{a.like({a.columns, a.rows})}; })},
      {"linalg.det", "Tensor a",
       factorization([](const Matrices& a, const Args&) { return Results{a.like({})}; })},
      {"linalg.slogdet", "Tensor a",
       factorization([](const Matrices& a, const Args&) { return Results{a.like({}), a.real({})}; },
                     "SlogdetResult")},
      {"linalg.eigvalsh", "Tensor a, str UPLO='L'",
       factorization([](const Matrices& a, const Args&) { return Results{a.real({a.rows})}; })},
      {"linalg.eigh", "Tensor a, str UPLO='L'",
       factorization(
           [](const Matrices& a, const Args&) {
             return Results{a.real({a.rows}), a.like({a.rows, a.rows})};
           },
           "EighResult")},
      {"linalg.svd", "Tensor a, bool full_matrices=True, bool compute_uv=True",
       factorization(singular_values, "SVDResult")},
      {"linalg.svdvals", "Tensor a, /", factorization(singular_values)},
      {"linalg.qr", "Tensor a, str mode='reduced'", factorization(orthogonal_factors, "QRResult")},

      {"fft.fft fft.ifft", one, fourier(Transform::Complex)},
      {"fft.rfft fft.ihfft", one, fourier(Transform::FromReal)},
      {"fft.irfft fft.hfft", one, fourier(Transform::ToReal)},
      {"fft.fft2 fft.ifft2 fft.fftn fft.ifftn", many, fourier(Transform::Complex)},
      {"fft.rfft2 fft.rfftn", many, fourier(Transform::FromReal)},
      {"fft.irfft2 fft.irfftn", many, fourier(Transform::ToReal)},
  };
}

}  // namespace dy2st::frameworks::numpy
