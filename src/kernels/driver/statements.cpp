#include "kernels/driver/statements.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "kernels/driver/scalars.h"

namespace dy2st::kernels::driver {
namespace {

using flow::Statement;
using flow::Transfer;
using graph::DType;
using graph::NodeId;
using graph::Op;
using loop::Value;
using Kind = Statement::Kind;

// A branch of no more is counted whether it is taken or not, which spares it an instruction.
constexpr int64_t kFewCycles = 64;

class StatementWriter {
 public:
  StatementWriter(Writer& writer, Cells& cells, Launcher& launcher)
      : script_(writer.script()),
        outline_(script_.outline),
        graph_(outline_.graph()),
        writer_(writer),
        b_(writer.builder()),
        cells_(cells),
        launcher_(launcher) {}

  Written run() && {
    find_pauses();
    const int last = static_cast<int>(script_.statements.size()) - 1;
    write_range(0, last);
    return {b_.finish(launcher_.write_end(script_.statements[last])), std::move(description_)};
  }

 private:
  using Variables = std::map<NodeId, loop::Variable>;

  void describe(const std::string& line) {
    description_.push_back(std::string(2 * depth_, ' ') + line);
  }

  // Finds the Ifs whose condition is `x & Poll`, of a Poll that has no other use.
  void find_pauses() {
    std::vector<int> uses(graph_.size());
    for (const Statement& statement : script_.statements) {
      for (const NodeId operand : statement.operands) ++uses[index(operand)];
    }
    for (const Statement& statement : script_.statements) {
      if (statement.kind != Kind::If) continue;
      const NodeId both = statement.operands[0];
      if (graph_.op(both) != Op::And || uses[index(both)] != 1) continue;
      const NodeId poll = outline_.operands(both)[1];
      if (graph_.op(poll) == Op::Poll && uses[index(poll)] == 1 &&
          outline_.regions()[outline_.region(poll)].scope == statement.scope) {
        pauses_.insert({both, poll});
      }
    }
  }

  bool is_in_brief_loop(const Statement& statement) const {
    const int loop = outline_.scopes()[statement.scope].loop;
    return loop >= 0 && script_.loops[loop].is_brief;
  }

  void write_range(int first, int end) {
    for (int s = first; s < end; ++s) {
      const Statement& statement = script_.statements[s];
      writer_.spend(1);
      switch (statement.kind) {
        case Kind::Compute: write_scalar(statement); break;
        case Kind::Call: write_call(statement); break;
        case Kind::Load: write_element(statement); break;
        case Kind::Store: write_store(writer_, cells_, statement); break;
        case Kind::Check: write_check(writer_, statement.operands[0]); break;
        case Kind::Choose: write_choice(statement); break;
        case Kind::Launch: write_launch(statement); break;
        case Kind::End:
          describe("exit " + std::to_string(statement.index));
          b_.leave(launcher_.write_end(statement));
          break;
        default: s = write_scope(s);
      }
    }
  }

  Value condition_of(const Statement& statement) { return writer_.scalar(statement.operands[0]); }

  void write_scalar(const Statement& statement) {
    if (pauses_.contains(statement.node)) return;
    if (graph_.op(statement.node) != Op::Poll) return write_computation(writer_, cells_, statement);
    const loop::Variable answer = b_.variable(b_.constant(DType::Bool, 0));
    if (!is_in_brief_loop(statement)) writer_.poll([&](Value pauses) { answer.set(pauses); });
    writer_.define(statement.node, answer.get());
  }

  void write_element(const Statement& load) {
    const auto relay = relays_.find(load.node);
    if (relay == relays_.end()) return write_load(writer_, cells_, load);
    writer_.define(load.node, relay->second.get());
  }

  void write_call(const Statement& call) {
    const int64_t number = graph_.attrs(call.node)[0];
    describe("call " + std::to_string(number));
    std::vector<Value> operands;
    for (const NodeId operand : outline_.operands(call.node)) {
      operands.push_back(cells_.pointer(outline_.storage(operand)));
    }
    writer_.call(call.node, operands);
  }

  void write_choice(const Statement& choice) {
    if (outline_.is_scalar(choice.node)) return write_scalar_choice(writer_, cells_, choice);
    const Transfer &first = choice.transfers[0], &second = choice.transfers[1];
    if (cells_.is_free(first) && cells_.is_free(second)) return;
    b_.if_then(
        condition_of(choice), [&] { cells_.transfer(first); }, [&] { cells_.transfer(second); });
  }

