// Walks the graph's scopes, and keeps the values of its nodes and symbols.
#include "kernels/reference/evaluate.h"

#include <memory>

#include "graph/elements.h"
#include "graph/rules.h"
#include "graph/sizes/tables.h"
#include "kernels/reference/step.h"

namespace dy2st::kernels::reference {
namespace {

using namespace graph;
using Held = std::shared_ptr<const Tensor>;  // Null for an unspecified value.

void store(const Tensor& x, void* buffer) {
  for (int64_t i = 0; i < std::ssize(x.bits); ++i) {
    store_element(x[i], static_cast<char*>(buffer) + i * item_size(x.dtype));
  }
}

Held scalar(DType dtype, int64_t bits) {
  return std::make_shared<Tensor>(Tensor{dtype, {}, {bits}});
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, const Run& run)
      : graph_(graph), run_(run), live_(live_nodes(graph)), values_(graph.size()) {}

  bool run() {
    require_assumptions();
    for (uint32_t i = 0; i < graph_.size(); ++i) {
      if (live_[i] && is_anywhere(NodeId{i})) values_[i] = value_of(NodeId{i});
    }
    for (uint32_t i = 0; i < graph_.size(); ++i) {
      const NodeId id{i};
      if (!live_[i] || is_anywhere(id)) continue;
      const std::span<const NodeId> inputs = graph_.inputs(id);
      switch (graph_.op(id)) {
        case Op::Check:
        case Op::Watch:
          if (std::ranges::count(specified(inputs.back()).bits, 0) > 0) return false;
          break;
        case Op::Call:
          if (!make_call(id)) return false;
          break;
        case Op::Exit: {
          const auto exit = static_cast<int>(graph_.attrs(id)[0]);
          finish(exit, graph_.exits[exit]);
          return true;
        }
        case Op::If:
          if (!is_true(inputs[0])) i = skip(id);
          break;
        case Op::Loop: start_trip(id, true); break;
        case Op::While:
          if (!is_true(inputs[1])) break;
          start_trip(inputs[0], false);
          i = index(inputs[0]);
          break;
        case Op::EndIf: break;
        case Op::Carry: require_shape(id, values_[i]); break;
        default: values_[i] = value_of(id);
      }
    }
    finish(Host::kEnd, graph_.outputs);
    return true;
  }

 private:
  bool is_anywhere(NodeId id) const {
    bool result = info(graph_.op(id)).kind == Kind::Leaf;
    if (result) graph_.for_each_size(id, [&](Size size) { result &= size.is_known_at_entry(); });
    return result;
  }

  const Tensor& specified(NodeId id) const {
    require(values_[index(id)] != nullptr, "an unspecified value is used");
    return *values_[index(id)];
  }

  bool is_true(NodeId id) const { return specified(id).bits[0] != 0; }

  std::optional<int64_t> find_size(Size size) const {
    if (size.is_constant()) return size.bits();
    const auto [form, symbol, left, right] = formula_of(size);
    if (form != Formula::Form::Symbol) {
      const std::optional<int64_t> a = find_size(left), b = find_size(right);
      if (!a || !b) return std::nullopt;
      const std::optional<int64_t> result = symbolic::compute(form, *a, *b);
      require(result.has_value(), "a size overflows");
      return result;
    }
    if (const auto position = graph_.symbols()->entry_position(symbol))
      return run_.symbols[*position];
    const std::optional<NodeId> bind = graph_.bind_of(symbol);
    if (!bind || !values_[index(*bind)]) return std::nullopt;
    return values_[index(*bind)]->bits[0];
  }

  int64_t size_of(Size size) const {
    const std::optional<int64_t> value = find_size(size);
    require(value.has_value(), "an unspecified size is used");
    return *value;
  }

  void require_assumptions() const {
    if (!graph_.symbols() || run_.symbols == nullptr) return;
    for (const auto& [relation, left, right] : graph_.symbols()->assumptions()) {
      require(Fact::holds(relation, size_of(left), size_of(right)), "an assumption is false");
    }
  }

  void require_shape(NodeId id, const Held& value) const {
    require(!value || std::ranges::equal(value->shape, graph_.shape(id),
                                         [&](int64_t n, Size size) { return n == size_of(size); }),
            "a value does not have the shape of what takes it");
  }

  Held load(NodeId id, const void* buffer) const {
    Tensor x{graph_.dtype(id), values_of(graph_.shape(id), size_of_)};
    x.bits.resize(count_of(x.shape));
    for (size_t i = 0; i < x.bits.size(); ++i) {
      const char* const address = static_cast<const char*>(buffer) + i * item_size(x.dtype);
      x.bits[i] = load_element(x.dtype, address).bits;
    }
    return std::make_shared<Tensor>(std::move(x));
  }

