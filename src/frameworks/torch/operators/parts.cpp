// Between complex tensors and their parts.
#include <memory>

#include "frameworks/formulas/complex.h"
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/float_parts.h"
#include "frameworks/reinterpret.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

class EvenOffsetProbe final : public guards::Probe {
 public:
  EvenOffsetProbe(const Native& native, bool is_even) : native_(native), is_even_(is_even) {}

  bool check(PyObject* tensor, void*& /*found*/, int64_t* /*readings*/) const override {
    return (native_.storage_offset(tensor) % 2 == 0) == is_even_;
  }
  std::string describe() const override {
    return is_even_ ? "a tensor at an even offset" : "a tensor at an odd offset";
  }

 private:
  const Native& native_;
  bool is_even_;
};

// Our offsets count from an imported tensor's first element, and eager's from its storage's.
void require_even_start(Recording& recording, const Tensor& tensor) {
  Objects& objects = recording.objects;
  const Tensor& owner = objects.tensor(objects.owner_of(tensor.storage));
  if (is_complex(owner.dtype)) return;
  const Tensor& parent = tensor.origin == Origin::View ? objects.tensor(tensor.parent) : tensor;
  cover(surely(parent.layout.offset % 2 == 0) && owner.origin != Origin::Merged,
        "the base may lie at an odd offset");
  if (owner.origin != Origin::Imported || owner.maker != &recording.library) return;
  const guards::Source source = objects.source_of(owner.id);
  const Native& native = recording.library.native;
  const bool is_even = native.storage_offset(recording.guards.hold(source)) % 2 == 0;
  recording.guards.probe(source, std::make_unique<EvenOffsetProbe>(native, is_even));
  cover(is_even, "the base lies at an odd offset");
}

Operand view_as(const Args& args, DType dtype, Layout layout, bool is_conjugate = false) {
  const Tensor& input = args.input();
  return tensor_operand(
      args.recording.retyped(input, {input.storage, dtype, std::move(layout)}, is_conjugate));
}

Operand record_real(const Args& args) {
  const Tensor& z = args.input();
  if (!is_complex(z.dtype)) return args["input"];
  return view_as(args, widened(z.dtype), part_layout(z.layout, false));
}

const Tensor& resolved_complex(const Args& args) {
  require(is_complex(args.input().dtype), "the input is not complex");
  cover(!args.input().traits.is_conjugate, "the input is a lazy conjugate");
  return args.input();
}

Operand record_imag(const Args& args) {
  const Tensor& z = resolved_complex(args);
  return view_as(args, widened(z.dtype), part_layout(z.layout, true));
}

Operand record_view_as_real(const Args& args) {
  const Tensor& z = resolved_complex(args);
  return view_as(args, widened(z.dtype), pairs_layout(z.layout));
}

Operand record_view_as_complex(const Args& args) {
  const Tensor& pairs = args.input();
  const std::optional<Layout> layout = complex_layout(pairs.layout);
  cover(is_float(pairs.dtype) && layout.has_value(), "the last axis holds no pairs of floats");
  // Eager's versions differ on an odd stride along an axis of size 1.
  cover(surely_equal(pairs_layout(*layout).strides, pairs.layout.strides), "a stride is odd");
  require_even_start(args.recording, pairs);
  return view_as(args, promoted(pairs.dtype, DType::Complex64), *layout);
}

Operand conjugated(const Args& args, Layout layout) {
  const Tensor& z = args.input();
  if (!is_complex(z.dtype)) return args.view(std::move(layout));
  return view_as(args, z.dtype, std::move(layout), !z.traits.is_conjugate);
}

Operand record_conj(const Args& args) {
  return is_complex(args.input().dtype) ? conjugated(args, args.input().layout) : args["input"];
}

template <bool is_matrix_only>
Operand record_adjoint(const Args& args) {
  const size_t rank = args.input().rank();
  cover(is_matrix_only ? rank == 2 : rank >= 2, "the input is not a matrix");
  Axes order = axis_range(0, rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return conjugated(args, permuted(args.input().layout, order));
}

Operand conjugated_copy(const Args& args) {
  return args.elementwise_result(formulas::conjugate(args.value("input")),
                                 preserved_strides(args.input().layout));
}

Operand record_resolve_conj(const Args& args) {
  return args.input().traits.is_conjugate ? conjugated_copy(args) : args["input"];
}

Operand record_conj_physical(const Args& args) {
  return is_complex(args.input().dtype) ? conjugated_copy(args) : args["input"];
}

Operand record_isreal(const Args& args) {
  const Tensor& z = args.input();
  const Layout part = part_layout(z.layout, true);
  return args.result(formulas::equal(imaginary_part(args.value("input")), 0),
                     is_complex(z.dtype) ? elementwise_strides(z.shape(), {&part, 1})
                                         : preserved_strides(z.layout));
}

Operand record_real_angle(const Args& args) {
  const Value x = args.floats("input");
  // Versions of torch differ on whether that of -0 is pi.
  check(~(formulas::equal(x, 0) & formulas::sign_bit(x)));
  return args.elementwise_result(formulas::flat(formulas::angle(x)),
                                 elementwise_strides(shape_of(x), {&args.input().layout, 1}));
}

Recorder from_two_reals(Args::Name first, Args::Name second, Value (*formula)(Value, Value)) {
  return [=](const Args& args) {
    const Value x = args.floats(first), y = args.value_of(second, x.dtype());
    const Layout layouts[] = {args.tensor(first).layout, args.tensor(second).layout};
    const Shape shape = broadcast(x.shape(), y.shape());
    return args.result(formula(x, y), elementwise_strides(shape, layouts));
  };
}

}  // namespace

Rows part_rows() {
  const std::string bare = "Tensor input";
  return {
      {"real", bare, record_real},
      {"imag", bare, record_imag},
      {"torch.view_as_real", bare, record_view_as_real},
      {"torch.view_as_complex", bare, record_view_as_complex},
      {"conj", bare, record_conj},
      {".H", bare, record_adjoint<true>},
      {".mH adjoint", bare, record_adjoint<false>},
      {"resolve_conj", bare, record_resolve_conj},
      {"resolve_neg", bare, [](const Args& a) { return tensor_operand(a.input()); }},
      {"conj_physical", bare, record_conj_physical},
      {"isreal", bare, record_isreal},
      {"angle", bare, record_real_angle},
      {"torch.complex", "Tensor real, Tensor imag",
       from_two_reals("real", "imag", graph::make_complex)},
      {"torch.polar", "Tensor abs, Tensor angle", from_two_reals("abs", "angle", formulas::polar)},
  };
}

}  // namespace dy2st::frameworks::torch
