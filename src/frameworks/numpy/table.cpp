#include "frameworks/numpy/table.h"

#include <algorithm>
#include <ranges>

#include "frame_hook/names.h"

namespace dy2st::frameworks::numpy {

#define DY_ROWS(name) Rows name();
#include "frameworks/numpy/operators/rows.def"
#undef DY_ROWS

namespace {

constexpr std::string_view kLazyModules[] = {"fft", "random"};

bool is_text(const Ref& object, std::string_view text) {
  return object && as_text(constant_operand(object)) == text;
}

// Whether NumPy defined it under this name. A wrapper may copy `__module__`, but not the globals.
bool is_numpys(const Ref& object, std::string_view name) {
  if (is_descriptor(object.get())) {
    return std::string_view(PyDescr_TYPE(object.get())->tp_name).starts_with("numpy.");
  }
  const Ref module =
      PyFunction_Check(object.get())
          ? Ref::borrow(PyDict_GetItem(PyFunction_GET_GLOBALS(object.get()), "__name__"_s))
          : find_attribute(object, "__module__");
  const bool is_from_numpy =
      module && as_text(constant_operand(module)).value_or("").starts_with("numpy");
  return is_text(find_attribute(object, "__name__"), name) &&
         (is_from_numpy || std::string_view(Py_TYPE(object.get())->tp_name) == "numpy.ufunc");
}

// Whether NumPy would pass a call with this argument to its __array_function__.
bool may_override(const Recording& recording, const Operand& operand) {
  const Library& library = recording.library;
  if (operand.kind == Kind::Tensor) {
    PyTypeObject* const type = recording.objects.type_of(operand.tensor);
    return type != library.array_type && !library.dtype_of_scalar(type);
  }
  if (operand.kind == Kind::Other) {
    // The arrays in a container that was not taken apart may be of any type.
    const auto* const type = reinterpret_cast<PyTypeObject*>(operand.object.get());
    return type->tp_iter != nullptr || type->tp_as_sequence != nullptr ||
           find_attribute(operand.object, "__array_function__");
  }
  return std::ranges::any_of(operand.items,
                             [&](const Operand& item) { return may_override(recording, item); });
}

Ref copy_of_module(const Ref& module) {
  Ref copy = Ref::checked(PyModule_New(""));
  if (PyDict_Update(PyModule_GetDict(copy.get()), module.attr("__dict__").get()) != 0)
    throw PythonError();
  return copy;
}

}  // namespace

Table::Table(const Library& library) : library_(library), package_(copy_of_module(library.module)) {
  const Ref linalg = copy_of_module(library.module.attr("linalg"));
  if (PyObject_SetAttr(package_.get(), "linalg"_s, linalg.get()) != 0) throw PythonError();
  for (const auto rows_of_file : {
#define DY_ROWS(name) name,
#include "frameworks/numpy/operators/rows.def"
#undef DY_ROWS
       }) {
    for (Row& row : rows_of_file()) {
      overloads_.push_back({Signature(row.signature), std::move(row.record)});
      for (const auto name : std::views::split(row.names, ' '))
        add({name.begin(), name.end()}, overloads_.back());
    }
  }
}

void Table::add(std::string_view name, const Overload& overload) {
  const std::string_view prefix = name.substr(0, name.find('.'));
  if (prefix == name || std::ranges::count(kLazyModules, prefix) == 0)
    return unresolved_.add(name, overload);
  pending_["numpy." + std::string(prefix)].emplace_back(name.substr(prefix.size() + 1), &overload);
}

bool Table::knows(PyObject* callable) const {
  if (spellings_.contains(callable)) return true;
  for (const auto& [name, overload] : unresolved_.take(callable)) resolve(name, *overload);
  return spellings_.contains(callable) || Py_IS_TYPE(callable, library_.dispatcher_type);
}

void Table::resolve(const std::string& name, const Overload& overload) const {
  const size_t dot = name.find('.');
  const bool is_bare = dot == std::string::npos;
  const std::string prefix = name.substr(0, dot), base = is_bare ? name : name.substr(dot + 1);
  const auto add_member = [&](PyTypeObject* type) {
    add_from(Ref::borrow(reinterpret_cast<PyObject*>(type)), base, overload);
  };
  const bool is_member = is_bare || prefix.empty();
  if (is_member || prefix == "array") add_member(library_.array_type);
  for (size_t i = 0; (is_member || prefix == "scalar") && i < graph::kDTypeCount; ++i) {
    if (library_.dtypes[i]) add_member(library_.scalar_type(static_cast<DType>(i)));
  }
  if (is_bare || prefix == "np") {
    // Asking the package for a name that it lacks may warn, or import something.
    const bool is_there =
        PyDict_GetItemString(PyModule_GetDict(package_.get()), base.c_str()) != nullptr;
    if (is_there) add_from(package_, base, overload);
  } else if (!is_member && prefix != "array" && prefix != "scalar") {
    add_path(package_, name, overload);
  }
}

void Table::add_new_modules() {
  std::erase_if(pending_, [&](const auto& entry) {
    const Ref module = imported_module(entry.first.c_str());
    for (const auto& [path, overload] : module ? entry.second : Pending())
      add_path(module, path, *overload);
    return static_cast<bool>(module);
  });
}

void Table::add_path(Ref owner, std::string_view path, const Overload& overload) const {
  for (size_t dot = 0; (dot = path.find('.')) != std::string_view::npos;
       path.remove_prefix(dot + 1)) {
    owner = find_attribute(owner, path.substr(0, dot));
  }
  add_from(owner, path, overload);
}

void Table::add_from(const Ref& owner, std::string_view name, const Overload& overload) const {
  const Ref callable = find_attribute(owner, name);
  if (!callable || !is_numpys(callable, name)) return;
  auto& overloads =
      spellings_.try_emplace(callable.get(), callable, std::string(name)).first->second.overloads;
  // The scalar types inherit many of their members from one base.
  if (overloads.empty() || overloads.back() != &overload) overloads.push_back(&overload);
}

std::optional<Operand> Table::record_row(Recording& recording, const bytecode::Call& call) const {
  const auto found = spellings_.find(call.callable);
  if (found == spellings_.end()) return std::nullopt;
  const Spelling& spelling = found->second;
  std::vector<Operand> args;
  std::vector<std::string_view> keywords;
  const size_t positional = call.args.size() - call.keywords.size();
  for (size_t i = 0; i < call.args.size(); ++i) {
    if (i >= positional && is_object(call.args[i], library_.no_value.get())) continue;
    if (i >= positional)
      keywords.push_back(as_text(constant_operand(call.keywords[i - positional])).value_or(""));
    args.push_back(unpacked(call.args[i]));
  }
  try {
    // An overload that takes a scalar as such comes before one that takes it for a number.
    const Signature::AsScalar reading = [&](const Operand& x) {
      return gets_narrow_sizes(recording, call, x) ? x : as_scalar(recording, x);
    };
    for (const Signature::AsScalar& scalars : {Signature::AsScalar(), reading}) {
      for (const Overload* overload : spelling.overloads) {
        const auto& parameters = overload->signature.parameters();
        const bool is_method =
            is_descriptor(call.callable) || (!parameters.empty() && parameters[0].name == "self");
        auto bound = overload->signature.bind(args, keywords, is_method, scalars);
        if (!bound) continue;
        return overload->record(
            Args(recording, call, spelling.name, overload->signature, *std::move(bound)));
      }
    }
  } catch (bytecode::Refusal& refusal) {
    if (refusal.reason != Reason::ValueExit) refusal.cause = spelling.name + ": " + refusal.cause;
    throw;
  }
  return std::nullopt;
}

Operand Table::record(Recording& recording, const bytecode::Call& call) const {
  required_isa();
  if (std::optional<Operand> result = record_row(recording, call)) return *std::move(result);
  Ref function = library_.implementation_of(call.callable);
  const std::string name = text_of(Ref::borrow(call.callable).attr("__name__").get());
  const bool is_dispatcher = Py_IS_TYPE(call.callable, library_.dispatcher_type);
  const auto overrides = [&](const Operand& arg) { return may_override(recording, arg); };
  if (PyFunction_Check(function.get()) &&
      !(is_dispatcher && std::ranges::any_of(call.args, overrides))) {
    return {Kind::Forward, std::move(function)};
  }
  if (std::ranges::any_of(call.args, holds_series)) throw graph::Undecided{};
  refuse(Reason::EagerOp,
         name + (spellings_.contains(call.callable) ? ": these arguments are not covered"
                                                    : ": dy2st has no kernel for it"));
}

}  // namespace dy2st::frameworks::numpy
