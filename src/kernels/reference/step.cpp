#include "kernels/reference/step.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "graph/rules.h"

namespace dy2st::kernels::reference {
namespace {

using namespace graph;

// Calls `visit` with each index of the shape, in row-major order.
void for_each_index(std::span<const int64_t> shape,
                    const std::function<void(const Index&)>& visit) {
  Index at(shape.size());
  for (int64_t left = count_of(shape); left > 0; --left) {
    visit(at);
    for (size_t a = at.size(); a-- > 0;) {
      if (++at[a] < shape[a]) break;
      at[a] = 0;
    }
  }
}

bool sorts_before(Scalar x, Scalar y) {
  if (!is_float(x.dtype)) return x.bits < y.bits;
  return x.as_float() < y.as_float() || (std::isnan(y.as_float()) && !std::isnan(x.as_float()));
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
  Step(const Graph& graph, NodeId id, std::span<const Tensor* const> inputs, const SizeOf& size_of)
      : graph_(graph),
        id_(id),
        inputs_(inputs),
        size_of_(size_of),
        attrs_(graph.attrs(id)),
        out_{graph.dtype(id), values_of(graph.shape(id), size_of), {}} {}

  Tensor run() && {
    require(std::ranges::all_of(out_.shape, [](int64_t n) { return n >= 0; }),
            "a size is negative");
    const Op op = graph_.op(id_);
    switch (op) {
      case Op::SizeValue:
        each([&](int64_t) { return Scalar{out_.dtype, size_of_(graph_.size_value(id_))}; });
        break;
      case Op::Constant: each([&](int64_t) { return graph_.constant(id_); }); break;
      case Op::Literal: each([&](int64_t i) { return Scalar{out_.dtype, attrs_[i]}; }); break;
      case Op::Iota:
        each_index([&](const Index& at) { return Scalar{out_.dtype, at[attrs_[0]]}; });
        break;
      case Op::Cast: each([&](int64_t i) { return convert(in(0)[i], out_.dtype); }); break;
      case Op::Where: each([&](int64_t i) { return in(in(0).bits[i] != 0 ? 1 : 2)[i]; }); break;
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
      case Op::CumSum: scan(Op::Sum); break;
      case Op::CumProd: scan(Op::Prod); break;
      case Op::CumMin: scan(Op::Amin); break;
      case Op::CumMax: scan(Op::Amax); break;
      case Op::MatMul: matmul(); break;
      case Op::Attention: attention(); break;
      case Op::AttentionGrads: attention_grads(); break;
      case Op::Conv:
      case Op::ConvInputs:
      case Op::ConvWeights: convolution(op); break;
      case Op::ArgSort:
      case Op::NonZero: positions(op); break;
      case Op::Search: search(); break;
      case Op::Scatter: scatter(); break;
      default: each([&](int64_t i) { return graph::evaluate(op, in(0)[i], in(arity() - 1)[i]); });
    }
    return std::move(out_);
  }

 private:
  size_t arity() const { return inputs_.size(); }
  const Tensor& in(size_t i) const { return *inputs_[i]; }
  Scalar rounded(Wide x) const { return Scalar::of_float(out_.dtype, x); }

  void each(const std::function<Scalar(int64_t)>& element) {
    out_.bits.resize(count_of(out_.shape));
    for (size_t i = 0; i < out_.bits.size(); ++i) out_.bits[i] = element(i).bits;
  }

  void each_index(const std::function<Scalar(const Index&)>& element) {
    for_each_index(out_.shape, [&](const Index& at) { out_.bits.push_back(element(at).bits); });
  }

  // Of a View or an Update: from an index of the view to a row-major position in the source.
  std::function<int64_t(const Index&)> index_map() const {
    const IndexMap map = graph_.index_map(id_);
    return [this, offset = values_of(map.offset, size_of_),
            steps = values_of(map.steps, size_of_)](const Index& at) {
      Index source = offset;
      for (size_t s = 0; s < source.size(); ++s) {
        for (size_t v = 0; v < at.size(); ++v) source[s] += steps[s * at.size() + v] * at[v];
      }
      require(in(0).contains(source), "a view leaves its source");
      return in(0).position(source);
    };
  }

  void view() {
    each_index([&, map = index_map()](const Index& at) { return in(0)[map(at)]; });
  }

  void pad() {
    const Index low = values_of(graph_.low_pads(id_), size_of_);
    each_index([&](Index at) {
      for (size_t a = 0; a < at.size(); ++a) at[a] -= low[a];
      return in(0).contains(at) ? in(0)[at] : graph_.constant(id_);
    });
  }

  void concat() {
    const int64_t axis = attrs_[0];
    out_.bits.resize(count_of(out_.shape));
    int64_t start = 0;
    for (size_t part = 0; part < arity(); start += in(part++).shape[axis]) {
      for_each_index(in(part).shape, [&](const Index& at) {
        Index to = at;
        to[axis] += start;
        out_.bits[out_.position(to)] = in(part)[at].bits;
      });
    }
  }

  void gather() {
    each([&](int64_t i) {
      if (in(0).bits.empty()) return Scalar{out_.dtype, 0};  // Any value will do.
      Index at(in(0).shape.size());
      for (size_t a = 0; a < at.size(); ++a) {
        at[a] = std::clamp<int64_t>(in(1 + a).bits[i], 0, in(0).shape[a] - 1);
      }
      return in(0)[at];
    });
  }

  void update() {
    const auto map = index_map();
    out_.bits = in(0).bits;
    for_each_index(in(1).shape, [&](const Index& at) { out_.bits[map(at)] = in(1)[at].bits; });
  }

  void reduce(Op op) {
    std::vector totals(count_of(out_.shape), Accumulator(op, out_.dtype));
    for_each_index(in(0).shape, [&](const Index& at) {
      Index kept = at;
      for (const int64_t axis : attrs_) kept[axis] = 0;
      totals[out_.position(kept)].add(in(0)[at]);
    });
    each([&](int64_t i) { return totals[i].result(); });
  }

  void scan(Op reduction) {
    std::vector totals(count_of(out_.shape), Accumulator(reduction, out_.dtype));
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
    each([&](int64_t i) {
      const int64_t column = i % b.columns(), row = i / b.columns() % a.rows();
      const int64_t batch = i / b.columns() / a.rows();
      Wide sum = 0;
      for (int64_t k = 0; k < a.columns(); ++k) {
        sum += a.entry(batch, row, k) * b.entry(batch, k, column);
      }
      return rounded(sum);
    });
  }

  // The softmax of one query's scores, over the keys that it may see.
  std::vector<Wide> attention_weights(int64_t batch, int64_t query) const {
    const auto [scale, causal] = graph_.attention_options(id_);
    const Tensor &q = in(0), &k = in(1);
    const size_t bias = graph_.op(id_) == Op::Attention ? 3 : 4;
    std::vector<Wide> weights(causal ? std::min(query + 1, k.rows()) : k.rows());
    constexpr Wide kHidden = -std::numeric_limits<Wide>::infinity();
    Wide highest = kHidden;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      Wide score = 0;
      for (int64_t e = 0; e < q.columns(); ++e) {
        score += q.entry(batch, query, e) * k.entry(batch, key, e);
      }
      score *= scale;
      if (arity() > bias) score += in(bias).entry(batch, query, key);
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
    each([&](int64_t i) {
      const int64_t column = i % out_.columns(), row = i / out_.columns();
      const int64_t batch = row / out_.rows();
      if (column == 0) weights = attention_weights(batch, row % out_.rows());
      Wide sum = 0;
      for (int64_t key = 0; key < std::ssize(weights); ++key) {
        sum += weights[key] * in(2).entry(batch, key, column);
      }
      return rounded(sum);
    });
  }

  void attention_grads() {
    const Tensor &q = in(0), &k = in(1), &v = in(2), &g = in(3);
    const Wide scale = graph_.attention_options(id_).scale;
    std::vector<Wide> sums(count_of(out_.shape));
    for (int64_t batch = 0; batch * out_.columns() < std::ssize(sums); ++batch) {
      Wide* const of_q = &sums[batch * out_.columns()];
      Wide* const of_k = of_q + q.rows() * q.columns();
      Wide* const of_v = of_k + k.rows() * k.columns();
      for (int64_t query = 0; query < q.rows(); ++query) {
        const std::vector<Wide> weights = attention_weights(batch, query);
        std::vector<Wide> of_weights(weights.size());
        for (int64_t key = 0; key < std::ssize(weights); ++key) {
          for (int64_t f = 0; f < v.columns(); ++f) {
            of_weights[key] += g.entry(batch, query, f) * v.entry(batch, key, f);
            of_v[key * v.columns() + f] += weights[key] * g.entry(batch, query, f);
          }
        }
        const Wide mean =
            std::inner_product(weights.begin(), weights.end(), of_weights.begin(), Wide{0});
        for (int64_t key = 0; key < std::ssize(weights); ++key) {
          const Wide of_product = weights[key] * (of_weights[key] - mean) * scale;
          for (int64_t e = 0; e < q.columns(); ++e) {
            of_q[query * q.columns() + e] += of_product * k.entry(batch, key, e);
            of_k[key * q.columns() + e] += of_product * q.entry(batch, query, e);
          }
        }
      }
    }
    each([&](int64_t i) { return rounded(sums[i]); });
  }

  // A term joins an element each of the input, the weight and the result. Whichever of the three
  // is being computed gets the product of the other two.
  void convolution(Op op) {
    const ConvOptions options = graph_.conv_options(id_);
    const Index stride = values_of(options.stride, size_of_);
    const Index dilation = values_of(options.dilation, size_of_);
    const Index padding = values_of(options.padding, size_of_);
    const Tensor& x = op == Op::ConvInputs ? out_ : in(0);
    const Tensor& weight = op == Op::ConvWeights ? out_ : in(1);
    const Tensor& y = op == Op::Conv ? out_ : in(op == Op::ConvInputs ? 0 : 1);
    const int64_t filter_size = count_of(std::span(weight.shape).subspan(1));
    std::vector<Wide> sums(count_of(out_.shape));
    for_each_index(y.shape, [&](const Index& at) {
      const int64_t group = at[1] / (weight.shape[0] / size_of_(options.groups));
      const int64_t in_y = y.position(at);
      Index from = at;
      int64_t next_weight = at[1] * filter_size;
      for_each_index(std::span(weight.shape).subspan(1), [&](const Index& tap) {
        from[1] = group * weight.shape[1] + tap[0];
        for (size_t a = 0; a < stride.size(); ++a) {
          from[2 + a] = at[2 + a] * stride[a] + tap[1 + a] * dilation[a] - padding[a];
        }
        const int64_t in_weight = next_weight++;
        if (op != Op::ConvInputs) {
          const Wide value = x.contains(from) ? x[from].as_float() : 0;
          const bool is_forward = op == Op::Conv;
          sums[is_forward ? in_y : in_weight] +=
              value * in(1)[is_forward ? in_weight : in_y].as_float();
        } else if (x.contains(from)) {
          sums[x.position(from)] += Wide{y[in_y].as_float()} * weight[in_weight].as_float();
        }
      });
    });
    each([&](int64_t i) { return rounded(sums[i]); });
  }

  // For the row of the operand that starts at `first`.
  Index row_positions(Op op, int64_t first) const {
    const Tensor& x = in(0);
    const int64_t count = out_.columns();
    Index found(x.columns());
    std::iota(found.begin(), found.end(), 0);
    if (op == Op::NonZero) {
      std::erase_if(found, [&](int64_t j) { return x.bits[first + j] == 0; });
    } else {
      require(count <= x.columns(), "there are too few to sort");
      const auto precedes = [&](int64_t i, int64_t j) {
        if (attrs_[0] != 0) std::swap(i, j);
        return sorts_before(x[first + i], x[first + j]);
      };
      std::ranges::sort(found, [&](int64_t i, int64_t j) {
        return precedes(i, j) || (i < j && !precedes(j, i));
      });
    }
    found.resize(count);
    return found;
  }

  void positions(Op op) {
    for (int64_t row = 0; std::ssize(out_.bits) < count_of(out_.shape); ++row) {
      const Index found = row_positions(op, row * in(0).columns());
      out_.bits.insert(out_.bits.end(), found.begin(), found.end());
    }
  }

  // By bisection, so that it means something for a row that is not sorted too.
  void search() {
    const int64_t length = in(0).columns();
    each([&](int64_t i) {
      const int64_t first = i / out_.columns() * length;
      int64_t low = 0, high = length;
      while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        const Scalar found = in(0)[first + middle];
        if (attrs_[0] != 0 ? !sorts_before(in(1)[i], found) : sorts_before(found, in(1)[i])) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      return Scalar{DType::Int64, low};
    });
  }

  Scalar combined(Scalar found, Scalar x) const {
    const bool is_bool = x.dtype == DType::Bool;
    switch (static_cast<Combine>(attrs_[0])) {
      case Combine::Add: return graph::evaluate(is_bool ? Op::Or : Op::Add, found, x);
      case Combine::Mul: return graph::evaluate(Op::Mul, found, x);
      case Combine::Min: return graph::evaluate(Op::Min, found, x);
      case Combine::Max: return graph::evaluate(Op::Max, found, x);
      default: return x;
    }
  }

  void scatter() {
    out_.bits = in(0).bits;
    for_each_index(in(2).shape, [&](const Index& at) {
      const Index to = {in(1).bits[at[0]], at[1]};
      if (out_.contains(to)) out_.bits[out_.position(to)] = combined(out_[to], in(2)[at]).bits;
    });
  }

  const Graph& graph_;
  NodeId id_;
  std::span<const Tensor* const> inputs_;
  const SizeOf& size_of_;
  std::span<const int64_t> attrs_;
  Tensor out_;
};

}  // namespace

Index values_of(std::span<const Size> sizes, const SizeOf& size_of) {
  Index values(sizes.size());
  std::ranges::transform(sizes, values.begin(), std::cref(size_of));
  return values;
}

Tensor compute(const Graph& graph, NodeId id, std::span<const Tensor* const> inputs,
               const SizeOf& size_of) {
  return Step(graph, id, inputs, size_of).run();
}

}  // namespace dy2st::kernels::reference
