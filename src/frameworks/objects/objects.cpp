#include "frameworks/objects/objects.h"

namespace dy2st::frameworks {
namespace {

int64_t site_of(TensorId id) { return static_cast<int64_t>(id) + 1; }

}  // namespace

TensorId Objects::import(PyObject* object, guards::Source source, Importer& importer) {
  const TensorId id = next_id();
  entries_.push_back({std::nullopt, Ref::borrow(object), source, &importer});
  return id;
}

PyTypeObject* Objects::type_of(TensorId id) const {
  const Entry& entry = entries_[index(id)];
  return entry.tensor ? entry.tensor->type : Py_TYPE(entry.object.get());
}

const Tensor& Objects::tensor(TensorId id) {
  Entry& entry = entries_[index(id)];
  if (entry.tensor) return *entry.tensor;
  const auto [species, dtype, layout, flipped, slot] =
      entry.importer->guard(entry.object.get(), entry.source);
  check_shape(layout.shape);
  const Tag tag{site_of(id)};
  Array array =
      memory.import(dtype, layout.shape, layout.strides, slot, tag, species.traits.is_on_gpu);
  for (const size_t axis : flipped) {
    array.layout = sliced(array.layout, axis, layout.shape[axis] - 1, layout.shape[axis], -1);
  }
  array.reader = id;
  note_owner(entry.tensor.emplace(Tensor{std::move(array), species.type, species.maker,
                                         species.traits, id, Origin::Imported, id, tag}));
  imports_.push_back(id);
  return *entry.tensor;
}

void Objects::note_owner(const Tensor& tensor) {
  const auto storage = static_cast<size_t>(tensor.storage);
  if (storage >= owners_.size()) owners_.resize(storage + 1, tensor.id);
}

const Tensor& Objects::add(Tensor tensor) {
  cover(site_of(next_id()) < Tag::kSites, "there are too many tensors");
  tensor.reader = tensor.id = next_id();
  tensor.scope = current_scope(memory.flow);
  if (tensor.origin == Origin::Allocated || tensor.origin == Origin::Merged) {
    if (!tensor.is_empty_series()) {
      memory.admit(tensor.traits.is_on_gpu, tensor.dtype,
                   tensor.length ? stacked(tensor).shape() : tensor.shape());
    }
    tensor.parent = tensor.id;
    note_owner(tensor);
  }
  return *entries_.emplace_back(Entry{std::move(tensor)}).tensor;
}

const Tensor& Objects::add_holder(Species species, Value value) {
  species.traits.is_on_gpu = memory.is_on_gpu();
  const Tag tag = next_tag();
  const Array array = memory.allocate(value, graph::row_major_strides(value.shape()), tag);
  Tensor& made = *find(
      add({array, species.type, species.maker, species.traits, {}, Origin::Allocated, {}, tag}).id);
  made.scope = graph().scope(value.id);
  return made;
}

Tensor* Objects::find(TensorId id) {
  std::optional<Tensor>& tensor = entries_[index(id)].tensor;
  return tensor ? &*tensor : nullptr;
}

Tag Objects::next_tag() {
  Tag tag{site_of(next_id())};
  if (serial_ && memory.flow.depth() > 0) tag.serial = memory.flow.get(*serial_);
  return tag;
}

void Objects::advance_serial(Size count) {
  graph::Flow& flow = memory.flow;
  if (!serial_) serial_ = flow.declare(int64_constant(graph(), 0), true);
  flow.set(*serial_, flow.get(*serial_) + as_value(graph(), count));
}

Tensor Objects::allocated(Species species, Value value, const Shape& strides,
                          std::optional<Value> proviso) {
  check_shape(shape_of(value));
  const Tag tag = next_tag();
  return {memory.allocate(value, strides, tag, proviso),
          species.type,
          species.maker,
          species.traits,
          {},
          Origin::Allocated,
          {},
          tag};
}

Value Objects::version_of(const Tensor& tensor) {
  return tensor.version ? memory.flow.get(*tensor.version) : memory.version(tensor.storage);
}

Tensor Objects::derived(Species species, const Tensor& from, Origin how) {
  Tensor made = from;
  made.type = species.type;
  made.maker = species.maker;
  made.traits = species.traits;
  made.traits.is_on_gpu = from.traits.is_on_gpu;
  made.origin = how;
  made.parent = made.taken_from = from.id;
  made.tag = next_tag();
  made.is_merged = false;
  made.converter = nullptr;
  return made;
}

Tensor Objects::view_of(Species species, const Tensor& of, Array array, ViewKind kind) {
  check_shape(array.shape());
  Tensor made = derived(species, of, Origin::View);
  static_cast<Array&>(made) = std::move(array);
  // A plain view of another kind of view is restricted as that one is.
  if (kind != ViewKind::Plain || of.origin != Origin::View) {
    made.view_kind = int64_constant(graph(), static_cast<int64_t>(kind));
  }
  made.first_version = version_of(of);
  if (of.origin == Origin::View) made.parent = of.parent;
  return made;
}

Tensor Objects::rows_of(Species species, const Tensor& of, size_t axis, ViewKind kind) {
  Tensor rows = view_of(species, of, {of.storage, of.dtype, selected(of.layout, axis, 0)}, kind);
  rows.length = of.shape()[axis];
  rows.pitch = of.layout.strides[axis];
  rows.serial_step = 1;
  if (rows.tag.serial) advance_serial(*rows.length);
  return rows;
}

bool Objects::is_merged(TensorId id) const {
  const std::optional<Tensor>& tensor = entries_[index(id)].tensor;
  return tensor && tensor->is_merged;
}

Value Objects::identical(TensorId a, TensorId b) {
  if (a == b || !(is_merged(a) || is_merged(b)))
    return constant(graph(), {DType::Bool, a == b ? 1 : 0});
  const auto tag = [&](TensorId id) {
    const std::optional<Tensor>& tensor = entries_[index(id)].tensor;
    return (tensor ? tensor->tag : Tag{site_of(id)}).value(graph());
  };
  return apply(graph::Op::Eq, tag(a), tag(b));
}

std::vector<TensorId> Objects::bases_of(const Tensor& merged) {
  std::vector<TensorId> bases;
  for (StorageId base : memory.mirror_of(merged.storage)->bases) bases.push_back(owner_of(base));
  return bases;
}

bool Objects::is_imported(StorageId site) const {
  return site != kEarlierTrip && entries_[index(owner_of(site))].object;
}

}  // namespace dy2st::frameworks
