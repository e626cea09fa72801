#include "cuda/gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace dy2st::testing {
namespace {

namespace cuda = kernels::cuda;

constexpr size_t kPage = 4096;

size_t pages_for(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

void unmap(cuda::Pointer memory, size_t bytes) {
  munmap(reinterpret_cast<void*>(memory & -kPage), pages_for(bytes) + kPage);
}

class Patient final : public kernels::Plan {
 public:
  Patient(std::unique_ptr<Plan> plan, EmulatedDevice& device)
      : plan_(std::move(plan)), device_(device) {}

  bool run(const kernels::Run& given) const override {
    Host host(given.host, &device_);
    const bool has_passed = plan_->run({given.buffers, 1, given.symbols, &host, nullptr, &device_});
    emulator::finish(&device_);
    return has_passed;
  }
  bool is_short(const int64_t* symbols) const override { return plan_->is_short(symbols); }
  std::vector<std::string> describe() const override { return plan_->describe(); }

 private:
  struct Host final : kernels::Host {
    Host(kernels::Host* host, void* stream) : host(host), stream(stream) {}

    bool should_pause() override { return false; }
    void receive(int exit, std::span<const void* const> values) override {
      emulator::finish(stream);
      host->receive(exit, values);
    }
    bool call(size_t number, std::span<const void* const> operands) override {
      emulator::finish(stream);
      return host->call(number, operands);
    }
    const void* result(size_t number, size_t position) override {
      return host->result(number, position);
    }

    kernels::Host* host;
    void* stream;
  };

  std::unique_ptr<Plan> plan_;
  EmulatedDevice& device_;
};

}  // namespace

cuda::Pointer EmulatedDevice::allocate(size_t bytes) {
  if (bytes > most_bytes) throw std::bad_alloc();
  const auto fit = std::ranges::find(cached, bytes, [](const auto& entry) { return entry.second; });
  if (fit != cached.end()) return in_use.insert(cached.extract(fit)).position->first;
  auto* const start =
      static_cast<std::byte*>(mmap(nullptr, pages_for(bytes) + kPage, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + pages_for(bytes), kPage, PROT_NONE);
  std::memset(start, 0xA5, std::min<size_t>(pages_for(bytes), 1 << 18));
  const auto memory =
      reinterpret_cast<cuda::Pointer>(start + pages_for(bytes) - bytes) & -cuda::Queue::kAlignment;
  in_use[memory] = bytes;
  return memory;
}

void EmulatedDevice::release(cuda::Pointer memory) noexcept {
  auto entry = in_use.extract(memory);
  if (reuses_memory) return void(cached.insert(std::move(entry)));
  emulator::enqueue(this, [memory, bytes = entry.mapped()] { unmap(memory, bytes); });
}

void CudaTest::SetUp() {
  cuda::substitute_libraries(EMULATOR_LIBRARY);
  state_ = {.uses_nvrtc = 1};
  cache_ = std::filesystem::temp_directory_path() / "dy2st-cache-XXXXXX";
  setenv("XDG_CACHE_HOME", mkdtemp(cache_.data()), 1);
}

void CudaTest::TearDown() {
  emulator::finish(&device_);
  for (const auto& [memory, bytes] : device_.cached) unmap(memory, bytes);
  std::filesystem::remove_all(cache_);
  EXPECT_TRUE(device_.in_use.empty());
  EXPECT_EQ(state_.live_objects, 0);
  EXPECT_TRUE(state_.last_stream == 0 || state_.last_stream == reinterpret_cast<int64_t>(&device_));
}

std::unique_ptr<kernels::Plan> CudaTest::compile(const graph::Graph& graph,
                                                 const cuda::Residence& residence) {
  return std::make_unique<Patient>(
      cuda::compile(graph, residence, device_.number, plan_isas().back()), device_);
}

std::string CudaTest::disagreement(const graph::Graph& graph, Trial trial,
                                   const cuda::Residence& residence) {
  trial.threads = {1, 1};
  trial.compile = [&] { return compile(graph, residence); };
  return testing::disagreement(graph, trial);
}

}  // namespace dy2st::testing
