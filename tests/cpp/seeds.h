// The seeds of a random test. DY2ST_SEEDS=first,count runs others than the usual few.
#pragma once

#include <cstdlib>
#include <numeric>
#include <sstream>
#include <vector>

namespace dy2st::testing {

inline std::vector<unsigned> seeds(unsigned count) {
  unsigned first = 0;
  char comma = 0;
  if (const char* const setting = std::getenv("DY2ST_SEEDS")) {
    std::istringstream(setting) >> first >> comma >> count;
  }
  std::vector<unsigned> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

}  // namespace dy2st::testing
