#include "frameworks/memory.h"

#include <algorithm>

#include "graph/log.h"

namespace dy2st::frameworks {
namespace {

size_t index(StorageId id) { return static_cast<size_t>(id); }

bool has_checks(const graph::Graph& graph) {
  for (uint32_t id = 0; id < graph.size(); ++id) {
    if (graph.op(graph::NodeId{id}) == graph::Op::Check) return true;
  }
  return false;
}

}  // namespace

Array Memory::add(Storage storage, Layout layout) {
  storages_.push_back(std::move(storage));
  return {static_cast<StorageId>(storages_.size() - 1), storages_.back().dtype, std::move(layout)};
}

Array Memory::import(DType dtype, const Shape& shape, const Shape& strides, guards::Source slot) {
  const Layout layout{shape, strides};
  // A shape with room for the gaps would reach past the last element, so those stay flat.
  Shape base =
      is_dense(layout) ? permuted(layout, memory_order(layout)).shape : Shape{extent(layout)};
  return add({dtype, std::move(base), slot}, layout);
}

Array Memory::allocate(Value value, const Shape& strides) {
  const Layout layout{shape_of(value), strides};
  const bool is_row_major = is_dense_in(layout, axis_range(0, value.rank()));
  const Value base = is_row_major ? value : permute(value, memory_order(layout));
  return add({.dtype = value.dtype(), .shape = shape_of(base), .contents = base}, layout);
}

Value Memory::contents(StorageId id) {
  Storage& storage = storages_[index(id)];
  if (!storage.contents) {
    storage.contents = input(graph_, storage.dtype, storage.shape);
    parameters_.push_back(id);
  }
  return *storage.contents;
}

Value Memory::read(const Array& array) {
  if (array.element_count() == 0) {
    return constant(graph_, graph::Scalar::of_int(array.dtype, 0), array.shape());
  }
  return read_strided(contents(array.storage), array.layout);
}

void Memory::write(const Array& array, Value value) {
  if (array.element_count() == 0) return;
  const Value written = write_strided(contents(array.storage), array.layout, value);
  Storage& storage = storages_[index(array.storage)];
  storage.contents = written;
  storage.is_written = true;
}

std::unique_ptr<Computation> Memory::compile(std::span<const Value> results, kernels::Isa isa) {
  for (Value result : results) graph_.outputs.push_back({result.id});
  std::vector<Computation::Parameter> parameters;
  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Storage& storage = storages_[index(parameters_[position])];
    if (storage.contents->id != graph_.parameters[position]) {
      graph_.outputs.push_back({storage.contents->id, static_cast<int>(position)});
    }
    const size_t bytes = graph::element_count(storage.shape).pin() * item_size(storage.dtype);
    parameters.push_back({storage.slot, bytes, storage.is_written});
  }
  const bool may_overlap =
      parameters.size() > 1 && std::ranges::any_of(parameters, &Computation::Parameter::is_written);
  if (graph_.outputs.empty() && !has_checks(graph_) && !may_overlap) return nullptr;
  if (graph::is_logged("graph")) graph::log("graph", graph::print(graph_));
  return std::make_unique<Computation>(std::move(graph_), std::move(parameters), isa);
}

}  // namespace dy2st::frameworks
