#include "graph/rules.h"

#include <algorithm>
#include <functional>

#include "graph/attrs.h"
#include "graph/elements.h"

namespace dy2st::graph {
namespace {

using Sizes = std::span<const Size>;

Shape copy(Sizes shape) { return {shape.begin(), shape.end()}; }

// A rule assumes nothing, so it can object only to what is false for all values of the symbols.
void require_possible(Fact fact, const char* complaint) { require(possibly(fact), complaint); }

void require_equal(Sizes a, Sizes b) { require(identical(a, b), "shapes disagree"); }

void require_axis(int64_t axis, Sizes shape) {
  require(axis >= 0 && axis < std::ssize(shape), "an axis is out of range");
}

void require_inside(Sizes source, Sizes view, const IndexMap& map) {
  if (possibly(element_count(view) == 0)) return;
  for (size_t s = 0; s < source.size(); ++s) {
    const Reach reach =
        reach_of(map.offset[s], {map.steps.data() + s * view.size(), view.size()}, view);
    require(possibly(reach.lowest >= 0) && possibly(reach.highest < source[s]),
            "the view leaves its source");
  }
}

// The batch axes of `like`, then two more.
Shape matrices(Sizes like, Size rows, Size columns) {
  require(like.size() >= 2, "an operand is not a matrix");
  Shape shape = copy(like.first(like.size() - 2));
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

Size from_end(Sizes shape, size_t n) {
  require(shape.size() >= n, "an operand has too few axes");
  return shape[shape.size() - n];
}

bool gives_positions(Op op) { return op == Op::ArgSort || op == Op::NonZero; }

bool takes_narrow(Op op) {
  const Kind kind = info(op).kind;
  return kind == Kind::Leaf || kind == Kind::Movement || kind == Kind::Control || op == Op::Cast ||
         op == Op::Scatter;
}

// The dtype of an operand that is a condition or an index.
std::optional<DType> fixed_dtype(Op op, size_t position) {
  switch (op) {
    case Op::Where:
    case Op::Cond: return position == 0 ? std::optional(DType::Bool) : std::nullopt;
    case Op::Watch: return position == 1 ? std::optional(DType::Bool) : std::nullopt;
    case Op::Segments:
    case Op::Gather: return position > 0 ? std::optional(DType::Int64) : std::nullopt;
    case Op::Scatter:
      return position == 1 || position > 2 ? std::optional(DType::Int64) : std::nullopt;
    default: return std::nullopt;
  }
}

class Rules {
 public:
  Rules(const Graph& graph, const Draft& draft) : graph_(graph), node_(draft) {}

  DType dtype() const {
    const OpInfo& row = info(node_.op);
    if (node_.op == Op::Call) return call_dtype();
    require(row.arity < 0 ? !node_.inputs.empty() : std::ssize(node_.inputs) == row.arity,
            "wrong number of inputs");
    if (row.kind == Kind::Control && node_.op != Op::Cond) return control_dtype();
    if (node_.op == Op::Constant || row.kind == Kind::Mark) return node_.dtype;
    const DType data = data_dtype();
    if (gives_positions(node_.op) || node_.op == Op::Search) return DType::Int64;
    if (row.kind == Kind::Compare || row.kind == Kind::Effect) return DType::Bool;
    switch (node_.op) {
      case Op::Cast:
        require((widened(data) == data && widened(node_.dtype) == node_.dtype) ||
                    (widened(data) == widened(node_.dtype) && !is_complex(node_.dtype) &&
                     is_narrow(data) != is_narrow(node_.dtype)),
                "the cast needs more than one step");
        return node_.dtype;
      case Op::Result: require(!is_complex(node_.dtype), "it is complex"); return node_.dtype;
      case Op::Bitcast: return bitcast_dtype(data);
      case Op::Complex: return data == DType::Float32 ? DType::Complex64 : DType::Complex128;
      default: return data;
    }
  }

  Shape shape() const {
    if (node_.op == Op::Segments) return segments();
    if (info(node_.op).kind == Kind::Reduce) return reduce();
    if (info(node_.op).kind == Kind::Control) return control_shape();
    if (info(node_.op).kind == Kind::Mark) return declared();
    if (gives_positions(node_.op)) return positions();
    switch (node_.op) {
      case Op::Input:
      case Op::Blank:
      case Op::SizeValue:
      case Op::Constant: require_attrs(1); return declared();
      case Op::Literal: require_attrs(element_count(node_.shape).bits()); return declared();
      case Op::Iota: axis(node_.shape); return declared();
      case Op::View: mapped(node_.shape); return declared();
      case Op::Reshape: return reshape();
      case Op::Pad: return pad();
      case Op::Concat: return concat();
      case Op::Gather: return gather();
      case Op::Update: return update();
      case Op::CumSum:
      case Op::CumProd:
      case Op::CumMin:
      case Op::CumMax: axis(in(0)); return copy(in(0));
      case Op::MatMul: return matmul();
      case Op::Attention: return attention(3);
      case Op::AttentionGrads: return attention_grads();
      case Op::Conv: return conv(in(0), in(1));
      case Op::ConvInputs: return conv_gradient(node_.shape, in(1), in(0));
      case Op::ConvWeights: return conv_gradient(in(0), node_.shape, in(1));
      case Op::Search: return search();
      case Op::Scatter: return scatter();
      case Op::Group: return declared();
      case Op::Check: return {};
      case Op::Watch: common_shape(0); return {};
      case Op::Call: require_attrs(2); return {};
      case Op::Result:
        require_marker(Op::Call);
        require_attrs(1);
        return declared();
      default: return common_shape(0);
    }
  }

 private:
  Sizes in(size_t i) const { return graph_.shape(node_.inputs[i]); }

  DType data_dtype() const {
    const size_t first = fixed_dtype(node_.op, 0) ? 1 : 0;
    const DType data = node_.inputs.empty() ? node_.dtype : graph_.dtype(node_.inputs[first]);
    require((info(node_.op).accepts >> static_cast<int>(data) & 1) != 0 &&
                (!is_narrow(data) || takes_narrow(node_.op)),
            "the dtype is not accepted");
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      require(graph_.dtype(node_.inputs[i]) == fixed_dtype(node_.op, i).value_or(data),
              "dtypes disagree");
    }
    return data;
  }

  DType call_dtype() const {
    for (const NodeId id : node_.inputs) {
      require(!is_complex(graph_.dtype(id)), "an operand is complex");
    }
    return DType::Bool;
  }

  void require_attrs(size_t count) const {
    require(node_.attrs.size() == count, "wrong number of attributes");
  }

  size_t axis(Sizes shape) const {
    require_attrs(1);
    require_axis(node_.attrs[0], shape);
    return node_.attrs[0];
  }

  Shape declared() const {
    for (const Size size : node_.shape) require_possible(size >= 0, "a size is negative");
    return copy(node_.shape);
  }

  Shape common_shape(size_t first) const {
    for (size_t i = first + 1; i < node_.inputs.size(); ++i) require_equal(in(i), in(first));
    return copy(in(first));
  }

  IndexMap mapped(Sizes view) const {
    IndexMap map = decode_index_map(node_.attrs, in(0).size(), view.size());
    require_inside(in(0), view, map);
    return map;
  }

  Shape reshape() const {
    require_possible(element_count(in(0)) == element_count(node_.shape), "element counts disagree");
    return declared();
  }

  Shape pad() const {
    require_attrs(1 + in(0).size());
    require(node_.shape.size() == in(0).size(), "ranks disagree");
    for (size_t a = 0; a < node_.shape.size(); ++a) {
      const Size low = Size::from_bits(node_.attrs[1 + a]);
      require(possibly(low >= 0) && possibly(low + in(0)[a] <= node_.shape[a]),
              "a pad is negative");
    }
    return declared();
  }

  Shape concat() const {
    const size_t along = axis(in(0));
    Shape shape = copy(in(0));
    Size total = 0;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      require(in(i).size() == shape.size(), "ranks disagree");
      total += shape[along] = in(i)[along];
      require_equal(in(i), shape);
    }
    shape[along] = total;
    return shape;
  }

