#include "frameworks/torch/table.h"

#include <algorithm>
#include <ranges>

namespace dy2st::frameworks::torch {
namespace {

constexpr std::string_view kAugmentedAssignments[] = {"__iadd__", "__isub__",      "__imul__",
                                                      "__idiv__", "__ifloordiv__", "__imod__",
                                                      "__iand__", "__ior__",       "__ixor__"};

bool is_in_place(std::string_view name) {
  return name.ends_with("__") ? std::ranges::count(kAugmentedAssignments, name) > 0
                              : name.ends_with('_');
}

// Null where this version of torch has no such attribute.
Ref find_attribute(const Ref& owner, std::string_view name) {
  if (!owner) return {};
  Ref found = Ref::steal(PyObject_GetAttrString(owner.get(), std::string(name).c_str()));
  if (!found) PyErr_Clear();
  return found;
}

// False for what a program put under that name before we first looked.
bool is_original(PyObject* object, std::string_view name) {
  if (PyCFunction_Check(object)) {
    return name == reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_name;
  }
  if (PyType_Check(object)) {
    return !PyType_HasFeature(reinterpret_cast<PyTypeObject*>(object), Py_TPFLAGS_HEAPTYPE);
  }
  return is_descriptor(object);
}

bool holds_series(const Operand& operand) {
  return operand.kind == Kind::Series || std::ranges::any_of(operand.items, holds_series);
}

// Whether torch's operators certainly turn this operand down, leaving it to the other side.
bool is_foreign(const Recording& recording, const Operand& operand) {
  if (operand.kind == Kind::Tensor || number_type(operand) || may_override(recording, operand)) {
    return false;
  }
  if (operand.kind != Kind::Constant && operand.kind != Kind::Other) {
    return std::ranges::none_of(operand.items,
                                [&](const Operand& item) { return may_override(recording, item); });
  }
  PyObject* object = operand.object.get();
  const PyTypeObject* type =
      operand.kind == Kind::Other ? reinterpret_cast<PyTypeObject*>(object) : Py_TYPE(object);
  // Numbers of many types count as scalars, NumPy's among them.
  const PyNumberMethods* number = type->tp_as_number;
  return number == nullptr || (number->nb_float == nullptr && number->nb_index == nullptr &&
                               !PyType_IsSubtype(const_cast<PyTypeObject*>(type), &PyComplex_Type));
}

}  // namespace

bool is_descriptor(PyObject* object) {
  return Py_IS_TYPE(object, &PyMethodDescr_Type) || Py_IS_TYPE(object, &PyWrapperDescr_Type) ||
         Py_IS_TYPE(object, &PyGetSetDescr_Type);
}

Table::Table(const Library& library) {
  for (const auto rows_of_file :
       {elementwise_rows, reduction_rows, view_rows, subscript_rows, indexing_rows, selection_rows,
        rearranging_rows, factory_rows, conversion_rows, product_rows, einsum_rows, layer_rows,
        query_rows, scalar_rows}) {
    for (Row& row : rows_of_file()) {
      overloads_.push_back({Signature(row.signature), std::move(row.record)});
      for (const auto name : std::views::split(row.names, ' ')) {
        add(library, {name.begin(), name.end()}, overloads_.back());
      }
    }
  }
}

void Table::add(const Library& library, std::string_view name, const Overload& overload) {
  const size_t dot = name.find('.');
  const bool is_bare = dot == std::string_view::npos;
  const std::string_view prefix = name.substr(0, dot), base = is_bare ? name : name.substr(dot + 1);
  const bool is_operator = is_bare && name.starts_with("__");
  if (is_bare || prefix.empty()) add_from(library.tensor_base, base, overload);
  if (is_bare ? !is_operator : prefix == "torch") {
    add_from(library.c_module.attr("_VariableFunctions"), base, overload);
  } else if (!is_bare && !prefix.empty()) {
    add_from(prefix == "_C" ? library.c_module : find_attribute(library.c_module, prefix), base,
             overload);
  }
}

void Table::add_from(const Ref& owner, std::string_view name, const Overload& overload) {
  const Ref callable = find_attribute(owner, name);
  if (!callable || !is_original(callable.get(), name)) return;
  const Spelling spelling{callable, std::string(name), is_descriptor(callable.get())};
  spellings_.try_emplace(callable.get(), spelling).first->second.overloads.push_back(&overload);
}

Operand Table::record(Recording& recording, const bytecode::Call& call) const {
  const Spelling& spelling = spellings_.at(call.callable);
  recording.enter();
  std::vector<Operand> args;
  args.reserve(call.args.size());
  for (const Operand& arg : call.args) args.push_back(unpacked(arg));
  const bool has_series = std::ranges::any_of(args, holds_series);
  try {
    // An overload that takes a tensor as such comes before one that takes it for a number.
    for (Recording* scalars : {static_cast<Recording*>(nullptr), &recording}) {
      for (const Overload* overload : spelling.overloads) {
        if (has_series && !overload->signature.takes_series()) continue;
        auto bound = overload->signature.bind(args, call.keywords, spelling.is_method, scalars);
        if (!bound) continue;
        return overload->record(Args(recording, call.callable, overload->signature,
                                     *std::move(bound), is_in_place(spelling.name)));
      }
    }
    if (has_series) throw graph::Undecided{};
    const bool is_binary_operator = spelling.name.ends_with("__") && args.size() == 2 &&
                                    Py_IS_TYPE(call.callable, &PyMethodDescr_Type);
    if (is_binary_operator && args[0].kind == Kind::Tensor && !may_override(recording, args[0]) &&
        is_foreign(recording, args[1])) {
      return constant_operand(Py_NotImplemented);
    }
    refuse(Reason::EagerOp, "these arguments are not covered");
  } catch (bytecode::Refusal& refusal) {
    if (refusal.reason != Reason::ValueExit) refusal.cause = spelling.name + ": " + refusal.cause;
    throw;
  }
}

}  // namespace dy2st::frameworks::torch
