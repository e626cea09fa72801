// Mutable, strided arrays on top of the functional graph. A storage is a dense graph value, which
// each write replaces, and an array is a layout on a storage.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "frameworks/computation.h"
#include "frameworks/layout.h"

namespace dy2st::frameworks {

enum class StorageId : uint32_t {};

struct Array {
  StorageId storage;
  DType dtype;
  Layout layout;  // Indexing by a value that only the plan knows gives a symbolic offset.

  const Shape& shape() const { return layout.shape; }
  size_t rank() const { return layout.shape.size(); }
  Size element_count() const { return graph::element_count(layout.shape); }
};

class Memory {
 public:
  graph::Graph& graph() { return graph_; }

  // The caller's memory. `slot` holds the address of the array's first element.
  Array import(DType dtype, const Shape& shape, const Shape& strides, guards::Source slot);

  // New memory that holds `value`. The strides must be dense.
  Array allocate(Value value, const Shape& strides);

  Value read(const Array& array);
  // The array does not overlap itself, and `value` has its shape and dtype.
  void write(const Array& array, Value value);

  // All of a storage's elements, in the order in which they lie.
  Value contents(StorageId id);

  // Compiles the writes to imported arrays, the checks, and `results`, each of which gets a
  // buffer. Returns null when there is none of these. It takes the graph away.
  std::unique_ptr<Computation> compile(std::span<const Value> results, kernels::Isa isa);

 private:
  struct Storage {
    DType dtype;
    Shape shape;
    guards::Source slot = guards::Source::None;
    std::optional<Value> contents;  // Imported memory becomes a parameter when it is first used.
    bool is_written = false;  // Even if it ends up as it began: an alias could see it meanwhile.
  };

  Array add(Storage storage, Layout layout);

  graph::Graph graph_;
  std::vector<Storage> storages_;
  std::vector<StorageId> parameters_;
};

}  // namespace dy2st::frameworks
