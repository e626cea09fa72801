#include "frameworks/framework.h"

#include <algorithm>
#include <bit>

#include "frameworks/torch/ends.h"
#include "frameworks/torch/merger.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks {
namespace {

// What there is once the program has imported torch.
struct Torch {
  explicit Torch(const Ref& module) : library(module), table(library) {
    for (const char* name :
         {"dtype", "device", "Size", "layout", "memory_format", "finfo", "iinfo"}) {
      constant_types.push_back(library.c_module.attr(name));
    }
  }

  torch::Library library;
  torch::Table table;
  std::vector<Ref> constant_types;
};

using bytecode::Escaping;
using bytecode::FormId;
using bytecode::TensorId;
using MaybeTensor = std::optional<TensorId>;

// Puts the value itself in its slot, since the object may be freed while the kernels run.
class FloatProbe final : public guards::Probe {
 public:
  bool check(PyObject* object, void*& found, int64_t* /*readings*/) const override {
    if (!PyFloat_CheckExact(object)) return false;
    found = std::bit_cast<void*>(PyFloat_AS_DOUBLE(object));
    return true;
  }
  std::string describe() const override { return "any float"; }
};

class Session final : public bytecode::Session {
 public:
  Session(Torch* torch, bytecode::GuardSink& guards, graph::Flow& flow)
      : torch_(torch),
        guards_(guards),
        memory_(flow),
        recording_(torch != nullptr
                       ? std::make_unique<torch::Recording>(torch->library, guards, memory_)
                       : nullptr),
        merger_(recording_ ? std::make_unique<torch::Merger>(*recording_) : nullptr),
        ends_(memory_, recording_.get()) {}

  TensorId import(PyObject* tensor, guards::Source source) override {
    return recording().import(tensor, source);
  }
  Value import_float(guards::Source source) override {
    return memory_.import_float(guards_.probe(source, std::make_unique<FloatProbe>()));
  }
  PyTypeObject* type_of(TensorId tensor) const override { return recording_->type_of(tensor); }
  bytecode::Operand call(const bytecode::Call& call) override {
    torch::Recording& current = recording();
    return torch_->table.record(current, call);
  }

  uint32_t mode() const override { return recording_ && recording_->is_grad_switched ? 1 : 0; }
  void set_mode(uint32_t mode) override {
    if (recording_) recording_->is_grad_switched = mode != 0;
  }

  std::optional<FormId> form_of(TensorId tensor) override { return merger().forms.of(tensor); }
  std::optional<FormId> unite(FormId a, FormId b) override { return merger().forms.unite(a, b); }
  FormId across_trips(FormId form) override { return merger().forms.across_trips(form); }
  TensorId select(Value condition, MaybeTensor a, MaybeTensor b, FormId form) override {
    return merger().select(condition, a, b, merger().forms[form]);
  }
  TensorId enter(MaybeTensor first, FormId form) override {
    return merger().enter(first, merger().forms[form]);
  }
  TensorId carry(TensorId entered) override { return merger().carry(entered); }
  void set_next(TensorId carried, MaybeTensor next, Value again) override {
    merger().set_next(carried, next, again);
  }

  bool is_merged(TensorId tensor) const override { return recording_->is_merged(tensor); }
  Value identical(TensorId a, TensorId b) override { return recording().identical(a, b); }

  MaybeTensor make_series(std::span<const TensorId> items) override {
    return merger().make_series(items);
  }
  MaybeTensor join(TensorId series, TensorId more) override { return merger().join(series, more); }
  MaybeTensor replace(TensorId series, Size position, TensorId item) override {
    return merger().replace(series, position, item);
  }
  TensorId slice(TensorId series, Size first, Size count, int64_t step) override {
    return merger().slice(series, first, count, step);
  }
  TensorId item(TensorId series, Size position) override { return merger().item(series, position); }
  Size length(TensorId series) override { return recording().tensor(series).length.value(); }

  size_t exit(const Escaping& escaping) override { return ends_.exit(escaping); }
  std::unique_ptr<bytecode::Program> finish(const Escaping& escaping) override {
    return ends_.finish(escaping);
  }

 private:
  torch::Recording& recording() {
    if (!recording_) torch::refuse(torch::Reason::HandBack, "torch was imported while recording");
    return *recording_;
  }
  torch::Merger& merger() {
    if (!merger_)
      torch::refuse(torch::Reason::ValueExit, "a list grows, and torch is not imported");
    return *merger_;
  }

  Torch* torch_;
  bytecode::GuardSink& guards_;
  Memory memory_;
  std::unique_ptr<torch::Recording> recording_;  // Null without torch, as is the merger.
  std::unique_ptr<torch::Merger> merger_;
  torch::Ends ends_;
};

class Framework final : public bytecode::Framework {
 public:
  void refresh() override {
    if (torch_) return;
    const Ref module = Ref::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
    if (!module) return;
    try {
      // A half-imported module may import more when asked for a name, inside importlib's locks.
      const Ref spec = module.attr("__spec__");
      if (PyObject_HasAttrString(spec.get(), "_initializing") != 0 &&
          spec.attr("_initializing").get() == Py_True)
        return;
      auto bound = std::make_unique<Torch>(module);
      // Another thread may have got here first, if torch released the GIL meanwhile.
      if (!torch_) torch_ = std::move(bound);
    } catch (const PythonError&) {
      // It is too old. Its tensors are then like any other object.
      PyErr_Clear();
    }
  }

  bool is_tensor_type(PyTypeObject* type) const override {
    return torch_ && PyType_IsSubtype(
                         type, reinterpret_cast<PyTypeObject*>(torch_->library.tensor_base.get()));
  }

  bool is_constant_type(PyTypeObject* type) const override {
    return torch_ && std::ranges::count(torch_->constant_types, reinterpret_cast<PyObject*>(type),
                                        &Ref::get) > 0;
  }

  bool knows(PyObject* callable) const override { return torch_ && torch_->table.knows(callable); }

  bool owns(PyObject* callable) const override {
    if (!torch_) return false;
    if (knows(callable)) return true;
    if (torch::is_descriptor(callable)) return is_tensor_type(PyDescr_TYPE(callable));
    if (!PyCFunction_Check(callable)) return false;
    PyObject* module = reinterpret_cast<PyCFunctionObject*>(callable)->m_module;
    const std::string_view name =
        module != nullptr ? torch::as_text(torch::constant_operand(module)).value_or("") : "";
    return name == "torch" || name.starts_with("torch.");
  }

  std::unique_ptr<bytecode::Session> begin(bytecode::GuardSink& guards,
                                           graph::Flow& flow) override {
    return std::make_unique<Session>(torch_.get(), guards, flow);
  }

 private:
  std::unique_ptr<Torch> torch_;
};

}  // namespace

bytecode::Framework& framework() {
  static auto* const instance = new Framework();
  return *instance;
}

}  // namespace dy2st::frameworks
