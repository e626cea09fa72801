// Runs the reference evaluator on graphs whose leaves are all literals.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "graph/builder.h"
#include "kernels/reference/evaluate.h"

namespace dy2st::graph {

using Numbers = std::vector<double>;

inline Value literal_of(Graph& graph, const Shape& shape, const Numbers& numbers,
                        DType dtype = DType::Float64) {
  std::vector<int64_t> bits;
  bits.reserve(numbers.size());
  for (const double number : numbers) bits.push_back(Scalar::of_float(dtype, number).bits);
  return literal(graph, dtype, shape, bits);
}

// Of the elements of a constant layout, in row-major order.
inline std::vector<int64_t> positions_of(const Layout& layout) {
  std::vector<int64_t> all = {layout.offset.pin()};
  for (size_t v = 0; v < layout.shape.size(); ++v) {
    std::vector<int64_t> finer;
    for (const int64_t start : all) {
      for (int64_t i = 0; i < layout.shape[v]; ++i)
        finer.push_back((start + i * layout.strides[v]).pin());
    }
    all = finer;
  }
  return all;
}

inline Numbers evaluated(Value x) {
  x.graph->outputs = {{cast(x, DType::Float64).id}};
  verify(*x.graph);
  Numbers numbers(element_count(x.shape()).pin());
  void* const buffers[] = {numbers.data()};
  EXPECT_TRUE(kernels::reference::evaluate(*x.graph, buffers));
  return numbers;
}

}  // namespace dy2st::graph
