#include "kernels/cpu/driver/statements.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/driver/launches.h"
#include "kernels/cpu/driver/session.h"
#include "kernels/cpu/driver/writer.h"
#include "kernels/flow/watches.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cpu {
namespace {

using flow::Statement;
using flow::Transfer;
using graph::DType;
using graph::NodeId;
using graph::Op;
using loop::Value;
using Kind = Statement::Kind;

class StatementWriter {
 public:
  StatementWriter(Driver& driver, const flow::Script& script, Isa isa)
      : driver_(driver),
        script_(script),
        outline_(script.outline),
        graph_(outline_.graph()),
        assembler_(isa, driver.is_watched),
        writer_(driver, script, assembler_.machine()),
        b_(writer_.builder()),
        launches_(writer_, assembler_) {}

  void run() {
    for (const int input : script_.changeable_inputs) {
      driver_.changeable_inputs.push_back(buffer_of(input, graph_.parameters[input]));
    }
    const int last = static_cast<int>(script_.statements.size()) - 1;
    write_range(0, last);
    driver_.code = x86::generate(b_.finish(write_end(script_.statements[last])));
    driver_.workload = std::move(assembler_.workload());
  }

 private:
  void describe(const std::string& line) {
    driver_.description.push_back(std::string(2 * depth_, ' ') + line);
  }

  void write_range(int first, int end) {
    for (int s = first; s < end; ++s) {
      const Statement& statement = script_.statements[s];
      writer_.spend(1);
      switch (statement.kind) {
        case Kind::Compute: write_computation(statement); break;
        case Kind::Call: write_call(statement); break;
        case Kind::Check: writer_.fail_if(~condition_of(statement)); break;
        case Kind::Choose: write_choice(statement); break;
        case Kind::Launch: write_launch(statement); break;
        case Kind::End:
          describe("exit " + std::to_string(statement.index));
          b_.leave(write_end(statement));
          break;
        default: s = write_scope(s);
      }
    }
    writer_.pay();
  }

  Value condition_of(const Statement& statement) { return writer_.scalar(statement.operands[0]); }

  void write_computation(const Statement& statement) {
    const NodeId id = statement.node;
    if (!outline_.is_scalar(id)) {
      const Value bytes = writer_.size(outline_.bytes(id));
      return writer_.point_to(id, fetch_result(id), bytes, statement.copies);
    }
    const Value value = compute(statement);
    writer_.define(id, value);
    if (outline_.is_watched(id)) b_.keep(value);
  }

  void write_call(const Statement& call) {
    const int64_t number = graph_.attrs(call.node)[0];
    describe("call " + std::to_string(number));
    std::vector<Value> operands;
    for (const NodeId operand : outline_.operands(call.node)) {
      operands.push_back(writer_.pointer(outline_.storage(operand)));
    }
    writer_.call(reinterpret_cast<const void*>(&Session::call), b_.int64(number),
                 writer_.in_frame(writer_.store_words(operands)), b_.int64(std::ssize(operands)));
  }

  Value fetch_result(NodeId id) {
    const Value number = b_.int64(graph_.attrs(graph_.inputs(id)[0])[0]);
    return b_.call(reinterpret_cast<const void*>(&Session::result),
                   {b_.parameter(1), number, b_.int64(graph_.attrs(id)[0])});
  }

  Value compute(const Statement& statement) {
    const NodeId id = statement.node;
    switch (const Op op = graph_.op(id)) {
      case Op::Input: {
        const Value pointer = b_.load(DType::Int64, {b_.parameter(2), graph_.attrs(id)[0]});
        return b_.load(graph_.dtype(id), {pointer});
      }
      case Op::Result: return b_.load(graph_.dtype(id), {fetch_result(id)});
      case Op::Constant: return b_.constant(graph_.constant(id));
      case Op::Literal: return b_.constant(graph::Scalar{graph_.dtype(id), graph_.attrs(id)[0]});
      case Op::Iota: return b_.int64(0);
      case Op::SizeValue: return writer_.size(graph_.size_value(id));
      case Op::Poll: return writer_.poll();
      case Op::Bind:
      case Op::View:
      case Op::Reshape: return writer_.scalar(statement.operands[0]);
      default: {
        std::vector<Value> operands;
        for (const NodeId operand : outline_.operands(id)) {
          operands.push_back(writer_.scalar(operand));
        }
        writer_.spend(fusion::cost_of(op));
        return loop::apply(op, graph_.dtype(id), operands);
      }
    }
  }

