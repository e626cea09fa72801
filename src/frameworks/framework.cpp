#include "frameworks/framework.h"

#include <algorithm>
#include <bit>

#include "frameworks/bridge.h"
#include "frameworks/math.h"
#include "frameworks/numpy/table.h"
#include "frameworks/objects/ends.h"
#include "frameworks/objects/merger.h"
#include "frameworks/torch/autograd/functions.h"
#include "frameworks/torch/autograd/joined.h"
#include "frameworks/torch/autograd/pieces.h"
#include "frameworks/torch/table.h"
#include "graph/autodiff/sweep.h"
#include "kernels/cuda/api.h"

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

  bool knows(PyObject* callable) const {
    return table.knows(callable) || joined.knows(callable) || functions.knows(callable);
  }

  torch::Library library;
  torch::Table table;
  Bridge bridge{library};
  torch::Joined joined{library};
  torch::Functions functions{library};
  std::vector<Ref> constant_types;
};

struct NumPy {
  explicit NumPy(const Ref& module) : library(module), table(library) {}

  numpy::Library library;
  numpy::Table table;
};

template <typename Bound>
void bind(std::unique_ptr<Bound>& place, const char* name) try {
  const Ref module = place ? Ref() : imported_module(name);
  if (!module) return;
  auto bound = std::make_unique<Bound>(module);
  // Another thread may have got here first, if the library released the GIL meanwhile.
  if (!place) place = std::move(bound);
} catch (const PythonError&) {
  // It is too old. Its tensors are then like any other object.
  PyErr_Clear();
}

using bytecode::Escaping;
using bytecode::Family;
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
  Session(Torch* torch, NumPy* numpy, bytecode::GuardSink& guards, graph::Flow& flow)
      : torch_(torch), numpy_(numpy), guards_(guards), memory_(flow) {
    if (torch != nullptr) torch_recording_.emplace(torch->library, guards, objects_);
    if (numpy != nullptr) numpy_recording_.emplace(numpy->library, guards, objects_);
  }

  TensorId import(PyObject* tensor, guards::Source source) override {
    if (family_of(Py_TYPE(tensor)) != Family::None)
      return objects_.import(tensor, source, *numpy_recording_);
    return objects_.import(tensor, source, torch_recording());
  }
  Value import_float(guards::Source source) override {
    return memory_.import_float(guards_.probe(source, std::make_unique<FloatProbe>()));
  }
  PyTypeObject* type_of(TensorId tensor) const override { return objects_.type_of(tensor); }
  Operand call(const bytecode::Call& call) override {
    if (open_rule_) torch_->functions.admit(torch_recording(), *open_rule_, call);
    if (numpy_ != nullptr && numpy_->table.knows(call.callable)) {
      return numpy_->table.record(*numpy_recording_, call);
    }
    if (numpy_ != nullptr && torch_ != nullptr && torch_->bridge.knows(call.callable)) {
      return torch_->bridge.record(torch_recording(), *numpy_recording_, call);
    }
    torch::Recording& recording = torch_recording();
    if (torch_->joined.knows(call.callable)) return torch_->joined.record(recording, call);
    if (torch_->functions.knows(call.callable))
      return torch_->functions.record(recording, open_rule_, call);
    std::vector args(call.args.begin(), call.args.end());
    // Where there is no tensor to go by, as in torch.tensor, a scalar has a say in the dtype.
    if (std::ranges::any_of(args, [&](const Operand& arg) { return is_torchs(arg); })) {
      for (Operand& arg : args) convert_scalar(arg);
    }
    return torch_->table.record(recording, {call.callable, args, call.keywords, call.caller});
  }

  uint32_t mode() const override { return torch_recording_ ? torch_recording_->mode : 0; }
  void set_mode(uint32_t mode) override {
    if (torch_recording_) torch_recording_->mode = mode;
  }

  uint32_t backward_passes() const override {
    return torch_recording_ ? torch_recording_->tape->backward_passes : 0;
  }

  std::optional<FormId> form_of(TensorId tensor) override { return merger_.forms.of(tensor); }
  std::optional<FormId> unite(FormId a, FormId b) override { return merger_.forms.unite(a, b); }
  FormId across_trips(FormId form) override { return merger_.forms.across_trips(form); }
  TensorId select(Value condition, MaybeTensor a, MaybeTensor b, FormId form) override {
    return merger_.select(condition, a, b, merger_.forms[form]);
  }
  TensorId enter(MaybeTensor first, FormId form) override {
    return merger_.enter(first, merger_.forms[form]);
  }
  TensorId carry(TensorId entered) override { return merger_.carry(entered); }
  void set_next(TensorId carried, MaybeTensor next, Value again) override {
    merger_.set_next(carried, next, again);
  }

  bool is_merged(TensorId tensor) const override { return objects_.is_merged(tensor); }
  Value identical(TensorId a, TensorId b) override { return objects_.identical(a, b); }

  MaybeTensor make_series(std::span<const TensorId> items) override {
    return merger_.make_series(items);
  }
  MaybeTensor join(TensorId series, TensorId more) override { return merger_.join(series, more); }
  MaybeTensor replace(TensorId series, Size position, TensorId item) override {
    return merger_.replace(series, position, item);
  }
  TensorId slice(TensorId series, Size first, Size count, int64_t step) override {
    return merger_.slice(series, first, count, step);
  }
  TensorId item(TensorId series, Size position) override { return merger_.item(series, position); }
  Size length(TensorId series) override { return objects_.tensor(series).length.value(); }

  size_t exit(const Escaping& escaping) override {
    // A gradient cannot go back through a part of a loop, so CPython has to do the whole again.
    if (torch_recording_ && torch::needs_nodes(*torch_recording_, escaping.tensors))
      check(constant(memory_.graph(), {DType::Bool, 0}));
    return ends_.exit(escaping, mode());
  }
  std::unique_ptr<bytecode::Program> finish(const Escaping& escaping) override {
    if (!torch_recording_) return ends_.finish(escaping, 0, {kernels::default_threads}, {});
    try {
      const std::vector<Link> links = torch::links_for(*torch_recording_, escaping.tensors);
      return ends_.finish(escaping, mode(), torch_recording_->surroundings(), links);
    } catch (const graph::NotDifferentiable& failure) {
      refuse(Reason::EagerOp, failure.cause);
    } catch (const kernels::cuda::Failure& failure) {
      refuse(Reason::HandBack, std::string("nothing is compiled for the GPU: ") + failure.what());
    }
  }

 private:
  torch::Recording& torch_recording() {
    if (!torch_recording_) refuse(Reason::HandBack, "a library was imported while recording");
    return *torch_recording_;
  }

  Family family_of(PyTypeObject* type) const {
    return numpy_ != nullptr ? numpy_->library.family_of(type) : Family::None;
  }

  bool is_torchs(const Operand& operand) const {
    return operand.kind == Kind::Tensor && family_of(type_of(operand.tensor)) == Family::None;
  }

  // torch takes these two of NumPy's scalars as it does Python's numbers.
  void convert_scalar(Operand& operand) {
    if (operand.kind != Kind::Tensor || numpy_ == nullptr) return;
    const std::optional<DType> dtype = numpy_->library.dtype_of_scalar(type_of(operand.tensor));
    if (dtype == DType::Float64 || dtype == DType::Int64)
      operand = numpy::as_scalar(*numpy_recording_, operand);
  }

  Torch* torch_;
  NumPy* numpy_;
  bytecode::GuardSink& guards_;
  Memory memory_;
  Objects objects_{memory_};
  Merger merger_{objects_};
  Ends ends_{objects_};
  std::optional<torch::Recording> torch_recording_;
  std::optional<numpy::Recording> numpy_recording_;
  torch::Functions::Opened open_rule_;
};

