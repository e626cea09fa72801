#include "frameworks/computation.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <utility>

#include "frame_hook/scratch.h"
#include "frame_hook/shutdown.h"
#include "kernels/cuda/device.h"

namespace dy2st::frameworks {
namespace {

// Sees to the GIL and the clock during one run.
class GilKeeper final : public kernels::Host {
 public:
  GilKeeper(Caller& caller, bool keeps_gil) : caller_(caller), keeps_gil_(keeps_gil) {}
  GilKeeper(const GilKeeper&) = delete;
  ~GilKeeper() { take_gil(); }

  void release_gil() {
    if (!keeps_gil_ && thread_ == nullptr) thread_ = PyEval_SaveThread();
  }

  // A pause lets CPython serve signals, and other threads if they are waiting for the GIL.
  bool should_pause() override {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (!deadline_) deadline_ = now + (keeps_gil_ ? 5ms : 100ms);
    release_gil();
    return now >= *deadline_;
  }

  void receive(int exit, std::span<const void* const> values) override {
    take_gil();
    try {
      frame_hook::may_wait_for_gil([&] { caller_.receive(exit, values); });
    } catch (...) {
      error = std::current_exception();
    }
  }

  // Taking the GIL back may mean a wait, so a loop of many calls keeps it until its next poll.
  bool call(size_t number, std::span<const void* const> operands) override {
    constexpr int kMostReleases = 16;
    const bool releases = thread_ != nullptr && ++calls_ <= kMostReleases;
    take_gil();
    try {
      if (!frame_hook::may_wait_for_gil([&] { return caller_.call(number, operands); }))
        return false;
    } catch (...) {
      error = std::current_exception();
      return false;
    }
    if (releases) release_gil();
    return true;
  }
  const void* result(size_t number, size_t position) override {
    return caller_.result(number, position);
  }

  void idle_during(const std::function<void()>& wait) override {
    release_gil();
    try {
      wait();
    } catch (...) {
      take_gil();
      throw;
    }
    take_gil();
  }

  std::exception_ptr error;

 private:
  void take_gil() {
    if (thread_ == nullptr) return;
    frame_hook::may_wait_for_gil([&] { PyEval_RestoreThread(std::exchange(thread_, nullptr)); });
  }

  Caller& caller_;
  bool keeps_gil_;
  int calls_ = 0;
  PyThreadState* thread_ = nullptr;  // Set while the GIL is released.
  std::optional<std::chrono::steady_clock::time_point> deadline_;
};

}  // namespace

Computation::Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa,
                         kernels::cuda::Device* device, const kernels::cuda::Residence& residence)
    : graph_(std::move(graph)),
      isa_(isa),
      device_(device),
      parameters_(std::move(parameters)),
      plan_(device != nullptr ? kernels::cuda::compile(graph_, residence, device->ordinal(), isa)
                              : kernels::compile(graph_, isa, kernels::Watching::ByFlags)),
      writes_(std::ranges::any_of(parameters_, &Parameter::is_written)) {
  if (!graph_.symbols() || graph_.symbols()->entry_count() == 0) {
    is_short_ = plan_->is_short(nullptr);
  }
}

bool Computation::bind(void* const* slots, const Words& words, void** buffers) const {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    void* const& slot = slots[index(parameters_[i].slot)];
    buffers[i] = parameters_[i].is_number ? static_cast<void*>(const_cast<void**>(&slot)) : slot;
  }
  return !writes_ || !has_overlap(words, buffers);
}

bool Computation::has_overlap(const Words& words, void* const* buffers) const {
  Scratch<uint32_t> order(parameters_.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  const auto address = [&](uint32_t i) { return reinterpret_cast<uintptr_t>(buffers[i]); };
  std::ranges::sort(order, {}, address);

  uintptr_t end_of_any = 0, end_of_written = 0;
  for (uint32_t i : order) {
    const Parameter& parameter = parameters_[i];
    if (address(i) < (parameter.is_written ? end_of_any : end_of_written)) return true;
    const uintptr_t end = address(i) + words(parameter.bytes);
    end_of_any = std::max(end_of_any, end);
    if (parameter.is_written) end_of_written = end;
  }
  return false;
}

Verdict Computation::run(const kernels::Plan& plan, kernels::Run run, Caller& caller,
                         bool keeps_gil) const {
  bool has_passed = false, has_raised_flags = false;
  std::exception_ptr error;
  {
    GilKeeper host(caller, keeps_gil);
    run.host = &host;
    run.has_raised_flags = &has_raised_flags;
    if (!(is_short_ ? *is_short_ : plan.is_short(run.symbols))) {
      run.threads = caller.count_threads();
      host.release_gil();
    }
    try {
      has_passed = plan.run(run);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the run has failed.
    }
    error = host.error;
  }
  if (!has_passed) caller.undo_calls();
  if (error) std::rethrow_exception(error);
  return has_passed ? Verdict::Passed : has_raised_flags ? Verdict::RaisedFlags : Verdict::Failed;
}

Verdict Computation::run(void* const* buffers, const int64_t* symbols, Caller& caller,
                         bool keeps_gil) const {
  constexpr size_t kMostExactRuns = 1024;
  const kernels::Run given{.buffers = buffers, .symbols = symbols, .device = device_};
  const bool skips_flags = exact_runs_left_ > 0;
  if (!skips_flags) {
    const Verdict verdict = run(*plan_, given, caller, keeps_gil);
    if (verdict == Verdict::Passed) exact_runs_ /= 2;
    if (verdict != Verdict::RaisedFlags) return verdict;
  }
  if (!exact_plan_) exact_plan_ = kernels::compile(graph_, isa_, kernels::Watching::Exactly);
  exact_runs_left_ -= skips_flags ? 1 : 0;
  if (run(*exact_plan_, given, caller, keeps_gil) != Verdict::Passed) return Verdict::RaisedFlags;
  if (!skips_flags)
    exact_runs_left_ = std::exchange(exact_runs_, std::min(2 * exact_runs_ + 1, kMostExactRuns));
  return Verdict::Passed;
}

void prepare_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  // Anything smaller may hold no whole huge page.
  if (bytes < 2 * kHugePage) return;
  std::align(kHugePage, kHugePage, data, bytes);
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace dy2st::frameworks
