// Compiles a source with g++, and on request has the real NVRTC check it too.
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include <dlfcn.h>
#include <stdlib.h>

#include <atomic>
#include <clocale>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>
#include <string>
#include <vector>

#include "emulator/emulator.h"

using namespace dy2st::emulator;

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h names it.
  std::string source, log, binary;
};

namespace {

#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))
void* real_symbol(const char* name) {
  static void* const library = dlopen(NVRTC_LIBRARY, RTLD_NOW);
  demand(library != nullptr, "NVRTC is installed");
  return dlsym(library, name);
}

// Empty if it compiles.
std::string nvrtc_errors(const std::string& source, std::vector<const char*> options,
                         const char* target) {
  options[0] = target;
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)(&program, source.c_str(), "dy2st.cu", 0, nullptr, nullptr);
  const nvrtcResult result =
      REAL(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(program, &size);
  std::string log(size, '\0');
  REAL(nvrtcGetProgramLog)(program, log.data());
  REAL(nvrtcDestroyProgram)(&program);
  return result == NVRTC_SUCCESS ? "" : target + (": " + log);
}

std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// A misaligned access traps, as it does on a GPU.
void compile_for_host(_nvrtcProgram& program) {
  std::string folder = std::filesystem::temp_directory_path() / "dy2st-XXXXXX";
  demand(mkdtemp(folder.data()) != nullptr, "there is a temporary folder");
  std::string source = program.source;
  for (int i = 0;; ++i) {
    const std::string name = "kernel" + std::to_string(i);
    if (source.find("namespace of_" + name + " ") == std::string::npos) break;
    source.append("extern \"C\" unsigned long call_").append(name).append("(const void* p) { ");
    source.append("return call_kernel(of_")
        .append(name)
        .append("::")
        .append(name)
        .append(", p); }\n");
  }
  std::ofstream(folder + "/kernel.cpp") << source;
  const std::string command =
      "cd '" + folder +
      "' && LD_PRELOAD= g++ -std=c++20 -pipe -w -shared -fPIC -nostdlib -mf16c -fno-gnu-unique "
      "-fvisibility-inlines-hidden -fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "-DDY2ST_IN_KERNEL "
      "-include '" BUILTINS_HEADER "' kernel.cpp -o kernel.so 2> log";
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(command.c_str()) != 0) program.log += "g++: " + contents_of(folder + "/log");
  program.binary = contents_of(folder + "/kernel.so");
  std::filesystem::remove_all(folder);
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  // Each has its own cache.
  *minor = static_cast<int>(state().runs_kernels + 2 * state().uses_nvrtc);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  demand(count > 0 && std::strcmp(options[0], "--gpu-architecture=sm_90") == 0,
         "the target is the device");
  ++std::atomic_ref(state().compiles);
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  uselocale(plain);  // As old versions do.
  if (state().refuses_sources != 0) return program->log = "refused", NVRTC_ERROR_COMPILATION;

  std::vector<std::future<std::string>> checks;
  for (const char* target : {"--gpu-architecture=sm_80", "--gpu-architecture=sm_90"}) {
    if (state().uses_nvrtc != 0)
      checks.push_back(
          std::async(nvrtc_errors, program->source, std::vector(options, options + count), target));
  }
  if (state().runs_kernels != 0) compile_for_host(*program);
  for (std::future<std::string>& check : checks) program->log += check.get();
  const size_t bytes = program->binary.size();
  program->binary.insert(0, reinterpret_cast<const char*>(&bytes), sizeof bytes);
  return program->log.empty() ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return *size = program->log.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return std::memcpy(log, program->log.c_str(), program->log.size() + 1), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return *size = program->binary.size(), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* binary) {
  return program->binary.copy(binary, program->binary.size()), NVRTC_SUCCESS;
}
