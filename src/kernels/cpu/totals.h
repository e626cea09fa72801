// The accumulators of reductions, and loops that keep float sums accurate.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/cpu/cursor.h"
#include "kernels/fusion/nest.h"

namespace dy2st::kernels::cpu {

using fusion::Nest;

// The most floats that are added one after another. Longer sums go by levels, as eager's do.
constexpr int64_t kLongestRun = 32;

int64_t most_trips(graph::Size extent, int step);

using Accumulators = std::vector<loop::Variable>;  // One for each of a nest's reductions.

class Totals {
 public:
  using Trip = std::function<void(loop::Value counter, const Accumulators&)>;

  Totals(const fusion::Kernel& kernel, loop::Builder& builder, const Cursor& at)
      : kernel_(kernel), b_(builder), at_(at) {}

  Accumulators start(const Nest& nest);
  loop::Value identity_of(int t, int lanes);
  void accumulate(int t, const loop::Variable& total, loop::Value value);
  bool sums_floats(const Nest& nest) const;

  // Runs `part` with totals of its own, and then adds those to `totals`.
  void subtotal(const Nest& nest, const Accumulators& totals,
                const std::function<void(const Accumulators&)>& part);

  // A loop that is accurate for up to `trips` trips.
  void write_loop(const Nest& nest, loop::Value begin, loop::Value end, int64_t step, int64_t trips,
                  const Accumulators& totals, const Trip& trip);

 private:
  const fusion::Kernel& kernel_;
  loop::Builder& b_;
  const Cursor& at_;
};

}  // namespace dy2st::kernels::cpu