  Shape gather() const {
    require(!in(0).empty() && node_.inputs.size() == 1 + in(0).size(), "each axis needs an index");
    return common_shape(1);
  }

  // Only the plain ways of not being one to one are caught: the full test is a knapsack problem.
  Shape update() const {
    const IndexMap map = mapped(in(1));
    require_possible(element_count(in(1)) <= element_count(in(0)),
                     "the part is larger than its base");
    for (size_t v = 0; v < map.view_rank && surely(element_count(in(1)) > 0); ++v) {
      bool moves = possibly(in(1)[v] == 1);
      for (size_t s = 0; s < in(0).size(); ++s) moves |= possibly(map.step(s, v) != 0);
      require(moves, "two elements are written to one place");
    }
    return copy(in(0));
  }

  Shape reduce() const {
    require(std::ranges::adjacent_find(node_.attrs, std::greater_equal<>()) == node_.attrs.end(),
            "the axes are not ascending");
    const bool has_identity = node_.op == Op::Sum || node_.op == Op::Prod;
    Shape shape = copy(in(0));
    for (const int64_t a : node_.attrs) {
      require_axis(a, shape);
      require(has_identity || possibly(shape[a] > 0), "there is no element to choose");
      shape[a] = 1;
    }
    return shape;
  }

  Shape matmul() const {
    const Size columns = from_end(in(1), 1);
    require_equal(in(1), matrices(in(0), from_end(in(0), 1), columns));
    return matrices(in(0), from_end(in(0), 2), columns);
  }

