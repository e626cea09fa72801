#include "kernels/flow/blocks.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "kernels/flow/coverage.h"
#include "kernels/flow/elements.h"
#include "kernels/flow/rewriter.h"
#include "kernels/flow/watches.h"
#include "kernels/fusion/survey.h"
#include "kernels/plan.h"

namespace dy2st::kernels::flow {
namespace {

using Kind = Statement::Kind;

class Sequencer {
 public:
  explicit Sequencer(Script& script)
      : script_(script),
        outline_(script.outline),
        graph_(outline_.graph()),
        states_(graph_.size()),
        is_needed_(graph_.size()),
        copies_(graph_.size()) {}

  void run(const std::vector<std::vector<Placed>>& regions) {
    for (size_t r = 0; r < regions.size(); ++r) {
      scope_ = outline_.regions()[r].scope;
      for (const auto& [id, is_only_inlined] : regions[r]) {
        if (is_only_inlined) {
          states_[index(id)] = {open_block(), latest_source(id)};
        } else {
          add(id);
        }
      }
      close_block();
      add_marker(r);
    }
    // Going backwards, a statement is met once it is known what is needed of it.
    for (Statement& statement : drafts_ | std::views::reverse) {
      if (!complete(statement)) continue;
      for (const NodeId operand : statement.operands) is_needed_[index(operand)] = true;
      script_.statements.push_back(std::move(statement));
    }
    std::ranges::reverse(script_.statements);
    link_scopes();
  }

 private:
  // When a value can be had, as seen from the block that is open.
  enum class When : uint8_t { Before, Inside, After };

  struct State {
    int block = -1;  // The one that was open when the node was met.
    When when = When::Before;
  };

  int open_block() const { return static_cast<int>(members_.size()) - 1; }

  When when(NodeId id) const {
    const State& state = states_[index(id)];
    return state.block == open_block() ? state.when : When::Before;
  }

  When latest_source(NodeId id) const {
    When latest = When::Before;
    // What a reshaped view lies in may be stored later than the view itself was placed.
    for (const NodeId operand : outline_.operands(id)) {
      latest = std::max({latest, when(operand), when(outline_.storage(operand))});
    }
    for (const NodeId bind : outline_.binds(id)) latest = std::max(latest, when(bind));
    return latest;
  }

  Statement statement(Kind kind, NodeId id) const {
    Statement result{kind, scope_, id};
    for (const NodeId operand : outline_.operands(id)) {
      result.operands.push_back(outline_.storage(operand));
    }
    std::ranges::copy(outline_.binds(id), std::back_inserter(result.operands));
    return result;
  }

  void add_to_driver(Statement statement, When when) {
    states_[index(statement.node)] = {open_block(), when};
    if (when != When::Before) awaited_.insert(statement.operands.begin(), statement.operands.end());
    (when == When::Before ? drafts_ : waiting_).push_back(std::move(statement));
  }

  void add_to_block(NodeId id, When result) {
    // A block that took over the memory of a value that is still awaited would need a copy of it.
    const bool takes = fusion::writes_over_base(graph_.op(id)) &&
                       awaited_.contains(outline_.storage(outline_.operands(id)[0]));
    if (is_fenced_ || takes || latest_source(id) == When::After) close_block();
    members_.back().push_back(id);
    states_[index(id)] = {open_block(), result};
  }

  void close_block() {
    if (members_.back().empty()) return;
    drafts_.push_back({.kind = Kind::Launch, .scope = scope_, .index = open_block()});
    std::ranges::move(waiting_, std::back_inserter(drafts_));
    waiting_.clear();
    awaited_.clear();
    members_.emplace_back();
    is_fenced_ = has_check_ = has_call_ = false;
  }

  void add(NodeId id) {
    const When source = latest_source(id);
    const auto operands = outline_.operands(id);
    switch (outline_.role(id)) {
      case Role::Given:
        if (outline_.is_scalar(id)) add_to_driver(statement(Kind::Compute, id), When::Before);
        break;
      case Role::Call: {
        // A view may be at hand long before the block that stores its elements.
        const auto is_pending = [&](NodeId x) { return when(outline_.storage(x)) != When::Before; };
        const bool waits = source != When::Before || has_check_ || is_fenced_ || has_call_ ||
                           std::ranges::any_of(operands, is_pending);
        add_to_driver(statement(Kind::Call, id), waits ? When::After : When::Before);
        has_call_ = waits;
        break;
      }
      case Role::Result: {
        Statement taking = statement(Kind::Compute, id);
        taking.operands.erase(taking.operands.begin());
        add_to_driver(std::move(taking), source);
        break;
      }
      case Role::Scalar: {
        // A Check may be what keeps a symbol within its bounds.
        const bool waits =
            graph_.op(id) == Op::Bind && (source != When::Before || has_check_ || is_fenced_);
        add_to_driver(statement(Kind::Compute, id), waits ? When::After : source);
        break;
      }
      case Role::Merge: {
        Statement choice = statement(Kind::Choose, id);
        choice.transfers = {{id, choice.operands[1]}, {id, choice.operands[2]}};
        const bool is_free = outline_.is_scalar(id) && source == When::Before &&
                             outline_.is_scalar(operands[1]) && outline_.is_scalar(operands[2]);
        add_to_driver(std::move(choice),
                      is_free || members_.back().empty() ? When::Before : When::After);
        break;
      }
      case Role::Check:
        if (outline_.is_scalar(operands[0])) {
          add_to_driver(statement(Kind::Check, id), source);
          is_fenced_ |= source != When::Before;
        } else {
          add_to_block(id, When::Inside);
          has_check_ = true;
        }
        break;
      case Role::Append:
        // What was popped from its base is read first.
        if (when(operands[0]) != When::Before || !outline_.is_whole(operands[0])) close_block();
        add_to_block(id, When::After);
        break;
      default: add_work(id, source);
    }
  }

