#include "graph/attrs.h"

#include <algorithm>
#include <bit>

#include "graph/rules.h"

namespace dy2st::graph {
namespace {

std::vector<int64_t> join(std::initializer_list<std::span<const Size>> parts) {
  size_t count = 0;
  for (const auto part : parts) count += part.size();
  std::vector<int64_t> attrs(count);
  auto next = attrs.begin();
  for (const auto part : parts) next = std::ranges::transform(part, next, &Size::bits).out;
  return attrs;
}

}  // namespace

std::vector<int64_t> encode(std::span<const Size> sizes) { return join({sizes}); }

Shape decode_sizes(std::span<const int64_t> attrs) {
  Shape sizes(attrs.size());
  std::ranges::transform(attrs, sizes.begin(), Size::from_bits);
  return sizes;
}

std::vector<int64_t> encode(const IndexMap& map) { return join({map.offset, map.steps}); }

IndexMap decode_index_map(std::span<const int64_t> attrs, size_t source_rank, size_t view_rank) {
  require(attrs.size() == source_rank * (view_rank + 1), "the index map has the wrong ranks");
  IndexMap map(source_rank, view_rank);
  std::ranges::transform(attrs.first(source_rank), map.offset.begin(), Size::from_bits);
  std::ranges::transform(attrs.subspan(source_rank), map.steps.begin(), Size::from_bits);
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
    return decode_sizes(attrs.subspan(n * spatial_rank, spatial_rank));
  };
  return {part(0), part(1), part(2), Size::from_bits(attrs.back())};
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

Shape Graph::low_pads(NodeId id) const { return decode_sizes(attrs(id).subspan(1)); }

Size Graph::size_value(NodeId id) const { return Size::from_bits(attrs(id)[0]); }

size_t first_size_of(Op op, size_t attribute_count) {
  switch (op) {
    case Op::SizeValue:
    case Op::View:
    case Op::Update:
    case Op::Conv:
    case Op::ConvInputs:
    case Op::ConvWeights: return 0;
    case Op::Pad: return 1;
    default: return attribute_count;
  }
}

void Graph::for_each_size(NodeId id, const std::function<void(Size)>& visit) const {
  for (const Size size : shape(id)) visit(size);
  const std::span<const int64_t> all = attrs(id);
  for (const int64_t bits : all.subspan(first_size_of(op(id), all.size())))
    visit(Size::from_bits(bits));
}

}  // namespace dy2st::graph
