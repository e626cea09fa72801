#include "kernels/flow/storage.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "kernels/flow/lifetimes.h"

namespace dy2st::kernels::flow {
namespace {

using How = Transfer::How;
using Kind = Statement::Kind;

class Storage {
 public:
  explicit Storage(Script& script)
      : script_(script),
        outline_(script.outline),
        graph_(outline_.graph()),
        lifetimes_(script),
        facts_(graph_.size()) {
    for (size_t n = 0; n < graph_.size(); ++n) facts_[n].group = static_cast<NodeId>(n);
  }

  void run() {
    const auto count = static_cast<int>(script_.statements.size());
    for (int s = 0; s < count; ++s) find_last_uses(s);
    for (int s = 0; s < count; ++s) {
      Statement& statement = script_.statements[s];
      if (statement.kind == Kind::Launch) take_bases(s);
      for (Transfer& transfer : statement.transfers) settle(transfer);
      if (statement.kind == Kind::While) {
        order_nexts(statement);
      } else if (statement.kind != Kind::Choose) {
        std::ranges::sort(statement.transfers, {}, &Transfer::how);  // Swaps come last.
      }
    }
    survey_groups();
    place_values();
  }

 private:
  struct Facts {
    bool is_lent = false;  // It is borrowed, so its memory is left alone for the rest of the run.
    bool is_transferred = false;

    // The values that transfers connect are a group. The next two hold for its root.
    NodeId group{};
    bool has_one_size = true;
    bool lends_merges = false;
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
      const bool takes = !facts(base).is_lent && !result.reads_past_kept &&
                         lifetimes_.is_last_use(base, s, {}) && taken.insert(base).second;
      if (!takes && !result.kept) {
        result.base.reset();
        continue;
      }
      statement.transfers.push_back({result.node, base, takes ? How::Swap : How::Copy});
      const auto argument = std::ranges::find(block.arguments, base);
      if (!takes || argument == block.arguments.end()) continue;
      *argument = result.node;
      if (!result.kept) {
        block.graph.outputs[r].overwrites = static_cast<int>(argument - block.arguments.begin());
      }
    }
  }

  void settle(Transfer& transfer) {
    if (outline_.is_scalar(transfer.to)) return;
    facts(transfer.to).is_transferred = facts(transfer.from).is_transferred = true;
    facts(group_of(transfer.to)).group = group_of(transfer.from);
    if (!is_of_tensors(transfer)) return;
    if (facts(transfer.from).is_lent || is_input(transfer.from)) transfer.how = How::Borrow;
  }

  // Puts the transfers of a While in an order in which none destroys the source of another.
  void order_nexts(Statement& statement) const {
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
      }
    }
  }

  void place_values() {
    std::vector<Place>& places = script_.places;
    places.resize(graph_.size());
    int buffer = 0;
    for (const NodeId id : graph_.parameters) {
      if (!outline_.is_scalar(id)) places[index(id)] = {Place::Kind::Buffer, buffer};
      ++buffer;
    }
    // A block writes straight to the buffer of an output, if that value never moves.
    const Statement& end = script_.statements.back();
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].overwrites >= 0 || graph_.outputs[i].is_handed) continue;
      const NodeId id = end.operands[i];
      if (!outline_.is_scalar(id) && !is_input(id) && !facts(id).is_transferred) {
        places[index(id)] = {Place::Kind::Buffer, buffer};
      }
      ++buffer;
    }

    std::vector<std::vector<NodeId>> deaths(script_.statements.size());
    std::map<int64_t, std::vector<int>> free_cells;
    for (size_t s = 0; s < script_.statements.size(); ++s) {
      for (const NodeId id : made_by(script_.statements[s])) {
        if (outline_.is_scalar(id)) {
          if (const auto opener = lifetimes_.escapes(id)) {
            script_.statements[*opener].escaping.push_back(id);
          }
        } else if (places[index(id)].kind != Place::Kind::Buffer) {
          places[index(id)] = {Place::Kind::Cell, take_cell(id, free_cells[kind_of_cell(id)])};
          if (!facts(id).is_lent) deaths[lifetimes_.death(id)].push_back(id);
        }
      }
      for (const NodeId id : deaths[s]) {
        free_cells[kind_of_cell(id)].push_back(places[index(id)].index);
      }
    }
  }

  std::vector<NodeId> made_by(const Statement& statement) const {
    std::vector<NodeId> made;
    if (statement.kind == Kind::Compute || statement.kind == Kind::Choose) made = {statement.node};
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

  int take_cell(NodeId id, std::vector<int>& free) {
    if (free.empty()) {
      free.push_back(static_cast<int>(script_.cells.size()));
      const int64_t kind = kind_of_cell(id);
      script_.cells.push_back(kind < 0 ? std::nullopt : std::optional(kind));
    }
    const int cell = free.back();
    free.pop_back();
    return cell;
  }

  Script& script_;
  const Outline& outline_;
  const graph::Graph& graph_;
  const Lifetimes lifetimes_;
  std::vector<Facts> facts_;  // By node.
};

}  // namespace

void assign_storage(Script& script) { Storage(script).run(); }

}  // namespace dy2st::kernels::flow
