// Calls on lists of tensors. On the CPU, `_foreach_add(a, b)` is a loop over `add`, so it is
// recorded as that.

#include "frameworks/torch/operators/foreach.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include "frameworks/torch/admission.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks::torch {
namespace {

using Operands = std::vector<Operand>;

constexpr std::string_view kPrefix = "_foreach_";

std::string own_name(const Args& args) {
  return reinterpret_cast<PyCFunctionObject*>(args.call.callable)->m_ml->ml_name + kPrefix.size();
}

// What is called on each tensor.
Ref function_for(const Args& args) {
  const Library& library = args.recording.library;
  const std::string name = own_name(args), suffix = args.is_in_place() ? "_" : "";
  if (name == "norm") return library.c_module.attr("_linalg").attr("linalg_vector_norm");
  if (name == "pow") return library.c_module.attr("_VariableFunctions").attr("pow");
  const std::string method = name.starts_with("maximum")   ? "clamp_min" + suffix
                             : name.starts_with("minimum") ? "clamp_max" + suffix
                                                           : name;
  return library.tensor_base.attr(method.c_str());
}

Ref empty_tensor(const Library& library, DType dtype, bool is_on_gpu = false) {
  return library.empty(make_int_tuple(Shape{0}).get(), make_int_tuple(Shape{1}).get(), dtype,
                       is_on_gpu);
}

bool is_tensor(const Operand& operand) { return operand.kind == Kind::Tensor; }

// A number serves all the tensors. A list has a tensor for each, or a number for each.
void check_operand(const Args& args, const Operand& operand, size_t count) {
  if (is_sequence(operand)) {
    cover(operand.items.size() == count, "the lists' lengths differ");
    cover(
        std::ranges::all_of(operand.items, is_tensor) ||
            std::ranges::all_of(operand.items, [](auto& x) { return number_type(x).has_value(); }),
        "a list is neither of tensors nor of numbers");
  } else if (is_tensor(operand)) {
    const std::string name = own_name(args);
    cover((name.starts_with("add") || name.starts_with("mul") || name.starts_with("div")) &&
              args.has("other") && args.recording.tensor(operand.tensor).rank() == 0,
          "one tensor is given for all");
  }
  for_each_tensor(operand, [&](const Operand& one) {
    cover(!args.recording.tensor(one.tensor).traits.requires_grad ||
              !args.recording.is_grad_enabled(),
          "an operand requires grad");
  });
}

// Passes on the parameters of these names that were given, the last as a keyword if it is `named`.
Recorder for_each(const Table& table, std::vector<const char*> names, const char* named = nullptr) {
  return [&table, names = std::move(names), named](const Args& args) {
    const size_t count = args[is_sequence(args["self"]) ? "self" : "other"].items.size();
    cover(count > 0, "the list is empty");
    Operands given;
    for (const char* name : names) given.push_back(args[name]);
    Ref keyword;
    if (named != nullptr && args.has(named)) {
      const Operand& last = given.emplace_back(args[named]);
      cover(!is_sequence(last) || std::ranges::none_of(last.items, is_tensor),
            "tensors are given for numbers");
      keyword = Ref::checked(PyUnicode_FromString(named));
    }
    for (const Operand& operand : given) check_operand(args, operand, count);

    const Ref function = function_for(args);
    cover(table.knows(function.get()), "the operator has no kernel");
    PyObject* const keywords[] = {keyword.get()};
    Operands results, operands(given.size());
    for (size_t i = 0; i < count; ++i) {
      std::ranges::transform(given, operands.begin(),
                             [&](const Operand& x) { return is_sequence(x) ? x.items[i] : x; });
      try {
        results.push_back(table.record(args.recording,
                                       {function.get(), operands, {keywords, keyword ? 1U : 0U}}));
      } catch (const graph::Undecided&) {
        cover(i == 0 || !args.is_in_place(), "a number is known only at run time");
        throw;
      }
    }
    return args.is_in_place() ? result_in_place(args.recording.library)
                              : tuple_operand(std::move(results));
  };
}

// Which tensors go together depends only on their dtypes and devices, so torch is asked about empty
// ones. That gives its order of the groups, and its errors.
Operand record_grouping(const Args& args) {
  const Library& library = args.recording.library;
  const Operands& lists = args["lists"].items;
  cover(is_sequence(args["lists"]) && std::ranges::all_of(lists, is_sequence),
        "the argument is not a list of lists");
  std::map<std::pair<DType, bool>, Ref> samples;
  const Ref sample_lists = Ref::checked(PyList_New(std::ssize(lists)));
  for (size_t i = 0; i < lists.size(); ++i) {
    Ref list = Ref::checked(PyList_New(0));
    for (const Operand& item : lists[i].items) {
      cover(is_tensor(item) || is_none(item), "an item is not a tensor");
      PyObject* sample = Py_None;
      if (is_tensor(item)) {
        const Tensor& tensor = args.recording.tensor(item.tensor);
        Ref& made = samples[{tensor.dtype, tensor.traits.is_on_gpu}];
        if (!made) made = empty_tensor(library, tensor.dtype, tensor.traits.is_on_gpu);
        sample = made.get();
      }
      if (PyList_Append(list.get(), sample) < 0) throw PythonError();
    }
    PyList_SET_ITEM(sample_lists.get(), i, list.release());
  }
  const Ref groups = Ref::steal(
      PyObject_CallFunctionObjArgs(args.call.callable, sample_lists.get(), Py_True, nullptr));
  if (!groups) PyErr_Clear();
  cover(static_cast<bool>(groups), "the lists do not fit together");

  Operands entries;
  PyObject *key = nullptr, *group = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(groups.get(), &at, &key, &group) != 0;) {
    Operand parts{.kind = Kind::List, .items = Operands(lists.size(), {Kind::List})};
    Operand positions{Kind::List};
    PyObject* const indices = PyTuple_GET_ITEM(group, 1);
    for (Py_ssize_t j = 0; j < PyList_GET_SIZE(indices); ++j) {
      const size_t position = PyLong_AsSize_t(PyList_GET_ITEM(indices, j));
      if (args.flag("with_indices")) positions.items.push_back(int_operand(position));
      for (size_t i = 0; i < lists.size(); ++i) {
        if (!lists[i].items.empty()) parts.items[i].items.push_back(lists[i].items.at(position));
      }
    }
    entries.push_back(tuple_operand({constant_operand(key), tuple_operand({parts, positions})}));
  }
  return tuple_operand(std::move(entries), Ref::borrow(reinterpret_cast<PyObject*>(&PyDict_Type)));
}

