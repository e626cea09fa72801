#include "kernels/reference/evaluate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace dy2st::kernels::reference {
namespace {

using namespace graph;
using Index = std::vector<Size>;

// Wider than either float, so that even a float64 sum is judged against something better.
using Wide = long double;

// Calls `visit` with each index of the shape, in row-major order.
void for_each_index(std::span<const Size> shape, const std::function<void(const Index&)>& visit) {
  Index at(shape.size());
  for (Size left = element_count(shape); left > 0; --left) {
    visit(at);
    for (size_t a = at.size(); a-- > 0;) {
      if (++at[a] < shape[a]) break;
      at[a] = 0;
    }
  }
}

Index apply_map(const IndexMap& map, const Index& at) {
  Index source = map.offset;
  for (size_t s = 0; s < source.size(); ++s) {
    for (size_t v = 0; v < at.size(); ++v) source[s] += map.step(s, v) * at[v];
  }
  return source;
}

struct Tensor {
  DType dtype;
  std::span<const Size> shape;
  std::vector<int64_t> bits;  // Of each element's Scalar, row-major.

  Size position(const Index& at) const {
    Size flat = 0;
    for (size_t a = 0; a < shape.size(); ++a) flat = flat * shape[a] + at[a];
    return flat;
  }
  bool contains(const Index& at) const {
    return std::ranges::equal(at, shape, [](Size i, Size size) { return i >= 0 && i < size; });
  }
  Scalar operator[](Size flat) const { return {dtype, bits[flat]}; }
  Scalar operator[](const Index& at) const { return (*this)[position(at)]; }

  // For a batch of matrices.
  Size rows() const { return shape[shape.size() - 2]; }
  Size columns() const { return shape.back(); }
  Wide entry(Size batch, Size row, Size column) const {
    return (*this)[(batch * rows() + row) * columns() + column].as_float();
  }
};

Scalar load(DType dtype, const void* buffer, Size i) {
  switch (dtype) {
    case DType::Bool: return Scalar::of_int(dtype, static_cast<const uint8_t*>(buffer)[i]);
    case DType::Int32: return Scalar::of_int(dtype, static_cast<const int32_t*>(buffer)[i]);
    case DType::Float32: return Scalar::of_float(dtype, static_cast<const float*>(buffer)[i]);
    default: return {dtype, static_cast<const int64_t*>(buffer)[i]};
  }
}

void store(Scalar x, void* buffer, Size i) {
  switch (x.dtype) {
    case DType::Bool: static_cast<uint8_t*>(buffer)[i] = x.bits; break;
    case DType::Int32: static_cast<int32_t*>(buffer)[i] = x.bits; break;
    case DType::Float32: static_cast<float*>(buffer)[i] = x.as_float(); break;
    default: static_cast<int64_t*>(buffer)[i] = x.bits;
  }
}

// A running Sum, Prod, Amin or Amax.
class Accumulator {
 public:
  Accumulator(Op op, DType dtype)
      : op_(op), wide_(op == Op::Prod ? 1 : 0), exact_(Scalar::of_float(dtype, wide_)) {}

  void add(Scalar x) {
    if (op_ == Op::Amin || op_ == Op::Amax) {
      exact_ = started_ ? graph::evaluate(op_ == Op::Amin ? Op::Min : Op::Max, exact_, x) : x;
    } else if (is_float(x.dtype)) {
      wide_ = op_ == Op::Sum ? wide_ + x.as_float() : wide_ * x.as_float();
      exact_ = Scalar::of_float(x.dtype, wide_);
    } else {
      exact_ = graph::evaluate(op_ == Op::Sum ? Op::Add : Op::Mul, exact_, x);
    }
    started_ = true;
  }
  Scalar result() const { return exact_; }

 private:
  Op op_;
  bool started_ = false;
  Wide wide_;
  Scalar exact_;
};

// Computes one node from the values of earlier ones.
class Step {
 public:
  Step(const Graph& graph, NodeId id, const std::vector<Tensor>& values)
      : graph_(graph),
        id_(id),
        values_(values),
        attrs_(graph.attrs(id)),
        out_{graph.dtype(id), graph.shape(id), {}} {}

