// What each primitive computes, on tensors whose sizes are numbers.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace dy2st::kernels::reference {

using Index = std::vector<int64_t>;

// Wider than either float, so that even a float64 sum is judged against something better.
using Wide = long double;

inline int64_t count_of(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

struct Tensor {
  graph::DType dtype;
  Index shape;
  std::vector<int64_t> bits;  // Of each element's Scalar, row-major.

  int64_t position(const Index& at) const {
    int64_t flat = 0;
    for (size_t a = 0; a < shape.size(); ++a) flat = flat * shape[a] + at[a];
    return flat;
  }
  bool contains(const Index& at) const {
    return std::ranges::equal(at, shape, [](int64_t i, int64_t n) { return i >= 0 && i < n; });
  }
  graph::Scalar operator[](int64_t flat) const { return {dtype, bits[flat]}; }
  graph::Scalar operator[](const Index& at) const { return (*this)[position(at)]; }

  // For a batch of matrices.
  int64_t rows() const { return shape[shape.size() - 2]; }
  int64_t columns() const { return shape.back(); }
  Wide entry(int64_t batch, int64_t row, int64_t column) const {
    return (*this)[(batch * rows() + row) * columns() + column].as_float();
  }
};

using SizeOf = std::function<int64_t(graph::Size)>;
Index values_of(std::span<const graph::Size> sizes, const SizeOf& size_of);

// For any node but an Input, an Effect, a Host or a Control node.
Tensor compute(const graph::Graph& graph, graph::NodeId id, std::span<const Tensor* const> inputs,
               const SizeOf& size_of);

}  // namespace dy2st::kernels::reference
