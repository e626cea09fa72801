#include "kernels/cpu/x86/perf_map.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>

namespace dy2st::kernels::cpu::x86 {

void add_to_perf_map(const void* start, size_t bytes, std::string_view name) {
  // CPython appends to the same file. Anyone may have put a link in that folder.
  const std::string path = "/tmp/perf-" + std::to_string(getpid()) + ".map";
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) return;
  dprintf(file, "%lx %zx dy2st: %.*s\n", reinterpret_cast<uintptr_t>(start), bytes,
          static_cast<int>(name.size()), name.data());
  close(file);
}

}  // namespace dy2st::kernels::cpu::x86
