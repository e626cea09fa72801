#include "kernels/cuda/modules.h"

#include <algorithm>
#include <atomic>
#include <clocale>
#include <future>
#include <thread>
#include <utility>

#include "graph/log.h"
#include "kernels/cuda/binary_cache.h"
#include "kernels/cuda/prelude.h"

namespace dy2st::kernels::cuda {
namespace {

// NVRTC takes a while to start on each unit, so small kernels share one.
constexpr size_t kUnitBytes = 24 << 10;

struct Unit {
  std::string text, binary;
  int kernels = 0;
};

std::string entry_name(int position) { return "kernel" + std::to_string(position); }

std::string text_of(const Function<Handle, size_t*>& measure, const Function<Handle, char*>& read,
                    Handle program) {
  size_t size = 0;
  measure(program, &size);
  std::string text(size, '\0');
  read(program, text.data());
  return text;
}

std::string compile(const std::string& source, int architecture) {
  const std::string target = "--gpu-architecture=sm_" + std::to_string(architecture);
  const char* const options[] = {target.c_str(), "--std=c++17", "--fmad=false"};
  int major = 0, minor = 0;
  get_compiler_version(&major, &minor);
  std::string key = std::to_string(major) + "." + std::to_string(minor);
  for (const char* option : options) (key += ' ') += option;
  (key += '\n') += source;
  if (std::optional<std::string> binary = find_cached(key)) return *std::move(binary);

  Handle program = nullptr;
  create_program(&program, source.c_str(), "dy2st.cu", 0, nullptr, nullptr);
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program,
                                                        destroy_program_function().attempt);
  // Before 12.6.2, NVRTC leaves the thread in the C locale, and Python would then open files as
  // ASCII.
  const locale_t locale = uselocale(nullptr);
  const int status = compile_program_function().attempt(program, std::size(options), options);
  uselocale(locale);
  if (status != 0) {
    const std::string log = text_of(get_log_size_function(), get_log_function(), program);
    throw Failure("NVRTC failed: " + log.substr(0, log.find('\0')));
  }
  std::string binary = text_of(get_binary_size_function(), get_binary_function(), program);
  cache(key, binary);
  return binary;
}

void compile_side_by_side(std::vector<Unit>& units, int architecture) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < units.size(); i = next++) {
      units[i].binary = compile(std::string(prelude()) + units[i].text, architecture);
    }
  };
  const size_t threads = std::min<size_t>(units.size(), std::thread::hardware_concurrency());
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

// A plan may be dropped while another GPU is current, or after the driver has shut down.
Modules::~Modules() {
  if (modules_.empty() || push_context_function().attempt(gpu_.context) != 0) return;
  for (const Handle module : modules_) unload_module_function().attempt(module);
  Handle popped = nullptr;
  pop_context_function().attempt(&popped);
}

int Modules::add(std::string text) {
  texts_.push_back(std::move(text));
  return static_cast<int>(texts_.size()) - 1;
}

void Modules::load() {
  std::vector<Unit> units;
  for (const std::string& text : std::exchange(texts_, {})) {
    if (graph::is_logged("asm")) graph::log("asm", text);
    if (units.empty() || units.back().text.size() + text.size() > kUnitBytes) units.emplace_back();
    const std::string name = entry_name(units.back().kernels++);
    std::string& unit = units.back().text;
    unit.append("namespace of_").append(name).append(" {\n");
    unit.append("#define ").append(kEntry).append(" ").append(name).append("\n");
    unit.append(text).append("#undef ").append(kEntry).append("\n}\n");
  }
  compile_side_by_side(units, gpu_.architecture);

  // So that the destructor need not look for them.
  push_context_function(), pop_context_function(), unload_module_function();
  gpu_.make_current();
  for (const Unit& unit : units) {
    Handle module = nullptr;
    load_module(&module, unit.binary.data());
    modules_.push_back(module);
    for (int i = 0; i < unit.kernels; ++i) {
      get_kernel(&kernels_.emplace_back(), module, entry_name(i).c_str());
    }
  }
}

}  // namespace dy2st::kernels::cuda
