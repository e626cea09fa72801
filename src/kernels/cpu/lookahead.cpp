#include "kernels/cpu/lookahead.h"

#include <algorithm>

#include "kernels/cpu/arena.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::cpu {
namespace {

using namespace fusion;

constexpr int64_t kTripsAhead = 16, kMostLines = 8;

AxisSet axes_within(const Nest& nest) {
  AxisSet axes = 0;
  for (const Nest& pass : nest.passes) {
    for (const int axis : pass.axes) axes |= only(axis);
    axes |= axes_within(pass);
  }
  return axes;
}

std::vector<int64_t> line_offsets(const Kernel& kernel, const Term& load, AxisSet inner,
                                  int vector_axis, int lanes) {
  double last = 0;
  for (const auto& [axis, step] : load.address.parts) {
    const double extent = magnitude(kernel.extents[axis]);
    if (has(inner, axis)) last += magnitude(step) * (extent - 1);
    if (axis == vector_axis) last += magnitude(step) * (std::min<double>(lanes, extent) - 1);
  }
  const auto line = static_cast<int64_t>(kAlignment / item_size(load.dtype));
  const auto end = static_cast<int64_t>(std::min<double>(last + 1, kMostLines * line));
  std::vector<int64_t> offsets;
  for (int64_t offset = 0; offset < end; offset += line) offsets.push_back(offset);
  if (end % line != 0 && line % end != 0) offsets.push_back(end - 1);  // Rows straddle lines.
  return offsets;
}

}  // namespace

std::vector<Lookahead> lookaheads(const Kernel& kernel, const Nest& pass, int vector_axis,
                                  int lanes) {
  const std::vector<Term>& terms = kernel.terms;
  const int ragged = pass.axes[0];
  const AxisSet inner = axes_within(pass);
  // How many loads of one trip a term waits for, one after another. The first is sequential.
  constexpr int kUnforeseeable = 1 << 20;
  std::vector<int> depths(terms.size());
  for (size_t t = 0; t < terms.size(); ++t) {
    if (!has(terms[t].axes, ragged)) continue;
    for (const int operand : terms[t].operands) depths[t] = std::max(depths[t], depths[operand]);
    if (terms[t].form == Form::Load) ++depths[t];
    if (terms[t].form == Form::Reduce) depths[t] = kUnforeseeable;
  }

  std::vector<int> roots;
  for (const int t : pass.reductions) roots.push_back(terms[t].operands[0]);
  std::vector<int> waiting(terms.size());  // How many loads wait for each in turn.
  std::vector<Lookahead> found;
  walk(terms, roots, [&](int t) {
    const Term& term = terms[t];
    if (!has(term.axes, ragged)) return false;
    const int levels = waiting[t] + (term.form == Form::Load ? 1 : 0);
    for (const int operand : term.operands) waiting[operand] = std::max(waiting[operand], levels);
    if (term.form != Form::Load || depths[t] < 2 || depths[t] >= kUnforeseeable) return true;
    const AxisSet moved = terms[term.operands[0]].axes;
    if ((moved & inner) == 0 && (vector_axis < 0 || !has(moved, vector_axis))) {
      found.push_back({t, levels * kTripsAhead, term.axes & inner,
                       line_offsets(kernel, term, inner, vector_axis, lanes)});
    }
    return true;
  });
  return found;
}

}  // namespace dy2st::kernels::cpu
