// Runs a Product on random strided operands and holds it to the reference evaluator.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "kernels/cpu/product_family.h"
#include "kernels/cpu/products/any_product.h"

namespace dy2st::kernels::cpu {

using graph::DType;

inline graph::Shape to_shape(const Numbers& numbers) { return {numbers.begin(), numbers.end()}; }
Numbers to_numbers(std::span<const graph::Size> shape);
graph::ConvOptions to_options(const ConvSteps& steps);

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
  Array(DType dtype, const Layout& layout);

  const Layout& layout() const { return layout_; }
  DType dtype() const { return dtype_; }
  int64_t count() const { return product_of(layout_.shape); }
  void* first() const { return memory_.data() + start_ * item_size(dtype_); }

  // By row-major index.
  double get(int64_t i) const;
  void set(int64_t i, double value);

  graph::Value as_input(graph::Graph& graph) const;
  void* memory() const { return memory_.data(); }

 private:
  DType dtype_;
  Layout layout_;
  int64_t start_ = 0, span_ = 1;
  GuardedBuffer memory_;
};

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(engine_);
  }
  bool one_in(int n) { return between(1, n) == 1; }
  int64_t size_up_to(int64_t limit);  // Each order of magnitude is as likely.

  // Mostly dense or with the last two axes swapped; else shuffled, padded, flipped and broadcast.
  Layout layout(const Numbers& shape);
  Array normal(DType dtype, const Layout& layout);

 private:
  std::mt19937 engine_;
};

struct Case {
  std::vector<Array> operands;
  std::function<graph::Value(std::span<const graph::Value>)> meaning;
  Problem problem;  // Without its layouts, which come from the operands and the reference.

  // The largest error allowed, in units of the dtype's epsilon.
  double tolerance;
  Numbers epilogue_shape;  // [batch, rows, columns], if the product takes an epilogue.
  Numbers result_strides;  // If not row-major.
};

// Makes products through families in which some of the sizes and strides are symbols. It keeps the
// families, so a kernel that was generated for one case has to serve the later ones too.
class Families {
 public:
  static Families all_open() {
    return Families([] { return true; });
  }
  static Families partly_open() {
    return Families([random = Random(0)]() mutable { return random.one_in(2); });
  }

  std::shared_ptr<const Product> product(Isa isa, const Problem& problem);
  size_t kernel_count() const;

 private:
  explicit Families(std::function<bool()> is_open) : is_open_(std::move(is_open)) {}

  std::function<bool()> is_open_;  // Asked about each number of a problem in turn.
  std::shared_ptr<graph::Symbols> symbols_ = std::make_shared<graph::Symbols>();
  graph::Shape pool_;
  std::map<std::pair<Isa, Numbers>, ProductFamily> families_;
};

// Runs it as this many workers would.
void run(const Product& product, const std::vector<const void*>& operands, void* result,
         const Epilogue& epilogue, int workers);

// Checks it at every width, with each number of workers, and with and without an epilogue. Its
// sizes are constants unless there are `families`.
void expect_matches_reference(const Case& test, Families* families = nullptr, int most_workers = 3);

}  // namespace dy2st::kernels::cpu
