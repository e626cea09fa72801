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

inline Numbers evaluated(Value x) {
  x.graph->outputs = {{cast(x, DType::Float64).id}};
  verify(*x.graph);
  Numbers numbers(element_count(x.shape()).pin());
  void* const buffers[] = {numbers.data()};
  EXPECT_TRUE(kernels::reference::evaluate(*x.graph, buffers));
  return numbers;
}

}  // namespace dy2st::graph
