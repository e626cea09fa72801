#include "frameworks/framework.h"

#include <algorithm>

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

class Session final : public bytecode::Session {
 public:
  Session(Torch* torch, bytecode::GuardSink& guards) : torch_(torch) {
    if (torch != nullptr) recording_.emplace(torch->library, guards);
  }

  bytecode::TensorId import(PyObject* tensor, guards::Source source) override {
    return recording().import(tensor, source);
  }
  PyTypeObject* type_of(bytecode::TensorId tensor) const override {
    return recording_->type_of(tensor);
  }
  bytecode::Operand call(const bytecode::Call& call) override {
    torch::Recording& current = recording();
    return torch_->table.record(current, call);
  }
  std::unique_ptr<bytecode::Program> finish(std::span<const bytecode::TensorId> escaping) override {
    return recording_ ? recording_->finish(escaping) : nullptr;
  }

 private:
  torch::Recording& recording() {
    if (!recording_) torch::refuse(torch::Reason::HandBack, "torch was imported while recording");
    return *recording_;
  }

  Torch* torch_;
  std::optional<torch::Recording> recording_;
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

  std::unique_ptr<bytecode::Session> begin(bytecode::GuardSink& guards) override {
    return std::make_unique<Session>(torch_.get(), guards);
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