  Tensor run(void* const* buffers) && {
    const Op op = graph_.op(id_);
    switch (op) {
      case Op::Input: each([&](Size i) { return load(out_.dtype, buffers[attrs_[0]], i); }); break;
      case Op::Constant: each([&](Size) { return graph_.constant(id_); }); break;
      case Op::Literal: each([&](Size i) { return Scalar{out_.dtype, attrs_[i]}; }); break;
      case Op::Iota:
        each_index([&](const Index& at) { return Scalar{out_.dtype, at[attrs_[0]]}; });
        break;
      case Op::Cast: each([&](Size i) { return convert(in(0)[i], out_.dtype); }); break;
      case Op::Where: each([&](Size i) { return in(in(0).bits[i] != 0 ? 1 : 2)[i]; }); break;
      case Op::View: view(); break;
      case Op::Reshape: out_.bits = in(0).bits; break;
      case Op::Pad: pad(); break;
      case Op::Concat: concat(); break;
      case Op::Gather: gather(); break;
      case Op::Update: update(); break;
      case Op::Sum:
      case Op::Prod:
      case Op::Amin:
      case Op::Amax: reduce(op); break;
      case Op::CumSum: cumsum(); break;
      case Op::MatMul: matmul(); break;
      case Op::Attention: attention(); break;
      case Op::Conv: conv(); break;
      case Op::Check: out_.bits = {std::ranges::count(in(0).bits, 0) == 0}; break;
      default: each([&](Size i) { return graph::evaluate(op, in(0)[i], in(arity() - 1)[i]); });
    }
    return std::move(out_);
  }

 private:
  size_t arity() const { return graph_.inputs(id_).size(); }
  const Tensor& in(size_t i) const { return values_[index(graph_.inputs(id_)[i])]; }
  Scalar rounded(Wide x) const { return Scalar::of_float(out_.dtype, x); }

  void each(const std::function<Scalar(Size)>& element) {
    out_.bits.resize(element_count(out_.shape));
    for (size_t i = 0; i < out_.bits.size(); ++i) out_.bits[i] = element(i).bits;
  }

  void each_index(const std::function<Scalar(const Index&)>& element) {
    for_each_index(out_.shape, [&](const Index& at) { out_.bits.push_back(element(at).bits); });
  }

  void view() {
    const IndexMap map = graph_.index_map(id_);
    each_index([&](const Index& at) { return in(0)[apply_map(map, at)]; });
  }

  void pad() {
    each_index([&](Index at) {
      for (size_t a = 0; a < at.size(); ++a) at[a] -= attrs_[1 + a];
      return in(0).contains(at) ? in(0)[at] : graph_.constant(id_);
    });
  }

  void concat() {
    const int64_t axis = attrs_[0];
    out_.bits.resize(element_count(out_.shape));
    Size start = 0;
    for (size_t part = 0; part < arity(); start += in(part++).shape[axis]) {
      for_each_index(in(part).shape, [&](const Index& at) {
        Index to = at;
        to[axis] += start;
        out_.bits[out_.position(to)] = in(part)[at].bits;
      });
    }
  }

  void gather() {
    each([&](Size i) {
      Index at(in(0).shape.size());
      for (size_t a = 0; a < at.size(); ++a) {
        at[a] = std::clamp<Size>(in(1 + a).bits[i], 0, in(0).shape[a] - 1);
      }
      return in(0)[at];
    });
  }

  void update() {
    const IndexMap map = graph_.index_map(id_);
    out_.bits = in(0).bits;
    for_each_index(in(1).shape, [&](const Index& at) {
      out_.bits[out_.position(apply_map(map, at))] = in(1)[at].bits;
    });
  }

  void reduce(Op op) {
    std::vector totals(element_count(out_.shape), Accumulator(op, out_.dtype));
    for_each_index(in(0).shape, [&](const Index& at) {
      Index kept = at;
      for (const int64_t axis : attrs_) kept[axis] = 0;
      totals[out_.position(kept)].add(in(0)[at]);
    });
    each([&](Size i) { return totals[i].result(); });
  }

