#include "frameworks/torch/coverage.h"

#include <ranges>
#include <unordered_map>

namespace dy2st::frameworks::torch {
namespace {

constexpr uint16_t kMoves = kMovesHalf | kSmall | kUnsigned | kComplex;

struct Group {
  uint16_t coverage;
  std::string_view names;
};
constexpr Group kGroups[] = {
#include "frameworks/torch/coverage.def"
};

}  // namespace

std::string_view plain_name(std::string_view name) {
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  if (name.starts_with("special_")) name.remove_prefix(name.find('_') + 1);
  return name;
}

uint16_t coverage_of(std::string_view name) {
  static const auto all = [] {
    std::unordered_map<std::string_view, uint16_t> found;
    for (const auto& [coverage, names] : kGroups) {
      for (const auto one : std::views::split(names, ' ')) {
        found[{one.begin(), one.end()}] |= coverage | kListed;
      }
    }
    return found;
  }();
  // These pass each tensor on to another row.
  if (name.starts_with("_foreach_") || name.starts_with("_group_tensors")) return kIgnoresTensors;
  const auto found = all.find(plain_name(name));
  return found == all.end() ? 0 : found->second;
}

bool covers(uint16_t coverage, graph::DType dtype) {
  if (widened(dtype) == dtype) return true;
  const bool is_small = item_size(dtype) == 1 || dtype == graph::DType::Int16;
  return (coverage & (is_complex(dtype) ? kComplex
                      : is_half(dtype)  ? kHalf | kMovesHalf
                      : is_small        ? kSmall
                                        : kUnsigned)) != 0;
}

}  // namespace dy2st::frameworks::torch