  void write_launch(const Statement& launch) {
    for (const std::string& line : launcher_.description(launch.index)) describe(line);
    for (const Transfer& transfer : launch.transfers) cells_.transfer(transfer);
    launcher_.write(launch.index, outline_.scopes()[launch.scope].loop >= 0 && !is_ending_);
  }

  // Returns the statement that ends it.
  int write_scope(int s) {
    const Statement& opener = script_.statements[s];
    for (const NodeId id : opener.escaping) {
      writer_.declared(id) = b_.variable(b_.constant(graph_.dtype(id), 0));
    }
    const bool is_pause = opener.kind == Kind::If && pauses_.contains(opener.operands[0]);
    if (is_pause && is_in_brief_loop(opener)) return opener.index;
    describe(opener.kind == Kind::If ? "if" : "loop");
    const int64_t unpaid = writer_.take_unpaid();
    ++depth_;
    if (opener.kind == Kind::If) {
      write_branch(s);
    } else {
      write_loop(s);
    }
    --depth_;
    writer_.spend(unpaid);
    return opener.index;
  }

  void write_branch(int s) {
    const Statement& opener = script_.statements[s];
    const bool ends = script_.statements[opener.index - 1].kind == Kind::End;
    const auto body = [&] {
      const bool was_ending = std::exchange(is_ending_, is_ending_ || ends);
      writer_.open_scope();
      write_range(s + 1, opener.index);
      writer_.close_scope();
      is_ending_ = was_ending;
      const int64_t cycles = writer_.take_unpaid();
      if (ends) return;
      writer_.spend(cycles);
      if (cycles > kFewCycles) writer_.pay();
    };
    if (const NodeId both = opener.operands[0]; pauses_.contains(both)) {
      return writer_.poll([&](Value pauses) {
        b_.if_then(pauses & writer_.scalar(outline_.operands(both)[0]), body);
      });
    }
    if (ends) return b_.if_rarely(condition_of(opener), body);
    if (outline_.scopes()[opener.scope].loop >= 0) prepare_addresses(s);
    b_.if_then(condition_of(opener), body);
  }

  // Nothing leaves a loop from inside a branch. So the addresses of a branch's elements are worked
  // out before it too, for loads that are dropped, and their invariant parts leave from there.
  void prepare_addresses(int s) {
    for (int end = script_.statements[s].index; ++s < end;) {
      const Statement& statement = script_.statements[s];
      if (statement.kind == Kind::Loop) s = statement.index;
      if ((statement.kind != Kind::Load && statement.kind != Kind::Store) ||
          !std::ranges::all_of(outline_.binds(statement.node),
                               [&](NodeId bind) { return writer_.is_defined(bind); })) {
        continue;
      }
      b_.load(graph_.dtype(statement.node),
              {cells_.pointer(statement.operands[0]), position_of(writer_, statement.node)});
    }
  }

  void write_loop(int s) {
    const Statement &opener = script_.statements[s], &closer = script_.statements[opener.index];
    const flow::LoopFacts& facts = script_.loops[closer.scope];
    Variables carries;
    Value first;
    for (const Transfer& transfer : opener.transfers) {
      if (facts.count && transfer.to == facts.count->counter) {
        first = cells_.first_element(transfer.from);
      } else if (outline_.is_scalar(transfer.to)) {
        carries[transfer.to] = b_.variable(cells_.first_element(transfer.from));
      } else {
        cells_.transfer(transfer);
      }
    }
    const std::vector<int> held = cells_.hold(facts.steady);
    if (facts.count) {
      write_counted_loop(s, first, carries);
    } else {
      const auto trip = [&] { return write_trip(s, carries), condition_of(closer); };
      writer_.open_scope();
      b_.while_loop(trip, [&] { pass_scalars(closer, carries), pass_tensors(closer); });
      writer_.close_scope();
    }
    cells_.release(held);
  }

  void write_trip(int s, const Variables& carries) {
    const Statement& opener = script_.statements[s];
    for (const auto& [id, variable] : carries) writer_.define(id, variable.get());
    write_range(s + 1, opener.index);
    writer_.spend(1);
    if (!is_in_brief_loop(script_.statements[opener.index])) writer_.pay();
  }

  void pass_scalars(const Statement& closer, const Variables& carries) {
    for (const Transfer& transfer : closer.transfers) {
      const auto carry = carries.find(transfer.to);
      if (carry != carries.end()) carry->second.set(cells_.first_element(transfer.from));
    }
  }

