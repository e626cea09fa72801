#include "kernels/flow/storage.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "kernels/flow/ending.h"
#include "kernels/flow/lifetimes.h"
#include "kernels/flow/loops.h"
#include "kernels/flow/premises.h"
#include "kernels/fusion/borders.h"
#include "kernels/fusion/fuse.h"
#include "kernels/fusion/overwrites.h"

namespace dy2st::kernels::flow {
namespace {

using How = Transfer::How;
using Kind = Statement::Kind;

constexpr size_t kMostWriters = 16;  // Of one output.
constexpr int64_t kLeastReusedBytes = 1024;

class Storage {
 public:
  explicit Storage(Script& script)
      : script_(script),
        outline_(script.outline),
        graph_(outline_.graph()),
        lifetimes_(script),
        facts_(graph_.size()) {
    for (size_t n = 0; n < graph_.size(); ++n)
      facts_[n].host = facts_[n].group = static_cast<NodeId>(n);
  }

  void run(fusion::Processor processor) {
    const auto count = static_cast<int>(script_.statements.size());
    for (int s = 0; s < count; ++s) find_last_uses(s);
    for (int s = 0; s < count; ++s) {
      Statement& statement = script_.statements[s];
      if (statement.kind == Kind::Launch) {
        take_bases(s);
        Block& block = script_.blocks[statement.index];
        if (processor != fusion::Processor::Cpu || !replace_inputs(s))
          block.program = fusion::fuse(block.graph, processor);
        if (outline_.scopes()[statement.scope].loop >= 0) reuse_arguments(s);
      }
      for (Transfer& transfer : statement.transfers) settle(transfer);
      if (statement.kind == Kind::Store) share_cell(statement, statement.transfers[0]);
      if (statement.kind == Kind::While) {
        order_nexts(statement);
      } else if (statement.kind != Kind::Choose) {
        std::ranges::sort(statement.transfers, {}, &Transfer::how);  // Swaps come last.
      }
    }
    copy_fleeting_results();
    for (int s = 0; s < count; ++s) {
      if (script_.statements[s].kind != Kind::Loop) continue;
      if (script_.statements[s].scope == 0) keep_first_cells(script_.statements[s]);
      for (const auto& [id, carry] : find_lodgers(script_, s)) facts(id).host = facts(carry).host;
    }
    survey_groups();
    place_arguments();
    place_values();
    survey_cells();
    survey_loops(script_, lifetimes_);
  }

 private:
  struct Facts {
    bool is_lent = false;  // It is borrowed, so its memory is left alone for the rest of the run.
    bool is_transferred = false;
    int departures = 0;  // The transfers from it.
    NodeId
        host{};  // The value whose cell it takes over, which makes that swap needless; or itself.

    // The values that transfers connect are a group. The next two hold for its root.
    NodeId group{};
    bool has_one_size = true;
    bool lends_merges = false;
    bool has_changeable_input = false;
  };

  struct Destination {
    int buffer;
    graph::Size bytes;
    std::vector<int> scopes;  // Those that write to it, of which a run may reach only one.
  };

  Facts& facts(NodeId id) { return facts_[index(id)]; }
  bool is_input(NodeId id) const { return graph_.op(id) == Op::Input; }
  bool is_of_tensors(const Transfer& transfer) const {
    return !outline_.is_scalar(transfer.to) && !outline_.is_scalar(transfer.from);
  }

  NodeId group_of(NodeId id) {
    while (facts(id).group != id) id = facts(id).group = facts(facts(id).group).group;
    return id;
  }

  void find_last_uses(int s) {
    Statement& statement = script_.statements[s];
    std::unordered_set<NodeId> taken;
    for (size_t t = 0; t < statement.transfers.size(); ++t) {
      Transfer& transfer = statement.transfers[t];
      if (!is_of_tensors(transfer)) continue;
      const bool is_last =
          statement.kind == Kind::While
              ? lifetimes_.is_made_in(transfer.from, statement.scope)
              : (statement.kind == Kind::Choose || taken.insert(transfer.from).second) &&
                    lifetimes_.is_last_use(transfer.from, s, Lifetimes::guard_of(statement, t));
      if (is_last) {
        transfer.how = How::Swap;
      } else if (lifetimes_.is_made_once(transfer.from)) {
        facts(transfer.from).is_lent = true;
      }
    }
  }

