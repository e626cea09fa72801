// Working space for the per-call path.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace dy2st {

// A default-initialised array that lies on the stack unless it is very large.
template <typename T, size_t kLocalSize = 8192 / sizeof(T)>
class Scratch : public std::span<T> {
 public:
  explicit Scratch(size_t size)
      : std::span<T>(size > kLocalSize ? std::allocator<T>().allocate(size) : local_, size) {
    std::uninitialized_default_construct(this->begin(), this->end());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::destroy(this->begin(), this->end());
    if (this->size() > kLocalSize) std::allocator<T>().deallocate(this->data(), this->size());
  }

 private:
  union {
    T local_[kLocalSize];  // In a union, so that only the elements in use are constructed.
  };
};

}  // namespace dy2st
