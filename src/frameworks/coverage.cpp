#include "frameworks/coverage.h"

#include "frameworks/numpy/table.h"
#include "frameworks/torch/table.h"

namespace dy2st::frameworks {

#define DY_ROWS(name) Rows name();
namespace torch {
#include "frameworks/torch/operators/rows.def"
}  // namespace torch
namespace numpy {
#include "frameworks/numpy/operators/rows.def"
}  // namespace numpy
#undef DY_ROWS

std::vector<Covered> coverage() {
  std::vector<Covered> all;
  const auto add = [&](const char* library, const char* group, const auto& rows) {
    for (const auto& row : rows) all.push_back({library, group, std::string(row.names)});
  };
#define DY_ROWS(name) add("torch", #name, torch::name());
#include "frameworks/torch/operators/rows.def"
#undef DY_ROWS
#define DY_ROWS(name) add("NumPy", #name, numpy::name());
#include "frameworks/numpy/operators/rows.def"
#undef DY_ROWS
  return all;
}

}  // namespace dy2st::frameworks