class Framework final : public bytecode::Framework {
 public:
  void refresh() override {
    bind(torch_, "torch");
    bind(numpy_, "numpy");
    if (torch_) torch_->table.add_new_modules();
    if (numpy_) numpy_->table.add_new_modules();
  }

  Family family_of(PyTypeObject* type) const override {
    if (torch_ && PyType_IsSubtype(
                      type, reinterpret_cast<PyTypeObject*>(torch_->library.tensor_base.get()))) {
      return Family::Tensor;
    }
    return numpy_ ? numpy_->library.family_of(type) : Family::None;
  }

  bool is_constant_type(PyTypeObject* type) const override {
    return (torch_ && std::ranges::count(torch_->constant_types, reinterpret_cast<PyObject*>(type),
                                         &Ref::get) > 0) ||
           (numpy_ && numpy_->library.is_dtype_type(type));
  }

  bool knows(PyObject* callable) const override {
    return (torch_ && torch_->knows(callable)) || (numpy_ && numpy_->table.knows(callable)) ||
           (torch_ && numpy_ && torch_->bridge.knows(callable));
  }

  bool owns(PyObject* callable) const override {
    if (knows(callable)) return true;
    if (!is_descriptor(callable))
      return is_function_of(callable, "torch") || is_function_of(callable, "numpy");
    PyTypeObject* const type = PyDescr_TYPE(callable);
    return is_tensor_type(type) || std::string_view(type->tp_name).starts_with("numpy.");
  }

  std::optional<Value> math_formula(std::string_view name,
                                    std::span<const Value> operands) const override {
    return frameworks::math_formula(name, operands);
  }

  std::unique_ptr<bytecode::Session> begin(bytecode::GuardSink& guards,
                                           graph::Flow& flow) override {
    return std::make_unique<Session>(torch_.get(), numpy_.get(), guards, flow);
  }

 private:
  std::unique_ptr<Torch> torch_;
  std::unique_ptr<NumPy> numpy_;
};

}  // namespace

bytecode::Framework& framework() {
  static auto* const instance = new Framework();
  return *instance;
}

}  // namespace dy2st::frameworks
