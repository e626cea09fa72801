#include "graph/attrs.h"

#include <algorithm>
#include <bit>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

std::vector<int64_t> join(std::initializer_list<std::span<const int64_t>> parts) {
  std::vector<int64_t> attrs;
  for (const auto part : parts) attrs.insert(attrs.end(), part.begin(), part.end());
  return attrs;
}

}  // namespace

std::vector<int64_t> encode(const IndexMap& map) { return join({map.offset, map.steps}); }

IndexMap decode_index_map(std::span<const int64_t> attrs, size_t source_rank, size_t view_rank) {
  require(attrs.size() == source_rank * (view_rank + 1), "the index map has the wrong ranks");
  IndexMap map(source_rank, view_rank);
  std::ranges::copy(attrs.first(source_rank), map.offset.begin());
  std::ranges::copy(attrs.subspan(source_rank), map.steps.begin());
  return map;
}

std::vector<int64_t> encode(AttentionOptions options) {
  return {std::bit_cast<int64_t>(options.scale), options.causal};
}

AttentionOptions decode_attention_options(std::span<const int64_t> attrs) {
  require(attrs.size() == 2, "attention has two options");
  return {std::bit_cast<double>(attrs[0]), attrs[1] != 0};
}

std::vector<int64_t> encode(const ConvOptions& options) {
  return join({options.stride, options.padding, options.dilation, {&options.groups, 1}});
}

ConvOptions decode_conv_options(std::span<const int64_t> attrs, size_t spatial_rank) {
  require(attrs.size() == 3 * spatial_rank + 1, "each spatial axis needs its options");
  const auto part = [&](size_t n) {
    const auto items = attrs.subspan(n * spatial_rank, spatial_rank);
    return Shape(items.begin(), items.end());
  };
  return {part(0), part(1), part(2), attrs.back()};
}

Scalar Graph::constant(NodeId id) const { return {dtype(id), attrs(id)[0]}; }

IndexMap Graph::index_map(NodeId id) const {
  const NodeId view = op(id) == Op::Update ? inputs(id)[1] : id;
  return decode_index_map(attrs(id), shape(inputs(id)[0]).size(), shape(view).size());
}

AttentionOptions Graph::attention_options(NodeId id) const {
  return decode_attention_options(attrs(id));
}

ConvOptions Graph::conv_options(NodeId id) const {
  return decode_conv_options(attrs(id), shape(id).size() - 2);
}

}  // namespace dy2st::graph
