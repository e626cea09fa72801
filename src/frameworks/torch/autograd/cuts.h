// Where the tape is cut into pieces, each of which becomes one node of torch's graph.
//
// A tensor that the program can get hold of is a cut, so that its gradient passes through torch's
// engine, where it can be hooked, retained and asked for. So is what two pieces would share, and
// enough else for a long backward pass to give its gradients as it goes.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "frameworks/torch/autograd/tape.h"

namespace dy2st::frameworks::torch {

struct Piece {
  TensorId tensor;
  NodeId output;
  // Its backward pass raises, since what it saved has been freed, or else changed in place.
  bool is_spent = false, is_spoilt = false;

  bool raises() const { return is_spent || is_spoilt; }
};

struct Cuts {
  std::vector<Piece> pieces;
  std::map<NodeId, TensorId> tensors;  // The Blanks and Routes at which a piece may end.
  std::vector<TensorId> leaves;        // Those that were made in the segment, and escape.
  std::set<TensorId> visible;          // What escapes, with the bases of views.
};

// Refuses where eager's wiring cannot be kept.
Cuts find_cuts(Recording& recording, std::span<const TensorId> escaping);

// Whether there would be any piece, or a new leaf.
bool needs_nodes(Recording& recording, std::span<const TensorId> escaping);

}  // namespace dy2st::frameworks::torch
