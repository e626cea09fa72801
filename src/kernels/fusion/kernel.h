// A fused kernel: what to store at each point of some axes. It names no loop and no machine.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernels/fusion/affine.h"

namespace dy2st::kernels::fusion {

using graph::DType;
using graph::Op;

using BufferId = int;

enum class Form : uint8_t {
  Constant,  // A Scalar's `bits`.
  Position,  // The value of `address`, which an Int32 wraps.
  Load,      // Element `address` of `slot`, moved by the Int64 operand if there is one. A second
             // operand is a Bool scalar, without which nothing is read.
  Apply,     // A Pointwise or Compare op.
  Reduce,    // Combines the operand's values along `over` with Add, Mul, Min or Max. A second
             // operand makes it ragged: that is its number of trips, along one axis whose extent is
             // only an estimate.
  Scan,      // The running Reduce of the operand along `over`. Only a store may use it.
};

// One scalar at each point of `axes`.
struct Term {
  auto operator<=>(const Term&) const = default;

  bool is_ragged() const { return form == Form::Reduce && operands.size() > 1; }

  Form form;
  DType dtype;
  Op op = Op::Constant;
  AxisSet axes = 0;
  AxisSet over = 0;
  int slot = -1;
  int64_t bits = 0;
  std::vector<int> operands;  // Earlier terms.
  Affine address;
};

struct Store {
  auto operator<=>(const Store&) const = default;

  int term;
  int slot;
  AxisSet axes;
  Affine address;  // Different at each point of `axes`.
};

// Passes over one row share axes, so an axis that one term reduces over may index a store too.
// A Reduce is needed only where all of its `axes` are looped over and none of `over` is.
struct Kernel {
  bool operator==(const Kernel& other) const { return (*this <=> other) == 0; }
  std::strong_ordering operator<=>(const Kernel& other) const;

  Size volume(AxisSet axes) const { return fusion::volume(axes, extents); }
  double points(AxisSet axes) const;  // An estimate of that.
  int slot_of(BufferId buffer);       // Adds one if there is none.
  bool writes(int slot) const;
  bool reduces() const;
  AxisSet uneven_axes() const;  // The ragged ones, and those along which their trips vary.

  AxisSet all_axes() const {
    return extents.empty() ? 0 : ~AxisSet{0} >> (kMaxAxes - extents.size());
  }

  // The axes of the outermost loops, which every store has.
  AxisSet outer_axes() const;

  Shape extents;            // Above 1, but a symbolic one may turn out to be 0 or 1.
  std::vector<Term> terms;  // Each is needed by a store.
  std::vector<Store> stores;
  std::vector<BufferId> buffers;  // By slot.

  // If set, the axes of the outermost loops. Some reductions are done once for each of their
  // points.
  std::optional<AxisSet> row;

  // Set if stores replace what loads read, so that a point's loads must come first.
  bool in_place = false;

  // For an epilogue, the slot of the product's result, whose columns are the last axis.
  int product_slot = -1;
  Size product_rows = 0;  // In each of its batches.
};

// A rough count of vector instructions.
int cost_of(Op op);

std::string lower_name(Op op);

// Such as "f32[9,1536] add erf mul".
std::string summarize(const Kernel& kernel);
std::string op_names(const Kernel& kernel);  // The same without the type.

// Every term and store, one on each line.
std::string print(const Kernel& kernel);

}  // namespace dy2st::kernels::fusion
