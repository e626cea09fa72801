// Passes that can stop early.
#pragma once

#include <functional>
#include <optional>

#include "kernels/fusion/nest.h"
#include "kernels/loop/builder.h"

namespace dy2st::kernels::cpu {

using fusion::Nest;

// A reduction to the first position along an axis at which a condition holds, as in argmax. It is
// the least of where(condition, position, otherwise), and these three are terms.
struct Search {
  int condition, position, otherwise;
};

// If that is all that the nest does. Each float op that it may then skip is also done by another
// pass, so that no float flag is lost.
std::optional<Search> as_search(const fusion::Kernel& kernel, const Nest& nest);

// Of the vectors below `whole`, which are not none, the start of the first in which a lane of the
// condition holds, or else of the last.
loop::Value find_vector(loop::Value whole, int lanes,
                        const std::function<loop::Value(loop::Value)>& condition_at);

}  // namespace dy2st::kernels::cpu