  // Has an Update or an Append work on the memory of its base, or else on a copy.
  void take_bases(int s) {
    Statement& statement = script_.statements[s];
    Block& block = script_.blocks[statement.index];
    std::unordered_set<NodeId> taken;
    for (size_t r = block.results.size(); r-- > 0;) {
      Block::Result& result = block.results[r];
      if (!result.base) continue;
      const NodeId base = *result.base;
      const bool gains =
          result.kept || !fusion::starts_afresh(block.graph, block.graph.outputs[r].node);
      const bool takes = gains && !facts(base).is_lent && !result.reads_past_kept &&
                         lifetimes_.is_last_use(base, s, {}) && taken.insert(base).second;
      if (!takes && !result.kept) {
        result.base.reset();
        continue;
      }
      if (takes) {
        take(statement, result);
      } else {
        statement.transfers.push_back({result.node, base, How::Copy});
      }
      const auto argument = std::ranges::find(block.arguments, base);
      if (!takes || argument == block.arguments.end()) continue;
      *argument = result.node;
      if (!result.kept) {
        block.graph.outputs[r].overwrites = static_cast<int>(argument - block.arguments.begin());
      }
    }
  }

  // Fuses the last block so that it writes over the inputs, unless that would have to be undone.
  bool replace_inputs(int s) {
    Block& block = script_.blocks[script_.statements[s].index];
    const std::vector<Replacement> found = final_replacements(script_, s);
    if (found.empty()) return false;
    for (const auto& [r, a] : found) block.graph.outputs[r].overwrites = a;
    block.program = fusion::fuse(block.graph, fusion::Processor::Cpu);
    const bool needs_undo = std::ranges::any_of(block.program.steps, [](const fusion::Step& step) {
      return step.checkpoint && !step.checkpoint->undo.empty();
    });
    for (const auto& [r, a] : found) {
      if (needs_undo) {
        block.graph.outputs[r].overwrites = -1;
      } else {
        replaced_inputs_.emplace(block.results[r].node, block.arguments[a]);
      }
    }
    return !needs_undo;
  }

  void take(Statement& launch, const Block::Result& result) {
    launch.transfers.push_back({result.node, *result.base, How::Swap});
    share_cell(launch, launch.transfers.back());
  }

  void share_cell(const Statement& statement, const Transfer& transfer) {
    const auto [to, from, how] = transfer;
    if (how == How::Swap && !is_input(from) && lifetimes_.scope_of(from) == statement.scope) {
      facts(to).host = facts(from).host;
    }
  }

  // The Carries of an outermost loop stay where their first values are, which saves a cell each.
  void keep_first_cells(const Statement& loop) {
    for (const auto& [to, from, how] : loop.transfers) {
      if (how == How::Swap && !is_input(from) && graph_.op(from) != Op::Result &&
          Premises(outline_).has_run(from)) {
        facts(to).host = facts(from).host;
      }
    }
  }

  // Writing a large result over an argument that dies halves the memory that a loop goes through.
  void reuse_arguments(int s) {
    Statement& statement = script_.statements[s];
    Block& block = script_.blocks[statement.index];
    const auto is_large = [&](NodeId id) { return outline_.bytes(id).hint() >= kLeastReusedBytes; };
    std::set<int> candidates;
    for (int a = 0; a < std::ssize(block.arguments); ++a) {
      const NodeId id = block.arguments[a];
      const bool is_older = lifetimes_.birth(id) < s;  // And so not the base of an Update.
      const bool is_ours = graph_.op(id) != Op::Result;
      if (is_older && is_ours && is_large(id) && lifetimes_.is_last_use(id, s, {})) {
        candidates.insert(a);
      }
    }
    if (candidates.empty()) return;
    std::vector<Block::Result*> results(block.arguments.size());  // By argument of the program.
    for (size_t r = 0; r < block.results.size(); ++r) {
      if (block.graph.outputs[r].overwrites >= 0) continue;
      if (!block.results[r].base) candidates.insert(static_cast<int>(results.size()));
      results.push_back(&block.results[r]);
    }
    for (const auto& [made, old] : fusion::reuse_parameters(block.program, candidates)) {
      Block::Result& result = *results[made];
      result.base = std::exchange(block.arguments[old], result.node);
      result.changes = {{{outline_.count(result.node)}, {1}}};
      take(statement, result);
    }
  }

  void settle(Transfer& transfer) {
    if (outline_.is_scalar(transfer.to)) return;
    ++facts(transfer.from).departures;
    facts(transfer.to).is_transferred = facts(transfer.from).is_transferred = true;
    facts(group_of(transfer.to)).group = group_of(transfer.from);
    if (!is_of_tensors(transfer)) return;
    if (facts(transfer.from).is_lent || is_input(transfer.from)) transfer.how = How::Borrow;
  }

