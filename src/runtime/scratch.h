// An array that lives for one call, and is on the stack unless it is large.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace dy2st::runtime {

template <class T, size_t kInline>
class Scratch : public std::span<T> {
 public:
  explicit Scratch(size_t size)
      : std::span<T>(
            size <= kInline ? reinterpret_cast<T*>(storage_) : std::allocator<T>().allocate(size),
            size) {
    std::uninitialized_default_construct(this->begin(), this->end());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::destroy(this->begin(), this->end());
    if (this->size() > kInline) std::allocator<T>().deallocate(this->data(), this->size());
  }

 private:
  alignas(T) std::byte storage_[sizeof(T[kInline])];
};

}  // namespace dy2st::runtime
