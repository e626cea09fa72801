// Mutable, strided arrays on top of the functional graph. A storage is a dense graph value, which
// each write replaces, and an array is a layout on a storage.
//
// Where paths join, a storage may be a mirror: a copy of memory that only the running plan can
// name. Each write to a mirror, or to what it may stand for, is repeated on the other side.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bytecode/framework.h"
#include "frameworks/computation.h"
#include "frameworks/layout.h"
#include "frameworks/scopes.h"

namespace dy2st::frameworks {

enum class StorageId : uint32_t {};

struct Array {
  StorageId storage;
  DType dtype;    // reinterpret.h says how it may differ from its storage's.
  Layout layout;  // Indexing by a value that only the plan knows gives a symbolic offset.
  std::optional<bytecode::TensorId> reader;  // The object that it is, or is a part of.

  const Shape& shape() const { return layout.shape; }
  size_t rank() const { return layout.shape.size(); }
  Size element_count() const { return graph::element_count(layout.shape); }
};

// Tells an object from all others of one run. No object has the tag 0.
struct Tag {
  static constexpr int64_t kSites = 1 << 24;

  // An Int64 scalar. It is made only on demand, since most tags are never needed.
  Value value(graph::Graph& graph) const;

  int64_t site;                 // Where it is made, from 1 on.
  std::optional<Value> serial;  // Differs between the objects that one site makes.
  std::optional<Value> merged;  // The whole tag, in place of both.
};

// A sorted set of the storages that are no mirrors. kEarlierTrip stands for all that loops made in
// trips before their last, which only mirrors can reach.
using Sites = std::vector<StorageId>;
constexpr StorageId kEarlierTrip{UINT32_MAX};
Sites united(const Sites& a, const Sites& b);

// What a mirror stands for. That of a series has a row for each item, and these values are vectors.
struct Mirror {
  bool is_series;
  // 0 where it is all of some memory, and k where it is a part of bases[k - 1], from `offset` on.
  Value way, offset;
  Value root;   // The tag of that memory's owner if the way is 0, and otherwise 0.
  Sites sites;  // What that memory may be.
  std::vector<StorageId> bases;
};

inline Value int64_constant(graph::Graph& graph, int64_t value, const Shape& shape = {}) {
  return constant(graph, {DType::Int64, value}, shape);
}
inline Value equals(Value x, int64_t value) {
  return apply(graph::Op::Eq, x, int64_constant(*x.graph, value));
}

// Refuses where no kernel can run.
kernels::Isa required_isa();

// The axes from the largest stride to the smallest, going by hints.
Axes likely_order(const Shape& strides);

// As `extent`, but it assumes nothing.
Size span_of(const Layout& layout);

// Sees each read and write, so that gradients can follow them. It may refuse one.
class Tracker {
 public:
  virtual Value read(const Array& array, Value contents, bool is_for_a_merge) = 0;
  virtual void before_write(const Array& array, Value value) = 0;
  virtual void after_write(const Array& array) = 0;
  // Takes the finished graph, and gives the one to compile.
  virtual graph::Graph finish(graph::Graph graph) = 0;

 protected:
  ~Tracker() = default;
};

class Memory {
 public:
  explicit Memory(graph::Flow& flow) : flow(flow) {}

  graph::Graph& graph() { return flow.graph(); }

  // The caller's memory. `slot` holds the address of the array's first element.
  Array import(DType dtype, const Shape& shape, const Shape& strides, guards::Source slot,
               Tag owner, bool is_on_gpu = false);
  // A Float64 scalar that lies in the slot itself.
  Value import_float(guards::Source slot);

  // New memory that holds `value`. The strides must be dense. A run that uses the contents fails
  // unless `proviso` is true.
  Array allocate(Value value, const Shape& strides, Tag owner, std::optional<Value> proviso = {});
  StorageId add_mirror(Value contents, Value version, Mirror mirror);

