// The instruction sets that the CPU back end can generate.
#pragma once

#include <optional>
#include <string_view>

namespace dy2st::kernels {

enum class Isa { Avx2, Avx512 };

std::string_view name(Isa isa);

// The widest set that this CPU has and DY2ST_ISA (avx512, avx2 or none) allows. Throws
// std::invalid_argument for any other value of the variable.
std::optional<Isa> widest_isa();

// Whether this CPU has instructions that multiply bfloat16.
bool has_bfloat16_products();

// How many threads OpenMP would use, which follows OMP_NUM_THREADS.
int default_threads();

}  // namespace dy2st::kernels