  void cumsum() {
    std::vector totals(element_count(out_.shape), Accumulator(Op::Sum, out_.dtype));
    each_index([&](const Index& at) {
      Index first = at;
      first[attrs_[0]] = 0;
      Accumulator& total = totals[out_.position(first)];
      total.add(in(0)[at]);
      return total.result();
    });
  }

  void matmul() {
    const Tensor &a = in(0), &b = in(1);
    each([&](Size i) {
      const Size column = i % b.columns(), row = i / b.columns() % a.rows();
      const Size batch = i / b.columns() / a.rows();
      Wide sum = 0;
      for (Size k = 0; k < a.columns(); ++k) {
        sum += a.entry(batch, row, k) * b.entry(batch, k, column);
      }
      return rounded(sum);
    });
  }

  // The softmax of one query's scores, over the keys that it may see.
  std::vector<Wide> attention_weights(Size batch, Size query) const {
    const auto [scale, causal] = graph_.attention_options(id_);
    const Tensor &q = in(0), &k = in(1);
    std::vector<Wide> weights(causal ? std::min(query + 1, k.rows()) : k.rows());
    constexpr Wide kHidden = -std::numeric_limits<Wide>::infinity();
    Wide highest = kHidden;
    for (Size key = 0; key < std::ssize(weights); ++key) {
      Wide score = 0;
      for (Size e = 0; e < q.columns(); ++e) {
        score += q.entry(batch, query, e) * k.entry(batch, key, e);
      }
      score *= scale;
      if (arity() == 4) score += in(3).entry(batch, query, key);
      weights[key] = score;
      highest = std::max(highest, score);
    }
    Wide total = 0;
    for (Wide& weight : weights) {
      total += weight = std::exp(highest == kHidden ? weight : weight - highest);
    }
    for (Wide& weight : weights) weight = total == 0 ? 0 : weight / total;
    return weights;
  }

  void attention() {
    std::vector<Wide> weights;
    each([&](Size i) {
      const Size column = i % out_.columns(), row = i / out_.columns();
      const Size batch = row / out_.rows();
      if (column == 0) weights = attention_weights(batch, row % out_.rows());
      Wide sum = 0;
      for (Size key = 0; key < std::ssize(weights); ++key) {
        sum += weights[key] * in(2).entry(batch, key, column);
      }
      return rounded(sum);
    });
  }

  void conv() {
    const ConvOptions options = graph_.conv_options(id_);
    const Tensor &x = in(0), &weight = in(1);
    const Size filter_size = element_count(weight.shape.subspan(1));
    each_index([&](const Index& at) {
      const Size group = at[1] / (weight.shape[0] / options.groups);
      Index from = at;
      Size next_weight = at[1] * filter_size;
      Wide sum = 0;
      for_each_index(weight.shape.subspan(1), [&](const Index& tap) {
        from[1] = group * weight.shape[1] + tap[0];
        for (size_t a = 0; a < options.stride.size(); ++a) {
          from[2 + a] =
              at[2 + a] * options.stride[a] + tap[1 + a] * options.dilation[a] - options.padding[a];
        }
        const Wide value = x.contains(from) ? x[from].as_float() : 0;
        sum += value * weight[next_weight++].as_float();
      });
      return rounded(sum);
    });
  }

  const Graph& graph_;
  NodeId id_;
  const std::vector<Tensor>& values_;
  std::span<const int64_t> attrs_;
  Tensor out_;
};

}  // namespace

bool evaluate(const Graph& graph, void* const* buffers) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<Tensor> values(graph.size());
  for (uint32_t i = 0; i < graph.size(); ++i) {
    if (!live[i]) continue;
    values[i] = Step(graph, NodeId{i}, values).run(buffers);
    if (graph.op(NodeId{i}) == Op::Check && values[i].bits[0] == 0) return false;
  }
  size_t next_buffer = graph.parameters.size();
  for (const auto [node, overwrites] : graph.outputs) {
    void* const buffer = buffers[overwrites < 0 ? next_buffer++ : overwrites];
    const Tensor& value = values[index(node)];
    for (Size i = 0; i < std::ssize(value.bits); ++i) store(value[i], buffer, i);
  }
  return true;
}

}  // namespace dy2st::kernels::reference