  // What is read for a merge stands for the same object, whatever the grad mode.
  Value read(const Array& array, bool is_for_a_merge = false);
  // The array does not overlap itself, and `value` has its shape and dtype.
  void write(const Array& array, Value value, bool advances_version);

  // Gives a storage that the plan makes other nodes for the same elements.
  void restate(StorageId id, Value contents) { flow.set(variable(id), contents); }

  // All of a storage's elements, in the order in which they lie. Complex ones come as pairs.
  Value contents(StorageId id);
  // How far the writes of this run have advanced its version.
  Value version(StorageId id) { return flow.get(at(id).version); }
  // For imported memory, once all loops are closed.
  Value version_at(graph::Flow::Moment moment, StorageId id) {
    return flow.value_at(moment, at(id).version).value();
  }

  Scope scope_of(StorageId id) { return at(id).scope; }
  const std::optional<Mirror>& mirror_of(StorageId id) { return at(id).mirror; }
  bool is_mirrored(StorageId id);  // Whether it is a mirror, or one may stand for it.
  // Nothing for a number, or for memory that the plan writes to.
  std::optional<StorageId> unchanged_parameter(size_t position);
  // As a Mirror has them, for any storage.
  Value root_of(StorageId id);
  Sites sites_of(StorageId id) { return at(id).mirror ? at(id).mirror->sites : Sites{id}; }

  // For arrays on different storages: fails the run if mirrors make them overlap all the same.
  void keep_apart(const Array& a, const Array& b, bool may_coincide);

  // Adds what has been written to imported arrays by that moment. All loops must be closed.
  void add_overwrites(graph::Flow::Moment moment, std::vector<graph::Output>& outputs);

  // A segment works on the CPU or on one GPU. The CPU's scalars may join the work of a GPU.
  void claim_side(bool is_on_gpu);
  void admit(bool is_on_gpu, DType dtype, const Shape& shape);
  bool is_on_gpu() const { return side_ == true; }

  // Compiles the graph, and takes it away. Returns null when there is nothing to compute or check.
  std::unique_ptr<Computation> compile(graph::Evaluator& evaluator);

  graph::Flow& flow;
  Tracker* tracker = nullptr;
  kernels::cuda::Device* gpu = nullptr;  // A library sets it before it has a tensor there.
  kernels::cuda::Residence residence;

 private:
  struct Storage {
    DType dtype;
    Shape shape;
    graph::Flow::Variable version;
    Scope scope;
    Tag owner;
    guards::Source slot = guards::Source::None;
    // Imported memory becomes a parameter when it is first used.
    std::optional<graph::Flow::Variable> contents;
    std::optional<Value> proviso;
    std::optional<Mirror> mirror;
    bool is_number = false, is_on_gpu = false;
    bool is_written = false;  // Even if it ends up as it began: an alias could see it meanwhile.

    // What the plan makes keeps its two parts apart, so that kernels need not interleave them.
    bool has_pairs() const { return is_complex(dtype) && slot != guards::Source::None; }
  };

  Storage& at(StorageId id) { return storages_[static_cast<size_t>(id)]; }
  StorageId add(Storage storage);
  StorageId add_made(Value contents, Value version, Tag owner);
  graph::Flow::Variable variable(StorageId id);
  Value held(StorageId id);  // In its own dtype and shape, whatever its proviso.
  Value used(StorageId id);  // As its variable has it, once the proviso is checked.
  void set(StorageId id, Value contents, Value version);

  // In mirrors.cpp.
  void repeat_write(StorageId written);
  void repeat_on_aliases(StorageId root, StorageId written);
  void copy_if_same(StorageId from, StorageId to);
  void refresh(StorageId id, size_t way);
  void set_where(StorageId id, Value condition, Value contents, Value version);
  Sites all_sites_of(StorageId id);
  Value memory_of(StorageId id);

  std::vector<Storage> storages_;
  std::vector<StorageId> parameters_, mirrors_;
  std::optional<bool> side_;
};

}  // namespace dy2st::frameworks
