// Scatter. Each element of the result has one worker, which takes its writes in order, so the bits
// do not depend on the threads.
#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <type_traits>

#include "kernels/cpu/products/makers.h"
#include "kernels/cpu/products/shares.h"

namespace dy2st::kernels::cpu {
namespace {

using graph::Combine;
using graph::DType;

constexpr int64_t kSharedColumns = 64;  // Workers share a row in pieces of this many.

enum class Half : uint16_t {};
enum class Brain : uint16_t {};

template <class Element>
[[gnu::target("avx2,f16c")]] inline auto widen(Element x) {
  if constexpr (std::is_same_v<Element, Half>) {
    return _cvtsh_ss(static_cast<uint16_t>(x));
  } else if constexpr (std::is_same_v<Element, Brain>) {
    return std::bit_cast<float>(static_cast<uint32_t>(x) << 16);
  } else {
    return x;
  }
}

template <class Element, class Wide>
[[gnu::target("avx2,f16c")]] inline Element narrow(Wide x) {
  if constexpr (std::is_same_v<Element, Half>) {
    return static_cast<Half>(_cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (std::is_same_v<Element, Brain>) {
    // The low half of a NaN is zero here, so rounding never carries it into an infinity.
    const auto bits = std::bit_cast<uint32_t>(x);
    return static_cast<Brain>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  } else {
    return static_cast<Element>(x);
  }
}

template <Combine kCombine, class Element>
[[gnu::target("avx2,f16c")]] inline Element combined(Element held, Element given) {
  const auto x = widen(held), y = widen(given);
  using Wide = std::conditional_t<std::is_integral_v<Element>, uint64_t, decltype(x)>;  // It wraps.
  if constexpr (kCombine == Combine::Add) {
    return narrow<Element>(static_cast<Wide>(x) + static_cast<Wide>(y));
  } else if constexpr (kCombine == Combine::Mul) {
    return narrow<Element>(static_cast<Wide>(x) * static_cast<Wide>(y));
  } else if constexpr (kCombine == Combine::Replace) {
    return given;
  } else {
    const bool is_nan = x != x;  // NOLINT(misc-redundant-expression): this form vectorizes.
    return ((kCombine == Combine::Min ? x < y : x > y) | is_nan) ? held : given;
  }
}

struct Sizes {
  int64_t writes, rows, columns;
  int64_t index_stride, row_stride, column_stride;  // The last two are the source's.
};

using Writer = void (*)(Sizes, const int64_t* indices, const void* source, void* base, Range);

template <Combine kCombine, class Element>
[[gnu::target("avx2,f16c")]] void write_columns(Sizes sizes, const int64_t* indices,
                                                const void* source, void* base, Range mine) {
  const auto [writes, rows, columns, index_stride, row_stride, column_stride] = sizes;
  const auto* from = static_cast<const Element*>(source);
  if (columns == 1) {
    for (int64_t i = 0; i < writes; ++i, indices += index_stride, from += row_stride) {
      const int64_t row = *indices;
      if (static_cast<uint64_t>(row) >= static_cast<uint64_t>(rows)) continue;
      Element& held = static_cast<Element*>(base)[row];
      held = combined<kCombine>(held, *from);
    }
    return;
  }
  const int64_t begin = mine.begin, end = mine.end;
  for (int64_t i = 0; i < writes; ++i, indices += index_stride, from += row_stride) {
    if (*indices < 0 || *indices >= rows) continue;
    Element* const to = static_cast<Element*>(base) + *indices * columns;
    if (column_stride == 1) {
#pragma omp simd
      for (int64_t c = begin; c < end; ++c) to[c] = combined<kCombine>(to[c], from[c]);
    } else {
      for (int64_t c = begin; c < end; ++c) {
        to[c] = combined<kCombine>(to[c], from[c * column_stride]);
      }
    }
  }
}

template <class Element>
Writer writer_for(Combine combine) {
  switch (combine) {
    case Combine::Add: return write_columns<Combine::Add, Element>;
    case Combine::Mul: return write_columns<Combine::Mul, Element>;
    case Combine::Min: return write_columns<Combine::Min, Element>;
    case Combine::Max: return write_columns<Combine::Max, Element>;
    default: return write_columns<Combine::Replace, Element>;
  }
}

Writer writer_for(DType dtype, Combine combine) {
  switch (dtype) {
    case DType::Bool: return writer_for<uint8_t>(combine == Combine::Add ? Combine::Max : combine);
    case DType::Int8: return writer_for<int8_t>(combine);
    case DType::Int16: return writer_for<int16_t>(combine);
    case DType::Int32: return writer_for<int32_t>(combine);
    case DType::Int64: return writer_for<int64_t>(combine);
    case DType::UInt8: return writer_for<uint8_t>(combine);
    case DType::UInt16: return writer_for<uint16_t>(combine);
    case DType::UInt32: return writer_for<uint32_t>(combine);
    case DType::UInt64: return writer_for<uint64_t>(combine);
    case DType::Float16: return writer_for<Half>(combine);
    case DType::BFloat16: return writer_for<Brain>(combine);
    case DType::Float32: return writer_for<float>(combine);
    case DType::Float64: return writer_for<double>(combine);
    default: throw graph::InternalError("a complex Scatter is live");
  }
}

class Scatter final : public Product {
 public:
  Scatter(Sizes sizes, Writer writer) : sizes_(sizes), writer_(writer) {}

  void run(const void* const* operands, void* result, const Epilogue& /*unused*/,
           const Worker& worker) const override {
    const Range pieces = share((sizes_.columns + kSharedColumns - 1) / kSharedColumns, worker);
    const Range mine{pieces.begin * kSharedColumns,
                     std::min(pieces.end * kSharedColumns, sizes_.columns)};
    if (mine.begin >= mine.end) return;
    writer_(sizes_, static_cast<const int64_t*>(operands[0]), operands[1], result, mine);
  }

  size_t shared_bytes() const override { return 0; }
  size_t own_bytes() const override { return 0; }

 private:
  Sizes sizes_;
  Writer writer_;
};

}  // namespace

std::unique_ptr<Product> make_scatter(DType dtype, const Layout& indices, const Layout& source,
                                      int64_t rows, Combine combine) {
  const Sizes sizes{indices.shape[0], rows, source.shape[1], indices.strides[0], source.strides[0],
                    source.strides[1]};
  return std::make_unique<Scatter>(sizes, writer_for(dtype, combine));
}

}  // namespace dy2st::kernels::cpu
