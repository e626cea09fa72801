#include "kernels/fusion/epilogues.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/fusion/axes.h"
#include "kernels/fusion/estimates.h"

namespace dy2st::kernels::fusion {
namespace {

// The result of so small a MatMul stays in the first cache, and its readers may fuse with each
// other.
constexpr size_t kSmallResultBytes = 16 << 10;
constexpr int64_t kSmallMultiplyAdds = 1 << 17;

constexpr int kNearProducts = 3;

// Gives the kernel the axes of the product's result, in order, if it reads each element just once
// and stores along the columns.
bool try_as_epilogue(Kernel& kernel, const ProductCall& call) {
  const int slot = kernel.slot_of(call.result.buffer);
  const size_t column_axis = call.op == Op::MatMul ? call.result.shape.size() - 1 : 2;
  const Size columns = graph::element_count(std::span(call.result.shape).subspan(column_axis));
  if (identical(columns, 1) || std::ranges::count(kernel.terms, slot, &Term::slot) != 1)
    return false;
  const Term& load = *std::ranges::find(kernel.terms, slot, &Term::slot);
  if (!load.operands.empty() || !identical(load.address.offset, 0)) return false;
  if (!identical(kernel.volume(load.axes), graph::element_count(call.result.shape))) return false;

  const std::optional<std::vector<int>> order = packed_order(load.address, kernel.extents);
  if (!order || !exact_quotient(kernel.extents[order->back()], columns)) return false;
  const auto is_along_columns = [&](const Store& store) {
    return store.axes == load.axes && identical(store.address.step(order->back()), 1);
  };
  if (!std::ranges::all_of(kernel.stores, is_along_columns)) return false;

  reorder_axes(kernel, *order);
  const int axis = static_cast<int>(order->size()) - 1;
  if (!identical(kernel.extents[axis], columns)) split_axis(kernel, axis, columns);
  kernel.product_slot = slot;
  kernel.product_rows = call.result.shape[column_axis - 1];
  return true;
}

// Whether running it later would hold more memory than its result takes, as a weight's gradient
// would hold two activations until the optimizer runs.
bool has_heavy_operands(const Program& program, const ProductCall& call) {
  constexpr double kNegligibleElements = 1 << 16;
  double held = 0;
  for (const Tensor& operand : call.operands) {
    const Buffer& buffer = program.buffers[operand.buffer];
    if (buffer.kind == Buffer::Kind::Temporary) held += Amount(buffer.count).typical;
  }
  return held > Amount(program.buffers[call.result.buffer].count).typical + kNegligibleElements;
}

}  // namespace

bool takes_epilogue(Op op, std::span<const Size> first, std::span<const Size> result, DType dtype) {
  if (op != Op::MatMul) return op == Op::Conv || op == Op::ConvInputs;
  const Size count = graph::element_count(result);
  if (!are_constant(count, first.back())) return true;
  return count.pin() * item_size(dtype) > kSmallResultBytes ||
         count.pin() * first.back().pin() > kSmallMultiplyAdds;
}

void attach_epilogues(Program& program) {
  // Counting the write, a product that one step reads and nothing overwrites has two uses.
  std::vector<int> uses(program.buffers.size()), producers(program.buffers.size(), -1);
  for (int s = 0; s < std::ssize(program.steps); ++s) {
    const Step& step = program.steps[s];
    for (const BufferId buffer : buffers_read(step)) ++uses[program.buffers[buffer].memory];
    for (const BufferId buffer : buffers_written(step)) ++uses[program.buffers[buffer].memory];
    if (step.product && takes_epilogue(step.product->op, step.product->operands[0].shape,
                                       step.product->result.shape, step.product->dtype))
      producers[step.product->result.buffer] = s;
  }

  std::vector<int> products_before = {0};
  for (const Step& step : program.steps) {
    products_before.push_back(products_before.back() + (step.product ? 1 : 0));
  }
  for (size_t s = 0; s < program.steps.size(); ++s) {
    Step& step = program.steps[s];
    if (!step.kernel || step.kernel->reduces()) continue;
    std::vector<int> candidates;
    for (const BufferId id : buffers_read(step)) {
      const Buffer& buffer = program.buffers[id];
      if (producers[id] >= 0 && buffer.kind == Buffer::Kind::Temporary &&
          uses[buffer.memory] == 2) {
        candidates.push_back(producers[id]);
      }
    }
    // The latest has the least far to move, so its operands are not kept for long.
    std::ranges::sort(candidates, std::greater());
    for (const int producer : candidates) {
      std::optional<ProductCall>& call = program.steps[producer].product;
      const bool is_far = products_before[s] - products_before[producer] > kNearProducts;
      if (is_far && has_heavy_operands(program, *call)) continue;
      if (!try_as_epilogue(*step.kernel, *call)) continue;
      step.product = std::exchange(call, std::nullopt);
      break;
    }
  }
  std::erase_if(program.steps,
                [](const Step& step) { return !step.kernel && !step.product && !step.checkpoint; });
}

}  // namespace dy2st::kernels::fusion
