// Copies, casts, and arrays and scalars made from other objects.
#include <utility>

#include "frameworks/numpy/casting.h"
#include "frameworks/numpy/operators/subscripts.h"
#include "frameworks/numpy/operators/views.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"
#include "frameworks/reinterpret.h"

namespace dy2st::frameworks::numpy {
namespace {

bool is_array(const Args& args, Args::Name name) {
  return args[name].kind == Kind::Tensor && !args.recording.is_scalar(args.tensor(name));
}

bool lies_in(char order, const Layout& layout) {
  return order == 'C' ? is_c_contiguous(layout) : order != 'F' || is_f_contiguous(layout);
}

// np.array, with `copies` as its argument `copy`.
const Tensor& converted(const Args& args, Args::Name name, std::optional<DType> dtype, char order,
                        std::optional<bool> copies) {
  Recording& recording = args.recording;
  if (!is_array(args, name)) {
    require(copies != false, "a copy is needed");
    const Value value = dtype ? values_as(recording, args[name], *dtype) : args.array(name).value;
    const Shape shape = shape_of(value);
    return recording.allocate(value,
                              order == 'F' ? fortran_strides(shape) : contiguous_strides(shape));
  }
  const Tensor& a = args.tensor(name);
  const bool keeps_dtype = dtype.value_or(a.dtype) == a.dtype;
  if (keeps_dtype && copies != true && lies_in(order, a.layout)) return a;
  require(copies != false, "a copy is needed");
  return recording.allocate(values_as(recording, args[name], dtype.value_or(a.dtype)),
                            ordered_strides(a.layout, order == 'A' && !keeps_dtype ? 'K' : order));
}

std::optional<bool> copy_argument(const Args& args) {
  return args.has("copy") ? std::optional(args.flag("copy")) : std::nullopt;
}

Operand record_array(const Args& args) {
  const char order = args.order("CFAK", 'K');
  const int64_t rank = args.integer("ndmin");
  cover(rank >= 0 && std::cmp_less_equal(rank, kMostAxes), "ndmin is out of range");
  const Tensor& array = converted(args, "object", args.dtype(), order, copy_argument(args));
  return with_rank(args.recording, array, rank, order);
}

Operand record_asarray(const Args& args) {
  return tensor_operand(
      converted(args, "a", args.dtype(), args.order("CFAK", 'K'), copy_argument(args)));
}

template <char order>
Operand record_as_contiguous(const Args& args) {
  const Tensor& array = converted(args, "a", args.dtype(), order, {});
  return with_rank(args.recording, array, 1, order);
}

template <char usual_order>
Operand record_copy(const Args& args) {
  return tensor_operand(converted(args, "a", {}, args.order("CFAK", usual_order), true));
}

Operand record_astype(const Args& args) {
  const Tensor& a = args.tensor("a");
  const DType dtype = args.dtype().value_or(DType::Float64);
  const char order = args.order("CFAK", 'K');
  require(!args.has("casting") ||
              can_cast(args.recording.library, a.dtype, dtype, args.text("casting")),
          "the cast is not allowed");
  if (!is_array(args, "a")) return args.result(values_as(args.recording, args["a"], dtype));
  const auto is_in_order = [&] {
    return order == 'A' ? lies_in('C', a.layout) || lies_in('F', a.layout)
                        : lies_in(order, a.layout);
  };
  if (!args.flag("copy") && dtype == a.dtype && is_in_order()) return args["a"];
  return args.new_array(values_as(args.recording, args["a"], dtype),
                        ordered_strides(a.layout, order));
}

Operand record_scalar_type(const Args& args) {
  auto* const type = reinterpret_cast<PyTypeObject*>(args.call.callable);
  const std::optional<DType> dtype = args.recording.library.dtype_of_scalar(type);
  cover(dtype.has_value(), "the type is not that of an ordinary number");
  if (is_array(args, "value") && args.tensor("value").rank() > 0) {
    return tensor_operand(converted(args, "value", dtype, 'K', {}));
  }
  cover(dtype != DType::Bool || args["value"].kind == Kind::Tensor || number_type(args["value"]),
        "the value is no number");
  return args.result(values_as(args.recording, args["value"], *dtype));
}

template <bool is_imaginary>
Operand record_part(const Args& args) {
  const Tensor& a = args.tensor("a");
  if (!is_imaginary && !is_complex(a.dtype)) return args["a"];
  if (!is_array(args, "a")) {
    return args.result(is_imaginary ? imaginary_part(args.array("a").value)
                                    : real_part(args.array("a").value));
  }
  if (!is_complex(a.dtype)) {
    const Tensor& zeros = args.recording.allocate(constant(args.graph(), {a.dtype, 0}, a.shape()),
                                                  ordered_strides(a.layout, 'A'));
    return args.view(zeros, zeros.layout, true);
  }
  const Array part{a.storage, widened(a.dtype), part_layout(a.layout, is_imaginary)};
  return tensor_operand(args.recording.view(a, part));
}

Operand record_view_as(const Args& args) {
  const Tensor& a = args.tensor("a");
  const DType dtype = args.dtype().value_or(DType::Float64);
  const auto is_plain = [](DType t) { return t != DType::Bool && !is_complex(t); };
  // A class of arrays is taken for the result's type, and names no dtype of numbers.
  cover(args.has("dtype") && (dtype == a.dtype || (is_plain(dtype) && is_plain(a.dtype) &&
                                                   item_size(dtype) == item_size(a.dtype))),
        "the dtypes differ in size or kind");
  if (!is_array(args, "a")) {
    const Value value = args.recording.read(a);
    return args.result(dtype == a.dtype ? value : bitcast(value, dtype));
  }
  return tensor_operand(args.recording.view(a, Array{a.storage, dtype, a.layout}));
}

Operand record_fill(const Args& args) {
  const Tensor& a = args.tensor("a");
  // An array of rank 0 is taken for the scalar that it holds.
  Operand given = args["value"];
  if (is_array(args, "value")) given = args.result(args.array("value").value);
  const Value value = stored_as(args.recording, given, a.dtype);
  cover(value.rank() == 0, "the value has dimensions");
  args.recording.write(a, value);
  return constant_operand(Py_None);
}

Operand record_copyto(const Args& args) {
  const Library& library = args.recording.library;
  const Tensor& target = args.tensor("dst");
  const ArrayLike source = args.array("src");
  const std::string_view casting = args.text("casting");
  // A Python number takes on the target's dtype, unless it is of a higher kind.
  const bool adapts = source.is_weak && (casting == "same_kind" || casting == "unsafe") &&
                      is_integer(source.dtype()) && is_integer(target.dtype);
  cover(adapts || can_cast(library, source.dtype(), target.dtype, casting),
        "the cast may not be allowed");
  const Operand given = source.is_weak ? args["src"] : tensor_operand(args.as_array("src"));
  Value value = assigned_value(args.recording, given, target.dtype, target.rank());
  require(value.rank() <= target.rank() && fits_into(value.shape(), target.shape()),
          "the source does not fit");
  forbid_uneven_overlap(args.recording, target, args["src"]);
  if (!is_object(args["where"], Py_True)) {
    const ArrayLike mask = args.array("where");
    cover(mask.dtype() == DType::Bool && fits_into(mask.shape(), target.shape()),
          "the mask is not of bools, or does not fit");
    forbid_overlap(args.recording, target, args["where"]);
    value = where(mask.value, value, args.recording.read(target));
  }
  args.recording.write(target, value);
  return constant_operand(Py_None);
}

}  // namespace

Rows conversion_rows() {
  const std::string typed = "Any a, Any dtype=None";
  return {
      {"np.array",
       "Any object, Any dtype=None, *, bool? copy=True, str order=None, bool subok=False, "
       "int ndmin=0",
       record_array},
      {"np.asarray np.asanyarray", typed + ", str order=None, *, bool copy=None", record_asarray},
      {"np.ascontiguousarray", typed, record_as_contiguous<'C'>},
      {"np.asfortranarray", typed, record_as_contiguous<'F'>},
      {"array.copy", "Tensor a, /, str order=None", record_copy<'C'>},
      {"array.__copy__", "Tensor a, /", record_copy<'K'>},
      {"np.copy", "Any a, str order=None, bool subok=False", record_copy<'K'>},
      {"scalar.copy scalar.__copy__", "Tensor a, /",
       [](const Args& a) { return a.result(a.array("a").value); }},
      {".astype",
       "Tensor a, /, Any dtype, str order=None, str casting='unsafe', bool subok=True, "
       "bool copy=True",
       record_astype},
      {"np.bool np.int8 np.int16 np.int32 np.int64 np.uint8 np.uint16 np.uint32 np.uint64 "
       "np.float16 np.float32 np.float64 np.complex64 np.complex128",
       "Any value=0, /", record_scalar_type},
      {"real", "Tensor a, /", record_part<false>},
      {"imag", "Tensor a, /", record_part<true>},
      {".view", "Tensor a, Any dtype", record_view_as},
      {"array.fill", "Tensor a, Operand value, /", record_fill},
      {"np.copyto", "Tensor dst, Any src, str casting='same_kind', Any where=True", record_copyto},
  };
}

}  // namespace dy2st::frameworks::numpy
