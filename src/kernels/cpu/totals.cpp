#include "kernels/cpu/totals.h"

#include <algorithm>

namespace dy2st::kernels::cpu {

using namespace fusion;
using loop::Value;
using loop::Variable;

int64_t most_trips(Size extent, int step) {
  // A symbolic length gets the levels of this many trips, and the top level takes any more.
  constexpr int64_t kMostTrips = kLongestRun * kLongestRun * kLongestRun * kLongestRun;
  return extent.is_constant() ? extent.pin() / step
                              : std::min(extent.bounds().most / step, kMostTrips);
}

Value Totals::identity_of(int t, int lanes) {
  return b_.constant(identity(kernel_.terms[t]), lanes);
}

void Totals::accumulate(int t, const Variable& total, Value value) {
  total.set(loop::apply(kernel_.terms[t].op, {total.get(), value}));
}

Accumulators Totals::start(const Nest& nest) {
  Accumulators totals;
  const int lanes = nest.lanes > 1 ? nest.lanes : at_.vector.lanes;
  for (const int t : nest.reductions) totals.push_back(b_.variable(identity_of(t, lanes)));
  return totals;
}

void Totals::subtotal(const Nest& nest, const Accumulators& totals,
                      const std::function<void(const Accumulators&)>& part) {
  const Accumulators partial = start(nest);
  part(partial);
  for (size_t r = 0; r < totals.size(); ++r) {
    accumulate(nest.reductions[r], totals[r], partial[r].get());
  }
}

bool Totals::sums_floats(const Nest& nest) const {
  return std::ranges::any_of(nest.reductions, [&](int t) {
    return kernel_.terms[t].op == Op::Add && is_float(kernel_.terms[t].dtype);
  });
}

void Totals::write_loop(const Nest& nest, Value begin, Value end, int64_t step, int64_t trips,
                        const Accumulators& totals, const Trip& trip) {
  if (trips <= kLongestRun || !sums_floats(nest)) {
    return b_.for_range(begin, end, step, [&](Value counter) { trip(counter, totals); });
  }
  int64_t block = kLongestRun;
  while (block * kLongestRun < trips) block *= kLongestRun;
  b_.for_range(begin, end, block * step, [&](Value first) {
    subtotal(nest, totals, [&](const Accumulators& partial) {
      write_loop(nest, first, min(first + block * step, end), step, block, partial, trip);
    });
  });
}

}  // namespace dy2st::kernels::cpu
