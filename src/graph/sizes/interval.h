// Ranges of integers, whose ends may be missing.
#pragma once

#include <algorithm>
#include <cstdint>

namespace dy2st::graph::symbolic {

// As an upper end kFar means that there is none, and so does -kFar as a lower end.
constexpr int64_t kFar = INT64_MAX;

constexpr int64_t saturated(__int128 n) {
  return static_cast<int64_t>(n < -kFar ? -kFar : n > kFar ? kFar : n);
}

struct Interval {
  int64_t least = -kFar, most = kFar;
};

constexpr Interval operator-(Interval a) { return {-a.most, -a.least}; }

constexpr Interval operator+(Interval a, Interval b) {
  return {a.least == -kFar || b.least == -kFar ? -kFar : saturated(__int128{a.least} + b.least),
          a.most == kFar || b.most == kFar ? kFar : saturated(__int128{a.most} + b.most)};
}

constexpr Interval operator*(Interval a, Interval b) {
  const auto [least, most] =
      std::minmax({saturated(__int128{a.least} * b.least), saturated(__int128{a.least} * b.most),
                   saturated(__int128{a.most} * b.least), saturated(__int128{a.most} * b.most)});
  return {least, most};
}

constexpr Interval intersection(Interval a, Interval b) {
  return {std::max(a.least, b.least), std::min(a.most, b.most)};
}

}  // namespace dy2st::graph::symbolic
