// The memory for temporaries, which a thread's runs share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::cpu {

using fusion::aligned;
using fusion::kAlignment;
using fusion::kTooManyBytes;

// A stack of memory, one for each thread, which is freed when the thread ends. What is taken never
// moves, so a run may go on taking more, and its host may run other plans meanwhile.
class Arena {
 public:
  // When it ends, all that was taken since it began is given back.
  class Loan {
   public:
    Loan();  // From the calling thread's arena.
    Loan(const Loan&) = delete;
    ~Loan();

    // Aligned to kAlignment, and not initialised. Throws std::bad_alloc.
    template <typename T = std::byte>
    T* take(size_t count) const {
      return reinterpret_cast<T*>(arena_.take(count * sizeof(T)));
    }

   private:
    Arena& arena_;
    size_t blocks_;
    std::byte* top_;
  };

  Arena() = default;
  Arena(const Arena&) = delete;
  ~Arena() { unmap_from(0); }

 private:
  std::byte* take(size_t bytes);
  void move_to_next_block(size_t bytes);
  void unmap_from(size_t block);
  void settle();

  std::vector<std::span<std::byte>> blocks_;
  size_t used_blocks_ = 0;
  std::byte* top_ = nullptr;  // In the last of those.
  int loans_ = 0;

  size_t most_bytes_ = 0;   // Taken from one block since there were no loans.
  size_t first_bytes_ = 0;  // The least that the first block should have.
  int small_runs_ = 0;
};

}  // namespace dy2st::kernels::cpu
