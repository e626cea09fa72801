// Operators that turn tensors' values into Python's numbers.
#include "frameworks/formulas/elementwise.h"
#include "frameworks/formulas/indexing.h"
#include "frameworks/formulas/reductions.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using namespace formulas;

Value only_element(const Args& args) {
  require(match(args.input().shape(), Shape(args.input().rank(), 1)),
          "the tensor does not have exactly one element");
  return reshape(args.value("input"), {});
}

Operand record_float(const Args& args) {
  cover(!args.input().traits.requires_grad || !args.recording.is_grad_enabled(),
        "eager may warn of a tensor that requires grad");
  return number_operand(cast_as_eager(only_element(args), DType::Float64));
}

Operand record_int(const Args& args) {
  const Value x = only_element(args);
  cover(!is_complex(x.dtype()), "the number is complex");
  return number_operand(is_integer(x.dtype()) ? x : converted(x, DType::Int64));
}

Operand record_index(const Args& args) {
  require(!is_float(args.input().dtype), "the tensor is floating point");
  return record_int(args);
}

Operand nested_lists(Value x) {
  if (x.rank() == 0) return number_operand(x);
  const Shape row(x.shape().begin() + 1, x.shape().end());
  Operand list{Kind::List};
  for (int64_t i = 0; i < x.shape()[0].pin(); ++i) {
    list.items.push_back(nested_lists(reshape(slice(x, 0, i, 1), row)));
  }
  return list;
}

Operand record_tolist(const Args& args) {
  // Each element is a node of its own.
  constexpr int64_t kMostElements = 64;
  Size count = 1;
  for (Size size : args.input().shape()) count *= max(size, 1);
  cover(count.is_known_at_entry() && count <= kMostElements, "the list may be long");
  return nested_lists(args.value("input"));
}

Operand record_equal(const Args& args) {
  const Tensor& a = args.input();
  const Tensor& b = args.tensor("other");
  if (!match(a.shape(), b.shape())) return bool_operand(false);
  const DType dtype = promoted(a.dtype, b.dtype);
  return number_operand(overall(
      all, equal(args.value_as(args["input"], dtype), args.value_as(args["other"], dtype))));
}

Operand record_allclose(const Args& args) {
  const Value x = args.floats("input"), y = args.value_of("other", x.dtype());
  broadcast(x.shape(), y.shape());
  const auto tolerance = [&](Args::Name name) {
    cover_at_run_time(args.value_as(args[name], DType::Float64) >= 0, "a tolerance is negative");
    return args.value_as(args[name], x.dtype());
  };
  const Value is_near = is_close(x, y, tolerance("rtol"), tolerance("atol"));
  return number_operand(
      overall(all, args.flag("equal_nan") ? is_near | (is_nan(x) & is_nan(y)) : is_near));
}

}  // namespace

Rows scalar_rows() {
  const std::string bare = "Tensor input";
  return {
      {"__bool__ is_nonzero", bare,
       [](const Args& a) { return number_operand(truth(only_element(a))); }},
      {".item", bare, [](const Args& a) { return number_operand(only_element(a)); }},
      {"__int__", bare, record_int},
      {"__index__", bare, record_index},
      {"__float__", bare, record_float},
      {".tolist", bare, record_tolist},
      {"equal", "Tensor input, Tensor other", record_equal},
      {"allclose",
       "Tensor input, Tensor other, Scalar rtol=1e-5, Scalar atol=1e-8, bool equal_nan=False",
       record_allclose},
  };
}

}  // namespace dy2st::frameworks::torch
