#include "kernels/fusion/allotment.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "graph/elements.h"

namespace dy2st::kernels::fusion {
namespace {

constexpr int kMostTriedPools = 16;

void append_element(std::vector<std::byte>& bytes, DType dtype, int64_t bits) {
  bytes.resize(bytes.size() + item_size(dtype));
  store_element(graph::Scalar{dtype, bits}, &bytes.back() + 1 - item_size(dtype));
}

std::vector<BufferId> buffers_used(const Step& step) {
  std::vector<BufferId> buffers = buffers_read(step);
  std::ranges::copy(buffers_written(step), std::back_inserter(buffers));
  return buffers;
}

}  // namespace

void ArenaLayout::add_gap(size_t offset, size_t bytes) {
  if (bytes == 0) return;
  gaps_[offset] = bytes;
  by_bytes_.emplace(bytes, offset);
}

void ArenaLayout::remove_gap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  by_bytes_.erase({bytes, offset});
}

size_t ArenaLayout::take(size_t bytes) {
  bytes = aligned(bytes);
  const auto fit = by_bytes_.lower_bound({bytes, 0});
  if (fit != by_bytes_.end()) {
    const auto [room, offset] = *fit;
    remove_gap(offset, room);
    add_gap(offset + bytes, room - bytes);
    return offset;
  }
  size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(offset, size_ - offset);
  }
  size_ = offset + bytes;
  return offset;
}

void ArenaLayout::release(size_t offset, size_t bytes) {
  if (bytes == 0) return;
  size_t end = offset + aligned(bytes);
  const auto after = gaps_.find(end);
  if (after != gaps_.end()) {
    end += after->second;
    remove_gap(after->first, after->second);
  }
  const auto next = gaps_.lower_bound(offset);
  if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
    offset = std::prev(next)->first;
    remove_gap(offset, std::prev(next)->second);
  }
  add_gap(offset, end - offset);
}

Allotment::Allotment(const Program& program)
    : program_(program), last_uses_(program.buffers.size()), spots_(program.buffers.size()) {
  for (size_t s = 0; s < program.steps.size(); ++s) {
    for (const BufferId buffer : buffers_used(program.steps[s])) last_uses_[buffer] = s;
  }
}

Size Allotment::bytes_of(BufferId id) const {
  return program_.buffers[id].count * item_size(program_.buffers[id].dtype);
}

// One that has had this very size, else the smallest that is likely to fit, else the largest.
int Allotment::take_pool(Size bytes) {
  const auto misfit = [&](int pool) {
    const int64_t spare = hints_[pool] - bytes.hint();
    return std::tuple(!pools_[pool].contains(bytes), spare < 0, std::abs(spare));
  };
  if (free_pools_.empty()) {
    free_pools_.push_back(static_cast<int>(pools_.size()));
    pools_.emplace_back();
    hints_.push_back(0);
  }
  const auto end = free_pools_.end();
  const int tried = std::min(static_cast<int>(free_pools_.size()), kMostTriedPools);
  std::iter_swap(std::ranges::min_element(end - tried, end, {}, misfit), end - 1);
  const int pool = free_pools_.back();
  free_pools_.pop_back();
  pools_[pool].insert(bytes);
  hints_[pool] = std::max(hints_[pool], bytes.hint());
  return pool;
}

Allotment::Spot Allotment::allocate(BufferId id) {
  const Buffer& buffer = program_.buffers[id];
  if (buffer.argument >= 0) return {buffer.argument};
  if (buffer.kind == Buffer::Kind::Temporary) {
    const Size bytes = bytes_of(id);
    if (!bytes.is_constant()) return {Spot::kFirstPool - take_pool(bytes)};
    return {Spot::kArena, static_cast<int64_t>(layout_.take(bytes.bits()))};
  }
  literals_.resize(aligned(literals_.size()));
  const Spot start{Spot::kLiterals, std::ssize(literals_)};
  for (const int64_t bits : buffer.bits) append_element(literals_, buffer.dtype, bits);
  return start;
}

Allotment::Spot Allotment::find(BufferId id) {
  if (!spots_[id]) spots_[id] = allocate(id);
  return *spots_[id];
}

Allotment::Spot Allotment::take_briefly(size_t bytes) {
  const size_t offset = layout_.take(bytes);
  layout_.release(offset, bytes);
  return {Spot::kArena, static_cast<int64_t>(offset)};
}

void Allotment::end_step(size_t step) {
  for (const BufferId id : buffers_used(program_.steps[step])) {
    if (last_uses_[id] != step || !spots_[id]) continue;
    const auto [base, offset] = *std::exchange(spots_[id], std::nullopt);
    if (base == Spot::kArena) layout_.release(offset, bytes_of(id).bits());
    if (base <= Spot::kFirstPool) free_pools_.push_back(Spot::kFirstPool - base);
  }
}

Shape take_offsets(Kernel& kernel) {
  std::vector<std::optional<Size>> first(kernel.buffers.size());
  const auto rebase = [&](int slot, Affine& address) {
    if (!first[slot]) first[slot] = address.offset;
    address.offset -= *first[slot];
  };
  for (Term& term : kernel.terms) {
    if (term.form == Form::Load) rebase(term.slot, term.address);
  }
  for (Store& store : kernel.stores) rebase(store.slot, store.address);
  Shape offsets;
  for (const std::optional<Size>& offset : first) offsets.push_back(offset.value_or(0));
  return offsets;
}

}  // namespace dy2st::kernels::fusion
