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

Operand record_int(const Args& args) {
  Value x = only_number(args);
  if (is_float(x.dtype())) {
    x = cast(x, DType::Float64);
    cover_at_run_time(abs(x) < 0x1p62, "the number is too large");
  }
  return number_operand(is_integer(x.dtype()) ? x : cast(x, DType::Int64));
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
      {".__int__", bare, record_int},
      {".__index__", bare, record_index},
      {".__float__", bare,
       [](const Args& a) { return number_operand(cast(only_number(a), DType::Float64)); }},
  };
}

}  // namespace dy2st::frameworks::numpy
