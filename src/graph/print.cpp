#include <charconv>
#include <cstdlib>

#include "graph/graph.h"

namespace dy2st::graph {
namespace {

constexpr size_t kLiteralElementsShown = 8;

std::string print_list(std::span<const int64_t> numbers) {
  std::string text = "[";
  for (const int64_t n : numbers) text += (text.size() > 1 ? "," : "") + std::to_string(n);
  return text + "]";
}

std::string print_scalar(Scalar x) {
  if (!is_float(x.dtype)) return std::to_string(x.bits);
  char digits[32];  // The fewest that read back as the same value.
  return {digits, x.dtype == DType::Float32
                      ? std::to_chars(digits, std::end(digits), float(x.as_float())).ptr
                      : std::to_chars(digits, std::end(digits), x.as_float()).ptr};
}

// The source's index in terms of the view's, such as "[i1, 2*i0+1]".
std::string print_map(const IndexMap& map) {
  std::string text = "[";
  for (size_t s = 0; s < map.offset.size(); ++s) {
    std::string sum;
    const auto add_sign = [&](Size n) { sum += n < 0 ? "-" : sum.empty() ? "" : "+"; };
    for (size_t v = 0; v < map.view_rank; ++v) {
      const Size step = map.step(s, v);
      if (step == 0) continue;
      add_sign(step);
      if (std::abs(step) != 1) sum += std::to_string(std::abs(step)) + "*";
      sum += "i" + std::to_string(v);
    }
    if (map.offset[s] != 0 || sum.empty()) {
      add_sign(map.offset[s]);
      sum += std::to_string(std::abs(map.offset[s]));
    }
    text += (s > 0 ? ", " : "") + sum;
  }
  return text + "]";
}

std::string print_attrs(const Graph& graph, NodeId id) {
  const std::span<const int64_t> attrs = graph.attrs(id);
  switch (graph.op(id)) {
    case Op::Input: return " " + std::to_string(attrs[0]);
    case Op::Constant: return " " + print_scalar(graph.constant(id));
    case Op::Literal: {
      std::string text;
      for (size_t i = 0; i < attrs.size() && i < kLiteralElementsShown; ++i) {
        text += " " + print_scalar({graph.dtype(id), attrs[i]});
      }
      return attrs.size() > kLiteralElementsShown ? text + " ..." : text;
    }
    case Op::View:
    case Op::Update: return " " + print_map(graph.index_map(id));
    case Op::Pad:
      return " low=" + print_list(attrs.subspan(1)) + " fill=" + print_scalar(graph.constant(id));
    case Op::Attention: {
      const auto [scale, causal] = graph.attention_options(id);
      return " scale=" + print_scalar(Scalar::of_float(graph.dtype(id), scale)) +
             (causal ? " causal" : "");
    }
    case Op::Conv: {
      const auto [stride, padding, dilation, groups] = graph.conv_options(id);
      return " stride=" + print_list(stride) + " padding=" + print_list(padding) +
             " dilation=" + print_list(dilation) + " groups=" + std::to_string(groups);
    }
    default: return attrs.empty() ? "" : " axes=" + print_list(attrs);
  }
}

}  // namespace

std::string print_type(DType dtype, std::span<const Size> shape) {
  return std::string(name(dtype)) + print_list(shape);
}

std::string print(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<size_t> numbers(graph.size());  // Dense, so that dead nodes leave no trace.
  const auto label = [&](NodeId id) { return "%" + std::to_string(numbers[index(id)]); };
  std::string text;
  for (uint32_t i = 0, next = 0; i < graph.size(); ++i) {
    if (!live[i]) continue;
    const NodeId id{i};
    const OpInfo& row = info(graph.op(id));
    if (row.kind != Kind::Effect) {
      numbers[i] = next++;
      text += label(id) + ": " + print_type(graph.dtype(id), graph.shape(id)) + " = ";
    }
    text += row.name;
    for (const NodeId input : graph.inputs(id)) text += " " + label(input);
    text += print_attrs(graph, id) + "\n";
  }
  for (const auto [node, overwrites] : graph.outputs) {
    text += "output " + label(node);
    text += overwrites < 0 ? "\n" : " over input " + std::to_string(overwrites) + "\n";
  }
  return text;
}

}  // namespace dy2st::graph
