#include "frameworks/torch/autograd/saving.h"

#include <ranges>
#include <unordered_map>

#include "frameworks/torch/coverage.h"

namespace dy2st::frameworks::torch {
namespace {

struct Group {
  std::string_view saved, names;
};
constexpr Group kGroups[] = {
#include "frameworks/torch/autograd/saving.def"
};

}  // namespace

std::optional<std::string_view> saving_of(std::string_view name) {
  static const auto all = [] {
    std::unordered_map<std::string_view, std::string_view> found;
    for (const auto& [saved, names] : kGroups) {
      for (const auto one : std::views::split(names, ' ')) found[{one.begin(), one.end()}] = saved;
    }
    return found;
  }();
  const auto found = all.find(plain_name(name));
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace dy2st::frameworks::torch
