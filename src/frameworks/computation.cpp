#include "frameworks/computation.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

#include "frame_hook/scratch.h"

#include "frame_hook/shutdown.h"

namespace dy2st::frameworks {

Computation::Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa)
    : graph_(std::move(graph)),
      parameters_(std::move(parameters)),
      plan_(kernels::compile(graph_, isa)),
      is_short_(plan_->is_short(nullptr)),
      writes_(std::ranges::any_of(parameters_, &Parameter::is_written)) {}

bool Computation::bind(void* const* slots, void** buffers) const {
  for (size_t i = 0; i < parameters_.size(); ++i) buffers[i] = slots[index(parameters_[i].slot)];
  return !writes_ || !has_overlap(buffers);
}

bool Computation::has_overlap(void* const* buffers) const {
  Scratch<uint32_t> order(parameters_.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  const auto address = [&](uint32_t i) { return reinterpret_cast<uintptr_t>(buffers[i]); };
  std::ranges::sort(order, {}, address);

  uintptr_t end_of_any = 0, end_of_written = 0;
  for (uint32_t i : order) {
    const Parameter& parameter = parameters_[i];
    if (address(i) < (parameter.is_written ? end_of_any : end_of_written)) return true;
    end_of_any = std::max(end_of_any, address(i) + parameter.bytes);
    if (parameter.is_written) end_of_written = address(i) + parameter.bytes;
  }
  return false;
}

bool Computation::run_without_gil(void* const* buffers, int threads) const {
  const auto take_gil = [](PyThreadState* thread) {
    frame_hook::may_wait_for_gil([&] { PyEval_RestoreThread(thread); });
  };
  const std::unique_ptr<PyThreadState, decltype(take_gil)> released(PyEval_SaveThread(), take_gil);
  return plan_->run({buffers, threads});
}

void prepare_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  // Anything smaller may hold no whole huge page.
  if (bytes < 2 * kHugePage) return;
  std::align(kHugePage, kHugePage, data, bytes);
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace dy2st::frameworks
