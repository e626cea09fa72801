#include "frameworks/memory.h"

#include <algorithm>
#include <iterator>

#include "bytecode/refusal.h"
#include "frameworks/demands.h"
#include "frameworks/reinterpret.h"
#include "graph/complex.h"

namespace dy2st::frameworks {
namespace {

bool has_effects(const graph::Graph& graph) {
  return std::ranges::count(live_nodes(graph), true) > 0;
}

}  // namespace

Value Tag::value(graph::Graph& graph) const {
  if (merged) return *merged;
  const Value first = int64_constant(graph, site);
  return serial ? *serial * int64_constant(graph, kSites) + first : first;
}

Sites united(const Sites& a, const Sites& b) {
  Sites all;
  std::ranges::set_union(a, b, std::back_inserter(all));
  return all;
}

Axes likely_order(const Shape& strides) {
  Axes order = axis_range(0, strides.size());
  std::ranges::sort(order, {}, [&](size_t axis) { return std::pair(-strides[axis].hint(), axis); });
  return order;
}

Size span_of(const Layout& layout) {
  Size span = 1, has_elements = 1;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const Size size = layout.shape[axis];
    span += (size - 1) * layout.strides[axis];
    if (!surely(size > 0)) has_elements = min(has_elements, size);
  }
  return max(span * has_elements, 0);
}

StorageId Memory::add(Storage storage) {
  storages_.push_back(std::move(storage));
  return static_cast<StorageId>(storages_.size() - 1);
}

StorageId Memory::add_made(Value contents, Value version, Tag owner) {
  return add({.dtype = contents.dtype(),
              .shape = shape_of(contents),
              .version = flow.declare(version),
              .scope = current_scope(flow),
              .owner = owner,
              .contents = flow.declare(contents)});
}

Array Memory::import(DType dtype, const Shape& shape, const Shape& strides, guards::Source slot,
                     Tag owner, bool is_on_gpu) {
  const Layout layout{shape, strides};
  // A shape with room for the gaps would reach past the last element, so those stay flat.
  Shape base =
      is_dense(layout) ? permuted(layout, memory_order(layout)).shape : Shape{extent(layout)};
  const auto version = flow.declare(int64_constant(graph(), 0), true);
  const StorageId id = add({dtype, std::move(base), version, {}, owner, slot});
  at(id).is_on_gpu = is_on_gpu;
  return {id, dtype, layout};
}

void Memory::claim_side(bool is_on_gpu) {
  cover(side_.value_or(is_on_gpu) == is_on_gpu, "the work before it is on another device");
  side_ = is_on_gpu;
}

void Memory::admit(bool is_on_gpu, DType dtype, const Shape& shape) {
  if (is_on_gpu || is_complex(dtype) || !identical(graph::element_count(shape), 1))
    claim_side(is_on_gpu);
}

Value Memory::import_float(guards::Source slot) {
  const auto found =
      std::ranges::find(parameters_, slot, [&](StorageId id) { return at(id).slot; });
  const size_t position = found - parameters_.begin();
  if (found == parameters_.end()) {
    const StorageId id = import(DType::Float64, {}, {}, slot, {}).storage;
    at(id).is_number = true;
    variable(id);
  }
  return {&graph(), graph().parameters[position]};
}

Array Memory::allocate(Value value, const Shape& strides, Tag owner, std::optional<Value> proviso) {
  const Layout layout{shape_of(value), strides};
  const bool is_row_major = is_surely_dense_in(layout, axis_range(0, value.rank()));
  const Value base = is_row_major ? value : permute(value, memory_order(layout));
  const StorageId id = add_made(base, int64_constant(graph(), 0), owner);
  at(id).proviso = proviso;
  return {id, value.dtype(), layout};
}

StorageId Memory::add_mirror(Value contents, Value version, Mirror mirror) {
  const StorageId id = add_made(contents, version, {.merged = mirror.root});
  at(id).mirror = std::move(mirror);
  return mirrors_.emplace_back(id);
}

