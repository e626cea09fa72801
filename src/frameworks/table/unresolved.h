// The names in a table that have not been looked up in their library. Looking up all of them takes
// milliseconds, and a program uses few.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frameworks/python.h"

namespace dy2st::frameworks {

template <class Overload>
class Unresolved {
 public:
  using Paths = std::vector<std::pair<std::string, const Overload*>>;

  void add(std::string_view path, const Overload& overload) {
    by_name_[std::string(path.substr(path.rfind('.') + 1))].emplace_back(path, &overload);
  }

  // Removes those that may lead to the callable, and gives them in the order they were added.
  Paths take(PyObject* callable) {
    auto node = by_name_.extract(own_name(callable));
    return node ? std::move(node.mapped()) : Paths();
  }

 private:
  std::unordered_map<std::string, Paths> by_name_;
};

}  // namespace dy2st::frameworks
