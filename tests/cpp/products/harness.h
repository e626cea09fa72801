// Runs a Product on random strided operands and holds it to the reference evaluator.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "kernels/cpu/product.h"

namespace dy2st::kernels::cpu {

using graph::DType;
using graph::Shape;
using graph::Size;

// Every instruction set that this machine has.
std::vector<Isa> isas();

// Memory that ends at a page that cannot be touched, and starts out as NaNs.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes, size_t alignment = 1);
  std::byte* data() const { return data_; }

 private:
  std::shared_ptr<void> pages_;
  std::byte* data_;
};

// A tensor in memory of its own, with NaNs between its elements.
class Array {
 public:
  Array(DType dtype, const Strided& layout);

  const Strided& layout() const { return layout_; }
  DType dtype() const { return dtype_; }
  Size count() const { return graph::element_count(layout_.shape); }
  void* first() const { return memory_.data() + start_ * item_size(dtype_); }

  // By row-major index.
  double get(Size i) const;
  void set(Size i, double value);

  graph::Value as_input(graph::Graph& graph) const;
  void* memory() const { return memory_.data(); }

 private:
  DType dtype_;
  Strided layout_;
  Size start_ = 0, span_ = 1;
  GuardedBuffer memory_;
};

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  Size between(Size low, Size high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool one_in(int n) { return between(1, n) == 1; }
  Size size_up_to(Size limit);  // Each order of magnitude is as likely.

  // Mostly dense or with the last two axes swapped; else shuffled, padded, flipped and broadcast.
  Strided layout(const Shape& shape);
  Array normal(DType dtype, const Strided& layout);

 private:
  std::mt19937 engine_;
};

Strided dense(const Shape& shape);

struct Case {
  std::vector<Array> operands;
  std::function<graph::Value(std::span<const graph::Value>)> meaning;
  std::function<std::unique_ptr<Product>(Isa)> make;

  // The largest error allowed, in units of the dtype's epsilon.
  double tolerance;
  Shape epilogue_shape;  // [batch, rows, columns], if the product takes an epilogue.
  Shape result_strides;  // If not row-major.
};

// Checks it at every width, with each number of workers, and with and without an epilogue.
void expect_matches_reference(const Case& test, int most_workers = 3);

}  // namespace dy2st::kernels::cpu