  void pass_tensors(const Statement& closer) {
    for (const Transfer& transfer : closer.transfers) {
      if (!outline_.is_scalar(transfer.to)) cells_.transfer(transfer);
    }
  }

  void write_counted_loop(int s, Value first, Variables& carries) {
    const Statement& closer = script_.statements[script_.statements[s].index];
    const flow::LoopFacts& facts = script_.loops[closer.scope];
    const flow::Count& count = *facts.count;
    const Value bound = graph_.op(count.limit) == Op::SizeValue
                            ? writer_.size(graph_.size_value(count.limit))
                            : writer_.scalar(count.limit);
    const Value limit = greater(bound, first + 1);  // There is always a first trip.

    writer_.open_scope();
    writer_.define(count.bind, first);
    for (const flow::Relay& relay : facts.relays) {
      relays_[relay.load] =
          b_.variable(cells_.element(relay.carry, position_of(writer_, relay.load)));
    }
    writer_.close_scope();

    // What is both carried and read after the loop needs only the Carry's register meanwhile.
    std::map<NodeId, std::pair<loop::Variable, loop::Variable>> outlasting;
    for (const auto& [to, from, how] : closer.transfers) {
      std::optional<loop::Variable>& declared = writer_.declared(from);
      if (carries.contains(to) && declared && facts.fresh_nexts.contains(from)) {
        outlasting[from] = {*std::exchange(declared, std::nullopt), carries[to]};
      }
    }
    b_.for_range(first, limit, count.step, [&](Value counter) {
      writer_.open_scope();
      writer_.define(count.counter, counter);
      write_trip(s, carries);
      pass_scalars(closer, carries);
      for (const auto& [load, carry, next] : facts.relays) {
        if (next) relays_[load].set(writer_.scalar(*next));
      }
      const auto moves = [&](const Transfer& transfer) {
        return !outline_.is_scalar(transfer.to) && !cells_.is_free(transfer);
      };
      if (std::ranges::any_of(closer.transfers, moves)) {
        b_.if_then(condition_of(closer), [&] { pass_tensors(closer); });
      }
      writer_.close_scope();
    });
    for (const auto& [id, variables] : outlasting) {
      (writer_.declared(id) = variables.first)->set(variables.second.get());
    }
    writer_.spend((limit - first) * writer_.take_unpaid());
  }

  const flow::Script& script_;
  const flow::Outline& outline_;
  const graph::Graph& graph_;
  Writer& writer_;
  loop::Builder& b_;
  Cells& cells_;
  Launcher& launcher_;
  std::vector<std::string> description_;
  std::set<NodeId> pauses_;  // Those conditions, and their Polls.
  Variables relays_;         // By Load.
  size_t depth_ = 0;
  bool is_ending_ = false;  // In a branch that ends in an Exit, and so runs once.
};

}  // namespace

// Results come first, since making room may move a value that is also an argument.
std::vector<Value> buffers_of(Writer& writer, Cells& cells, const flow::Block& block,
                              bool logs_changes) {
  std::vector<Value> buffers(block.arguments.size());
  for (size_t r = 0; r < block.results.size(); ++r) {
    const flow::Block::Result& result = block.results[r];
    const auto changes = std::span(result.changes).first(logs_changes ? result.changes.size() : 0);
    const Value start = result.base && !result.kept ? cells.make_changeable(result.node, changes)
                                                    : cells.make_room(result.node, result.kept);
    if (block.graph.outputs[r].overwrites >= 0) continue;
    buffers.push_back(start + writer.size(result.kept.value_or(0)));
  }
  std::ranges::transform(block.arguments, buffers.begin(),
                         [&](NodeId id) { return cells.pointer(id); });
  return buffers;
}

void read_scalar_results(Writer& writer, const flow::Block& block, std::span<const Value> buffers) {
  size_t buffer = block.arguments.size();
  for (size_t r = 0; r < block.results.size(); ++r) {
    if (block.graph.outputs[r].overwrites >= 0) continue;
    const NodeId id = block.results[r].node;
    if (writer.outline().is_scalar(id)) {
      writer.define(id,
                    writer.builder().load(writer.outline().graph().dtype(id), {buffers[buffer]}));
    }
    ++buffer;
  }
}

Written write_statements(Writer& writer, Cells& cells, Launcher& launcher) {
  return StatementWriter(writer, cells, launcher).run();
}

}  // namespace dy2st::kernels::driver
