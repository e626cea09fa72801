#include "frameworks/torch/recording.h"

#include <algorithm>

#include "frameworks/torch/probes.h"

namespace dy2st::frameworks::torch {

void refuse(Reason reason, std::string cause) { throw bytecode::Refusal{reason, std::move(cause)}; }

void check_shape(const Shape& shape) {
  constexpr double kMostElements = int64_t{1} << 36;
  constexpr size_t kMostAxes = 16;
  double count = 1;
  for (Size size : shape) {
    require(size >= 0, "a size is negative");
    count *= static_cast<double>(std::max<int64_t>(size.hint(), 1));
  }
  cover(count <= kMostElements && shape.size() <= kMostAxes, "the shape is too large");
}

void Recording::enter() {
  if (isa_) return;
  auto probe = std::make_unique<StateProbe>(library);
  const std::optional<std::string> obstacle = probe->obstacle();
  grad_mode_ = {probe->is_grad_enabled(), probe->is_grad_enabled()};
  guards.probe(guards::Source::None, std::move(probe));
  if (obstacle) refuse(Reason::HandBack, *obstacle);
  isa_ = kernels::widest_isa();
  if (!isa_)
    refuse(Reason::HandBack, "this CPU has neither AVX2 nor AVX-512, or DY2ST_ISA is none");
  // The thread's dispatch keys, which the probe holds, change with it.
  is_inference_mode_ = invoke(library.c_module.attr("is_inference_mode_enabled")).get() == Py_True;
  library.calibrate();
}

TensorId Recording::import(PyObject* tensor, guards::Source source) {
  const TensorId id = next_id();
  entries_.push_back({.object = Ref::borrow(tensor), .source = source});
  return id;
}

PyTypeObject* Recording::type_of(TensorId id) const {
  const Ref& object = entries_[index(id)].object;
  return object ? Py_TYPE(object.get())
                : reinterpret_cast<PyTypeObject*>(library.tensor_type.get());
}

const Tensor& Recording::tensor(TensorId id) {
  Entry& imported = entry(id);
  if (imported.tensor) return *imported.tensor;
  cover(library.is_plain_type(type_of(id)), "an operand is of a tensor subclass");
  auto probe = std::make_unique<TensorProbe>(library, imported.object.get());
  const std::optional<TensorFacts> facts = probe->facts();
  const guards::Source slot = guards.probe(imported.source, std::move(probe));
  cover(facts.has_value(),
        "an operand is not a dense CPU tensor of bool, int32, int64, float32 or float64");
  check_shape(facts->shape);
  return imported.tensor.emplace(
      Tensor{memory_.import(facts->dtype, facts->shape, facts->strides, slot), id, Origin::Imported,
             id, id, facts->requires_grad, facts->is_inference});
}

const Tensor& Recording::add(Tensor tensor) {
  check_shape(tensor.shape());
  tensor.id = next_id();
  return *entries_.emplace_back(Entry{std::move(tensor)}).tensor;
}

const Tensor& Recording::allocate(Value value, const Shape& strides) {
  const TensorId id = next_id();
  return add(
      {memory_.allocate(value, strides), id, Origin::Allocated, id, id, false, is_inference_mode_});
}

const Tensor& Recording::view(const Tensor& of, Array array, ViewKind kind) {
  forbid_autograd(of);
  // Even under no_grad, a view says that it requires grad if its base does.
  Tensor made = of;
  static_cast<Array&>(made) = std::move(array);
  made.origin = Origin::View;
  if (!is_grad_enabled()) kind = ViewKind::WithoutGrad;
  // A plain view of another kind of view is restricted as that one is.
  if (kind != ViewKind::Plain || of.origin != Origin::View) made.view_kind = kind;
  made.first_version = entry(of.counter).writes;
  made.parent = of.origin == Origin::View ? of.parent : of.id;
  return add(std::move(made));
}

const Tensor& Recording::view(const Tensor& of, Layout layout, ViewKind kind) {
  return view(of, Array{of.storage, of.dtype, std::move(layout)}, kind);
}

const Tensor& Recording::detach(const Tensor& tensor, Origin how) {
  cover(how == Origin::Detached || tensor.is_inference == is_inference_mode_,
        "the operand was made in another inference mode");
  Tensor made = tensor;
  made.origin = how;
  made.parent = tensor.id;
  made.requires_grad = false;
  if (how == Origin::Data) made.counter = next_id();
  return add(std::move(made));
}

void Recording::write(const Tensor& target, Value value) {
  forbid_autograd(target);
  require(is_inference_mode_ || !target.is_inference, "an inference tensor is written");
  cover(!may_overlap_itself(target.layout), "the target's elements may share memory");
  memory_.write(target, broadcast_to(cast(value, target.dtype), target.shape()));
  if (!target.is_inference) ++entry(target.counter).writes;
}

void Recording::forbid_autograd(const Tensor& tensor) const {
  if (tensor.requires_grad && is_grad_enabled()) {
    refuse(Reason::HandBack, "an operand requires grad, and grad mode is on");
  }
}

DType Recording::default_dtype() {
  const std::optional<DType> dtype = library.dtype_named_by(pin("get_default_dtype").get());
  cover(dtype.has_value(), "the default dtype is neither float32 nor float64");
  return *dtype;
}

Recipe Recording::recipe_for(const Entry& made, std::vector<Value>& results) {
  const Tensor& tensor = *made.tensor;
  Recipe recipe{.origin = tensor.origin,
                .slot = made.source,
                .shape = make_int_tuple(tensor.shape()),
                .strides = make_int_tuple(tensor.layout.strides),
                .dtype = library.object_for(tensor.dtype),
                .view_kind = tensor.view_kind};
  if (tensor.origin == Origin::Allocated) {
    recipe.bytes = tensor.element_count().pin() * item_size(tensor.dtype);
    if (recipe.bytes > 0) results.push_back(memory_.contents(tensor.storage));
  } else if (tensor.origin == Origin::View) {
    recipe.offset = (tensor.layout.offset - entry(tensor.parent).tensor->layout.offset).pin();
  }
  return recipe;
}

std::unique_ptr<bytecode::Program> Recording::finish(std::span<const TensorId> escaping) {
  if (!isa_) return nullptr;
  std::vector<bool> is_needed(entries_.size());
  for (TensorId id : escaping) is_needed[index(id)] = true;
  for (size_t i = entries_.size(); i-- > 0;) {
    if (entries_[i].object && entries_[i].writes > 0) is_needed[i] = true;
    if (is_needed[i]) is_needed[index(entries_[i].tensor->parent)] = true;
  }

  std::vector<Recipe> recipes;
  std::vector<Value> results;
  std::vector<size_t> position(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!is_needed[i]) continue;
    position[i] = recipes.size();
    const Tensor& tensor = *entries_[i].tensor;
    Recipe recipe = recipe_for(entries_[i], results);
    recipe.parent = position[index(tensor.parent)];
    recipe.last_writes = entries_[i].writes;
    if (tensor.origin == Origin::View) {
      size_t& remaining = recipes[position[index(tensor.counter)]].last_writes;
      recipe.earlier_writes = remaining - (entry(tensor.counter).writes - tensor.first_version);
      remaining -= recipe.earlier_writes;
    }
    recipes.push_back(std::move(recipe));
  }
  std::vector<size_t> positions;
  for (TensorId id : escaping) positions.push_back(position[index(id)]);

  std::unique_ptr<Computation> computation = memory_.compile(results, *isa_);
  if (!computation && recipes.empty() && grad_mode_.at_start == grad_mode_.at_end) return nullptr;
  return std::make_unique<Program>(library, std::move(computation), std::move(recipes),
                                   std::move(positions), grad_mode_);
}

}  // namespace dy2st::frameworks::torch
