#include "frameworks/torch/recording.h"

#include <algorithm>
#include <cmath>

#include "frameworks/torch/probes.h"

namespace dy2st::frameworks::torch {
namespace {

int64_t site_of(TensorId id) { return static_cast<int64_t>(id) + 1; }

}  // namespace

void refuse(Reason reason, std::string cause) { throw bytecode::Refusal{reason, std::move(cause)}; }

void check_shape(const Shape& shape) {
  constexpr double kMostElements = int64_t{1} << 36;
  constexpr size_t kMostAxes = 16;
  double count = 1;
  Shape unbounded;
  for (Size size : shape) {
    require(expect(size >= 0), "a size is negative");
    if (size.is_known_at_entry() || size.bounds().most < INT64_MAX) {
      count *= static_cast<double>(std::max<int64_t>(size.hint(), 1));
    } else {
      unbounded.push_back(size);
    }
  }
  cover(count <= kMostElements && shape.size() <= kMostAxes, "the shape is too large");
  for (Size size : unbounded) {
    const double most =
        std::pow(kMostElements / count, 1.0 / static_cast<double>(unbounded.size()));
    cover(expect(size <= static_cast<int64_t>(most)), "the shape is too large");
  }
}

void Recording::enter() {
  if (has_entered_) return;
  auto probe = std::make_unique<StateProbe>(library);
  const std::optional<std::string> obstacle = probe->obstacle();
  was_grad_enabled_ = probe->is_grad_enabled();
  guards.probe(guards::Source::None, std::move(probe));
  if (obstacle) refuse(Reason::HandBack, *obstacle);
  required_isa();
  has_entered_ = true;
  // The thread's dispatch keys, which the probe holds, change with it.
  is_inference_mode_ = invoke(library.c_module.attr("is_inference_mode_enabled")).get() == Py_True;
  library.calibrate();
}

TensorId Recording::import(PyObject* tensor, guards::Source source) {
  const TensorId id = next_id();
  entries_.push_back({.type = Py_TYPE(tensor), .object = Ref::borrow(tensor), .source = source});
  return id;
}

const Tensor& Recording::tensor(TensorId id) {
  Entry& imported = entries_[index(id)];
  if (imported.tensor) return *imported.tensor;
  enter();
  cover(library.is_plain_type(type_of(id)), "an operand is of a tensor subclass");
  auto probe =
      std::make_unique<TensorProbe>(library, imported.object.get(), imported.source, guards);
  const std::optional<TensorFacts> facts = probe->facts();
  const guards::Source slot = guards.probe(imported.source, std::move(probe));
  cover(facts.has_value(),
        "an operand is not a dense CPU tensor of bool, int32, int64, float32 or float64");
  check_shape(facts->shape);
  const Tag tag{site_of(id)};
  note_owner(imported.tensor.emplace(
      Tensor{memory.import(facts->dtype, facts->shape, facts->strides, slot, tag), id,
             Origin::Imported, id, facts->requires_grad, facts->is_inference, tag}));
  imports_.push_back(id);
  return *imported.tensor;
}

void Recording::note_owner(const Tensor& tensor) {
  const auto storage = static_cast<size_t>(tensor.storage);
  if (storage >= owners_.size()) owners_.resize(storage + 1, tensor.id);
}

const Tensor& Recording::add(Tensor tensor, PyTypeObject* type) {
  cover(site_of(next_id()) < Tag::kSites, "there are too many tensors");
  tensor.id = next_id();
  tensor.scope = current_scope(memory.flow);
  if (tensor.origin == Origin::Allocated || tensor.origin == Origin::Merged) {
    tensor.parent = tensor.id;
    note_owner(tensor);
  }
  if (type == nullptr) type = reinterpret_cast<PyTypeObject*>(library.tensor_type.get());
  return *entries_.emplace_back(Entry{std::move(tensor), type}).tensor;
}

Tag Recording::next_tag() {
  Tag tag{site_of(next_id())};
  if (serial_ && memory.flow.depth() > 0) tag.serial = memory.flow.get(*serial_);
  return tag;
}

void Recording::advance_serial(Size count) {
  graph::Flow& flow = memory.flow;
  if (!serial_) serial_ = flow.declare(int64_constant(graph(), 0), true);
  flow.set(*serial_, flow.get(*serial_) + as_value(graph(), count));
}

const Tensor& Recording::allocate(Value value, const Shape& strides, std::optional<Value> proviso) {
  check_shape(shape_of(value));
  const Tag tag = next_tag();
  return add({memory.allocate(value, strides, tag, proviso),
              {},
              Origin::Allocated,
              {},
              false,
              is_inference_mode_,
              tag});
}

Value Recording::version_of(const Tensor& tensor) {
  return tensor.version ? memory.flow.get(*tensor.version) : memory.version(tensor.storage);
}

Tensor Recording::derived(const Tensor& from, Origin how) {
  Tensor made = from;
  made.origin = how;
  made.parent = from.id;
  made.tag = next_tag();
  made.is_merged = false;
  return made;
}

Tensor Recording::view_of(const Tensor& of, Array array, ViewKind kind) {
  forbid_autograd(of);
  check_shape(array.shape());
  // Even under no_grad, a view says that it requires grad if its base does.
  Tensor made = derived(of, Origin::View);
  static_cast<Array&>(made) = std::move(array);
  if (!is_grad_enabled()) kind = ViewKind::WithoutGrad;
  // A plain view of another kind of view is restricted as that one is.
  if (kind != ViewKind::Plain || of.origin != Origin::View) {
    made.view_kind = int64_constant(graph(), static_cast<int64_t>(kind));
  }
  made.first_version = version_of(of);
  if (of.origin == Origin::View) made.parent = of.parent;
  return made;
}

const Tensor& Recording::view(const Tensor& of, Array array, ViewKind kind) {
  return add(view_of(of, std::move(array), kind));
}

const Tensor& Recording::view(const Tensor& of, Layout layout, ViewKind kind) {
  return view(of, Array{of.storage, of.dtype, std::move(layout)}, kind);
}

const Tensor& Recording::detach(const Tensor& tensor, Origin how) {
  cover(how == Origin::Detached || tensor.is_inference == is_inference_mode_,
        "the operand was made in another inference mode");
  Tensor made = derived(tensor, how);
  made.requires_grad = false;
  if (how == Origin::Data) made.version = memory.flow.declare(int64_constant(graph(), 0));
  return add(std::move(made));
}

const Tensor& Recording::rows_of(const Tensor& tensor, size_t axis) {
  Tensor rows = view_of(tensor, {tensor.storage, tensor.dtype, selected(tensor.layout, axis, 0)},
                        ViewKind::Piece);
  rows.length = tensor.shape()[axis];
  rows.pitch = tensor.layout.strides[axis];
  rows.serial_step = 1;
  if (rows.tag.serial) advance_serial(*rows.length);
  return add(std::move(rows));
}

void Recording::write(const Tensor& target, Value value) {
  forbid_autograd(target);
  require(is_inference_mode_ || !target.is_inference, "an inference tensor is written");
  cover(!may_overlap_itself(target.layout), "the target's elements may share memory");
  memory.write(target, broadcast_to(cast(value, target.dtype), target.shape()),
               !target.is_inference && !target.version);
  if (target.version && !target.is_inference)
    memory.flow.set(*target.version, version_of(target) + 1);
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

bool Recording::is_merged(TensorId id) const {
  const std::optional<Tensor>& tensor = entries_[index(id)].tensor;
  return tensor && tensor->is_merged;
}

Value Recording::identical(TensorId a, TensorId b) {
  if (a == b || !(is_merged(a) || is_merged(b)))
    return constant(graph(), {DType::Bool, a == b ? 1 : 0});
  const auto tag = [&](TensorId id) {
    const std::optional<Tensor>& tensor = entries_[index(id)].tensor;
    return (tensor ? tensor->tag : Tag{site_of(id)}).value(graph());
  };
  return apply(graph::Op::Eq, tag(a), tag(b));
}

std::vector<TensorId> Recording::bases_of(const Tensor& merged) {
  std::vector<TensorId> bases;
  for (StorageId base : memory.mirror_of(merged.storage)->bases) bases.push_back(owner_of(base));
  return bases;
}

bool Recording::is_imported(StorageId site) const {
  return site != kEarlierTrip && entries_[index(owner_of(site))].object;
}

}  // namespace dy2st::frameworks::torch