  void write_choice(const Statement& choice) {
    const Transfer &first = choice.transfers[0], &second = choice.transfers[1];
    if (outline_.is_scalar(choice.node)) {
      const Value a = writer_.first_element(first.from), b = writer_.first_element(second.from);
      return writer_.define(choice.node, select(condition_of(choice), a, b));
    }
    b_.if_then(
        condition_of(choice), [&] { writer_.transfer(first); }, [&] { writer_.transfer(second); });
  }

  void write_launch(const Statement& launch) {
    for (const std::string& line : launches_.description(launch.index)) describe(line);
    for (const Transfer& transfer : launch.transfers) writer_.transfer(transfer);
    launches_.write(launch.index, outline_.scopes()[launch.scope].loop >= 0 && !is_ending_);
  }

  // Returns the statement that ends it.
  int write_scope(int s) {
    const Statement& opener = script_.statements[s];
    describe(opener.kind == Kind::If ? "if" : "loop");
    for (const NodeId id : opener.escaping) writer_.declare(id);
    writer_.pay();
    ++depth_;
    if (opener.kind == Kind::If) {
      write_branch(s);
    } else {
      write_loop(s);
    }
    --depth_;
    writer_.close_scope();
    return opener.index;
  }

  void write_branch(int s) {
    const Statement& opener = script_.statements[s];
    const Value condition = condition_of(opener);
    writer_.open_scope();
    const auto body = [&] { write_range(s + 1, opener.index); };
    if (script_.statements[opener.index - 1].kind != Kind::End) return b_.if_then(condition, body);
    const bool was_ending = std::exchange(is_ending_, true);
    b_.if_rarely(condition, body);
    is_ending_ = was_ending;
  }

  void write_loop(int s) {
    const Statement &opener = script_.statements[s], &closer = script_.statements[opener.index];
    std::map<NodeId, loop::Variable> carries;
    for (const Transfer& transfer : opener.transfers) {
      if (outline_.is_scalar(transfer.to)) {
        carries[transfer.to] = b_.variable(writer_.first_element(transfer.from));
      } else {
        writer_.transfer(transfer);
      }
    }
    writer_.open_scope();
    const auto trip = [&] {
      for (const auto& [id, variable] : carries) writer_.define(id, variable.get());
      writer_.spend(1);
      write_range(s + 1, opener.index);
      return condition_of(closer);
    };
    b_.while_loop(trip, [&] {
      for (const Transfer& transfer : closer.transfers) {
        if (outline_.is_scalar(transfer.to)) {
          carries[transfer.to].set(writer_.first_element(transfer.from));
        } else {
          writer_.transfer(transfer);
        }
      }
    });
  }

  Driver::Buffer buffer_of(int position, NodeId id) {
    return {position, driver_.sizes.add(outline_.bytes(id))};
  }

  Value write_end(const Statement& statement) {
    Driver::End end{statement.index};
    std::vector<Value> sources;
    auto position = static_cast<int>(graph_.parameters.size());
    for (const auto& [node, overwrites, is_handed] : script_.outputs(statement)) {
      const NodeId source = statement.operands[sources.size()];
      const Op op = graph_.op(source);
      const bool may_be_input =
          !outline_.is_scalar(source) &&
          (op == Op::Input || op == Op::Update || outline_.role(source) == flow::Role::Merge);
      end.outputs.push_back({{}, overwrites >= 0, may_be_input});
      if (overwrites >= 0) {
        end.outputs.back().buffer = buffer_of(overwrites, graph_.parameters[overwrites]);
      } else if (!is_handed) {
        end.outputs.back().buffer = buffer_of(position++, node);
      }
      sources.push_back(writer_.pointer(source));
    }
    end.sources = writer_.store_words(sources);
    driver_.ends.push_back(std::move(end));
    return b_.int64(std::ssize(driver_.ends) - 1);
  }

  Driver& driver_;
  const flow::Script& script_;
  const flow::Outline& outline_;
  const graph::Graph& graph_;
  Assembler assembler_;
  Writer writer_;
  loop::Builder& b_;
  Launches launches_;
  size_t depth_ = 0;
  bool is_ending_ = false;  // In a branch that ends in an Exit, and so runs once.
};

}  // namespace

void write_driver(Driver& driver, const flow::Script& script, Isa isa) {
  driver.is_watched = flow::has_watches(script.outline.graph());
  StatementWriter(driver, script, isa).run();
}

}  // namespace dy2st::kernels::cpu
