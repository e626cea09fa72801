#include "kernels/fusion/segments.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <vector>

#include "graph/operands.h"
#include "graph/repeats.h"
#include "kernels/fusion/survey.h"

namespace dy2st::kernels::fusion {
namespace {

using graph::Combine;
using graph::Graph;
using graph::Value;

// A row's writes are taken in chunks of this many, which threads share, and then the rest. So no
// task is long, whatever one row holds, and the bits do not depend on the threads.
constexpr int kChunkBits = 10;
constexpr int64_t kChunk = 1 << kChunkBits;

// Sorting a write costs about as much as storing and loading this many elements.
constexpr int64_t kLeastWidth = 8;
constexpr double kLeastElements = 1 << 12;

// The nodes that make a source, back to the tensors that it gathers from or finds in memory.
std::vector<NodeId> terms_of(Value source) {
  const Graph& graph = *source.graph;
  const auto counts_writes = [&](Size size) { return identical(size, source.shape()[0]); };
  std::vector<NodeId> terms;
  std::unordered_set<NodeId> seen;
  for (std::vector waiting{source.id}; !waiting.empty();) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    const Op op = graph.op(id);
    const graph::Kind kind = graph::info(op).kind;
    const bool fuses = is_elementwise(op) || (kind == graph::Kind::Movement && op != Op::Update) ||
                       (kind == graph::Kind::Reduce && op != Op::Segments);
    if (!fuses || std::ranges::none_of(graph.shape(id), counts_writes) || !seen.insert(id).second)
      continue;
    terms.push_back(id);
    const auto inputs = graph.inputs(id).subspan(op == Op::Gather ? 1 : 0);
    waiting.insert(waiting.end(), inputs.begin(), inputs.end());
  }
  return terms;
}

// It is, if that spares storing gathered rows, or writing one number to each of them.
bool is_worth_sorting(Value base, Value source, std::span<const NodeId> terms) {
  const Size count = graph::element_count(source.shape());
  if (base.shape()[1].hint() < kLeastWidth || source.shape()[0].hint() < base.shape()[0].hint() ||
      Amount(count).typical < kLeastElements) {
    return false;
  }
  return as_constant(source) || std::ranges::any_of(terms, [&](NodeId id) {
           return source.graph->op(id) == Op::Gather &&
                  graph::element_count(source.graph->shape(id)).hint() >= count.hint();
         });
}

class Segmenter {
 public:
  Segmenter(Prepared& prepared, std::span<const Value> operands, Combine combine)
      : prepared_(prepared), graph_(prepared.graph), combine_(combine), rows_(operands[1]) {
    const Size count = operands[0].shape()[0];
    if (operands.size() > 3) {
      starts_ = operands[3], counts_ = operands[4], order_ = operands[5];
      others_ = {operands[6], operands[7]};
      for (const Value given : {rows_, order_, others_[0]}) widened_in_kernels(given);
      // Kernels read others[order[j]] from it, so they cannot compute it that way.
      const Value sorted = widened_in_kernels(others_[1]);
      if (!is_generated(op_of(sorted))) prepared_.stored.insert(sorted.id);
      return;
    }
    const Value sorted =
        emit(graph_, {Op::Group, {&rows_.id, 1}, {}, {}, Shape{2 * count + writes()}});
    starts_ = slice(sorted, 0, 0, count);
    counts_ = slice(sorted, 0, count, count);
    order_ = slice(sorted, 0, 2 * count, writes());
  }

  Value is_written(const Shape& shape) const {
    graph::IndexMap along(1, shape.size());
    along.step(0, 0) = 1;
    return view(counts_, shape, along) > 0;
  }

  Value reduce(Value source) {
    const Size count = counts_.shape()[0], usual = writes() / max(count, 1);
    const Value owners = iota(graph_, {count}, 0);
    if (surely(writes() < 2 * kChunk)) return of_writes(source, starts_, counts_, owners, usual);
    const Value partial = reduce_chunks(source);
    const Value rest = unstored(counts_ & (kChunk - 1));
    const Value first = unstored(starts_ + unstored(counts_ - rest));
    const auto in_chunks = [&](Value x) {
      return unstored(apply(Op::ShiftRight, x, constant_like(x, kChunkBits)));
    };
    return apply(combining_op(combine_), add({partial, in_chunks(starts_), in_chunks(counts_)}, 0),
                 of_writes(source, first, rest, owners, usual));
  }

