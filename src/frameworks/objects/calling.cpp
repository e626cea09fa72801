#include "frameworks/objects/calling.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "frame_hook/errors.h"
#include "frame_hook/names.h"
#include "frame_hook/scratch.h"
#include "frameworks/python.h"

namespace dy2st::frameworks {
namespace {

using frame_hook::ErrorAside;

// Whether CPython would meet the error again, if it made the call itself.
bool is_librarys_error() {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return false;
  const ErrorAside error;
  for (auto* entry = reinterpret_cast<PyTracebackObject*>(error.traceback()); entry != nullptr;
       entry = entry->tb_next) {
    PyObject* const name =
        PyDict_GetItem(Ref::checked(PyFrame_GetGlobals(entry->tb_frame)).get(), "__name__"_s);
    const std::string module = name != nullptr && PyUnicode_Check(name) ? text_of(name) : "";
    if (!module.starts_with("numpy.") && !module.starts_with("torch.")) return false;
  }
  return true;
}

class Setting {
 public:
  explicit Setting(const CallHooks& hooks) : variable_(hooks.variable) {
    if (variable_) token_ = Ref::checked(PyContextVar_Set(variable_.get(), hooks.value.get()));
  }
  Setting(const Setting&) = delete;
  ~Setting() {
    if (!token_) return;
    const ErrorAside error;
    PyContextVar_Reset(variable_.get(), token_.get());
  }

 private:
  const Ref& variable_;
  Ref token_;
};

std::optional<int64_t> bits_of(PyObject* number, graph::DType dtype) {
  if (dtype == graph::DType::Bool && PyBool_Check(number)) return number == Py_True ? 1 : 0;
  if (dtype == graph::DType::Float64 && PyFloat_CheckExact(number))
    return std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(number));
  if (dtype != graph::DType::Int64 || !PyLong_CheckExact(number)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

Ref Calling::make(const Argument& argument, const Words& words) const {
  using enum Argument::Kind;
  const Recipe& recipe = argument.recipe;
  if (argument.kind == Constant) return argument.constant;
  if (argument.kind == Number) return make_number(words, argument.number);
  if (argument.kind == Held)
    return Ref::borrow(static_cast<PyObject*>(run_.slots[index(recipe.slot)]));
  if (argument.kind == Tuple || argument.kind == List) {
    const Ref list = Ref::checked(PyList_New(0));
    for (const Argument& item : argument.items) {
      if (PyList_Append(list.get(), make(item, words).get()) != 0) throw PythonError();
    }
    return argument.kind == List ? list : Ref::checked(PyList_AsTuple(list.get()));
  }
  Ref blank;
  if (!recipe.handed) return recipe.maker->allocate(recipe, words, blank), blank;
  const void* const elements = words.handed[*recipe.handed];
  return argument.kind == Lent ? recipe.maker->lend(recipe, words, elements)
                               : recipe.maker->copy(recipe, words, elements);
}

bool Calling::save_generator(const LibraryCall& call) {
  const auto held = std::ranges::find(call.arguments, Argument::Kind::Held, &Argument::kind);
  auto* const generator = static_cast<PyObject*>(
      held == call.arguments.end() ? nullptr : run_.slots[index(held->recipe.slot)]);
  if (std::ranges::count(saved_, generator, &std::pair<PyObject*, Undo>::first) > 0) return true;
  Undo undo = call.hooks.save(generator);
  if (!undo) return false;
  saved_.emplace_back(generator, std::move(undo));
  return true;
}

Ref Calling::invoke(const LibraryCall& call, const Words& words) const {
  Scratch<Ref, 8> arguments(call.arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = make(call.arguments[i], words);
  const size_t named = call.keywords ? PyTuple_GET_SIZE(call.keywords.get()) : 0;
  const Setting setting(call.hooks);
  static_assert(sizeof(Ref) == sizeof(PyObject*));
  Ref result = Ref::checked(
      PyObject_Vectorcall(call.callable.get(), reinterpret_cast<PyObject* const*>(arguments.data()),
                          arguments.size() - named, call.keywords.get()));
  return call.written ? arguments[*call.written] : result;
}

bool Calling::call(size_t number, std::span<const void* const> operands) {
  const LibraryCall& call = calls_[number];
  Outcome& outcome = outcomes_[number];
  const Words words{entry_, operands};
  const bytecode::OwnWork own_work;
  try {
    if (call.hooks.save && !std::exchange(outcome.has_saved, true) && !save_generator(call))
      return false;
    outcome.object = invoke(call, words);
  } catch (const PythonError&) {
    // Any other, such as a signal handler's, must be raised where the program's handlers see it.
    if (is_librarys_error()) {
      PyErr_Clear();
    } else {
      frame_hook::raise_later();
    }
    return false;
  }
  // Other threads, or a signal handler, may have run meanwhile.
  if (run_.confirm && !run_.confirm()) return false;
  ++run_.calls_made[number];

  PyObject* const whole = outcome.object.get();
  const size_t count = call.results.size();
  if (count > 1 && !(PyTuple_Check(whole) && std::cmp_equal(PyTuple_GET_SIZE(whole), count)))
    return false;
  outcome.results.resize(count);
  for (size_t i = 0; i < count; ++i) {
    PyObject* const object = count > 1 ? PyTuple_GET_ITEM(whole, i) : whole;
    const Recipe& recipe = call.results[i];
    Result& result = outcome.results[i];
    if (recipe.maker != nullptr) {
      const std::optional<const void*> data = recipe.maker->find_elements(object, recipe, words);
      if (!data) return false;
      result = {.data = *data, .object = object};
    } else if (const std::optional<int64_t> bits = bits_of(object, recipe.dtype)) {
      result = {&result.number, *bits};
    } else {
      return false;
    }
  }
  return true;
}

Ref Calling::adopt(const void* elements, const Recipe& recipe, const Words& words) {
  for (Outcome& outcome : outcomes_) {
    for (Result& result : outcome.results) {
      if (result.data == elements && result.object != nullptr && Py_REFCNT(result.object) == 1 &&
          recipe.maker->find_elements(result.object, recipe, words) &&
          recipe.maker->is_as_new(result.object)) {
        return Ref::borrow(std::exchange(result.object, nullptr));
      }
    }
  }
  return {};
}

void Calling::undo() {
  const ErrorAside error;
  for (const auto& [generator, undo] : std::views::reverse(saved_)) undo();
  saved_.clear();
  for (Outcome& outcome : outcomes_) outcome.has_saved = false;
  std::fill_n(run_.calls_made, calls_.size(), 0);
}

}  // namespace dy2st::frameworks
