// What each node's ancestors say about it, for a partition that meets the node before them.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "kernels/fusion/estimates.h"
#include "kernels/fusion/kernel.h"
#include "kernels/fusion/prepare.h"

namespace dy2st::kernels::fusion {

using graph::NodeId;

bool is_elementwise(Op op);
bool is_scan(Op op);
bool is_generated(Op op);                 // A leaf that needs no memory.
bool writes_over_base(Op op);             // It is its first operand, with some elements changed.
Op combining_op(Op reduction);            // Add for Sum and CumSum, and so on.
Op combining_op(graph::Combine combine);  // Any but Replace.

// Where a node's elements lie among those of `base`, once that is stored.
struct Placement {
  NodeId base;
  Size offset;
  Shape strides;
};

// The placement of a view.
Placement through(const Placement& from, const graph::IndexMap& map);

struct Facts {
  int cost = 0;                // Of computing one element again, in instructions.
  double loaded = 0;           // The elements of the largest tensor that this would read.
  bool from_reduce = false;    // It is a reduction, or elementwise work on one.
  bool from_product = false;   // The same for a product that takes an epilogue.
  bool is_normalized = false;  // It is elementwise work on a broadcast reduction.
  // The one tensor of its own size that computing it would read. If there are several, itself.
  std::optional<NodeId> stream;
  NodeId update_root;  // What it updates, through any number of Updates; or itself.
  NodeId region;       // The same for nodes that might share loads or work.
};

class Survey {
 public:
  explicit Survey(const Prepared& prepared);

  const graph::Graph& graph() const { return graph_; }
  const Facts& facts(NodeId id) const { return facts_[index(id)]; }
  Size count(NodeId id) const { return graph::element_count(graph_.shape(id)); }
  double typical_count(NodeId id) const { return typical_counts_[index(id)]; }
  Placement placement(NodeId id) const;
  Size segment_length(NodeId segments) const { return prepared_.segment_lengths.at(segments); }

  // Whether no kernel can compute the node as a part of something else.
  bool is_always_stored(NodeId id) const;

  // The earliest node whose buffer holds just this node's elements, row-major.
  NodeId dense_source(NodeId id) const;

 private:
  void choose_attention_layouts();
  void place(NodeId id, bool wants_adjacent);
  Facts derive(NodeId id) const;
  void find_regions();

  const Prepared& prepared_;
  const graph::Graph& graph_;
  std::vector<Facts> facts_;
  std::vector<double> typical_counts_;
  std::unordered_map<NodeId, Placement> placements_;  // Other nodes are their own base, row-major.
};

}  // namespace dy2st::kernels::fusion
