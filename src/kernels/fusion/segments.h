// Turns a Scatter into a reduction over each row's own writes, which fuses with what makes its
// source and with what reads its result.
//
//   Segments  Row s combines source[order[j]], for counts[s] places j from starts[s] on. With no
//             order it takes source[j]. The other inputs spare a kernel two reads at random: at
//             those places, rows[order[j]] is owners[s], and others[order[j]] is sorted_others[j].
//   Group     Sorts a vector of rows, as graph::Grouping has it. It gives the starts, the counts
//             and the order, one after another. Rows that are out of range come last.
#pragma once

#include <optional>
#include <span>

#include "graph/builder.h"
#include "kernels/fusion/prepare.h"

namespace dy2st::kernels::fusion {

namespace segments {
enum Input : uint8_t { Source, Starts, Counts, Order, Rows, Owners, Others, SortedOthers };
}

// Gives nothing if the Scatter with these operands had better stay as it is. Without `may_sort`,
// that is so unless they include a grouping.
std::optional<graph::Value> by_segments(Prepared& prepared, std::span<const graph::Value> operands,
                                        graph::Combine combine, bool may_sort);

// Once the graph is whole. A tensor that is reduced, and whose rows are gathered too, is no term:
// it would be computed again for each edge.
void spare_gathered_terms(Prepared& prepared);

}  // namespace dy2st::kernels::fusion
