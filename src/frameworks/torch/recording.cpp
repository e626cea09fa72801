#include "frameworks/torch/recording.h"

#include "frame_hook/names.h"
#include "frameworks/torch/autograd/tape.h"
#include "frameworks/torch/gpu.h"
#include "frameworks/torch/probes.h"
#include "frameworks/torch/promotion.h"
#include "frameworks/torch/strides.h"

namespace dy2st::frameworks::torch {

Recording::Recording(Library& library, bytecode::GuardSink& guards, Objects& objects)
    : library(library),
      guards(guards),
      objects(objects),
      memory(objects.memory),
      tape(std::make_unique<Tape>(*this)) {
  memory.tracker = tape.get();
}

Recording::~Recording() = default;

void Recording::enter() {
  if (has_entered_) return;
  auto probe = std::make_unique<StateProbe>(library);
  const std::optional<std::string> obstacle = probe->obstacle();
  was_grad_enabled_ = probe->is_grad_enabled();
  default_device = probe->default_device();
  guards.probe(guards::Source::None, std::move(probe));
  if (obstacle) refuse(Reason::HandBack, *obstacle);
  required_isa();
  has_entered_ = true;
  // The thread's dispatch keys, which the probe holds, change with these.
  is_inference_mode_ = invoke(library.c_module.attr("is_inference_mode_enabled")).get() == Py_True;
  was_autocasting_ =
      invoke(library.c_module.attr("is_autocast_enabled"), library.cpu.attr("type")).get() ==
      Py_True;
  library.calibrate();
}

Gpu& Recording::gpu() {
  if (memory.gpu != nullptr) return static_cast<Gpu&>(*memory.gpu);
  cover(Gpu::is_enabled() || Gpu::is_emulated(), "the device is not the CPU");
  Gpu& current = Gpu::current();
  guards.pin_call(Gpu::binding("current_device").get());
  if (invoke(library.c_module.attr("is_autocast_enabled"), Ref::borrow("cuda"_s)).get() ==
      Py_True) {
    refuse(Reason::HandBack, "autocast is active for CUDA");
  }
  if (pin("_get_deterministic_algorithms").get() == Py_True) {
    refuse(Reason::HandBack, "torch is asked for deterministic algorithms on a GPU");
  }
  memory.gpu = &current;
  return current;
}

Import Recording::guard(PyObject* tensor, guards::Source source) {
  enter();
  cover(library.is_plain_type(Py_TYPE(tensor)), "an operand is of a tensor subclass");
  auto probe = std::make_unique<TensorProbe>(library, tensor, source, guards, bool(default_device));
  const std::optional<TensorFacts> facts = probe->facts();
  const guards::Source slot = guards.probe(source, std::move(probe));
  cover(facts.has_value(), "an operand is not a dense tensor of a device and a dtype that compile");
  if (facts->traits.is_on_gpu) {
    cover(gpu().ordinal() == std::max(facts->gpu, 0), "an operand is not on the current device");
  }
  return {
      {Py_TYPE(tensor), &library, facts->traits}, facts->dtype, facts->measures.layout(), {}, slot};
}

const Tensor& Recording::tensor(TensorId id) {
  const Tensor& found = objects.tensor(id);
  cover(found.maker == &library || found.is_empty_series(), "an operand is NumPy's");
  return found;
}

Species Recording::species(Traits traits) const {
  return {reinterpret_cast<PyTypeObject*>(library.tensor_type.get()), &library, traits};
}

const Tensor& Recording::allocate(Value value, const Shape& strides, std::optional<Value> proviso) {
  const Tensor& made = objects.add(
      objects.allocated(species({.is_inference = is_inference_mode_, .is_on_gpu = is_on_gpu}),
                        value, strides, proviso));
  tape->note_result(made, value);
  return made;
}

ViewKind Recording::kind_of_view(ViewKind kind) const {
  return is_grad_enabled() ? kind : ViewKind::WithoutGrad;
}

// Even under no_grad, a view says that it requires grad if its base does.
const Tensor& Recording::view(const Tensor& of, Array array, ViewKind kind) {
  return objects.add(objects.view_of(species(of.traits), of, std::move(array), kind_of_view(kind)));
}

const Tensor& Recording::view(const Tensor& of, Layout layout, ViewKind kind) {
  return view(of, Array{of.storage, of.dtype, std::move(layout)}, kind);
}

const Tensor& Recording::retyped(const Tensor& of, Array array, bool is_conjugate) {
  Traits traits = of.traits;
  traits.is_conjugate = is_conjugate;
  cover(!needs_gradient(of), "an operand requires grad");
  const ViewKind kind = kind_of_view(ViewKind::Plain);
  return objects.add(objects.view_of(species(traits), of, std::move(array), kind));
}

const Tensor& Recording::stand_in(const Tensor& of, Value value) {
  const Traits traits{of.traits.requires_grad, of.traits.is_inference, true, false,
                      of.traits.is_on_gpu};
  return objects.add(objects.allocated(species(traits), value, preserved_strides(of.layout)));
}

const Tensor& Recording::detach(const Tensor& tensor, Origin how) {
  cover(how == Origin::Detached || tensor.traits.is_inference == is_inference_mode_,
        "the operand was made in another inference mode");
  Tensor made = objects.derived(
      species({false, tensor.traits.is_inference, tensor.traits.is_read_only}), tensor, how);
  if (how == Origin::Data) made.version = memory.flow.declare(int64_constant(graph(), 0));
  return objects.add(std::move(made));
}

const Tensor& Recording::rows_of(const Tensor& tensor, size_t axis) {
  const ViewKind kind = kind_of_view(ViewKind::Piece);
  return objects.add(objects.rows_of(species(tensor.traits), tensor, axis, kind));
}

void Recording::write(const Tensor& target, Value value) {
  forbid_autograd(target);
  require(is_inference_mode_ || !target.traits.is_inference, "an inference tensor is written");
  cover(!target.traits.is_read_only && !target.traits.is_conjugate,
        "the target is a lazy conjugate");
  if (target.traits.requires_grad && is_autocasting()) {
    refuse(Reason::HandBack, "a weight is written, of which autocast may have kept a copy");
  }
  cover(!may_overlap_itself(target.layout), "the target's elements may share memory");
  memory.write(target, broadcast_to(cast_as_eager(value, target.dtype), target.shape()),
               !target.traits.is_inference && !target.version);
  if (target.version && !target.traits.is_inference)
    memory.flow.set(*target.version, objects.version_of(target) + 1);
}

void Recording::forbid_autograd(const Tensor& tensor) const {
  cover(!needs_gradient(tensor) || tape->is_tracking(), "its gradient is not covered");
}

DType Recording::default_dtype() {
  const std::optional<DType> dtype = library.dtype_named_by(pin("get_default_dtype").get());
  cover(dtype == DType::Float32 || dtype == DType::Float64,
        "the default dtype is neither float32 nor float64");
  return *dtype;
}

Autocast Recording::autocast() {
  if (!first_autocast_) first_autocast_ = guard_autocast(library, guards, library.cpu.attr("type"));
  return changed(*first_autocast_, mode >> 1);
}

bool Recording::has_changed_autocast() {
  if (mode >> 1 == 0) return false;
  const Autocast now = autocast();
  return now.is_enabled != was_autocasting_ ||
         (now.is_enabled && now.dtype != first_autocast_->dtype);
}

void Recording::set_autocast(const Autocast& settings) {
  mode = (mode & (1 | kClearsCache << 1)) | changes_between(first_autocast_.value(), settings) << 1;
}

// A plan adds nothing to the cache, which outside all blocks is empty.
void Recording::clear_autocast_cache() {
  autocast();
  if (first_autocast_->depth > 0 || was_autocasting_) mode |= kClearsCache << 1;
}

Surroundings Recording::surroundings() const {
  const Library* const torch = &library;
  return {[torch] { return torch->count_threads(); },
          [torch, is_enabled = !was_grad_enabled_, first = first_autocast_](Mode last) {
            if ((last & 1) != 0) torch->native.set_grad_enabled(is_enabled);
            if (last >> 1 != 0) change_autocast(*torch, *first, last >> 1);
          }};
}

}  // namespace dy2st::frameworks::torch
