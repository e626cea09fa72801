#include "frameworks/torch/table.h"

#include <algorithm>
#include <ranges>

#include "frameworks/torch/admission.h"
#include "frameworks/torch/autograd/saving.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/devices.h"

namespace dy2st::frameworks::torch {

#define DY_ROWS(name) Rows name();
#include "frameworks/torch/operators/rows.def"
#undef DY_ROWS
Rows complex_rows();
Rows foreach_rows(const Table& table);

namespace {

constexpr std::string_view kAugmentedAssignments[] = {"__iadd__", "__isub__",      "__imul__",
                                                      "__idiv__", "__ifloordiv__", "__imod__",
                                                      "__iand__", "__ior__",       "__ixor__"};

bool is_in_place(std::string_view name) {
  return name.ends_with("__") ? std::ranges::count(kAugmentedAssignments, name) > 0
                              : name.ends_with('_');
}

// torch takes NumPy's spelling of these two as well. Its methods have no `out`.
std::vector<std::string_view> keyword_names(std::span<PyObject* const> keywords, bool is_method) {
  std::vector<std::string_view> names;
  for (PyObject* keyword : keywords) {
    const std::string_view name = as_text(constant_operand(keyword)).value_or("");
    names.push_back(name == "axis"               ? "dim"
                    : name == "keepdims"         ? "keepdim"
                    : is_method && name == "out" ? ""
                                                 : name);
  }
  return names;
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

Table::Table(const Library& library) : library_(library) {
  for (const auto rows_of_file : {
#define DY_ROWS(name) name,
#include "frameworks/torch/operators/rows.def"
#undef DY_ROWS
       }) {
    add(rows_of_file(), false);
  }
  add(foreach_rows(*this), false);
  add(complex_rows(), true);
}

void Table::add_new_modules() {
  // Looking a name up may run Python code, and with it another thread that comes here.
  for (auto& [name, overload] : std::exchange(waiting_, {})) {
    const size_t colon = name.find(':');
    Ref found = imported_module(name.substr(0, colon).c_str());
    if (!found) waiting_.emplace_back(name, overload);
    std::string last;
    for (const auto part : std::views::split(std::string_view(name).substr(colon + 1), '.')) {
      last.assign(part.begin(), part.end());
      found = find_attribute(found, last);
    }
    if (!found) continue;
    spellings_.try_emplace(
        found.get(), Spelling{found, last, false, coverage_of(last), overload->saving, {overload}});
  }
}

void Table::add(Rows rows, bool is_for_complex) {
  for (Row& row : rows) {
    overloads_.push_back(
        {Signature(row.signature), std::move(row.record), is_for_complex, row.saving});
    for (const auto word : std::views::split(row.names, ' ')) {
      const std::string_view name(word.begin(), word.end());
      if (name.find(':') == std::string_view::npos) {
        unresolved_.add(name, overloads_.back());
      } else {
        waiting_.emplace_back(name, &overloads_.back());
      }
    }
  }
}

bool Table::knows(PyObject* callable) const {
  if (spellings_.contains(callable)) return true;
  for (const auto& [name, overload] : unresolved_.take(callable)) resolve(name, *overload);
  return spellings_.contains(callable);
}

void Table::resolve(std::string_view name, const Overload& overload) const {
  const size_t dot = name.find('.');
  const bool is_bare = dot == std::string_view::npos;
  const std::string_view prefix = name.substr(0, dot), base = is_bare ? name : name.substr(dot + 1);
  const bool is_operator = is_bare && name.starts_with("__");
  if (is_bare || prefix.empty()) add_from(library_.tensor_base, base, overload);
  if (is_bare ? !is_operator : prefix == "torch") {
    add_from(library_.c_module.attr("_VariableFunctions"), base, overload);
  } else if (!is_bare && !prefix.empty()) {
    add_from(prefix == "_C" ? library_.c_module : find_attribute(library_.c_module, prefix), base,
             overload);
  }
}

void Table::add_from(const Ref& owner, std::string_view name, const Overload& overload) const {
  const Ref callable = find_attribute(owner, name);
  if (!callable || !is_original(callable.get(), name)) return;
  const Spelling spelling{callable, std::string(name), is_descriptor(callable.get()),
                          coverage_of(name), saving_of(name)};
  spellings_.try_emplace(callable.get(), spelling).first->second.overloads.push_back(&overload);
}

std::optional<Operand> Table::try_overload(Recording& recording, const bytecode::Call& call,
                                           const Spelling& spelling, const Overload& overload,
                                           std::vector<Operand> operands) {
  uint16_t coverage = spelling.coverage;
  if (spelling.overloads.back()->is_for_complex) {
    if (overload.is_for_complex != has_complex(recording, operands)) return std::nullopt;
    if (overload.is_for_complex) coverage |= kComplex;
  }
  const bool writes = is_in_place(spelling.name);
  const Signature& signature = overload.signature;
  choose_device(recording, {call.callable, spelling.name, coverage, writes, signature, operands});
  const size_t first_node = recording.graph().size();
  Tape::Call tracked(*recording.tape, signature, operands, spelling.saving.has_value());
  admit(recording, coverage, signature, writes, operands);
  if (recording.tape->is_tracking()) tracked.save(*spelling.saving, operands, writes);
  const std::optional<size_t> flag = signature.position("requires_grad");
  const bool makes_a_leaf = flag && !writes && is_object(operands[*flag], Py_True);
  if (makes_a_leaf) operands[*flag] = bool_operand(false);
  Operand result =
      overload.record(Args(recording, call, signature, std::move(operands), writes, coverage));
  forbid_stand_ins(recording, result);
  if (recording.is_on_gpu) limit_burden(recording, first_node);
  tracked.finish(result);
  if (makes_a_leaf) recording.tape->make_leaf(recording.tensor(result.tensor));
  return result;
}

Operand Table::record(Recording& recording, const bytecode::Call& call) const {
  const Spelling& spelling = spellings_.at(call.callable);
  recording.enter();
  std::vector<Operand> args;
  args.reserve(call.args.size());
  for (const Operand& arg : call.args) args.push_back(unpacked(arg));
  const std::vector keywords = keyword_names(call.keywords, spelling.is_method);
  const bool has_series = std::ranges::any_of(args, holds_series);
  try {
    // An overload that takes a tensor as such comes before one that takes it for a number.
    const Signature::AsScalar reading = [&](const Operand& x) { return as_scalar(recording, x); };
    for (const Signature::AsScalar& scalars : {Signature::AsScalar(), reading}) {
      for (const Overload* overload : spelling.overloads) {
        if (has_series && !overload->signature.takes_series()) continue;
        auto bound = overload->signature.bind(args, keywords, spelling.is_method, scalars);
        if (!bound) continue;
        auto result = try_overload(recording, call, spelling, *overload, *std::move(bound));
        if (result) return *std::move(result);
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
