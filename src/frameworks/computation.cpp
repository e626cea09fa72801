#include "frameworks/computation.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <utility>

#include "frame_hook/scratch.h"
#include "frame_hook/shutdown.h"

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

  bool call(size_t /*number*/, std::span<const void* const> /*operands*/) override { return false; }
  const void* result(size_t /*number*/, size_t /*position*/) override { return nullptr; }

  std::exception_ptr error;

 private:
  void take_gil() {
    if (thread_ == nullptr) return;
    frame_hook::may_wait_for_gil([&] { PyEval_RestoreThread(std::exchange(thread_, nullptr)); });
  }

  Caller& caller_;
  bool keeps_gil_;
  PyThreadState* thread_ = nullptr;  // Set while the GIL is released.
  std::optional<std::chrono::steady_clock::time_point> deadline_;
};

}  // namespace

Computation::Computation(graph::Graph graph, std::vector<Parameter> parameters, kernels::Isa isa)
    : graph_(std::move(graph)),
      parameters_(std::move(parameters)),
      plan_(kernels::compile(graph_, isa)),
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

bool Computation::run(void* const* buffers, const int64_t* symbols, Caller& caller,
                      bool keeps_gil) const {
  GilKeeper host(caller, keeps_gil);
  kernels::Run run{buffers, 1, symbols, &host};
  if (!(is_short_ ? *is_short_ : plan_->is_short(symbols))) {
    run.threads = caller.count_threads();
    host.release_gil();
  }
  const bool has_passed = plan_->run(run);
  if (host.error) std::rethrow_exception(host.error);
  return has_passed;
}

void prepare_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  // Anything smaller may hold no whole huge page.
  if (bytes < 2 * kHugePage) return;
  std::align(kHugePage, kHugePage, data, bytes);
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace dy2st::frameworks
