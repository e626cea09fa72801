// What a loop need not do at each trip.
#pragma once

#include <utility>
#include <vector>

#include "kernels/flow/lifetimes.h"
#include "kernels/flow/script.h"

namespace dy2st::kernels::flow {

// Pairs each value that can share the cell of one of a loop's Carries with that Carry. Such values
// only pass one piece of memory round, so their swaps can go. `opener` is the Loop statement.
std::vector<std::pair<NodeId, NodeId>> find_lodgers(const Script& script, int opener);

// Fills in Script::loops and Block::bytes_for_driver, once the values have their places.
void survey_loops(Script& script, const Lifetimes& lifetimes);

}  // namespace dy2st::kernels::flow
