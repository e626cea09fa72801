#include "graph/graph.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <memory_resource>
#include <numeric>
#include <unordered_map>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<int>(dtype); }
constexpr uint32_t kBool = bit(DType::Bool);
constexpr uint32_t kInt64 = bit(DType::Int64);
constexpr uint32_t kFloat32 = bit(DType::Float32);
constexpr uint32_t kFloats = kFloat32 | bit(DType::Float64);
constexpr uint32_t kIntegers = bit(DType::Int32) | kInt64;
constexpr uint32_t kBits = kBool | kIntegers;
constexpr uint32_t kNumbers = kFloats | kIntegers;
constexpr uint32_t kAnyType = bit(DType::Complex64) - 1;  // rules.cpp says where narrow ones go.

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

uint64_t word_of(Size size) { return size.bits(); }
uint64_t word_of(auto item) { return static_cast<uint64_t>(item); }

template <class T>
class Lists {
 public:
  ListId intern(std::span<const T> items) {
    uint64_t hash = items.size();
    for (const T item : items) hash = mix(hash, word_of(item));
    const uint32_t number = numbering_.find_or_add(mix(hash, 0), [&](uint32_t other) {
      return std::ranges::equal(lists_[other], items,
                                [](T a, T b) { return word_of(a) == word_of(b); });
    });
    if (number == lists_.size()) {
      T* const copy = std::pmr::polymorphic_allocator<T>(&arena_).allocate(items.size());
      std::uninitialized_copy(items.begin(), items.end(), copy);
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

bool IndexMap::operator==(const IndexMap& other) const {
  return view_rank == other.view_rank && identical(offset, other.offset) &&
         identical(steps, other.steps);
}

struct Graph::Tables {
  struct Place {
    std::optional<NodeId> scope;
    bool is_forgotten = false;
  };

  Lists<Size> shapes;
  Lists<int64_t> numbers;
  Lists<NodeId> inputs;
  Numbering nodes;

  std::shared_ptr<Symbols> symbols = Symbols::current();
  std::vector<Place> places;  // For each node.
  std::vector<NodeId> open_scopes;
  std::unordered_map<NodeId, NodeId> ends, nexts;
  std::unordered_map<SymbolId, NodeId> binds;
  std::unordered_multimap<NodeId, NodeId> binds_of_scalars;

  void note(const Graph& graph, NodeId id);
};

void Graph::Tables::note(const Graph& graph, NodeId id) {
  const Op op = graph.op(id);
  const std::span<const NodeId> operands = graph.inputs(id);
  if (op == Op::EndIf || op == Op::While) {
    require(!operands.empty() && !open_scopes.empty() && open_scopes.back() == operands[0],
            "scopes do not nest");
    open_scopes.pop_back();
    ends[operands[0]] = id;
    for (size_t i = 2; i + 1 < operands.size(); i += 2) nexts[operands[i]] = operands[i + 1];
  } else if (op == Op::Bind) {
    binds[formula_of(graph.size_value(id)).symbol] = id;
    binds_of_scalars.emplace(operands[0], id);
  }
  Place& place = places.emplace_back();
  if (!open_scopes.empty()) {
    bool is_anywhere = info(op).kind == Kind::Leaf;
    if (is_anywhere) graph.for_each_size(id, [&](Size n) { is_anywhere &= n.is_known_at_entry(); });
    if (!is_anywhere) place.scope = op == Op::Carry ? operands[0] : open_scopes.back();
  }
  if (op == Op::If || op == Op::Loop) open_scopes.push_back(id);
}

Graph::Graph() : tables_(std::make_unique<Tables>()) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

NodeId Graph::add(Op op, DType dtype, std::span<const Size> shape, std::span<const NodeId> inputs,
                  std::span<const int64_t> attrs) {
  const Node node{op, dtype, tables_->shapes.intern(shape), tables_->inputs.intern(inputs),
                  tables_->numbers.intern(attrs)};
  uint64_t hash = mix(static_cast<uint64_t>(op), static_cast<uint64_t>(dtype));
  for (const ListId list : {node.shape, node.inputs, node.attrs}) {
    hash = mix(hash, static_cast<uint64_t>(list));
  }
  const uint32_t number = tables_->nodes.find_or_add(hash, [&](uint32_t other) {
    return nodes_[other] == node && !tables_->places[other].is_forgotten;
  });
  if (number == nodes_.size()) {
    nodes_.push_back(node);
    tables_->note(*this, NodeId{number});
  }
  return NodeId{number};
}

// A leaf that is in no scope is at hand everywhere, so there is no need for a second one.
void Graph::forget_since(NodeId first) {
  for (size_t i = index(first); i < size(); ++i) {
    Tables::Place& place = tables_->places[i];
    place.is_forgotten = place.scope || info(nodes_[i].op).kind != Kind::Leaf;
  }
}

std::span<const Size> Graph::shape(NodeId id) const {
  return tables_->shapes[nodes_[index(id)].shape];
}

std::span<const NodeId> Graph::inputs(NodeId id) const {
  return tables_->inputs[nodes_[index(id)].inputs];
}

std::span<const int64_t> Graph::attrs(NodeId id) const {
  return tables_->numbers[nodes_[index(id)].attrs];
}

const std::shared_ptr<Symbols>& Graph::symbols() const { return tables_->symbols; }

std::optional<NodeId> Graph::bind_of(SymbolId symbol) const {
  const auto found = tables_->binds.find(symbol);
  return found == tables_->binds.end() ? std::nullopt : std::optional(found->second);
}

std::optional<NodeId> Graph::reusable_bind(NodeId scalar) const {
  for (auto [at, end] = tables_->binds_of_scalars.equal_range(scalar); at != end; ++at) {
    if (!tables_->places[index(at->second)].is_forgotten) return at->second;
  }
  return std::nullopt;
}

std::optional<NodeId> Graph::scope(NodeId id) const { return tables_->places[index(id)].scope; }

NodeId Graph::end_of(NodeId marker) const {
  const auto found = tables_->ends.find(marker);
  require(found != tables_->ends.end(), "a scope has no end");
  return found->second;
}

NodeId Graph::next_of(NodeId carry) const {
  const auto found = tables_->nexts.find(carry);
  return found == tables_->nexts.end() ? carry : found->second;
}

namespace {

template <typename Visit>
void visit_dependencies(const Graph& graph, NodeId id, bool has_gradients, bool has_binds,
                        const Visit& visit) {
  const Op op = graph.op(id);
  std::span<const NodeId> inputs = graph.inputs(id);
  if (op == Op::While) inputs = inputs.first(2);
  if ((op == Op::Route || op == Op::Rule) && !has_gradients) inputs = inputs.first(1);
  for (const NodeId input : inputs) visit(input);
  if (const std::optional<NodeId> scope = graph.scope(id)) visit(*scope);
  if (op == Op::If || op == Op::Loop) visit(graph.end_of(id));
  if (op == Op::Carry) visit(graph.next_of(id));
  if (op == Op::Exit) {
    for (const Output& output : graph.exits.at(graph.attrs(id)[0])) visit(output.node);
  }
  if (!has_binds) return;
  const auto visit_bind = [&](SymbolId symbol) {
    if (const std::optional<NodeId> bind = graph.bind_of(symbol)) visit(*bind);
  };
  graph.for_each_size(id, [&](Size size) {
    if (!size.is_known_at_entry()) for_each_symbol(size, visit_bind);
  });
}

}  // namespace

void for_each_dependency(const Graph& graph, NodeId id, bool has_gradients,
                         const std::function<void(NodeId)>& visit) {
  visit_dependencies(graph, id, has_gradients, true, visit);
}

std::vector<bool> live_nodes(const Graph& graph) {
  const Symbols::Use use(graph.symbols());
  std::vector<bool> live(graph.size());
  std::vector<NodeId> waiting;
  const auto need = [&](NodeId id) {
    if (live[index(id)]) return;
    live[index(id)] = true;
    waiting.push_back(id);
  };
  for (const Output& output : graph.outputs) need(output.node);
  bool has_binds = false;
  for (uint32_t i = graph.size(); i-- > 0;) {
    if (ends_abandoned_scope(graph, NodeId{i})) i = index(graph.inputs(NodeId{i})[0]);
    const Op op = graph.op(NodeId{i});
    const bool has_effects = op == Op::Call ? graph.attrs(NodeId{i})[1] >= 0 : op == Op::Exit;
    if (info(op).kind == Kind::Effect || has_effects) need(NodeId{i});
    has_binds |= op == Op::Bind;
  }
  while (!waiting.empty()) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    visit_dependencies(graph, id, false, has_binds, need);
  }
  return live;
}

}  // namespace dy2st::graph
