// A kernel that grows from its stores towards its inputs. It demands elements of nodes, and each
// demand becomes a load unless the partition asks the draft to compute that node itself.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kernels/fusion/space.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {

class Draft;

// For each node, the drafts that have demanded it at some time.
using Readers = std::vector<std::vector<Draft*>>;

// Whether a draft that is made for this Concat can cut its axis into the parts.
bool suits_one_draft(const graph::Graph& graph, NodeId concat);

class Draft {
 public:
  // One element of a node, which is never a View, at each point of some axes.
  struct Demand {
    NodeId node;
    const Index* index;
    AxisSet axes;               // Those that the index varies along.
    AxisSet loops;              // Those that its users loop over.
    std::vector<int> operands;  // Demands. None until the node is absorbed.
    std::vector<AxisSet> over;  // For a reduction or a scan, each operand's own axes.
  };

  // The value of a demand, plus the place along a ragged axis if there is one.
  struct Lookup {
    bool operator==(const Lookup&) const = default;

    int demand;
    int ragged_axis = -1;
  };

  struct Write {
    int demand;
    BufferId buffer;
    AxisSet axes;
    Affine address;
  };

  // Stores `root` in a buffer, where its element i has the address offset + strides . i.
  Draft(const Survey& survey, Readers& readers, int position, NodeId root, BufferId buffer,
        std::span<const Size> strides, Size offset);

  // Drafts run in falling order of this.
  int position() const { return position_; }

  bool demands(NodeId node) const { return !demands_on(node).empty(); }
  bool reduces() const { return !reduced_.empty(); }

  // How many elements of the node it would compute, if it absorbed it.
  double work(NodeId node) const;

  // Arranges, if it can and should, to compute the node once for each row that uses it.
  void try_hoisting(NodeId node);

  // Unrolls the short axes that the node is broadcast along, if that brings its work down to this.
  void try_unrolling(NodeId node, double most_work);

  // Computes the node from its inputs, and demands those instead. Returns false if it cannot, or if
  // it is full; absorb_root() does it regardless, for the node that the draft was made for.
  bool absorb(NodeId node);
  void absorb_root(NodeId node);

  // Absorbs the node and stores all of it too, unless that takes more work than `most_work`.
  bool absorb_and_store(NodeId node, BufferId buffer, double most_work);

  const Space& space() const { return decided_.space; }
  const Demand& demand(int id) const { return demands_[id]; }
  const std::vector<Write>& writes() const { return writes_; }
  Lookup looked_up(int axis) const { return looked_up_[axis - kMaxAxes]; }
  std::optional<AxisSet> row() const;
  AxisSet common_axes() const;  // Those that every write has.

  // Whether looping over these axes outermost visits the stores' elements in order.
  bool leads(AxisSet axes) const;

 private:
  struct Target {
    NodeId node;
    BufferId buffer;
    Index index;  // The node's, then the address.
  };

  // Everything else follows from these, and replay() derives it again when the axes change.
  struct Decisions {
    Space space;
    std::vector<Target> targets;
    std::optional<AxisSet> row;
  };

  using Element = std::pair<NodeId, const Index*>;  // Of a node that is no View.

  std::span<const int> demands_on(NodeId node) const;
  Element element_of(NodeId node, Index index);
  int add_demand(NodeId node, Index index, AxisSet loops);
  int add_demand(NodeId node, const Index* index, AxisSet axes, AxisSet loops);
  void add_writes(const Target& target);
  // Fails if what was provable of symbolic indices no longer is, once the axes are refined.
  [[nodiscard]] bool replay();
  void restore(Decisions decisions);

  AxisSet loops_around(const Demand& demand) const;
  bool is_full() const;
  bool is_oversized() const;
  bool try_row(AxisSet axes, AxisSet loops);
  std::optional<Index> index_for_storing(NodeId node);

  bool refine_for(NodeId node);
  bool can_reduce(NodeId node) const;
  bool claim_axes(NodeId node);
  Affine position_in(const Demand& demand) const;

  // The input of a Reshape or a Concat that a demand is on, and the index into it, if it is affine.
  std::optional<std::pair<NodeId, Index>> source_of(const Demand& demand) const;

  bool expand(NodeId node);
  Affine look_up(Lookup lookup, Size extent);
  void expand_gather(int id);
  void expand_reduction(int id);
  void expand_segments(int id);
  void add_operand(int id, NodeId input, Index index, AxisSet over = 0);

  const Survey& survey_;
  const graph::Graph& graph_;
  Readers& readers_;
  int position_;

  Decisions decided_;
  std::vector<NodeId> absorbed_;                          // In falling order.
  std::unordered_map<NodeId, std::vector<int>> reduced_;  // The axes that each loops over.
  AxisSet scanned_ = 0;

  std::set<Index> indices_;  // Equal indices are one object.
  std::vector<Demand> demands_;
  std::unordered_map<NodeId, std::vector<int>> demands_by_node_;
  std::vector<Lookup> looked_up_;
  std::map<Element, int> known_;  // Elements that are known to equal a demand on another node.
  std::vector<Write> writes_;
};

}  // namespace dy2st::kernels::fusion
