// Ufuncs as functions, and as the operators of arrays and scalars.
#include <algorithm>
#include <array>

#include "frameworks/numpy/operators/ufunc_calls.h"
#include "frameworks/numpy/strides.h"
#include "frameworks/numpy/table.h"

namespace dy2st::frameworks::numpy {
namespace {

struct Operator {
  std::string name;  // As in `__add__`.
  std::string_view ufunc;
};

ArrayLike input(const Args& args, Args::Name name) {
  return weak_or_array_like(args.recording, args[name]);
}

Operand record_ufunc(const Args& args) {
  std::vector inputs{input(args, "x1")};
  if (find_ufunc(args.name)->arity == 2) inputs.push_back(input(args, "x2"));
  // `out=...` asks for an array even where the result has no axes.
  const bool has_no_out = is_object(args["out"], Py_Ellipsis) &&
                          is_at_least(args.recording.library, 3) &&
                          args.call.args.size() - args.call.keywords.size() == inputs.size();
  return call_ufunc(args, args.name, inputs, has_no_out ? nullptr : out_of(args));
}

Operand record_divmod(const Args& args, std::span<const ArrayLike> inputs, Path path) {
  const ArrayLike quotient = compute(args.recording, "floor_divide", inputs, {.path = path});
  const ArrayLike rest = compute(args.recording, "remainder", inputs, {.path = path});
  // A ufunc with two results always goes through the iterator.
  const Shape strides = common_layout(inputs).strides;
  return tuple_operand({args.result(quotient.value, strides), args.result(rest.value, strides)});
}

bool is_array(const Recording& recording, const ArrayLike& x) {
  return x.tensor != nullptr ? !recording.is_scalar(*x.tensor) : x.rank() > 0;
}

// An array's `**` calls another ufunc for a few exponents, which shows in dtypes and at -0.
std::optional<std::string_view> power_shortcut(const ArrayLike& base, const Operand& exponent) {
  if (const std::optional<Size> n = as_int(exponent); n && n->is_known_at_entry()) {
    if (*n == 2) return "square";
    if (is_inexact(base.dtype()) && *n == -1) return "reciprocal";
  } else if (exponent.kind == Kind::Constant && PyFloat_CheckExact(exponent.object.get())) {
    if (is_inexact(base.dtype()) && PyFloat_AS_DOUBLE(exponent.object.get()) == 0.5) return "sqrt";
  } else {
    cover(exponent.kind != Kind::Integer || base.dtype() != DType::Bool,
          "the dtype depends on the exponent");
  }
  return std::nullopt;
}

// Whether NumPy leaves the operator to the other operand, because that is a torch tensor.
bool defers(const Args& args) {
  const Operand& other = args["other"];
  if (other.kind != Kind::Tensor) return false;
  PyTypeObject* const type = args.recording.objects.type_of(other.tensor);
  const std::string_view name = type->tp_name;
  return args.recording.library.family_of(type) == bytecode::Family::None &&
         (name == "Tensor" || name == "Parameter");
}

// NumPy writes the result of some operators over a large operand that nothing else refers to, and
// so gives it that operand's layout. Only CPython's reference counts tell whether it does.
void forbid_reuse(std::string_view ufunc, std::span<const ArrayLike> inputs,
                  const ArrayLike& result) {
  constexpr int64_t kLeastBytes = 256 << 10;
  if (result.rank() < 2 || ufunc == "power" || ufunc == "remainder" ||
      is_comparison(*find_ufunc(ufunc)) || inputs[0].rank() != inputs[1].rank()) {
    return;
  }
  const bool commutes = ufunc == "add" || ufunc == "multiply" || ufunc.starts_with("bitwise");
  for (const ArrayLike& x : inputs.first(commutes ? 2 : 1)) {
    if (x.tensor != nullptr && x.tensor->origin == Origin::Allocated &&
        x.dtype() == result.dtype() && !surely_equal(x.layout.strides, result.layout.strides) &&
        inputs[0].shape() == inputs[1].shape() &&
        happens(graph::element_count(x.shape()) * item_size(x.dtype()) >= kLeastBytes) &&
        !has_nested_strides(x.layout, memory_order(result.layout))) {
      refuse(Reason::HandBack, "the result's layout depends on whether an operand is a temporary");
    }
  }
}

enum class Form : uint8_t { Forward, Reflected, InPlace };

Recorder binary_operator(std::string_view ufunc, Form form) {
  return [=](const Args& args) {
    Recording& recording = args.recording;
    if (form != Form::Reflected && defers(args)) return constant_operand(Py_NotImplemented);
    std::array inputs{args.array("self"), input(args, "other")};
    const bool is_of_array = is_array(recording, inputs[0]);
    cover(
        is_of_array || inputs[1].tensor != nullptr || inputs[1].rank() == 0 || ufunc != "multiply",
        "a sequence is multiplied by a scalar");
    const Tensor* const out = form == Form::InPlace ? inputs[0].tensor : nullptr;
    if (ufunc == "power" && is_of_array && form != Form::Reflected) {
      // Older versions have more such shortcuts, all of which keep the dtype of the base.
      cover(
          inputs[1].rank() > 0 || is_at_least(recording.library, 3) ||
              (inputs[0].dtype() != DType::Bool &&
               (inputs[1].is_weak || result_type(recording.library, inputs) == inputs[0].dtype())),
          "the dtype depends on the exponent");
      if (const auto other = power_shortcut(inputs[0], args["other"])) {
        return call_ufunc(args, *other, std::span(inputs).first(1), out);
      }
    }
    const Path path =
        is_of_array || is_array(recording, inputs[1]) ? Path::Ufunc : Path::ScalarOperator;
    if (form == Form::Reflected) std::swap(inputs[0], inputs[1]);
    if (ufunc == "divmod") return record_divmod(args, inputs, path);
    if (out != nullptr) return call_ufunc(args, ufunc, inputs, out);
    const ArrayLike result = compute(recording, ufunc, inputs, {.path = path});
    forbid_reuse(ufunc, inputs, result);
    return deliver(args, result);
  };
}

Recorder unary_operator(std::string_view ufunc) {
  return [=](const Args& args) {
    const ArrayLike x = args.array("self");
    const Path path = is_array(args.recording, x) ? Path::Ufunc : Path::ScalarOperator;
    return deliver(args, compute(args.recording, ufunc, {x}, {.path = path}));
  };
}

void add_functions(Rows& rows) {
  const std::string rest =
      ", /, Any out=None, *, Operand where=True, str casting='same_kind', str order='K', "
      "Any dtype=None, bool subok=True";
  std::array<std::string, 2> names;
  for (const Ufunc& ufunc : all_ufuncs()) {
    std::string& list = names[ufunc.arity - 1];
    list += (list.empty() ? "np." : " np.") + std::string(ufunc.name);
  }
  rows.push_back({names[0], "Any x1" + rest, record_ufunc});
  rows.push_back({names[1], "Any x1, Any x2" + rest, record_ufunc});
  rows.push_back({"np.divmod", "Any x1, Any x2, /", [](const Args& args) {
                    const std::array inputs{input(args, "x1"), input(args, "x2")};
                    return record_divmod(args, inputs, Path::Ufunc);
                  }});
}

void add_operators(Rows& rows) {
  const std::string one = "Tensor self, /", two = "Tensor self, Any other, /";
  const Operator arithmetic[] = {{"add", "add"},
                                 {"sub", "subtract"},
                                 {"mul", "multiply"},
                                 {"truediv", "divide"},
                                 {"floordiv", "floor_divide"},
                                 {"mod", "remainder"},
                                 {"divmod", "divmod"},
                                 {"pow", "power"},
                                 {"lshift", "left_shift"},
                                 {"rshift", "right_shift"},
                                 {"and", "bitwise_and"},
                                 {"or", "bitwise_or"},
                                 {"xor", "bitwise_xor"}};
  const Operator comparisons[] = {{"eq", "equal"},   {"ne", "not_equal"},
                                  {"lt", "less"},    {"le", "less_equal"},
                                  {"gt", "greater"}, {"ge", "greater_equal"}};
  const Operator unary[] = {
      {"neg", "negative"}, {"pos", "positive"}, {"abs", "absolute"}, {"invert", "invert"}};
  for (const auto& [name, ufunc] : arithmetic) {
    rows.push_back({".__" + name + "__", two, binary_operator(ufunc, Form::Forward)});
    rows.push_back({".__r" + name + "__", two, binary_operator(ufunc, Form::Reflected)});
    if (ufunc == "divmod") continue;
    rows.push_back({"array.__i" + name + "__", two, binary_operator(ufunc, Form::InPlace)});
  }
  for (const auto& [name, ufunc] : comparisons) {
    rows.push_back({".__" + name + "__", two, binary_operator(ufunc, Form::Forward)});
  }
  for (const auto& [name, ufunc] : unary) {
    rows.push_back({".__" + name + "__", one, unary_operator(ufunc)});
  }
}

}  // namespace

Rows ufunc_rows() {
  Rows rows;
  add_functions(rows);
  add_operators(rows);
  return rows;
}

}  // namespace dy2st::frameworks::numpy
