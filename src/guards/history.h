// What the recordings from one point have seen, which decides what becomes a symbol.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace dy2st::guards {

enum class Dynamism {
  Never,
  OnceVaried,
  AtOnce,  // For the call's arguments. Anything else still has to vary first.
};

class History {
 public:
  // Notes the value, and says whether that place has ever held another. A place is a hash of the
  // path from the roots. Two that collide only make a symbol that was not needed.
  bool has_varied(size_t place, int64_t value) {
    Seen& seen = seen_.try_emplace(place, Seen{value}).first->second;
    return seen.has_varied |= seen.first != value;
  }

 private:
  struct Seen {
    int64_t first;
    bool has_varied = false;
  };

  std::unordered_map<size_t, Seen> seen_;
};

}  // namespace dy2st::guards