  bool make_call(NodeId id) const {
    std::vector<std::vector<int64_t>> memory;
    std::vector<const void*> operands;
    for (const NodeId input : graph_.inputs(id)) {
      const Tensor& value = specified(input);
      store(value, memory.emplace_back(value.bits.size() + 1).data());
      operands.push_back(memory.back().data());
    }
    return run_.host->call(graph_.attrs(id)[0], operands);
  }

  Held bind(NodeId id) const {
    const int64_t value = specified(graph_.inputs(id)[0]).bits[0];
    const symbolic::Symbol& symbol =
        symbolic::tables().symbols[index(formula_of(graph_.size_value(id)).symbol)];
    // A bound's own symbols may be bound by dead nodes.
    const auto end = [&](std::optional<Size> size) {
      return size ? find_size(*size).value_or(value) : value;
    };
    require(end(symbol.least) <= value && value <= end(symbol.most), "a symbol leaves its bounds");
    return scalar(DType::Int64, value);
  }

  Held value_of(NodeId id) const {
    const Op op = graph_.op(id);
    const std::span<const NodeId> inputs = graph_.inputs(id);
    if (op == Op::Input) return load(id, run_.buffers[graph_.attrs(id)[0]]);
    if (op == Op::Result) {
      return load(id, run_.host->result(graph_.attrs(inputs[0])[0], graph_.attrs(id)[0]));
    }
    if (op == Op::Bind) return bind(id);
    if (op == Op::Poll) return scalar(DType::Bool, run_.host->should_pause());
    if (op == Op::Cond) {
      Held picked = values_[index(inputs[is_true(inputs[0]) ? 1 : 2])];
      require_shape(id, picked);
      return picked;
    }
    const Kind kind = info(op).kind;
    if (graph_.shape(id).empty()) {
      if (op == Op::SizeValue && !find_size(graph_.size_value(id))) return nullptr;
      const auto is_missing = [&](NodeId x) { return !values_[index(x)]; };
      const auto is_false = [&](NodeId x) { return !is_missing(x) && !is_true(x); };
      if ((kind == Kind::Pointwise || kind == Kind::Compare) &&
          std::ranges::any_of(inputs, is_missing)) {
        return op == Op::And && std::ranges::any_of(inputs, is_false) ? scalar(graph_.dtype(id), 0)
                                                                      : nullptr;
      }
    }
    std::vector<const Tensor*> operands(inputs.size());
    std::ranges::transform(inputs, operands.begin(), [&](NodeId x) { return &specified(x); });
    return std::make_shared<Tensor>(compute(graph_, id, operands, size_of_));
  }

  // Leaves the nodes of an If unspecified, and returns where it ends.
  uint32_t skip(NodeId marker) {
    const uint32_t end = index(graph_.end_of(marker));
    for (uint32_t i = index(marker); i < end; ++i) {
      if (const auto scope = graph_.scope(NodeId{i}); scope && *scope >= marker)
        values_[i] = nullptr;
    }
    return end;
  }

  // All the Carries take their values at once, since one may be the next of another.
  void start_trip(NodeId loop, bool is_first) {
    std::vector<std::pair<uint32_t, Held>> taken;
    for (uint32_t i = index(loop), end = index(graph_.end_of(loop)); i < end; ++i) {
      const NodeId id{i};
      if (!live_[i] || graph_.op(id) != Op::Carry || graph_.scope(id) != loop) continue;
      taken.emplace_back(i, values_[index(is_first ? graph_.inputs(id)[1] : graph_.next_of(id))]);
    }
    for (auto& [i, value] : taken) values_[i] = std::move(value);
  }

  void finish(int exit, std::span<const Output> outputs) const {
    const Tensor anything{DType::Int64, {}, {0}};
    size_t next_buffer = graph_.parameters.size();
    std::vector<std::vector<int64_t>> memory;
    std::vector<const void*> handed;
    for (const auto [node, overwrites, is_handed] : outputs) {
      const bool may_be_anything = is_handed && graph_.shape(node).empty() && !values_[index(node)];
      const Tensor& value = may_be_anything ? anything : specified(node);
      void* const buffer = is_handed ? memory.emplace_back(value.bits.size() + 1).data()
                                     : run_.buffers[overwrites < 0 ? next_buffer++ : overwrites];
      store(value, buffer);
      if (is_handed) handed.push_back(buffer);
    }
    if (exit != Host::kEnd || !handed.empty()) run_.host->receive(exit, handed);
  }

  const Graph& graph_;
  const Run& run_;
  const SizeOf size_of_ = [this](Size size) { return size_of(size); };
  std::vector<bool> live_;
  std::vector<Held> values_;
};

}  // namespace

bool evaluate(const Graph& graph, const Run& run) {
  const Symbols::Use use(graph.symbols());
  return Interpreter(graph, run).run();
}

}  // namespace dy2st::kernels::reference
