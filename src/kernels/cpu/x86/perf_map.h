// Names generated code for Linux's `perf`, which looks for /tmp/perf-PID.map.
#pragma once

#include <cstddef>
#include <string_view>

namespace dy2st::kernels::cpu::x86 {

void add_to_perf_map(const void* start, size_t bytes, std::string_view name);

}  // namespace dy2st::kernels::cpu::x86
