#pragma once

#include <sys/mman.h>

#include <cstddef>

namespace dy2st::testing {

// Memory that faults, but for the pages that a test opens.
class SparseFloats {
 public:
  explicit SparseFloats(size_t count)
      : bytes_(count * sizeof(float)),
        data_(static_cast<float*>(mmap(nullptr, bytes_, PROT_NONE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}
  SparseFloats(const SparseFloats&) = delete;
  ~SparseFloats() { munmap(data_, bytes_); }

  float* data() const { return data_; }
  float* open(size_t first, size_t count) const {
    mprotect(data_ + first, count * sizeof(float), PROT_READ | PROT_WRITE);
    return data_ + first;
  }

 private:
  size_t bytes_;
  float* data_;
};

}  // namespace dy2st::testing