  // Whether the tensor is in memory once the open block has run, even if nothing asks for that.
  bool is_in_memory(NodeId tensor) const {
    const NodeId storage = outline_.storage(tensor);
    return outline_.role(storage) != Role::Cheap && !outline_.is_scalar(storage) &&
           (when(storage) != When::Inside || fusion::writes_over_base(graph_.op(storage)));
  }

  // The driver reads and writes single elements itself.
  void add_work(NodeId id, When source) {
    const auto operands = outline_.operands(id);
    if (graph_.op(id) == Op::View && outline_.is_scalar(id) && is_in_memory(operands[0])) {
      const bool waits = source != When::Before || has_check_ || is_fenced_;
      return add_to_driver(statement(Kind::Load, id), waits ? When::After : When::Before);
    }
    if (graph_.op(id) == Op::Update && !outline_.is_scalar(id) && outline_.is_scalar(operands[1]) &&
        outline_.is_whole(operands[0]) && is_in_memory(operands[0])) {
      Statement store = statement(Kind::Store, id);
      store.transfers = {{id, store.operands[0]}};
      return add_to_driver(std::move(store), members_.back().empty() ? When::Before : When::After);
    }
    add_to_block(id, When::Inside);
  }

  void add_carries(Statement& statement, int loop, size_t operand) const {
    for (const NodeId carry : outline_.carries(loop)) {
      statement.operands.push_back(outline_.storage(outline_.operands(carry)[operand]));
      statement.transfers.push_back({carry, statement.operands.back()});
    }
  }

  void add_marker(size_t region) {
    const std::optional<NodeId> marker = outline_.regions()[region].ender;
    if (!marker) {
      drafts_.push_back({.kind = Kind::End, .scope = 0, .index = Host::kEnd});
      for (const graph::Output& output : graph_.outputs) {
        drafts_.back().operands.push_back(outline_.storage(outline_.resolve(output.node)));
      }
      return;
    }
    switch (graph_.op(*marker)) {
      case Op::If: return drafts_.push_back(statement(Kind::If, *marker));
      case Op::EndIf: return drafts_.push_back({Kind::EndIf, scope_});
      case Op::Loop:
        drafts_.push_back({Kind::Loop, scope_, *marker});
        return add_carries(drafts_.back(), outline_.regions()[region + 1].scope, 0);
      case Op::While:
        drafts_.push_back(statement(Kind::While, outline_.scopes()[scope_].opener));
        return add_carries(drafts_.back(), scope_, 1);
      default:
        drafts_.push_back(statement(Kind::End, *marker));
        drafts_.back().index = static_cast<int>(graph_.attrs(*marker)[0]);
    }
  }

  // Returns false if nothing needs it.
  bool complete(Statement& statement) {
    const auto is_wanted = [&](NodeId id) {
      return is_needed_[index(id)] || outline_.is_watched(id) || outline_.role(id) == Role::Check;
    };
    if (statement.makes_node() && statement.kind != Kind::Choose) return is_wanted(statement.node);
    if (statement.kind != Kind::Launch) return true;
    std::vector<NodeId> roots = std::move(members_[statement.index]);
    std::erase_if(roots, [&](NodeId id) { return !is_wanted(id); });
    if (roots.empty()) return false;
    block_ = statement.index;
    statement.index = static_cast<int>(script_.blocks.size());
    script_.blocks.push_back(make_block(roots, statement.operands));
    return true;
  }

  // Scalars that depend on the block's own work are computed in it as well as after it.
  bool is_inlined(NodeId id) const {
    const State& state = states_[index(id)];
    return outline_.role(id) == Role::Cheap || graph_.op(id) == Op::Constant ||
           (state.block == block_ && state.when != When::Before);
  }

  // The block does not read the base of an Append on that account.
  std::span<const NodeId> reads(NodeId id) const {
    return outline_.operands(id).subspan(outline_.role(id) == Role::Append ? 1 : 0);
  }

