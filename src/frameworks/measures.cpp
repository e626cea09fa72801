#include "frameworks/measures.h"

#include <algorithm>
#include <ranges>

#include "frameworks/memory.h"

namespace dy2st::frameworks {
namespace {

std::string list_text(const Shape& values) {
  std::string text;
  for (Size value : values) text += (text.empty() ? "" : ",") + graph::print(value);
  return "[" + text + "]";
}

// From the innermost axis out, a stride is expected to stay the product that it is now.
std::vector<guards::Measure> measure_strides(const Shape& shape, std::span<const int64_t> strides,
                                             guards::Source source, bytecode::GuardSink& guards) {
  std::vector<guards::Measure> measures(strides.size());
  const Axes order = likely_order({strides.begin(), strides.end()});
  Shape products{1};
  for (size_t axis : std::views::reverse(order)) {
    const int64_t now = strides[axis];
    const auto found = std::ranges::find(products.rbegin(), products.rend(), now, &Size::hint);
    const auto expected = now == 0                   ? std::optional<Size>(0)
                          : found != products.rend() ? std::optional(*found)
                                                     : std::nullopt;
    measures[axis] = guards.stride(source, axis, now, expected);
    if (shape[axis].hint() > 1) products.push_back(measures[axis].size * shape[axis]);
  }
  return measures;
}

Shape sizes_of(std::span<const guards::Measure> measures) {
  Shape sizes;
  for (const guards::Measure& measure : measures) sizes.push_back(measure.size);
  return sizes;
}

}  // namespace

Measures::Measures(std::span<const int64_t> shape, std::span<const int64_t> strides,
                   guards::Source source, bytecode::GuardSink* guards) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    sizes_.push_back(guards != nullptr ? guards->size(source, axis, shape[axis])
                                       : guards::Measure{shape[axis]});
    strides_.push_back({strides[axis]});
  }
  if (guards != nullptr) strides_ = measure_strides(sizes_of(sizes_), strides, source, *guards);
}

Layout Measures::layout() const { return {sizes_of(sizes_), sizes_of(strides_)}; }

std::string Measures::describe() const {
  const graph::Symbols::Use use(symbols_);
  return list_text(sizes_of(sizes_)) + " with strides " + list_text(sizes_of(strides_));
}

}  // namespace dy2st::frameworks