graph::Flow::Variable Memory::variable(StorageId id) {
  Storage& storage = at(id);
  if (!storage.contents) {
    admit(storage.is_on_gpu, storage.dtype, storage.shape);
    residence.parameters.is_on_host.push_back(!storage.is_on_gpu);
    const Value whole = input(graph(), storage.dtype, storage.shape);
    storage.contents = flow.declare(storage.has_pairs() ? as_pairs(whole) : whole, true);
    parameters_.push_back(id);
  }
  return *storage.contents;
}

Value Memory::held(StorageId id) {
  const Value value = flow.get(variable(id));
  return at(id).has_pairs() ? from_pairs(value) : value;
}

Value Memory::contents(StorageId id) {
  const Value value = used(id);
  return is_complex(value.dtype()) ? as_pairs(value) : value;
}

Value Memory::used(StorageId id) {
  if (const std::optional<Value> proviso = at(id).proviso) {
    check(~(has_run(flow, at(id).scope) & ~*proviso));
  }
  return flow.get(variable(id));
}

Value Memory::root_of(StorageId id) { return at(id).owner.value(graph()); }

Value Memory::read(const Array& array, bool is_for_a_merge) {
  if (surely(array.element_count() == 0)) return constant(graph(), {array.dtype, 0}, array.shape());
  const Value contents = used(array.storage);
  return tracker != nullptr ? tracker->read(array, contents, is_for_a_merge)
                            : read_as(array.dtype, contents, array.layout);
}

std::optional<StorageId> Memory::unchanged_parameter(size_t position) {
  const StorageId id = parameters_[position];
  return at(id).is_number || at(id).is_written ? std::nullopt : std::optional(id);
}

void Memory::set(StorageId id, Value contents, Value version) {
  flow.set(at(id).version, version);
  if (surely(graph::element_count(at(id).shape) == 0)) return;
  if (at(id).has_pairs() && is_complex(contents.dtype())) contents = as_pairs(contents);
  flow.set(variable(id), contents);
  at(id).is_written = true;
}

void Memory::write(const Array& array, Value value, bool advances_version) {
  const StorageId id = array.storage;
  if (tracker != nullptr) tracker->before_write(array, value);
  const Value next = version(id) + int64_constant(graph(), advances_version ? 1 : 0);
  if (surely(array.element_count() == 0)) {
    flow.set(at(id).version, next);
  } else {
    set(id, write_as(used(id), array.layout, value), next);
  }
  if (tracker != nullptr) tracker->after_write(array);
  if (!mirrors_.empty()) repeat_write(id);
}

void Memory::add_overwrites(graph::Flow::Moment moment, std::vector<graph::Output>& outputs) {
  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Storage& storage = at(parameters_[position]);
    if (!storage.is_written) continue;
    const graph::NodeId node = flow.value_at(moment, *storage.contents).value().id;
    if (node != graph().parameters[position]) outputs.push_back({node, static_cast<int>(position)});
  }
}

std::unique_ptr<Computation> Memory::compile(graph::Evaluator& evaluator) {
  const auto is_written = [&](StorageId id) { return at(id).is_written; };
  const bool may_overlap = parameters_.size() > 1 && std::ranges::any_of(parameters_, is_written);
  if (graph().outputs.empty() && !may_overlap && !has_effects(graph())) return nullptr;

  std::vector<Computation::Parameter> parameters;
  for (const StorageId id : parameters_) {
    const Storage& storage = at(id);
    const Size bytes = graph::element_count(storage.shape) * item_size(storage.dtype);
    parameters.push_back({storage.slot, may_overlap ? entry_word(evaluator, bytes) : Word(),
                          storage.is_number, storage.is_written});
  }
  graph::Graph finished = std::move(graph());
  if (tracker != nullptr) finished = tracker->finish(std::move(finished));
  return std::make_unique<Computation>(std::move(finished), std::move(parameters), required_isa(),
                                       is_on_gpu() ? gpu : nullptr, residence);
}

kernels::Isa required_isa() {
  if (const std::optional<kernels::Isa> isa = kernels::widest_isa()) return *isa;
  throw bytecode::Refusal{bytecode::Reason::HandBack,
                          "this CPU has neither AVX2 nor AVX-512, or DY2ST_ISA is none"};
}

}  // namespace dy2st::frameworks