  Block make_block(const std::vector<NodeId>& roots, std::vector<NodeId>& operands) {
    Block block;
    std::vector<NodeId> nodes, binds;
    const auto visit = [&](NodeId id) {
      if (std::exchange(copies_[index(id)].block, block_) == block_) return;
      (is_inlined(id) ? nodes : block.arguments).push_back(id);
    };
    std::ranges::for_each(roots, visit);
    for (size_t n = 0; n < nodes.size(); ++n) {  // NOLINT(modernize-loop-convert): it grows.
      const NodeId id = nodes[n];
      std::ranges::for_each(reads(id), visit);
      std::ranges::copy(outline_.binds(id), std::back_inserter(binds));
    }
    std::ranges::sort(nodes);
    std::ranges::sort(block.arguments);

    graph::Graph& graph = block.graph;
    for (const NodeId id : block.arguments) {
      const int64_t position[] = {std::ssize(graph.parameters)};
      copy_of(id) = graph.add(Op::Input, graph_.dtype(id), graph_.shape(id), {}, position);
      graph.parameters.push_back(copy_of(id));
    }
    for (const NodeId id : nodes) copy_of(id) = copy(id, graph);
    operands = block.arguments;
    for (const NodeId id : roots) {
      if (outline_.is_watched(id)) add_effect(graph, Op::Watch, copy_of(id));
      if (!is_needed_[index(id)]) continue;
      graph.outputs.push_back({copy_of(id)});
      block.results.push_back(result_of(id));
      if (block.results.back().kept) operands.push_back(*block.results.back().base);
    }
    if (has_watches(graph)) cover_watched(graph);
    std::ranges::sort(binds);
    std::ranges::unique_copy(binds, std::back_inserter(operands));
    return block;
  }

  NodeId& copy_of(NodeId id) { return copies_[index(id)].node; }

  NodeId copy(NodeId id, graph::Graph& graph) {
    std::vector<NodeId> inputs;
    for (const NodeId operand : reads(id)) inputs.push_back(copy_of(operand));
    graph::Shape shape(graph_.shape(id).begin(), graph_.shape(id).end());
    if (outline_.role(id) == Role::Append) {
      if (inputs.size() == 1) return inputs[0];
      const auto axis = static_cast<size_t>(graph_.attrs(id)[0]);
      shape[axis] -= graph_.shape(outline_.operands(id)[0])[axis];
    }
    return graph.add(graph_.op(id), graph_.dtype(id), shape, inputs, graph_.attrs(id));
  }

  Block::Result result_of(NodeId id) const {
    Block::Result result{id};
    if (outline_.role(id) == Role::Append) {
      const NodeId base = outline_.operands(id)[0];
      result.base = outline_.storage(base);
      result.kept = outline_.bytes(base);
      result.reads_past_kept =
          !outline_.is_whole(base) && copies_[index(*result.base)].block == block_;
      return result;
    }
    NodeId base = id;
    while (fusion::writes_over_base(graph_.op(base)) && is_inlined(base)) {
      const NodeId before = outline_.operands(base)[0];
      if (!outline_.is_whole(before)) return {id};
      result.changes.push_back(graph_.op(base) == Op::Update
                                   ? layout_of(graph_, base)
                                   : graph::Layout{{outline_.count(base)}, {1}});
      base = outline_.storage(before);
    }
    if (is_inlined(base) || outline_.is_scalar(id)) return {id};
    result.base = base;
    return result;
  }

  void link_scopes() {
    std::vector<Statement*> open;
    for (int s = 0; s < std::ssize(script_.statements); ++s) {
      Statement& statement = script_.statements[s];
      if (statement.kind == Kind::If || statement.kind == Kind::Loop) open.push_back(&statement);
      if (statement.kind != Kind::EndIf && statement.kind != Kind::While) continue;
      open.back()->index = s;
      open.pop_back();
    }
  }

  Script& script_;
  const Outline& outline_;
  const graph::Graph& graph_;
  std::vector<Statement> drafts_;
  std::vector<State> states_;  // By node.
  int scope_ = 0;

  std::vector<std::vector<NodeId>> members_{1};  // By block. The last is open.
  std::vector<Statement> waiting_;               // For the open block.
  std::unordered_set<NodeId> awaited_;           // What they read.
  bool is_fenced_ = false;                       // A Check is among them, so the block is full.
  bool has_call_ = false;                        // A Call is among them.
  bool has_check_ = false;                       // The block itself has one.

  struct Copy {
    int block = -1;
    NodeId node{};
  };
  std::vector<bool> is_needed_;  // By node, as are the copies.
  std::vector<Copy> copies_;
  int block_ = -1;  // The one being made.
};

}  // namespace

void add_statements(Script& script, const std::vector<std::vector<Placed>>& regions) {
  Sequencer(script).run(regions);
}

}  // namespace dy2st::kernels::flow
