#include "kernels/target.h"

#include <omp.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace dy2st::kernels {

std::string_view name(Isa isa) { return isa == Isa::Avx512 ? "avx512" : "avx2"; }

std::optional<Isa> widest_isa() {
  const char* const setting = std::getenv("DY2ST_ISA");
  const std::string cap = setting != nullptr && *setting != '\0' ? setting : "avx512";
  if (cap != "avx512" && cap != "avx2" && cap != "none") {
    throw std::invalid_argument("DY2ST_ISA must be avx512, avx2 or none, not '" + cap + "'");
  }
  if (cap == "avx512" && __builtin_cpu_supports("x86-64-v4")) return Isa::Avx512;
  if (cap != "none" && __builtin_cpu_supports("x86-64-v3")) return Isa::Avx2;
  return std::nullopt;
}

bool has_bfloat16_products() { return __builtin_cpu_supports("avx512bf16"); }

int default_threads() { return omp_get_max_threads(); }

}  // namespace dy2st::kernels
