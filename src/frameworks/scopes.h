// Where among a Flow's branches and loops something was made, and what follows from that.
#pragma once

#include <optional>
#include <vector>

#include "graph/flow.h"

namespace dy2st::frameworks {

// The marker of an If or a Loop, or nothing for the top level.
using Scope = std::optional<graph::NodeId>;

Scope current_scope(const graph::Flow& flow);

// Whether a run that gets here has come through the scope, in the last trip of each closed loop.
graph::Value has_run(const graph::Flow& flow, Scope scope);
bool has_surely_run(const graph::Flow& flow, Scope scope);
// The same for the scopes that define the size's symbols.
bool is_specified(const graph::Flow& flow, graph::Size size);

bool is_abandoned(const graph::Flow& flow, Scope scope);

// Whether it lies within the innermost open loop, or has a symbol that is defined there.
bool is_in_trip(const graph::Flow& flow, Scope scope);
bool is_in_trip(const graph::Flow& flow, graph::Size size);

// Records `body` to run only if the condition holds.
template <typename Body>
void run_if(graph::Flow& flow, graph::Value condition, const Body& body) {
  if (const auto known = as_constant(condition)) {
    if (known->bits != 0) body();
    return;
  }
  flow.open_if(condition);
  body();
  flow.close_if();
}

}  // namespace dy2st::frameworks
