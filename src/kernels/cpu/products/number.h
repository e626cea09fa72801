// A size or a stride, which generated code either has built in or reads when it is called.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <utility>

namespace dy2st::kernels::cpu {

// It is open if other runs of the plan may find another value. One kernel serves all those values,
// so a generator must take a Number through read(), and may ask only whether a stride is 1.
struct Number {
  constexpr Number(int64_t value = 0, bool is_open = false) : value(value), is_open(is_open) {}
  constexpr operator int64_t() const { return value; }

  static constexpr Number stride(int64_t value, bool is_open) {
    return {value, is_open && value != 1};
  }

  // The order of specs, in which all open numbers are equal. An integer is compared by value.
  template <std::same_as<Number> Other>
  constexpr std::strong_ordering operator<=>(const Other& other) const {
    return std::pair(is_open, is_open ? 0 : value) <=>
           std::pair(other.is_open, other.is_open ? 0 : other.value);
  }
  template <std::same_as<Number> Other>
  bool operator==(const Other&) const = delete;
  template <std::same_as<Number> Other>
  bool operator<(const Other&) const = delete;  // It keeps std::min from using that order.

  int64_t value;
  bool is_open;
};

}  // namespace dy2st::kernels::cpu
