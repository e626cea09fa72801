#include "frameworks/scopes.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <ranges>

#include "graph/rules.h"

namespace dy2st::frameworks {
namespace {

using graph::Flow;
using graph::NodeId;
using graph::Op;

// The scope and those around it, as far as they have been closed.
std::vector<NodeId> closed_scopes(const Flow& flow, Scope scope) {
  std::vector<NodeId> closed;
  if (!scope) return closed;
  const std::vector<NodeId> open = flow.markers();
  for (; scope && std::ranges::count(open, *scope) == 0; scope = flow.graph().scope(*scope)) {
    closed.push_back(*scope);
  }
  return closed;
}

// The truth tables of conditions, over the first few parts of them that are not And, Or or Not.
class TruthTables {
 public:
  static constexpr size_t kMostAtoms = 8;
  using Table = std::bitset<size_t{1} << kMostAtoms>;

  explicit TruthTables(const graph::Graph& graph) : graph_(graph) {}

  std::optional<Table> of(NodeId id) {
    if (const auto found = tables_.find(id); found != tables_.end()) return found->second;
    const Op op = graph_.op(id);
    if (op == Op::Constant) return graph_.constant(id).bits != 0 ? ~Table() : Table();
    if (op != Op::And && op != Op::Or && op != Op::Not) return tables_[id] = new_atom();
    const std::optional<Table> a = of(graph_.inputs(id).front()), b = of(graph_.inputs(id).back());
    if (!a || !b) return tables_[id] = std::nullopt;
    return tables_[id] = op == Op::Not ? ~*a : op == Op::And ? *a & *b : *a | *b;
  }

 private:
  std::optional<Table> new_atom() {
    if (atoms_ == kMostAtoms) return std::nullopt;
    Table table;
    for (size_t row = 0; row < table.size(); ++row) table[row] = (row >> atoms_ & 1) != 0;
    ++atoms_;
    return table;
  }

  const graph::Graph& graph_;
  std::map<NodeId, std::optional<Table>> tables_;
  size_t atoms_ = 0;
};

// Whether the conditions of the open Ifs show that this one holds.
bool is_implied(const Flow& flow, graph::Value condition) {
  TruthTables tables(flow.graph());
  std::optional<TruthTables::Table> failures = tables.of(condition.id);
  if (!failures) return false;
  failures->flip();
  const std::vector<graph::Value> path = flow.path();
  for (const graph::Value known : std::views::reverse(path)) {
    if (const auto table = tables.of(known.id)) *failures &= *table;
  }
  return failures->none();
}

// The conditions on which the scope has run, outermost first, but for those that are sure to hold.
std::vector<graph::Value> open_questions(const Flow& flow, Scope scope) {
  std::vector<graph::Value> conditions;
  for (const NodeId marker : closed_scopes(flow, scope)) {
    if (flow.graph().op(marker) != Op::If) continue;
    const graph::Value condition{&flow.graph(), flow.graph().inputs(marker)[0]};
    if (!is_implied(flow, condition)) conditions.insert(conditions.begin(), condition);
  }
  return conditions;
}

template <typename Test>
bool has_symbol_from(const Flow& flow, graph::Size size, const Test& test) {
  bool found = false;
  if (size.is_known_at_entry()) return found;
  for_each_symbol(size, [&](graph::SymbolId symbol) {
    const std::optional<NodeId> bind = flow.graph().bind_of(symbol);
    found = found || (bind && test(flow.graph().scope(*bind)));
  });
  return found;
}

}  // namespace

Scope current_scope(const Flow& flow) {
  return flow.depth() == 0 ? Scope() : flow.markers().back();
}

graph::Value has_run(const Flow& flow, Scope scope) {
  return flow.reached(open_questions(flow, scope));
}

bool has_surely_run(const Flow& flow, Scope scope) { return open_questions(flow, scope).empty(); }

bool is_specified(const Flow& flow, graph::Size size) {
  return !has_symbol_from(flow, size, [&](Scope scope) { return !has_surely_run(flow, scope); });
}

bool is_abandoned(const Flow& flow, Scope scope) {
  return std::ranges::any_of(closed_scopes(flow, scope), [&](NodeId marker) {
    return ends_abandoned_scope(flow.graph(), flow.graph().end_of(marker));
  });
}

bool is_in_trip(const Flow& flow, Scope scope) {
  const std::vector<NodeId> open = flow.markers();
  for (const NodeId marker : std::views::reverse(open)) {
    if (flow.graph().op(marker) == Op::Loop) return scope && *scope >= marker;
  }
  return false;
}

bool is_in_trip(const Flow& flow, graph::Size size) {
  return has_symbol_from(flow, size, [&](Scope scope) { return is_in_trip(flow, scope); });
}

}  // namespace dy2st::frameworks
