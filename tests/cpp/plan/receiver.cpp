#include "plan/receiver.h"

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

void hand(std::vector<graph::Output>& outputs, graph::Value value) {
  const graph::Size count = graph::element_count(value.shape());
  if (!count.is_known_at_entry()) outputs.push_back({as_value(*value.graph, count).id, -1, true});
  outputs.push_back({value.id, -1, true});
}

}  // namespace dy2st::testing
