// Calls that turn arrays' values into Python's numbers.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

using namespace formulas;

Value only_element(const Args& args) {
  const ArrayLike a = args.array("a");
  cover(match(a.shape(), Shape(a.rank(), 1)), "the array does not have exactly one element");
  return reshape(a.value, {});
}

Value only_number(const Args& args) {
  const ArrayLike a = args.array("a");
  cover(a.rank() == 0 && !is_complex(a.dtype()), "the operand has dimensions, or is complex");
  return a.value;
}

Operand python_int(Value x) {
  if (is_float(x.dtype())) {
    x = cast(x, DType::Float64);
    cover_at_run_time(abs(x) < 0x1p62, "the number is too large");
  }
  return number_operand(is_integer(x.dtype()) ? x : cast(x, DType::Int64));
}

Operand record_int(const Args& args) { return python_int(only_number(args)); }

Operand nested_list(Value x) {
  if (x.rank() == 0) return number_operand(x);
  const Shape row(x.shape().begin() + 1, x.shape().end());
  Operand list{Kind::List};
  for (int64_t i = 0; i < x.shape()[0].pin(); ++i) {
    list.items.push_back(nested_list(reshape(slice(x, 0, i, 1), row)));
  }
  return list;
}

Operand record_tolist(const Args& args) {
  constexpr int64_t kMostElements = 32;
  const Value x = args.array("a").value;
  cover(!is_complex(x.dtype()) || x.rank() == 0, "the array is complex");
  if (x.rank() == 1 && x.dtype() != DType::UInt64 && !surely(x.shape()[0] <= kMostElements)) {
    const DType dtype = is_float(x.dtype())     ? DType::Float64
                        : is_integer(x.dtype()) ? DType::Int64
                                                : DType::Bool;
    return {.kind = Kind::Numbers, .value = cast(x, dtype)};
  }
  Size count = 1;
  for (const Size size : x.shape()) count *= max(size, 1);
  cover(count.is_known_at_entry() && count <= kMostElements, "the array is not small");
  return nested_list(x);
}

Operand record_is_integer(const Args& args) {
  const Value x = only_number(args);
  return number_operand(is_finite(x) & equal(x, rounded(Op::Trunc, x)));
}

Operand record_index(const Args& args) {
  require(is_integer(args.tensor("a").dtype), "the operand is not an integer");
  return record_int(args);
}

}  // namespace

Rows scalar_rows() {
  const std::string bare = "Tensor a, /";
  return {
      {".__bool__", bare, [](const Args& a) { return number_operand(truth(only_element(a))); }},
      {".item", bare, [](const Args& a) { return number_operand(only_element(a)); }},
      {".tolist", bare, record_tolist},
      {"scalar.is_integer", bare, record_is_integer},
      {"scalar.__round__", bare,
       [](const Args& a) { return python_int(rounded(Op::Round, only_number(a))); }},
      {".__int__", bare, record_int},
      {".__index__", bare, record_index},
      {".__float__", bare,
       [](const Args& a) { return number_operand(cast(only_number(a), DType::Float64)); }},
  };
}

}  // namespace dy2st::frameworks::numpy