// Each of these names with the prefix, also in place. The text lasts, as a row's names must.
std::string_view spelled(std::string_view names) {
  static std::deque<std::string> texts;
  std::string& text = texts.emplace_back();
  for (const auto word : std::views::split(names, ' ')) {
    const std::string name =
        "torch." + std::string(kPrefix) + std::string(word.begin(), word.end());
    text.append(text.empty() ? "" : " ").append(name).append(" ").append(name).append("_");
  }
  return text;
}

}  // namespace

Operand result_in_place(const Library& library) {
  const Ref list = Ref::checked(Py_BuildValue("(O)", empty_tensor(library, DType::Float32).get()));
  const Ref zero = library.c_module.attr("_VariableFunctions").attr("_foreach_zero_");
  return invoke(zero, list).get() == Py_None ? constant_operand(Py_None) : Operand{Kind::Other};
}

Rows foreach_rows(const Table& table) {
  const Recorder binary = for_each(table, {"self", "other"}, "alpha");
  return {
      {spelled("abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 "
               "log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc "
               "zero"),
       "Tensors self", for_each(table, {"self"})},
      {spelled("add sub copy"), "Tensors self, Tensors other, /", binary},
      {spelled("add sub"), "Tensors self, Tensors other, /, *, Scalar alpha", binary},
      {spelled("add"), "Tensors self, Tensor other, /, *, Scalar alpha", binary},
      {spelled("add sub mul div pow clamp_min clamp_max maximum minimum"),
       "Tensors self, Any other, /", binary},
      {"torch._foreach_pow", "Scalar self, Tensors other, /", binary},
      {spelled("lerp"), "Tensors self, Tensors end, Any weight, /",
       for_each(table, {"self", "end", "weight"})},
      {spelled("addcmul addcdiv"), "Tensors self, Tensors a, Tensors b, /, Scalar value=1",
       for_each(table, {"self", "a", "b"}, "value")},
      {spelled("addcmul addcdiv"), "Tensors self, Tensors a, Tensors b, Any value, /",
       for_each(table, {"self", "a", "b"}, "value")},
      {"torch._foreach_norm", "Tensors self, Scalar ord=2, dtype dtype=None",
       for_each(table, {"self", "ord"}, "dtype")},
      {"_C._group_tensors_by_device_and_dtype", "Any lists, bool with_indices", record_grouping},
  };
}

}  // namespace dy2st::frameworks::torch