 private:
  Size writes() const { return rows_.shape()[0]; }

  Value unstored(Value x) {
    prepared_.unstored.insert(x.id);
    return x;
  }

  // Gives the indices as they were before any cast.
  Value widened_in_kernels(Value indices) {
    for (;; indices = operand(indices)) {
      const Op op = op_of(indices);
      if (op == Op::Cast) unstored(indices);
      if (op != Op::Cast && op != Op::View && op != Op::Reshape) return indices;
    }
  }

  Value add(const std::vector<Value>& inputs, Size usual_length) {
    const int64_t attrs[] = {static_cast<int64_t>(combine_)};
    const Value made = emit(graph_, {Op::Segments, graph::ids(inputs), attrs});
    prepared_.segment_lengths[made.id] = max(usual_length, 2);
    return made;
  }

  Value of_writes(Value source, Value starts, Value counts, Value owners, Size usual_length) {
    std::vector inputs{source, starts, counts, order_, rows_, owners};
    inputs.insert(inputs.end(), others_.begin(), others_.end());
    return add(inputs, usual_length);
  }

  // Row c is for the chunk that starts in [c * kChunk, (c + 1) * kChunk), if any does. At most one
  // can, and it holds the last of those places.
  Value reduce_chunks(Value source) {
    const auto at = [](Value vector, Value place) { return gather(vector, std::array{place}); };
    const Value low = iota(graph_, {writes() / kChunk + 1}, 0) * kChunk;
    const Value owners = at(rows_, at(order_, low + (kChunk - 1)));
    const Value begin = at(starts_, owners), start = low + (begin & (kChunk - 1));
    const Value exists = (start >= begin) & (start + kChunk <= begin + at(counts_, owners));
    const Value partial =
        of_writes(source, start, cast(exists, DType::Int64) * kChunk, owners, kChunk);
    prepared_.partial_results.insert(partial.id);
    return partial;
  }

  Prepared& prepared_;
  Graph& graph_;
  const Combine combine_;
  Value rows_, starts_, counts_, order_;
  std::vector<Value> others_;  // As they come and sorted, if they are given.
};

}  // namespace

std::optional<Value> by_segments(Prepared& prepared, std::span<const Value> operands,
                                 Combine combine, bool may_sort) {
  const Value base = operands[0];
  Value source = operands[2];
  const Size writes = source.shape()[0];
  if (base.dtype() == DType::Bool || is_narrow(base.dtype()) || surely(writes <= 1) ||
      combine == Combine::Mul || (combine == Combine::Replace && !as_constant(source))) {
    return std::nullopt;
  }
  const std::vector<NodeId> terms = terms_of(source);
  if (operands.size() == 3 && !(may_sort && is_worth_sorting(base, source, terms)))
    return std::nullopt;

  Segmenter segmenter(prepared, operands, combine);
  const Shape shape = shape_of(base);
  if (combine == Combine::Replace)
    return where(segmenter.is_written(shape), constant(*base.graph, *as_constant(source), shape),
                 base);
  prepared.unstored.insert(terms.begin(), terms.end());
  // What a row's axes were before they were merged suits the loops better.
  if (op_of(source) == Op::Reshape && identical(operand(source).shape()[0], writes))
    source = operand(source);
  const Value reduced = segmenter.reduce(source);
  return reshape(apply(combining_op(combine), reshape(base, shape_of(reduced)), reduced), shape);
}

void spare_gathered_terms(Prepared& prepared) {
  const Graph& graph = prepared.graph;
  for (uint32_t n = 0; n < graph.size() && !prepared.unstored.empty(); ++n) {
    if (!repeats_rows(graph, NodeId{n})) continue;
    NodeId source = graph.inputs(NodeId{n})[0];
    while (graph.op(source) == Op::View || graph.op(source) == Op::Reshape)
      source = graph.inputs(source)[0];
    prepared.unstored.erase(source);
  }
}

}  // namespace dy2st::kernels::fusion