  Shape attention(size_t bias) const {
    const bool has_bias = node_.inputs.size() == bias + 1;
    require(has_bias || node_.inputs.size() == bias, "wrong number of inputs");
    decode_attention_options(node_.attrs);
    const Size queries = from_end(in(0), 2), keys = from_end(in(1), 2), width = from_end(in(2), 1);
    require_equal(in(1), matrices(in(0), keys, from_end(in(0), 1)));
    require_equal(in(2), matrices(in(0), keys, width));
    if (has_bias) require_equal(in(bias), matrices(in(0), queries, keys));
    return matrices(in(0), queries, width);
  }

  Shape attention_grads() const {
    Shape shape = attention(4);
    require_equal(in(3), shape);
    shape.pop_back();
    shape.back() = 0;
    for (size_t i = 0; i < 3; ++i) shape.back() += element_count(in(i).last(2));
    return shape;
  }

  Shape conv_gradient(Sizes x, Sizes weight, Sizes g) const {
    const auto may_agree = [](Size a, Size b) { return possibly(a == b); };
    require(std::ranges::equal(conv(x, weight), g, may_agree), "shapes disagree");
    return declared();
  }

  Shape conv(Sizes x, Sizes weight) const {
    require(x.size() >= 3 && x.size() <= 5 && weight.size() == x.size(), "ranks are wrong");
    const ConvOptions options = decode_conv_options(node_.attrs, x.size() - 2);
    require(possibly(options.groups > 0) && possibly(weight[0] % options.groups == 0) &&
                identical(x[1], weight[1] * options.groups),
            "channels disagree");
    Shape shape = {x[0], weight[0]};
    for (size_t a = 0; a < x.size() - 2; ++a) {
      for (const Fact fact : {options.stride[a] > 0, options.dilation[a] > 0,
                              options.padding[a] >= 0, weight[2 + a] > 0}) {
        require_possible(fact, "an option is out of range");
      }
      const Size reach = options.dilation[a] * (weight[2 + a] - 1) + 1;
      const Size room = x[2 + a] + 2 * options.padding[a] - reach;
      require_possible(room >= 0, "the kernel is larger than the padded input");
      shape.push_back(room / options.stride[a] + 1);
    }
    return shape;
  }

  Shape positions() const {
    require_attrs(node_.op == Op::ArgSort ? 1 : 0);
    const Size count = from_end(node_.shape, 1), length = from_end(in(0), 1);
    require_equal(in(0).first(in(0).size() - 1), node_.shape.first(node_.shape.size() - 1));
    require(node_.op != Op::NonZero || in(0).size() == 1, "the mask is not a vector");
    require(node_.op != Op::ArgSort || possibly(count <= length), "there are too few to sort");
    return declared();
  }

  Shape search() const {
    require_attrs(1);
    require(!in(0).empty() && !in(1).empty(), "an operand has too few axes");
    require_equal(in(0).first(in(0).size() - 1), in(1).first(in(1).size() - 1));
    return copy(in(1));
  }