  // Puts the transfers of a While in an order in which none destroys the source of another.
  void order_nexts(Statement& statement) {
    for (Transfer& transfer : statement.transfers) {
      if (transfer.how == How::Swap) transfer.from = facts(transfer.from).host;
    }
    std::vector<Transfer> ordered, swaps, others;
    std::unordered_map<NodeId, NodeId> heirs;  // The Carry that each value is moved to.
    for (const Transfer& transfer : statement.transfers) {
      if (transfer.to == transfer.from) heirs[transfer.from] = transfer.to;
    }
    for (const Transfer& transfer : statement.transfers) {
      if (transfer.to == transfer.from) continue;
      if (outline_.is_scalar(transfer.to)) {
        ordered.push_back(transfer);
      } else if (transfer.how != How::Swap) {
        others.push_back(transfer);
      } else if (const auto [heir, is_new] = heirs.emplace(transfer.from, transfer.to); is_new) {
        swaps.push_back(transfer);
      } else {
        others.push_back({transfer.to, heir->second, How::Copy});
      }
    }
    // Once a Carry has been swapped, its old value is in the cell that it was swapped with.
    std::unordered_map<NodeId, NodeId> moved_to;
    for (Transfer swap : swaps) {
      while (moved_to.contains(swap.from)) swap.from = moved_to[swap.from];
      if (swap.to == swap.from) continue;
      moved_to[swap.to] = swap.from;
      ordered.push_back(swap);
    }
    ordered.insert(ordered.end(), others.begin(), others.end());
    statement.transfers = std::move(ordered);
  }

  // The host keeps a Result only until a call of that number is made again.
  void copy_fleeting_results() {
    std::map<int64_t, int> calls;
    for (const Statement& statement : script_.statements) {
      if (statement.kind == Kind::Call) ++calls[graph_.attrs(statement.node)[0]];
    }
    for (Statement& statement : script_.statements) {
      const NodeId id = statement.node;
      if (statement.kind != Kind::Compute || graph_.op(id) != Op::Result) continue;
      statement.copies = calls[graph_.attrs(graph_.inputs(id)[0])[0]] > 1 ||
                         (!lifetimes_.is_made_once(id) && facts(id).departures > 0);
    }
  }

  void survey_groups() {
    for (size_t n = 0; n < graph_.size(); ++n) {
      const auto id = static_cast<NodeId>(n);
      if (!facts(id).is_transferred) continue;
      Facts& group = facts(group_of(id));
      group.has_one_size &= identical(outline_.bytes(id), outline_.bytes(group_of(id)));
      // Such a value may be an input itself, which its borrowers would then take to be theirs.
      group.lends_merges |= facts(id).is_lent && !is_input(id);
    }
    std::vector<bool> is_overwritten(graph_.parameters.size());
    for (const Statement& statement : script_.statements) {
      if (statement.kind != Kind::End) continue;
      for (const graph::Output& output : script_.outputs(statement)) {
        if (output.overwrites >= 0) is_overwritten[output.overwrites] = true;
      }
    }
    for (int input = 0; input < std::ssize(graph_.parameters); ++input) {
      const NodeId id = graph_.parameters[input];
      if (is_overwritten[input] && facts(id).is_transferred && !facts(id).is_lent &&
          !outline_.is_scalar(id) && !facts(group_of(id)).lends_merges) {
        script_.changeable_inputs.push_back(input);
        facts(group_of(id)).has_changeable_input = true;
      }
    }
  }

