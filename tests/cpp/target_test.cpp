#include "kernels/target.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <stdexcept>

namespace dy2st::kernels {
namespace {

TEST(TargetDeathTest, TheEnvironmentCapsTheChoice) {
  // In a child process, so that the other tests keep the caller's setting.
  const auto capped = [] {
    setenv("DY2ST_ISA", "avx2", 1);
    const bool narrow = widest_isa() != Isa::Avx512;
    setenv("DY2ST_ISA", "none", 1);
    const bool none = !widest_isa();
    setenv("DY2ST_ISA", "sse", 1);
    try {
      widest_isa();
    } catch (const std::invalid_argument&) {
      std::_Exit(narrow && none ? 0 : 1);
    }
    std::_Exit(1);
  };
  EXPECT_EXIT(capped(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace dy2st::kernels
