#include "plan/receiver.h"

#include <algorithm>
#include <cfenv>
#include <cstring>

namespace dy2st::testing {

void Receiver::receive(int taken, std::span<const void* const> handed) {
  exit = taken;
  for (const graph::Output& output : taken == kEnd ? graph_.outputs : graph_.exits[taken]) {
    if (!output.is_handed) continue;
    const graph::Size size = graph::element_count(graph_.shape(output.node));
    int64_t count = 0;
    if (size.is_known_at_entry()) {
      count = value_at(size, symbols_);
    } else {
      std::memcpy(&count, values.back().data(), sizeof count);
    }
    const auto* const bytes = static_cast<const char*>(handed[values.size()]);
    values.emplace_back(bytes, bytes + count * item_size(graph_.dtype(output.node)));
  }
}

bool Receiver::call(size_t number, std::span<const void* const> operands) {
  calls.push_back(number);
  std::deque<Results>& all = results_[number];
  if (!all.empty()) std::ranges::fill(all.back().items, -77);
  const int64_t count = *static_cast<const int64_t*>(operands[0]);
  const std::span items(static_cast<const int32_t*>(operands[1]), count);
  all.push_back({count, {items.rbegin(), items.rend()}});
  std::feraiseexcept(FE_INVALID);
  return count == 0 || items[0] % 64 != 13;
}

const void* Receiver::result(size_t number, size_t position) {
  const Results& last = results_.at(number).back();
  return position == 0 ? static_cast<const void*>(last.items.data()) : &last.count;
}

void hand(std::vector<graph::Output>& outputs, graph::Value value) {
  const graph::Size count = graph::element_count(value.shape());
  if (!count.is_known_at_entry()) outputs.push_back({as_value(*value.graph, count).id, -1, true});
  outputs.push_back({value.id, -1, true});
}

}  // namespace dy2st::testing
