#include "kernels/fusion/epilogues.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/fusion/axes.h"

namespace dy2st::kernels::fusion {
namespace {

// Gives the kernel the axes of the product's result, in order, if it reads each element just once
// and stores along the columns.
bool try_as_epilogue(Kernel& kernel, const ProductCall& call) {
  const int slot = kernel.slot_of(call.result.buffer);
  const size_t column_axis = call.op == Op::Conv ? 2 : call.result.shape.size() - 1;
  const Size columns = graph::element_count(std::span(call.result.shape).subspan(column_axis));
  if (columns == 1 || std::ranges::count(kernel.terms, slot, &Term::slot) != 1) return false;
  const Term& load = *std::ranges::find(kernel.terms, slot, &Term::slot);
  if (!load.operands.empty()) return false;
  if (kernel.volume(load.axes) != graph::element_count(call.result.shape)) return false;

  std::vector<int> order = members(load.axes);
  std::ranges::sort(order, std::greater(), [&](int axis) { return load.address.step(axis); });
  const int last = order.back();
  const auto is_along_columns = [&](const Store& store) {
    return store.axes == load.axes && store.address.step(last) == 1;
  };
  if (load.address != packed_address(order, kernel.extents)) return false;
  if (kernel.extents[last] % columns != 0) return false;
  if (!std::ranges::all_of(kernel.stores, is_along_columns)) return false;

  reorder_axes(kernel, order);
  const int axis = static_cast<int>(order.size()) - 1;
  if (kernel.extents[axis] > columns) split_axis(kernel, axis, columns);
  kernel.product_slot = slot;
  kernel.product_rows = call.result.shape[column_axis - 1];
  return true;
}

}  // namespace

void attach_epilogues(Program& program) {
  // Counting the write, a product that one step reads and nothing overwrites has two uses.
  std::vector<int> uses(program.buffers.size()), producers(program.buffers.size(), -1);
  for (int s = 0; s < std::ssize(program.steps); ++s) {
    const Step& step = program.steps[s];
    for (const BufferId buffer : buffers_read(step)) ++uses[program.buffers[buffer].memory];
    for (const BufferId buffer : buffers_written(step)) ++uses[program.buffers[buffer].memory];
    if (step.product && step.product->op != Op::Attention)
      producers[step.product->result.buffer] = s;
  }

  for (Step& step : program.steps) {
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
      if (!try_as_epilogue(*step.kernel, *call)) continue;
      step.product = std::exchange(call, std::nullopt);
      break;
    }
  }
  std::erase_if(program.steps,
                [](const Step& step) { return !step.kernel && !step.product && !step.checkpoint; });
}

}  // namespace dy2st::kernels::fusion