  Shape scatter() const {
    require_attrs(1);
    require(node_.inputs.size() == 3 || node_.inputs.size() == 8, "wrong number of inputs");
    require(in(0).size() == 2 && in(1).size() == 1, "ranks are wrong");
    require_equal(in(2), Shape{in(1)[0], in(0)[1]});
    for (size_t i = 3; i < node_.inputs.size(); ++i)
      require_equal(in(i), i < 5 ? in(0).first(1) : in(1));
    return copy(in(0));
  }

  Shape segments() const {
    require_attrs(1);
    require(node_.inputs.size() >= 3 && !in(0).empty() && in(1).size() == 1, "ranks are wrong");
    require_equal(in(2), in(1));
    Shape shape = copy(in(0));
    shape[0] = in(1)[0];
    return shape;
  }

  void require_scalar(size_t i, DType dtype) const {
    require(i < node_.inputs.size() && in(i).empty() && graph_.dtype(node_.inputs[i]) == dtype,
            "an operand is not the scalar that is needed");
  }

  void require_marker(Op op) const {
    require(graph_.op(node_.inputs[0]) == op, "an operand is not the marker that is needed");
  }

  // Only the run can tell whether symbolic sizes are equal.
  void require_takeable(NodeId value, DType dtype, Sizes shape) const {
    require(graph_.dtype(value) == dtype &&
                std::ranges::equal(graph_.shape(value), shape,
                                   [](Size a, Size b) { return !are_constant(a, b) || a == b; }),
            "a value does not have the type of what takes it");
  }

  DType control_dtype() const {
    if (node_.op == Op::Carry) return graph_.dtype(node_.inputs[1]);
    return node_.op == Op::Bind ? DType::Int64 : DType::Bool;
  }

  Shape control_shape() const {
    if (node_.op != Op::EndIf && node_.op != Op::While) {
      require_attrs(node_.op == Op::Cond || node_.op == Op::Poll ? 0 : 1);
    }
    switch (node_.op) {
      case Op::Bind: require_scalar(0, DType::Int64); break;
      case Op::If: require_scalar(0, DType::Bool); break;
      case Op::EndIf: require_marker(Op::If); break;
      case Op::Poll: require_marker(Op::Loop); break;
      case Op::While: loop_end(); break;
      case Op::Cond:
        // An operand of another constant shape is allowed: it must never be picked.
        require_scalar(0, DType::Bool);
        require(in(1).size() == node_.shape.size() && in(2).size() == in(1).size(),
                "ranks disagree");
        return declared();
      case Op::Carry:
        require_marker(Op::Loop);
        require_takeable(node_.inputs[1], control_dtype(), node_.shape);
        return declared();
      default: break;
    }
    return {};
  }

  void loop_end() const {
    require_marker(Op::Loop);
    require_scalar(1, DType::Bool);
    require(node_.inputs.size() % 2 == 0, "a Carry has no next");
    for (size_t i = 2; i < node_.inputs.size(); i += 2) {
      const NodeId carry = node_.inputs[i];
      require(graph_.op(carry) == Op::Carry && graph_.inputs(carry)[0] == node_.inputs[0],
              "an operand is not a Carry of this loop");
      require_takeable(node_.inputs[i + 1], graph_.dtype(carry), in(i));
    }
  }

  const Graph& graph_;
  const Draft& node_;
};

}  // namespace

Reach reach_of(Size start, Sizes steps, Sizes shape) {
  Reach reach{start, start};
  for (size_t v = 0; v < shape.size(); ++v) {
    reach.lowest += min(steps[v], 0) * (shape[v] - 1);
    reach.highest += max(steps[v], 0) * (shape[v] - 1);
  }
  return reach;
}

Type infer(const Graph& graph, const Draft& draft) {
  try {
    const Rules rules(graph, draft);
    return {rules.dtype(), rules.shape()};
  } catch (const InternalError& error) {
    std::string text(info(draft.op).name);
    for (const NodeId id : draft.inputs) text += " " + print_type(graph.dtype(id), graph.shape(id));
    throw InternalError(text + ": " + error.what());
  }
}

Value emit(Graph& graph, const Draft& draft, const Type& type) {
  if (draft.op != Op::Input && is_empty(type.shape)) {
    constexpr int64_t kZero[] = {0};
    return {&graph, graph.add(Op::Constant, type.dtype, type.shape, {}, kZero)};
  }
  return {&graph, graph.add(draft.op, type.dtype, type.shape, draft.inputs, draft.attrs)};
}

}  // namespace dy2st::graph
