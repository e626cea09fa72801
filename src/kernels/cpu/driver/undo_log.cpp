#include "kernels/cpu/driver/undo_log.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace dy2st::kernels::cpu {

void UndoLog::save(int64_t offset, std::span<const Axis> axes, int64_t bytes,
                   const Arena::Loan& loan) {
  if (has_all_) return;
  for (; !axes.empty() && (axes.back().stride == bytes || axes.back().extent == 1);
       axes = axes.first(axes.size() - 1)) {
    bytes *= axes.back().extent;
  }
  constexpr size_t kLeastCost = 256;  // An entry takes as long as copying twice this.
  size_t cost = bytes == 0 ? 0 : std::max(aligned(sizeof(Entry) + bytes), kLeastCost);
  for (const Axis& axis : axes) cost *= axis.extent;
  logged_bytes_ += cost;
  if (logged_bytes_ >= input_.size() / 2) {
    save_runs(input_.data(), {}, input_.size(), loan);
    has_all_ = true;
  } else if (cost > 0) {
    save_runs(input_.data() + offset, axes, bytes, loan);
  }
}

void UndoLog::save_runs(std::byte* start, std::span<const Axis> axes, size_t bytes,
                        const Arena::Loan& loan) {
  if (axes.empty()) {
    std::byte* const memory = loan.take(sizeof(Entry) + bytes);
    std::memcpy(memory + sizeof(Entry), start, bytes);
    last_ = new (memory) Entry{last_, start, bytes};
    return;
  }
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    save_runs(start + i * axes[0].stride, axes.subspan(1), bytes, loan);
  }
}

void UndoLog::restore() const {
  for (const Entry* entry = last_; entry != nullptr; entry = entry->previous) {
    std::memcpy(entry->place, entry + 1, entry->bytes);
  }
}

}  // namespace dy2st::kernels::cpu
