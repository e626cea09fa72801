#include <algorithm>
#include <charconv>
#include <map>

#include "graph/attrs.h"
#include "graph/graph.h"

namespace dy2st::graph {
namespace {

constexpr size_t kLiteralElementsShown = 8;
constexpr const char* kCombines[] = {"", " add", " mul", " min", " max"};

std::string print_list(std::span<const Size> sizes) {
  std::string text = "[";
  for (const Size size : sizes) text += (text.size() > 1 ? "," : "") + print(size);
  return text + "]";
}

std::string print_scalar(Scalar x) {
  if (is_unsigned(x.dtype)) return std::to_string(static_cast<uint64_t>(x.bits));
  if (!is_float(x.dtype)) return std::to_string(x.bits);
  char digits[32];  // The fewest that read back as the same value.
  return {digits, widened(x.dtype) == DType::Float32
                      ? std::to_chars(digits, std::end(digits), float(x.as_float())).ptr
                      : std::to_chars(digits, std::end(digits), x.as_float()).ptr};
}

std::string print_factor(Size size) {
  if (identical(size, 1) || identical(size, -1)) return size.bits() < 0 ? "-" : "";
  const bool is_sum = !size.is_constant() && formula_of(size).form == Formula::Form::Sum;
  return is_sum ? "(" + print(size) + ")*" : print(size) + "*";
}

// The source's index in terms of the view's, such as "[i1, 2*i0+1]".
std::string print_map(const IndexMap& map) {
  std::string text = "[";
  for (size_t s = 0; s < map.offset.size(); ++s) {
    std::string sum;
    const auto add = [&](const std::string& term) {
      sum += (sum.empty() || term[0] == '-' ? "" : "+") + term;
    };
    for (size_t v = 0; v < map.view_rank; ++v) {
      const Size step = map.step(s, v);
      if (!identical(step, 0)) add(print_factor(step) + "i" + std::to_string(v));
    }
    if (!identical(map.offset[s], 0) || sum.empty()) add(print(map.offset[s]));
    text += (s > 0 ? ", " : "") + sum;
  }
  return text + "]";
}

std::string print_attrs(const Graph& graph, NodeId id) {
  const std::span<const int64_t> attrs = graph.attrs(id);
  switch (graph.op(id)) {
    case Op::Call:
    case Op::Result:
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
      return " low=" + print_list(graph.low_pads(id)) + " fill=" + print_scalar(graph.constant(id));
    case Op::Attention:
    case Op::AttentionGrads: {
      const auto [scale, causal] = graph.attention_options(id);
      return " scale=" + print_scalar(Scalar::of_float(graph.dtype(id), scale)) +
             (causal ? " causal" : "");
    }
    case Op::Conv:
    case Op::ConvInputs:
    case Op::ConvWeights: {
      const auto [stride, padding, dilation, groups] = graph.conv_options(id);
      return " stride=" + print_list(stride) + " padding=" + print_list(padding) +
             " dilation=" + print_list(dilation) + " groups=" + print(groups);
    }
    case Op::SizeValue: return " " + print(graph.size_value(id));
    case Op::ArgSort: return attrs[0] != 0 ? " descending" : "";
    case Op::Search: return attrs[0] != 0 ? " right" : "";
    case Op::Segments:
    case Op::Scatter: return kCombines[attrs[0]];
    default: return attrs.empty() ? "" : " axes=" + print_list(decode_sizes(attrs));
  }
}

class Printer {
 public:
  explicit Printer(const Graph& graph)
      : graph_(graph), live_(live_nodes(graph)), numbers_(graph.size()) {}

  std::string run() && {
    for (uint32_t i = 0; i < graph_.size(); ++i) {
      if (const NodeId id{i}; live_[i]) members_[graph_.scope(id)].push_back(id);
    }
    print_scope(std::nullopt, "");
    print_outputs(graph_.outputs, "");
    return std::move(text_);
  }

 private:
  std::string label(NodeId id) {
    std::optional<size_t>& number = numbers_[index(id)];
    if (!number) number = next_number_++;
    return "%" + std::to_string(*number);
  }

  void print_scope(std::optional<NodeId> scope, const std::string& indent) {
    std::vector<NodeId>& members = members_[scope];
    std::ranges::sort(members, {},
                      [&](NodeId id) { return std::pair(graph_.op(id) != Op::Carry, id); });
    // A scope is printed when its end is reached, after the leaves that lie within it.
    for (const NodeId id : members) {
      const Op op = graph_.op(id);
      if (op != Op::If && op != Op::Loop) print_node(id, indent);
    }
  }

  void print_node(NodeId id, const std::string& indent) {
    const Op op = graph_.op(id);
    const std::span<const NodeId> inputs = graph_.inputs(id);
    switch (op) {
      case Op::EndIf:
        text_ += indent + "If " + label(graph_.inputs(inputs[0])[0]) + "\n";
        print_scope(inputs[0], indent + "  ");
        return;
      case Op::While:
        text_ += indent + "Loop\n";
        print_scope(inputs[0], indent + "  ");
        text_ += indent + "While " + label(inputs[1]);
        for (size_t i = 2; i < inputs.size(); i += 2) {
          if (live_[index(inputs[i])])
            text_ += ", " + label(inputs[i]) + " = " + label(inputs[i + 1]);
        }
        break;
      case Op::Exit:
        text_ += indent + "Exit " + std::to_string(graph_.attrs(id)[0]) + "\n";
        print_outputs(graph_.exits[graph_.attrs(id)[0]], indent + "  ");
        return;
      case Op::Check: text_ += indent + "Check " + label(inputs[0]); break;
      case Op::Watch:
        text_ += indent + "Watch " + label(inputs[0]);
        text_ += " " + label(inputs[1]);
        break;
      case Op::Bind:
        text_ += indent + print(graph_.size_value(id)) + " = Bind " + label(inputs[0]);
        break;
      default:
        text_ += indent + label(id) + ": " + print_type(graph_.dtype(id), graph_.shape(id)) + " = ";
        text_ += info(op).name;
        for (const NodeId input : inputs) {
          if (graph_.op(input) != Op::Loop) text_ += " " + label(input);
        }
        if (op != Op::Carry) text_ += print_attrs(graph_, id);
    }
    text_ += "\n";
  }

  void print_outputs(std::span<const Output> outputs, const std::string& indent) {
    for (const auto [node, overwrites, is_handed] : outputs) {
      text_ += indent + (is_handed ? "hand " : "output ") + label(node);
      text_ += overwrites < 0 ? "\n" : " over input " + std::to_string(overwrites) + "\n";
    }
  }

  const Graph& graph_;
  std::vector<bool> live_;
  std::map<std::optional<NodeId>, std::vector<NodeId>> members_;
  std::vector<std::optional<size_t>> numbers_;  // Dense, so that dead nodes leave no trace.
  size_t next_number_ = 0;
  std::string text_;
};

}  // namespace

std::string print_type(DType dtype, std::span<const Size> shape) {
  return std::string(name(dtype)) + print_list(shape);
}

std::string print(const Graph& graph) {
  const Symbols::Use use(graph.symbols());
  return Printer(graph).run();
}

}  // namespace dy2st::graph
