// What the tables of both libraries hold, for the documentation.
#pragma once

#include <string>
#include <vector>

namespace dy2st::frameworks {

struct Covered {
  std::string library, group;
  std::string names;  // As a Row has them.
};

std::vector<Covered> coverage();

}  // namespace dy2st::frameworks
