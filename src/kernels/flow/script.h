// A graph with control flow as statements for a driver to run, for any back end. Scalars stay in
// the driver's registers, and the work on tensors is in straight-line blocks.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "kernels/flow/counts.h"
#include "kernels/flow/outline.h"
#include "kernels/fusion/program.h"

namespace dy2st::kernels::flow {

// Where a value lies between statements. A cell has memory that no other cell has, and a pointer to
// its value, which is either in that memory or borrowed from something that no longer changes.
struct Place {
  enum class Kind : uint8_t { Register, Buffer, Cell };

  Kind kind = Kind::Register;
  int index = 0;  // Among Run::buffers, or among the cells.
};

struct Transfer {
  enum class How : uint8_t {
    Copy,
    Borrow,
    Swap,  // Of two cells, when the source's value is not needed any more.
  };

  NodeId to, from;
  How how = How::Copy;
};

struct Block {
  struct Result {
    NodeId node;

    // The value that this one is an Update of or an Append to, or is written over. If it is still
    // set once the script is complete, the result's cell has that value when the block starts.
    std::optional<NodeId> base;
    std::vector<graph::Layout> changes;  // What the block replaces of it.
    std::optional<graph::Size> kept;     // Of an Append: the bytes before what the block writes.
    bool reads_past_kept = false;        // The block may read what the Append replaces.
  };

  graph::Graph graph;             // Its inner symbols are defined outside it.
  std::vector<NodeId> arguments;  // By parameter.
  std::vector<Result> results;    // By output.
  fusion::Program program;        // Made last, once it is known what may be overwritten.
  double bytes_for_driver = 0;    // Of results that a loop then goes through by elements.
};

struct Statement {
  enum class Kind : uint8_t {
    Compute,  // The scalar `node`, or any Result.
    Call,     // The Call `node`.
    Load,     // The scalar View `node`.
    Store,    // Makes the transfer, and writes the one element of the Update `node`.
    Check,    // Of the first operand, which is also what the next four go by.
    Choose,   // Makes the first transfer or else the second.
    If,
    EndIf,
    While,   // Makes the transfers and repeats. Those to registers are made all at once.
    Loop,    // Makes the transfers, and begins the loop.
    Launch,  // Makes the transfers, and runs block `index`.
    End,     // Of the run, by Exit `index` or Host::kEnd. The operands are the outputs.
  };

  // Whether it gives `node` its value.
  bool makes_node() const {
    return kind == Kind::Compute || kind == Kind::Load || kind == Kind::Store ||
           kind == Kind::Choose;
  }

  Kind kind;
  int scope;  // An If or a Loop is outside its body, and the end of one is inside.
  NodeId node{};
  std::vector<NodeId> operands;  // All that it reads, with the Binds of its sizes last.
  std::vector<Transfer> transfers;
  int index = 0;  // Of an If or a Loop: the statement that ends it.

  bool copies = false;  // Of a Result: it is needed for longer than the host keeps it.

  // Of an If or a Loop: the registers that are set in it and read after it.
  std::vector<NodeId> escaping;
};

// A Load whose element the last trip has written or left alone, so that a register can hold it.
struct Relay {
  NodeId load, carry;
  std::optional<NodeId> next;  // What this trip writes there.
};

struct LoopFacts {
  // Its cell points to the same memory throughout the loop.
  struct Steady {
    NodeId value;
    bool is_changed;
  };

  std::optional<Count> count;
  double most_statements = HUGE_VAL;  // That it runs, if they are all about as quick as an add.
  bool is_brief = false;              // Too brief to need its Poll.
  std::vector<Steady> steady;
  std::vector<Relay> relays;
  std::set<NodeId> fresh_nexts;  // Those of its Carries that every trip makes.
};

struct CellFacts {
  struct Output {
    int buffer;
    graph::Size bytes;
  };

  std::optional<int64_t> bytes;  // If all the values that pass through it have one constant size.
  std::optional<Output> output;  // Its memory at first, in the hope that the output ends up there.
  bool is_still = true;          // It never points to any other memory.
  bool may_hold_input = false;   // A changeable one.
};

struct Script {
  const std::vector<graph::Output>& outputs(const Statement& end) const {
    return end.index < 0 ? outline.graph().outputs : outline.graph().exits[end.index];
  }

  std::unique_ptr<const graph::Graph> improved;  // If set, the outline is of this graph.
  Outline outline;
  std::vector<Statement> statements;
  std::vector<Block> blocks;
  std::vector<Place> places;  // By node.
  std::vector<CellFacts> cells;
  std::vector<LoopFacts> loops;  // By scope.

  // The inputs that an Update may change where they lie, having saved what it replaces: only one
  // cell at a time points to such an input, and every end that follows overwrites it.
  std::vector<int> changeable_inputs;
};

// Whether anything live needs a script: a branch, a loop, an inner symbol or a Call.
bool has_control_flow(const graph::Graph& graph);

// It refers to the graph.
Script write_script(const graph::Graph& graph,
                    fusion::Processor processor = fusion::Processor::Cpu);

std::string print(const Script& script);

}  // namespace dy2st::kernels::flow