  void place_arguments() {
    std::vector<Place>& places = script_.places;
    places.resize(graph_.size());
    int buffer = 0;
    for (const NodeId id : graph_.parameters) {
      if (!outline_.is_scalar(id)) places[index(id)] = {Place::Kind::Buffer, buffer};
      ++buffer;
    }
    for (const auto& [id, input] : replaced_inputs_) places[index(id)] = places[index(input)];
    const Statement& end = script_.statements.back();
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].overwrites >= 0 || graph_.outputs[i].is_handed) continue;
      const NodeId id = end.operands[i];
      Destination destination{buffer++, outline_.bytes(graph_.outputs[i].node)};
      if (facts(id).departures == 0) write_to(destination, id);
      if (destination.scopes.empty() && !outline_.is_scalar(id)) {
        spare_outputs_.emplace(group_of(id),
                               CellFacts::Output{destination.buffer, destination.bytes});
      }
    }
  }

  // Has blocks write the value straight to an output's buffer, or the values that Conds choose it
  // from.
  bool write_to(Destination& destination, NodeId id) {
    auto& [buffer, bytes, scopes] = destination;
    if (is_input(id) || outline_.is_scalar(id) || graph_.op(id) == Op::Carry) return false;
    Statement& maker = script_.statements[lifetimes_.birth(id)];
    if (maker.kind == Kind::Choose) {
      for (Transfer& transfer : maker.transfers) {
        const bool is_only_use = transfer.how == How::Swap &&
                                 facts(transfer.from).departures == 1 &&
                                 lifetimes_.is_made_once(transfer.from);
        if (is_only_use && write_to(destination, transfer.from)) transfer.how = How::Borrow;
      }
      return false;
    }
    if (maker.kind != Kind::Launch || !identical(outline_.bytes(id), bytes)) return false;
    Premises premises(outline_);
    premises.enter(maker.scope);
    const bool is_alone =
        scopes.size() < kMostWriters &&
        std::ranges::all_of(scopes, [&](int scope) { return premises.rules_out(scope); });
    if (!is_alone || std::ranges::count(maker.transfers, id, &Transfer::to) != 0) return false;
    scopes.push_back(maker.scope);
    script_.places[index(id)] = {Place::Kind::Buffer, buffer};
    return true;
  }

  void place_values() {
    std::vector<Place>& places = script_.places;
    std::vector<std::vector<NodeId>> deaths(script_.statements.size());
    std::map<int64_t, std::vector<int>> free_cells;
    std::unordered_map<int, int> tenants;  // How many live values each cell has.
    for (size_t s = 0; s < script_.statements.size(); ++s) {
      for (const NodeId id : made_by(script_.statements[s])) {
        if (outline_.is_scalar(id)) {
          if (const auto opener = lifetimes_.escapes(id)) {
            script_.statements[*opener].escaping.push_back(id);
          }
        } else if (places[index(id)].kind != Place::Kind::Buffer) {
          const NodeId host = facts(id).host;
          // A pointer to what the host has dropped must not become another's unspecified value.
          const bool is_alone = graph_.op(id) == Op::Result;
          if (is_alone) free_cells[kind_of_cell(id)].push_back(add_cell(id));
          const int cell =
              host != id ? places[index(host)].index : take_cell(id, free_cells[kind_of_cell(id)]);
          places[index(id)] = {Place::Kind::Cell, cell};
          note_tenant(script_.cells[cell], id);
          ++tenants[cell];
          if (!facts(id).is_lent && !is_alone) deaths[lifetimes_.death(id)].push_back(id);
        }
      }
      for (const NodeId id : deaths[s]) {
        const int cell = places[index(id)].index;
        if (--tenants[cell] == 0) free_cells[kind_of_cell(id)].push_back(cell);
      }
    }
  }

  std::vector<NodeId> made_by(const Statement& statement) const {
    std::vector<NodeId> made;
    if (statement.makes_node()) made = {statement.node};
    if (statement.kind == Kind::Loop) {
      for (const Transfer& transfer : statement.transfers) made.push_back(transfer.to);
    }
    if (statement.kind == Kind::Launch) {
      for (const Block::Result& result : script_.blocks[statement.index].results) {
        made.push_back(result.node);
      }
    }
    return made;
  }

  // Values of one kind may use a cell in turn. It is their size, or else negative.
  int64_t kind_of_cell(NodeId id) {
    return facts(group_of(id)).has_one_size ? outline_.bytes(id).bits() : -1;
  }

  int add_cell(NodeId id) {
    const int64_t kind = kind_of_cell(id);
    script_.cells.push_back({kind < 0 ? std::nullopt : std::optional(kind)});
    return static_cast<int>(script_.cells.size()) - 1;
  }

  void note_tenant(CellFacts& cell, NodeId id) {
    cell.may_hold_input |= facts(group_of(id)).has_changeable_input;
    const auto spare = spare_outputs_.find(group_of(id));
    if (graph_.op(id) == Op::Result) {
      cell.is_still = false;
    } else if (spare != spare_outputs_.end() && !cell.output &&
               identical(spare->second.bytes, outline_.bytes(id))) {
      cell.output = spare_outputs_.extract(spare).mapped();
    }
  }

  void survey_cells() {
    for (const Statement& statement : script_.statements) {
      for (const auto& [to, from, how] : statement.transfers) {
        const Place &first = script_.places[index(to)], &second = script_.places[index(from)];
        if (first.kind != Place::Kind::Cell || (how == How::Swap && first.index == second.index)) {
          continue;
        }
        script_.cells[first.index].is_still = false;
        if (how == How::Swap) script_.cells[second.index].is_still = false;
      }
    }
  }

  int take_cell(NodeId id, std::vector<int>& free) {
    if (free.empty()) return add_cell(id);
    const int cell = free.back();
    free.pop_back();
    return cell;
  }

  Script& script_;
  const Outline& outline_;
  const graph::Graph& graph_;
  const Lifetimes lifetimes_;
  std::vector<Facts> facts_;                                     // By node.
  std::unordered_map<NodeId, CellFacts::Output> spare_outputs_;  // No block writes them. By group.
  std::unordered_map<NodeId, NodeId> replaced_inputs_;  // By the value that is written over each.
};

}  // namespace

void assign_storage(Script& script, fusion::Processor processor) { Storage(script).run(processor); }

}  // namespace dy2st::kernels::flow
