// How the structured attributes are laid out in a node's list of integers.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace dy2st::graph {

std::vector<int64_t> encode(std::span<const Size> sizes);
std::vector<int64_t> encode(const IndexMap& map);
std::vector<int64_t> encode(AttentionOptions options);
std::vector<int64_t> encode(const ConvOptions& options);

// How many of a node's attributes come before its sizes, which are all the rest.
size_t first_size_of(Op op, size_t attribute_count);

Shape decode_sizes(std::span<const int64_t> attrs);
// These throw InternalError for a list of the wrong length.
IndexMap decode_index_map(std::span<const int64_t> attrs, size_t source_rank, size_t view_rank);
AttentionOptions decode_attention_options(std::span<const int64_t> attrs);
ConvOptions decode_conv_options(std::span<const int64_t> attrs, size_t spatial_rank);

}  // namespace dy2st::graph
