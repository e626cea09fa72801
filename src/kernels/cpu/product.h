// Matrix products, attention, convolution and sorting, as steps of a CPU plan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"

namespace dy2st::kernels::cpu {

// A finished part of a product's result, seen as [batch, rows, columns]. For MatMul these are the
// flattened batch axes, M and N; for Conv, N, the output channels and the flattened spatial axes.
struct Block {
  const void* values;  // The block's first element. Columns are adjacent.
  int64_t row_stride;  // In elements.
  int64_t batch, first_row, rows, first_column, columns;
};

// Fused pointwise work, which reads each block while it is in cache and stores the results itself.
struct Epilogue {
  void (*function)(void* const* buffers, const Block* block) = nullptr;
  void* const* buffers = nullptr;
};

// One of the threads of the plan's parallel region. A lone worker may be outside any region.
struct Worker {
  int index, count;
  std::byte* shared;  // shared_bytes() of scratch, the same for all workers.
  std::byte* own;     // own_bytes() of scratch. Both are aligned to 64 bytes.

  // On a busy machine a lone worker stands in for this many. Only this may decide a result's bits.
  int planned = count;

  void barrier() const;
};

struct Problem;

// Immutable once made, and for sizes that are numbers. product_family.h makes it.
class Product {
 public:
  virtual ~Product() = default;

  // Called by every worker, with a barrier before and after. `operands` follow the node's inputs.
  // With an epilogue, each element is given to it exactly once, and `result` is null.
  virtual void run(const void* const* operands, void* result, const Epilogue& epilogue,
                   const Worker& worker) const = 0;

  virtual size_t shared_bytes() const = 0;
  virtual size_t own_bytes() const = 0;

  // True for a library that opens its own parallel region: run() is then called once, outside any.
  virtual bool starts_threads() const { return false; }

  // A rough estimate of its time on one thread.
  double cycles() const { return cycles_; }

 private:
  friend std::unique_ptr<Product> make_product(Isa isa, Problem problem);
  double cycles_ = 0;
};

}  // namespace dy2st::kernels::cpu
