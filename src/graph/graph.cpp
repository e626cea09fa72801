#include "graph/graph.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <memory_resource>
#include <numeric>

namespace dy2st::graph {
namespace {

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<int>(dtype); }
constexpr uint32_t kBool = bit(DType::Bool);
constexpr uint32_t kInt64 = bit(DType::Int64);
constexpr uint32_t kFloat32 = bit(DType::Float32);
constexpr uint32_t kFloats = kFloat32 | bit(DType::Float64);
constexpr uint32_t kBits = kBool | bit(DType::Int32) | kInt64;
constexpr uint32_t kNumbers = kFloats | bit(DType::Int32) | kInt64;
constexpr uint32_t kAnyType = kNumbers | kBool;

constexpr OpInfo kOps[] = {
#define DY_OP(name, ...) {#name, __VA_ARGS__},
#include "graph/ops.def"
#undef DY_OP
};

constexpr uint64_t mix(uint64_t hash, uint64_t word) {
  return (std::rotl(hash, 29) ^ word) * 0x9e3779b97f4a7c15ULL;
}

// Gives equal things one number, counting from 0. The caller keeps the things themselves, so an
// entry needs no allocation of its own, which is most of what std::unordered_map would cost.
class Numbering {
 public:
  // The number of the thing that `matches`, or else the next one.
  template <class Matches>
  uint32_t find_or_add(uint64_t wide_hash, Matches matches) {
    if (2 * count_ >= slots_.size()) grow();
    const auto hash = static_cast<uint32_t>(wide_hash >> 32);
    for (size_t at = hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.number == kFree) {
        slot = {hash, count_};
        return count_++;
      }
      if (slot.hash == hash && matches(slot.number)) return slot.number;
    }
  }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0, number = kFree;
  };

  void grow() {
    std::vector<Slot> larger(std::max<size_t>(64, 2 * slots_.size()));
    const size_t mask = larger.size() - 1;
    for (const Slot slot : slots_) {
      if (slot.number == kFree) continue;
      size_t at = slot.hash;
      while (larger[at & mask].number != kFree) ++at;
      larger[at & mask] = slot;
    }
    slots_ = std::move(larger);
  }

  std::vector<Slot> slots_;
  uint32_t count_ = 0;
};

template <class T>
class Lists {
 public:
  ListId intern(std::span<const T> items) {
    uint64_t hash = items.size();
    for (const T item : items) hash = mix(hash, static_cast<uint64_t>(item));
    const uint32_t number = numbering_.find_or_add(
        mix(hash, 0), [&](uint32_t other) { return std::ranges::equal(lists_[other], items); });
    if (number == lists_.size()) {
      T* const copy = std::pmr::polymorphic_allocator<T>(&arena_).allocate(items.size());
      std::ranges::copy(items, copy);
      lists_.emplace_back(copy, items.size());
    }
    return ListId{number};
  }

  std::span<const T> operator[](ListId id) const { return lists_[static_cast<size_t>(id)]; }

 private:
  std::pmr::monotonic_buffer_resource arena_;  // It never moves what it has handed out.
  std::vector<std::span<const T>> lists_;
  Numbering numbering_;
};

}  // namespace

const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }

std::string_view name(DType dtype) {
  constexpr std::string_view kNames[] = {"bool", "i32", "i64", "f32", "f64"};
  return kNames[static_cast<size_t>(dtype)];
}

Size element_count(std::span<const Size> shape) {
  return std::accumulate(shape.begin(), shape.end(), Size{1}, std::multiplies<>());
}

Shape row_major_strides(std::span<const Size> shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Size{1}, std::multiplies<>());
  return strides;
}

IndexMap::IndexMap(size_t source_rank, size_t view_rank)
    : view_rank(view_rank), offset(source_rank), steps(source_rank * view_rank) {}

struct Graph::Tables {
  Lists<int64_t> numbers;
  Lists<NodeId> inputs;
  Numbering nodes;
};

Graph::Graph() : tables_(std::make_unique<Tables>()) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

NodeId Graph::add(Op op, DType dtype, std::span<const Size> shape, std::span<const NodeId> inputs,
                  std::span<const int64_t> attrs) {
  const Node node{op, dtype, tables_->numbers.intern(shape), tables_->inputs.intern(inputs),
                  tables_->numbers.intern(attrs)};
  uint64_t hash = mix(static_cast<uint64_t>(op), static_cast<uint64_t>(dtype));
  for (const ListId list : {node.shape, node.inputs, node.attrs}) {
    hash = mix(hash, static_cast<uint64_t>(list));
  }
  const uint32_t number =
      tables_->nodes.find_or_add(hash, [&](uint32_t other) { return nodes_[other] == node; });
  if (number == nodes_.size()) nodes_.push_back(node);
  return NodeId{number};
}

std::span<const Size> Graph::shape(NodeId id) const {
  return tables_->numbers[nodes_[index(id)].shape];
}

std::span<const NodeId> Graph::inputs(NodeId id) const {
  return tables_->inputs[nodes_[index(id)].inputs];
}

std::span<const int64_t> Graph::attrs(NodeId id) const {
  return tables_->numbers[nodes_[index(id)].attrs];
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Output& output : graph.outputs) live[index(output.node)] = true;
  for (uint32_t i = graph.size(); i-- > 0;) {
    if (info(graph.op(NodeId{i})).kind == Kind::Effect) live[i] = true;
    if (!live[i]) continue;
    for (const NodeId input : graph.inputs(NodeId{i})) live[index(input)] = true;
  }
  return live;
}

}  // namespace dy2st::graph
