#include "frameworks/numpy/error_state.h"

#include "frame_hook/names.h"
#include "frameworks/demands.h"

namespace dy2st::frameworks::numpy {
namespace {

Ref value_of(const Ref& variable) {
  PyObject* value = nullptr;
  PyContextVar_Get(variable.get(), nullptr, &value);
  return Ref::steal(value);
}

bool has_callback(const Ref& settings) {
  return PyDict_GetItem(settings.get(), "call"_s) != Py_None;
}

// Each `with np.errstate` makes a new object, so one that is not the same is compared by value.
class ErrorStateProbe final : public guards::Probe {
 public:
  ErrorStateProbe(Ref variable, Ref getter)
      : variable_(std::move(variable)), getter_(std::move(getter)), settings_(invoke(getter_)) {
    // The cache must not keep a callback alive.
    if (has_callback(settings_)) settings_ = {};
    if (settings_) object_ = value_of(variable_);
  }

  bool check(PyObject* /*object*/, void*& /*found*/, int64_t* /*readings*/) const override {
    if (value_of(variable_).get() == object_.get()) return true;
    const Ref now = Ref::steal(PyObject_CallNoArgs(getter_.get()));
    if (!now) PyErr_Clear();
    if (!now || !settings_ || has_callback(now)) return now && !settings_ && has_callback(now);
    return PyObject_RichCompareBool(now.get(), settings_.get(), Py_EQ) > 0;
  }
  std::string describe() const override { return "NumPy's error state is unchanged"; }

  const Ref& object() const { return object_; }  // Null if it has a callback.

 private:
  Ref variable_, getter_, settings_, object_;
};

}  // namespace

ErrorState::ErrorState(const Library& library, bytecode::GuardSink& guards)
    : library_(library), guards_(guards), variable_(library.core.attr("_extobj_contextvar")) {}

Ref ErrorState::object() {
  if (PyObject* const set = guards_.context_value(variable_.get())) return Ref::borrow(set);
  if (first_) return first_;
  auto probe = std::make_unique<ErrorStateProbe>(variable_, library_.core.attr("_get_extobj_dict"));
  first_ = probe->object();
  guards_.probe(guards::Source::None, std::move(probe));
  if (!first_) refuse(Reason::HandBack, "NumPy has a callback for floating-point errors");
  return first_;
}

Ref ErrorState::within(const std::function<Ref()>& body) {
  const Ref value = object();
  struct Entered {
    Ref context = Ref::checked(PyContext_CopyCurrent());
    Entered() { PyContext_Enter(context.get()); }
    ~Entered() { PyContext_Exit(context.get()); }
  } const entered;
  Ref::checked(PyContextVar_Set(variable_.get(), value.get()));
  return body();
}

Ref ErrorState::raising() {
  const Reported kinds = reported();
  const auto action = [](bool is_reported) { return is_reported ? "raise" : "ignore"; };
  const Ref none = Ref::checked(PyTuple_New(0));
  const Ref actions = Ref::checked(
      Py_BuildValue("{ssssssss}", "divide", action(kinds.divide), "over", action(kinds.overflow),
                    "under", action(kinds.underflow), "invalid", action(kinds.invalid)));
  return within([&] {
    return Ref::checked(
        PyObject_Call(library_.core.attr("_make_extobj").get(), none.get(), actions.get()));
  });
}

Reported ErrorState::reported() {
  if (Ref now = object(); now.get() != latest_.get()) {
    const Ref settings = within([&] { return invoke(library_.core.attr("_get_extobj_dict")); });
    const auto is_reported = [&](PyObject* kind) {
      return text_of(PyDict_GetItem(settings.get(), kind)) != "ignore";
    };
    reported_ = {is_reported("divide"_s), is_reported("over"_s), is_reported("under"_s),
                 is_reported("invalid"_s)};
    latest_ = std::move(now);
  }
  return reported_;
}

}  // namespace dy2st::frameworks::numpy
